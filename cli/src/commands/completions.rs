//! `placewise completions`: the script that completes commands and options in a shell.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Command;
use crate::failure::Result;
use crate::terminal;

pub fn execute(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "placewise", &mut script);
    terminal::print_own(&script)
}
