//! The sizes of the inputs that are drawn at random.

use std::collections::HashMap;

use placewise::{Dim, Port};

use crate::arrays::Array;
use crate::failure::{Failure, Result};
use crate::text;

/// A size for each symbol, from `--dim` or from the arrays that were given.
pub struct Sizes(HashMap<String, usize>);

impl Sizes {
    pub fn new(ports: &[Port], given: &[Option<Array>], options: &[(String, usize)]) -> Result<Self> {
        let mut sizes = HashMap::new();
        for (port, array) in ports.iter().zip(given) {
            let shape = array.as_ref().map(|array| array.view().shape).unwrap_or_default();
            sizes.extend(symbols(port).filter_map(|(axis, symbol)| Some((symbol, *shape.get(axis)?))));
        }
        let known = distinct_symbols(ports.iter());
        for (name, size) in options {
            let option = format!("--dim {name}={size}");
            if !known.contains(name) {
                let known = text::listed(known.iter().map(|name| text::quoted(name)), 12);
                return Err(Failure::refused(format!(
                    "the model has no such size; its symbolic sizes: {known}"
                ))
                .at(option));
            }
            if let Some(other) = sizes.insert(name.clone(), *size).filter(|other| other != size) {
                return Err(Failure::refused(format!("that size is already given as {other}")).at(option));
            }
        }
        let drawn = || {
            ports
                .iter()
                .zip(given)
                .filter(|(_, array)| array.is_none())
                .map(|(port, _)| port)
        };
        let mut open = distinct_symbols(drawn());
        open.retain(|symbol| !sizes.contains_key(symbol));
        if open.is_empty() {
            Ok(Self(sizes))
        } else {
            Err(refuse_open(drawn(), &open))
        }
    }

    pub fn shape_of(&self, port: &Port) -> Result<Vec<usize>> {
        let dims = port.dims().ok_or_else(|| {
            Failure::refused(format!(
                "the model states no shape for input {}: give it as a file",
                text::quoted(port.name())
            ))
        })?;
        let mut shape: Vec<usize> = dims
            .iter()
            .map(|dim| if let Dim::Fixed(size) = dim { *size } else { 0 })
            .collect();
        for (axis, symbol) in symbols(port) {
            shape[axis] = self.0[&symbol];
        }
        Ok(shape)
    }
}

/// `"ids" i64[batch, 16]`.
pub fn signature(port: &Port) -> String {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => size.to_string(),
        Dim::Symbol(name) => text::clipped(name, 40),
        _ => "?".into(),
    };
    let dtype = port.dtype().map(|dtype| dtype.to_string()).unwrap_or_default();
    let dims = port
        .dims()
        .map(|dims| format!("[{}]", dims.iter().map(size).collect::<Vec<_>>().join(", ")));
    format!(
        "{} {dtype}{}",
        text::quoted(port.name()),
        dims.unwrap_or_default()
    )
    .trim_end()
    .to_owned()
}

/// Each axis whose size is not fixed, with the name that `--dim` knows it by: `INPUT:AXIS` if it has none.
fn symbols(port: &Port) -> impl Iterator<Item = (usize, String)> {
    port.dims()
        .unwrap_or_default()
        .iter()
        .enumerate()
        .filter_map(|(axis, dim)| match dim {
            Dim::Fixed(_) => None,
            Dim::Symbol(name) => Some((axis, name.to_string())),
            _ => Some((axis, format!("{}:{axis}", port.name()))),
        })
}

fn distinct_symbols<'a>(ports: impl Iterator<Item = &'a Port>) -> Vec<String> {
    let mut names: Vec<String> = ports.flat_map(symbols).map(|(_, symbol)| symbol).collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn refuse_open<'a>(drawn: impl Iterator<Item = &'a Port>, open: &[String]) -> Failure {
    let options: Vec<_> = open
        .iter()
        .map(|name| {
            let name = text::clipped(name, 120);
            format!("--dim {}=SIZE", shlex::try_quote(&name).unwrap_or_default())
        })
        .collect();
    Failure::refused(format!(
        "the model needs inputs: {}\n  give them with --inputs IN.npz or --input NAME=FILE.npy, or draw random ones with {}",
        text::listed(drawn.map(signature), 12),
        options.join(" "),
    ))
}
