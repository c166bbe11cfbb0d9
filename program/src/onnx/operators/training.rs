//! ONNX's operator for gradients.

use super::{Attributes, Defined, Definition, Family, Refusal};

pub(super) const FAMILY: Family = Family {
    name: "Training",
    primitives: &[
        "map",
        "reduce",
        "matmul",
        "convolution",
        "gather",
        "scatter",
        "concat",
    ],
    rows: &[("ai.onnx.preview.training.Gradient", 0, gradient)],
};

fn gradient<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let names = |attribute| node.get(attribute).map_or(&[][..], |attribute| &attribute.texts);
    let (xs, zs) = (names("xs"), names("zs"));
    if xs.len() != node.node.outputs.len() {
        return Err(Refusal::invalid("it needs one output for each of its xs"));
    }
    let inputs = node.node.inputs.iter().map(String::as_bytes);
    if !inputs.eq(xs.iter().chain(zs).map(Vec::as_slice)) {
        return Err(Refusal::Form(
            "whose inputs are not its xs and zs themselves".into(),
        ));
    }
    node.require("y", Attributes::text).map(Definition::Gradient)
}
