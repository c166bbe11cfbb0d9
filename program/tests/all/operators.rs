//! Runs the cases in `cases/`, whose expected values come from `oracle.py`. `docs/adding-an-operator.md` describes them.

use std::error::Error;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use placewise_program::tensor::Tensor;

use crate::model::{self, DEFAULT_OPSET};
use crate::notation::{agree, tensor, text};

/// One node, with its inputs and the outputs that it must give.
struct Case {
    /// The file and line.
    place: String,
    /// The operator and its attributes.
    heading: String,
    opset: i64,
    inputs: Vec<Option<Tensor>>,
    outputs: Vec<Tensor>,
}

/// How a case's inputs reach its node. Constants are folded during lowering, which is another path.
#[derive(Clone, Copy, Debug)]
enum Given {
    AsInputs,
    AsConstants,
}

impl Case {
    fn new(place: String, line: &str) -> Self {
        let (opsets, heading): (Vec<_>, Vec<_>) = line
            .split(' ')
            .partition(|word| word.starts_with("opset=") && !line.starts_with("com."));
        let opset = opsets
            .first()
            .map_or(DEFAULT_OPSET, |word| word["opset=".len()..].parse().unwrap());
        Self {
            place,
            heading: heading.join(" "),
            opset,
            inputs: Vec::new(),
            outputs: Vec::new(),
        }
    }

    fn run(&self, given: Given) -> Result<Vec<Tensor>, Box<dyn Error>> {
        let outputs: Vec<_> = (0..self.outputs.len())
            .map(|position| format!("y{position}"))
            .collect();
        let mut graph = model::graph(Vec::new(), &outputs);
        let mut names = Vec::new();
        let mut arguments = Vec::new();
        for (position, input) in self.inputs.iter().enumerate() {
            let Some(input) = input else {
                names.push(String::new());
                continue;
            };
            let name = format!("x{position}");
            match given {
                Given::AsInputs => {
                    graph.inputs.push(model::input(&name, input));
                    arguments.push(input.clone());
                }
                Given::AsConstants => graph.initializers.push(model::initializer(&name, input)),
            }
            names.push(name);
        }
        graph.nodes.push(model::node(&self.heading, &names, &outputs));
        Ok(model::import(graph, self.opset)?.evaluate(&arguments)?)
    }

    fn check(&self, given: Given) -> Result<(), Box<dyn Error>> {
        let outputs = self.run(given)?;
        assert!(
            !outputs.is_empty() && outputs.len() == self.outputs.len(),
            "{}",
            self.place
        );
        for (position, (actual, expected)) in outputs.iter().zip(&self.outputs).enumerate() {
            if !agree(actual, expected) {
                return Err(format!("output {position} is {}", text(actual)).into());
            }
        }
        Ok(())
    }
}

fn cases() -> Vec<Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let mut paths: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    let mut cases: Vec<Case> = Vec::new();
    for path in paths {
        for (number, line) in (1..).zip(fs::read_to_string(&path).unwrap().lines()) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if line.starts_with(char::is_alphabetic) {
                cases.push(Case::new(format!("{}:{number}", path.display()), line));
                continue;
            }
            let case = cases.last_mut().expect("a heading comes first");
            match line.strip_prefix("->") {
                Some(output) => case.outputs.push(tensor(output)),
                None if line.trim() == "_" => case.inputs.push(None),
                None => case.inputs.push(Some(tensor(line))),
            }
        }
    }
    cases
}

#[test]
fn every_case_gives_its_known_values() {
    let mut failures = Vec::new();
    for case in cases() {
        for given in [Given::AsInputs, Given::AsConstants] {
            if let Err(failure) = case.check(given) {
                failures.push(format!("{}: {}, {given:?}: {failure}", case.place, case.heading));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_operator_has_a_case() {
    // A case can state no subgraph, sequence or distribution: see `control.rs`, `containers.rs` and `random.rs`.
    let tested_in_code = [
        "If",
        "Loop",
        "Scan",
        "ai.onnx.preview.training.Gradient",
        "SequenceEmpty",
        "SequenceConstruct",
        "SplitToSequence",
        "SequenceInsert",
        "SequenceErase",
        "SequenceAt",
        "SequenceLength",
        "ConcatFromSequence",
        "Optional",
        "OptionalHasElement",
        "OptionalGetElement",
        "Bernoulli",
        "Multinomial",
        "RandomUniform",
        "RandomUniformLike",
        "RandomNormal",
        "RandomNormalLike",
        // ONNX Runtime has it only for GPUs.
        "com.microsoft.BiasSplitGelu",
    ];
    let cases = cases();
    let tested: Vec<_> = cases
        .iter()
        .filter_map(|case| case.heading.split(' ').next())
        .collect();
    let missing: Vec<_> = placewise_program::onnx::operators()
        .map(|operator| operator.name)
        .filter(|name| !tested.contains(name) && !tested_in_code.contains(name))
        .collect();
    assert!(
        missing.is_empty(),
        "add cases to program/tests/cases for {missing:?}"
    );
}

#[test]
fn bias_split_gelu_gates_one_half_with_the_other() {
    let gated = model::node("com.microsoft.BiasSplitGelu", &["x", "bias"], &["y"]);
    let inputs = [("x", "f32[1,1,4] 1 2 0 -2"), ("bias", "f32[4] 1 1 1 1")];
    let outputs = model::run(model::graph(vec![gated], &["y"]), &inputs);
    crate::notation::assert_is(&outputs[0], "f32[1,1,2] 1.682689 -0.4759658");
}

/// Inputs that are wrong in one way each: left out, or of another shape or type.
fn spoiled(input: &Tensor) -> Vec<Option<Tensor>> {
    let (name, shape) = (input.dtype().name(), input.shape());
    let mut shapes = vec![
        vec![],
        vec![0],
        vec![3],
        [&[1], shape].concat(),
        shape[shape.len().min(1)..].to_vec(),
    ];
    for (axis, size) in (0..shape.len()).flat_map(|axis| [(axis, 0), (axis, 1), (axis, shape[axis] + 1)]) {
        let mut changed = shape.to_vec();
        changed[axis] = size;
        shapes.push(changed);
    }
    let filled = |name: &str, shape: &[usize], element: &str| {
        let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
        let elements = format!("{element} ").repeat(shape.iter().product());
        Some(tensor(&format!("{name}[{}] {elements}", sizes.join(","))))
    };
    let reshaped = shapes.iter().map(|shape| filled(name, shape, "1"));
    let retyped = [
        ("bool", "1"),
        ("i64", "-7"),
        ("i32", "0"),
        ("f32", "nan"),
        ("f16", "2"),
    ];
    reshaped
        .chain(retyped.map(|(name, element)| filled(name, shape, element)))
        .chain([None])
        .collect()
}

#[test]
fn a_spoiled_input_gives_a_result_or_an_error() {
    let mut panicked = Vec::new();
    for mut case in cases() {
        for position in 0..case.inputs.len() {
            let Some(sound) = case.inputs[position].clone() else {
                continue;
            };
            for input in spoiled(&sound) {
                case.inputs[position] = input;
                if catch_unwind(AssertUnwindSafe(|| case.run(Given::AsInputs).is_ok())).is_err() {
                    let input = case.inputs[position].as_ref().map(text);
                    panicked.push(format!("{}: input {position} as {input:?}", case.place));
                }
            }
            case.inputs[position] = Some(sound.clone());
            case.inputs.push(Some(sound));
            if catch_unwind(AssertUnwindSafe(|| case.run(Given::AsInputs).is_ok())).is_err() {
                panicked.push(format!("{}: input {position} given again", case.place));
            }
            case.inputs.pop();
        }
    }
    assert!(panicked.is_empty(), "{}", panicked.join("\n"));
}
