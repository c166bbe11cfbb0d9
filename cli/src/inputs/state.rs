//! The inputs that `--state` pairs with outputs.

use placewise::Program;

use crate::failure::{Failure, Result};
use crate::text;

/// For each of the program's inputs, the position of the output that is its next value.
pub fn successors(program: &Program, patterns: &[(String, String)]) -> Result<Vec<Option<usize>>> {
    let (inputs, outputs) = (program.inputs(), program.outputs());
    let mut successors = vec![None; inputs.len()];
    for (from, to) in patterns {
        let refuse = |cause: String| Err(Failure::refused(cause).at(format!("--state {from}={to}")));
        let mut is_matched = false;
        for (input, successor) in inputs.iter().zip(&mut successors) {
            let Some(part) = starred_part(from, input.name()) else {
                continue;
            };
            let name = to.replace('*', part);
            *successor = outputs.iter().position(|output| output.name() == name);
            if successor.is_none() {
                return refuse(format!("the model has no output {}", text::quoted(&name)));
            }
            is_matched = true;
        }
        if !is_matched {
            let names = text::listed(inputs.iter().map(|input| text::quoted(input.name())), 12);
            return refuse(format!("no input matches; the model's inputs: {names}"));
        }
    }
    Ok(successors)
}

/// What the pattern's `*` stands for in a name that matches it.
fn starred_part<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((before, after)) => name.strip_prefix(before)?.strip_suffix(after),
        None => (pattern == name).then_some(""),
    }
}
