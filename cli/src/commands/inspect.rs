//! `placewise inspect`: what a model takes, gives, weighs and does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use placewise::{Dim, Port, Program};
use serde::Serialize;

use crate::arguments::MachineArguments;
use crate::failure::Result;
use crate::text::{self, Table};
use crate::{machine, progress, terminal};

const SHOWN_PORTS: usize = 12;
const NAME_WIDTH: usize = 48;

#[derive(Serialize)]
struct Description<'a> {
    metadata: BTreeMap<&'a str, &'a str>,
    inputs: Vec<PortDescription>,
    optional_inputs: Vec<PortDescription>,
    outputs: Vec<PortDescription>,
    /// By element type.
    weights: BTreeMap<&'static str, Weights>,
    operators: BTreeMap<String, usize>,
}

#[derive(Serialize)]
struct PortDescription {
    name: String,
    dtype: Option<&'static str>,
    /// Each size is a number, a name for `--dim`, or null.
    shape: Option<Vec<serde_json::Value>>,
}

#[derive(Default, Serialize)]
struct Weights {
    tensors: usize,
    elements: u64,
    bytes: u64,
}

pub fn execute(path: &Path, machine: &MachineArguments, json: bool) -> Result<()> {
    progress::working("loading the model");
    let program = machine::uncached_engine(machine)?.build()?.load(path)?;
    let description = Description::of(&program);
    if json {
        terminal::print_json(&description)
    } else {
        terminal::print(&description.to_text())
    }
}

impl<'a> Description<'a> {
    fn of(program: &'a Program) -> Self {
        let mut weights = BTreeMap::<_, Weights>::new();
        for (_, tensor) in program.parameters() {
            let (of_type, elements) = (
                weights.entry(tensor.dtype().name()).or_default(),
                tensor.shape().iter().product::<usize>(),
            );
            of_type.tensors += 1;
            of_type.elements += elements as u64;
            of_type.bytes += (elements * tensor.dtype().size()) as u64;
        }
        let described = |ports: Vec<Port>| ports.iter().map(PortDescription::of).collect();
        Self {
            metadata: program.metadata().collect(),
            inputs: described(program.inputs()),
            optional_inputs: described(program.optional_inputs()),
            outputs: described(program.outputs()),
            weights,
            operators: program.operator_counts().into_iter().collect(),
        }
    }

    fn to_text(&self) -> String {
        let metadata = self.metadata.iter().map(|(key, value)| {
            format!(
                "{}: {}\n",
                text::clipped(key, NAME_WIDTH),
                text::clipped(value, 100)
            )
        });
        let mut weights = Table::new(&["Weights", ">Tensors", ">Elements", ">Bytes"]);
        for (
            &dtype,
            Weights {
                tensors,
                elements,
                bytes,
            },
        ) in &self.weights
        {
            weights.add([
                dtype.into(),
                tensors.to_string(),
                elements.to_string(),
                text::bytes(*bytes),
            ]);
        }
        let mut operators: Vec<_> = self.operators.iter().collect();
        operators.sort_by_key(|&(_, count)| Reverse(count));
        let counts = operators
            .iter()
            .map(|(operator, count)| format!("{count} {}", text::clipped(operator, NAME_WIDTH)));
        let total = text::counted(self.operators.values().sum(), "operator");
        let sections = [
            metadata.collect(),
            port_table("Input", &self.inputs),
            port_table("Optional input", &self.optional_inputs),
            port_table("Output", &self.outputs),
            weights.to_string(),
            text::wrapped(
                "",
                &format!("{total}: {}.", text::listed(counts, operators.len())),
            ),
        ];
        sections
            .into_iter()
            .filter(|section| !section.is_empty())
            .collect::<Vec<_>>()
            .join("\n")
    }
}

impl PortDescription {
    fn of(port: &Port) -> Self {
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => (*size).into(),
            Dim::Unknown => serde_json::Value::Null,
            named => named.to_string().into(),
        };
        Self {
            name: port.name().into(),
            dtype: port.dtype().map(|dtype| dtype.name()),
            shape: port.dims().map(|dims| dims.iter().map(size).collect()),
        }
    }
}

fn port_table(heading: &str, ports: &[PortDescription]) -> String {
    let mut table = Table::new(&[heading, "Type", "Shape"]);
    let size = |size: &serde_json::Value| match size {
        serde_json::Value::Null => "?".into(),
        serde_json::Value::String(name) => text::clipped(name, NAME_WIDTH),
        number => number.to_string(),
    };
    for PortDescription { name, dtype, shape } in ports.iter().take(SHOWN_PORTS) {
        let shape = shape
            .as_ref()
            .map(|sizes| format!("[{}]", sizes.iter().map(size).collect::<Vec<_>>().join(", ")));
        table.add([
            text::clipped(name, NAME_WIDTH),
            dtype.unwrap_or("?").into(),
            shape.unwrap_or("?".into()),
        ]);
    }
    if ports.len() > SHOWN_PORTS {
        table.add([format!("and {} more", ports.len() - SHOWN_PORTS)]);
    }
    table.to_string()
}
