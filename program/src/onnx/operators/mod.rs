//! ONNX's operators. Each reads its attributes once, at load, and gives the lowering for any shapes.

mod activations;
mod arithmetic;
mod attention;
mod blocked;
mod containers;
mod convolution;
mod decoders;
mod einsum;
mod fourier;
mod fused;
mod fused_attention;
mod generators;
mod indexing;
mod integer;
mod losses;
mod matrices;
mod normalization;
mod on_host;
mod ordering;
mod padding;
mod pooling;
mod promotion;
mod qoperator;
mod quantization;
mod random;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod scoring;
mod shapes;
mod signals;
mod slice;
mod training;
mod transposed;
mod window;

use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

pub(crate) use transposed::input_gradient;

use super::attributes::{Attributes, Parsed};
use super::error::Refusal;
use super::scan::Scan;
use super::schema::{Graph, is_standard};
use crate::lower::{Begun, Context, Lowered, Lowering, Outputs, Staged};
use crate::tensor::Tensor;

/// Where the trip numbers of the enclosing loops begin among a random operator's inputs.
pub(super) const FIRST_TRIP_COUNTER: usize = 3;

/// What a node means.
pub(super) enum Definition<'a> {
    Plain(Lowering),
    /// Also reads the trip numbers of the enclosing loops, so that each trip draws afresh.
    Random(Lowering),
    Staged(Arc<dyn Staged>),
    /// A result whose size depends on the data: `lowering` takes what `find` gives as one more input.
    Selection {
        /// The number of its own inputs.
        arity: usize,
        find: Arc<dyn Staged>,
        lowering: Lowering,
    },
    Constant(Tensor),
    /// An optional that holds nothing.
    Absent,
    If {
        then: &'a Graph,
        otherwise: &'a Graph,
    },
    Loop(&'a Graph),
    Scan(Scan<'a>),
    /// Of the value with this name, with respect to the node's first inputs.
    Gradient(String),
}

type Defined<'a> = Parsed<Definition<'a>>;
type Define = for<'a> fn(&Attributes<'a>) -> Defined<'a>;
/// An operator's name, the first opset in which it is taken, and its definition. Outside the standard domain, the
/// name starts with the domain and the opset is 0.
type Row = (&'static str, i64, Define);

/// Operators that are lowered to the same primitives.
struct Family {
    name: &'static str,
    primitives: &'static [&'static str],
    rows: &'static [Row],
}

const CONTROL: Family = Family {
    name: "Control flow",
    primitives: &[],
    rows: &[
        ("If", 1, |node| {
            let then = node.require("then_branch", Attributes::graph)?;
            Ok(Definition::If {
                then,
                otherwise: node.require("else_branch", Attributes::graph)?,
            })
        }),
        ("Loop", 1, |node| {
            node.require("body", Attributes::graph).map(Definition::Loop)
        }),
        ("Scan", 9, |node| Scan::read(node).map(Definition::Scan)),
    ],
};

const FAMILIES: &[Family] = &[
    arithmetic::FAMILY,
    activations::FAMILY,
    reductions::FAMILY,
    normalization::FAMILY,
    ordering::FAMILY,
    matrices::FAMILY,
    attention::FAMILY,
    convolution::FAMILY,
    pooling::FAMILY,
    resize::FAMILY,
    sampling::FAMILY,
    shapes::FAMILY,
    padding::FAMILY,
    generators::FAMILY,
    indexing::FAMILY,
    recurrent::FAMILY,
    signals::FAMILY,
    quantization::FAMILY,
    qoperator::FAMILY,
    blocked::FAMILY,
    fused::FAMILY,
    fused_attention::FAMILY,
    decoders::FAMILY,
    on_host::FAMILY,
    containers::FAMILY,
    random::FAMILY,
    losses::FAMILY,
    CONTROL,
    training::FAMILY,
];

/// An ONNX operator that placewise runs.
#[derive(Clone, Copy, Debug)]
pub struct OperatorInfo {
    pub name: &'static str,
    pub family: &'static str,
    /// It is taken from this opset on.
    pub first_opset: i64,
    /// The names of the primitives that its family is lowered to.
    pub primitives: &'static [&'static str],
}

/// Every operator, by family.
pub fn operators() -> impl Iterator<Item = OperatorInfo> {
    FAMILIES.iter().flat_map(
        |&Family {
             name: family,
             primitives,
             rows,
         }| {
            rows.iter().map(move |&(name, first_opset, _)| OperatorInfo {
                name,
                family,
                first_opset,
                primitives,
            })
        },
    )
}

pub(super) fn define<'a>(attributes: &Attributes<'a>) -> Defined<'a> {
    /// By domain and name.
    type Rows = FxHashMap<(&'static str, &'static str), (&'static Row, &'static Family)>;
    static ROWS: LazyLock<Rows> = LazyLock::new(|| {
        FAMILIES
            .iter()
            .flat_map(|family| family.rows.iter().map(move |row| (row, family)))
            .map(|(row, family)| (row.0.rsplit_once('.').unwrap_or(("", row.0)), (row, family)))
            .collect()
    });
    let node = attributes.node;
    let domain = if is_standard(&node.domain) {
        ""
    } else {
        &node.domain
    };
    let row = ROWS.get(&(domain, node.operator.as_str()));
    let &(&(_, first_opset, define), family) = row.ok_or(Refusal::Form(String::new()))?;
    if attributes.opset < first_opset {
        return Err(Refusal::Form(format!("before opset {first_opset}")));
    }
    let definition = define(attributes)?;
    attributes.finish()?;
    let is_elementwise = [arithmetic::FAMILY.name, activations::FAMILY.name].contains(&family.name);
    Ok(match definition {
        // `CastLike` reads nothing of its second input but the type.
        Definition::Plain(lowering) if is_elementwise && node.operator != "CastLike" => {
            Definition::Plain(crate::lower::elementwise(lowering))
        }
        other => other,
    })
}

/// The inputs that a node appends to, and the axis along which it does.
pub(super) fn appended_inputs(node: &Attributes<'_>) -> (&'static [usize], i64) {
    match node.node.operator.as_str() {
        "Concat" => (&[0], node.int("axis", 0)),
        "GroupQueryAttention" => (&decoders::PAST, 2),
        "MultiHeadAttention" => (&fused_attention::PAST, 2),
        "Attention" if is_standard(&node.node.domain) => (&attention::PAST, 2),
        _ => (&[], 0),
    }
}

pub(super) fn identity() -> Lowering {
    crate::lower::elementwise(crate::lower::single(|cx| cx.input(0).cloned()))
}

fn single<'a>(lower: impl Fn(&Context<'_>) -> Lowered + Send + Sync + 'static) -> Defined<'a> {
    Ok(Definition::Plain(crate::lower::single(lower)))
}

fn staged<'a>(begin: impl Fn(&Context<'_>) -> Lowered<Begun> + Send + Sync + 'static) -> Defined<'a> {
    Ok(Definition::Staged(Arc::new(begin)))
}

fn several<'a>(lower: impl Fn(&Context<'_>) -> Lowered<Outputs> + Send + Sync + 'static) -> Defined<'a> {
    Ok(Definition::Plain(crate::lower::several(lower)))
}
