//! The `placewise` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    placewise_cli::run(std::env::args_os()).into()
}
