//! The inputs that `--inputs` and `--input` give.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use placewise::{Port, Program};

use super::sizes::signature;
use crate::arguments::InputArguments;
use crate::arrays::{Array, npy, npz};
use crate::failure::{Failure, Result};
use crate::{terminal, text};

/// The program with each input that has a default, and that a file gives, as an ordinary input.
pub fn with_given_defaults(program: Program, arguments: &InputArguments) -> Result<Program> {
    let optional = program.optional_inputs();
    if optional.is_empty() {
        return Ok(program);
    }
    let archive = arguments.inputs.as_deref().map(npz::Archive::open).transpose()?;
    let mut named: HashSet<&str> = archive.iter().flat_map(npz::Archive::names).collect();
    for argument in &arguments.input {
        named.extend(argument.match_indices('=').map(|(end, _)| &argument[..end]));
    }
    let given: Vec<&str> = optional
        .iter()
        .map(Port::name)
        .filter(|name| named.contains(name))
        .collect();
    if given.is_empty() {
        Ok(program)
    } else {
        Ok(program.with_supplied(&given)?)
    }
}

/// An array for each port that a file gives. Every name is checked before any array is read.
pub fn read(ports: &[Port], arguments: &InputArguments) -> Result<Vec<Option<Array>>> {
    let mut files: Vec<Option<&Path>> = vec![None; ports.len()];
    for argument in &arguments.input {
        let (port, path) = split(ports, argument)?;
        if files[port].replace(path).is_some() {
            return Err(Failure::refused(format!(
                "--input gives {} twice",
                text::quoted(ports[port].name())
            )));
        }
    }
    let mut archive = arguments.inputs.as_deref().map(npz::Archive::open).transpose()?;
    let names: Vec<&str> = archive.iter().flat_map(npz::Archive::names).collect();
    let members = members(ports, &names);
    let unused: Vec<&str> = (0..names.len())
        .filter(|&member| !members.contains(&Some(member)))
        .map(|member| names[member])
        .collect();

    let missing: Vec<&Port> = (0..ports.len())
        .filter(|&port| files[port].is_none() && members[port].is_none())
        .map(|port| &ports[port])
        .collect();
    let may_draw = !arguments.dim.is_empty() || (archive.is_none() && arguments.input.is_empty());
    if !missing.is_empty() && (!may_draw || !unused.is_empty()) {
        return Err(refuse_missing(&missing, &unused));
    }
    if !unused.is_empty() {
        let unused = text::listed(unused.into_iter().map(text::quoted), 6);
        terminal::warn(format!("the model has no input for {unused} in the archive"));
    }
    let read = |(file, member): (Option<&Path>, Option<usize>)| match (file, member, &mut archive) {
        (Some(path), ..) => npy::load(path).map(Some),
        (None, Some(member), Some(archive)) => archive.read(member).map(Some),
        _ => Ok(None),
    };
    files.into_iter().zip(members).map(read).collect()
}

/// Both a name and a path may hold `=`, so the model's names decide where `NAME=FILE` splits.
fn split<'a>(ports: &[Port], argument: &'a str) -> Result<(usize, &'a Path)> {
    let matches = ports.iter().enumerate().filter_map(|(position, port)| {
        Some((position, argument.strip_prefix(port.name())?.strip_prefix('=')?))
    });
    let cause = match (
        matches.min_by_key(|(_, path)| path.len()),
        argument.split_once('='),
    ) {
        (Some((port, path)), _) => return Ok((port, Path::new(path))),
        (None, named) if ports.len() == 1 && (named.is_none() || Path::new(argument).exists()) => {
            return Ok((0, Path::new(argument)));
        }
        (None, None) => format!(
            "--input {} names no input: write NAME=FILE",
            text::quoted(argument)
        ),
        (None, Some((name, _))) => match text::closest(name, ports.iter().map(Port::name)) {
            Some(likely) => format!(
                "the model has no input {}: did you mean {}?",
                text::quoted(name),
                text::quoted(likely)
            ),
            None => format!("the model has no input {}", text::quoted(name)),
        },
    };
    Err(Failure::refused(format!(
        "{cause}\n  its inputs: {}",
        text::listed(ports.iter().map(signature), 12)
    )))
}

/// For each port, the position of its array among the archive's `names`.
fn members(ports: &[Port], names: &[&str]) -> Vec<Option<usize>> {
    let positions: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
    let by_name: Vec<_> = ports
        .iter()
        .map(|port| positions.get(port.name()).copied())
        .collect();
    // `numpy.savez(file, a, b)` names its arrays arr_0 and arr_1.
    let by_order: Vec<_> = (0..ports.len())
        .map(|port| positions.get(&*format!("arr_{port}")).copied())
        .collect();
    if by_name.contains(&None) && !by_order.contains(&None) && names.len() == ports.len() {
        let order = text::listed(ports.iter().map(|port| text::quoted(port.name())), 6);
        terminal::note(format!(
            "the archive's arrays have no names, so they are taken in order as {order}"
        ));
        return by_order;
    }
    by_name
}

fn refuse_missing(missing: &[&Port], unused: &[&str]) -> Failure {
    let mut message = format!(
        "no array is given for {}",
        text::listed(missing.iter().map(|port| signature(port)), 12)
    );
    let misspelt = missing
        .iter()
        .find_map(|port| Some((port.name(), text::closest(port.name(), unused.iter().copied())?)));
    if let Some((wanted, found)) = misspelt {
        message += &format!(
            "\n  the archive has {}: did you mean {}?",
            text::quoted(found),
            text::quoted(wanted)
        );
    } else if !unused.is_empty() {
        message += &format!(
            "\n  the archive has {}",
            text::listed(unused.iter().copied().map(text::quoted), 12)
        );
    }
    Failure::Refused(message)
}
