//! The rewrites that always pay.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::attention::{Finder, Found, Mask};
use super::rewriter::{Built, Rewriter};
use crate::fuse::FusionOptions;
use crate::graph::{AttentionOperands, BinaryOp, Graph, MapOp, Node, Operand, Primitive, UnaryOp, ValueId};
use crate::tensor::{DType, Scalar, Tensor, View};

/// Makes written-out attention one primitive, and a rotary embedding's swapped halves a view.
pub fn simplify(graph: &Graph, options: FusionOptions<'_>) -> Option<Graph> {
    let has_softmax = graph
        .nodes
        .iter()
        .any(|node| node.primitive == Primitive::Map(MapOp::Unary(UnaryOp::Exp)));
    let mut attention = FxHashMap::default();
    if has_softmax {
        let mut finder = Finder::new(graph, options);
        for node in &graph.nodes {
            if let Some(found) = finder.find(node) {
                attention.insert(node.result(), found);
            }
        }
    }
    if attention.is_empty()
        && !graph
            .nodes
            .iter()
            .any(|node| swapped_halves(graph, node).is_some())
    {
        return None;
    }
    let mut simplifier = Simplifier {
        attention,
        ..Simplifier::default()
    };
    Rewriter::run(graph, |rewriter, node| simplifier.rewrite(rewriter, node)).ok()
}

#[derive(Default)]
struct Simplifier {
    /// By the result of the second matmul.
    attention: FxHashMap<ValueId, Found>,
    /// For old `F32` values, the new values that hold them rounded, so that none is rounded twice.
    rounded: FxHashMap<(ValueId, DType), Operand>,
    /// For old `F32` values that are now widened halves, those halves.
    halves: FxHashMap<ValueId, Operand>,
    /// What [`Self::chosen_bias`] has made, which every layer shares.
    biases: FxHashMap<(Operand, [Scalar; 2]), Operand>,
}

impl Simplifier {
    fn rewrite(&mut self, rewriter: &mut Rewriter<'_>, node: &Node) -> Built<Option<Operand>> {
        match node.primitive {
            Primitive::MatMul => match self.attention.remove(&node.result()) {
                Some(found) => {
                    let result = self.add_attention(rewriter, &found)?;
                    self.in_old_type(rewriter, node, result).map(Some)
                }
                None => self.narrow_matmul(rewriter, node),
            },
            Primitive::Map(MapOp::Cast) => self.cast(rewriter, node),
            Primitive::Concat { .. } => {
                let Some(halves) = swapped_halves(rewriter.old, node) else {
                    return Ok(None);
                };
                let halves = rewriter.read(&halves)?;
                let signs = rewriter
                    .new
                    .constant(Tensor::from_slice(&[2, 1], &[-1.0f32, 1.0]));
                let swapped = rewriter.new.binary(BinaryOp::Mul, &halves, &signs)?;
                rewriter.new.dense(&swapped).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// A node's new result, widened if the old one was `F32`.
    fn in_old_type(&mut self, rewriter: &mut Rewriter<'_>, node: &Node, result: Operand) -> Built {
        let widened = rewriter.new.convert(&result, rewriter.old[node.result()].dtype)?;
        if widened.dtype != result.dtype {
            self.halves.insert(node.result(), result);
        }
        Ok(widened)
    }

    /// The half that an old operand is a widened form of.
    fn half_of(&self, operand: &Operand) -> Option<Operand> {
        Some(self.halves.get(&operand.value)?.with_view(operand.view.clone()))
    }

    fn cast(&mut self, rewriter: &mut Rewriter<'_>, node: &Node) -> Built<Option<Operand>> {
        let (from, dtype) = (&node.operands[0], rewriter.old[node.result()].dtype);
        if let Some(half) = self
            .half_of(from)
            .filter(|half| [half.dtype, DType::F32].contains(&dtype))
        {
            let copy = rewriter.new.dense(&half)?;
            return self.in_old_type(rewriter, node, copy).map(Some);
        }
        let source = &rewriter.old[from.value];
        let rounds_whole = from.dtype == DType::F32 && dtype.is_half() && from.view.is_whole(source.len());
        (rounds_whole && source.constant().is_none())
            .then(|| self.read_as(rewriter, from, dtype))
            .transpose()
    }

    /// An old operand in the given type. It is `F32`, unless it has that type already.
    fn read_as(&mut self, rewriter: &mut Rewriter<'_>, operand: &Operand, dtype: DType) -> Built {
        if operand.dtype == dtype {
            return rewriter.read(operand);
        }
        let rounded = match self.rounded.entry((operand.value, dtype)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let whole = rewriter.value(operand.value);
                unknown.insert(rewriter.new.convert(&whole, dtype)?)
            }
        };
        Ok(rounded.with_view(operand.view.clone()))
    }

    fn add_attention(&mut self, rewriter: &mut Rewriter<'_>, found: &Found) -> Built {
        let [queries, keys, values] = found
            .inputs
            .each_ref()
            .map(|input| self.read_as(rewriter, input, found.dtype));
        let bias = match &found.mask {
            None => None,
            Some(Mask::Bias(bias)) => Some(rewriter.read(bias)?),
            Some(Mask::Fill {
                condition,
                shown,
                fill,
            }) => {
                let numbers = if *shown { [0.0, *fill] } else { [*fill, 0.0] };
                Some(self.chosen_bias(
                    rewriter,
                    condition,
                    numbers.map(|number| Scalar::of(number as f32)),
                )?)
            }
        };
        let operands = AttentionOperands {
            queries: queries?,
            keys: keys?,
            values: values?,
            bias,
            length: found
                .length
                .as_ref()
                .map(|length| rewriter.read(length))
                .transpose()?,
        };
        rewriter.new.attention(&operands, found.softmax)
    }

    /// The first number where an old condition holds, and the second elsewhere.
    fn chosen_bias(
        &mut self,
        rewriter: &mut Rewriter<'_>,
        condition: &Operand,
        numbers: [Scalar; 2],
    ) -> Built {
        match self.biases.entry((condition.clone(), numbers)) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(unknown) => {
                let condition = rewriter.read(condition)?;
                let [then, otherwise] = numbers.map(|number| rewriter.new.scalar(number));
                Ok(unknown
                    .insert(rewriter.new.select(&condition, &then, &otherwise)?)
                    .clone())
            }
        }
    }

    /// A widened half times a weight that a half holds exactly is the same matmul in half precision.
    fn narrow_matmul(&self, rewriter: &mut Rewriter<'_>, node: &Node) -> Built<Option<Operand>> {
        let (Some(left), right) = (self.half_of(&node.operands[0]), &node.operands[1]) else {
            return Ok(None);
        };
        let Some(weight) = rewriter.old[right.value]
            .constant()
            .filter(|_| right.dtype == DType::F32)
        else {
            return Ok(None);
        };
        if weight.exactly_as(left.dtype)?.is_none() {
            return Ok(None);
        }
        // Folding the conversion lets every shape's plan share its result.
        let whole = rewriter.value(right.value);
        let right = rewriter
            .new
            .convert(&whole, left.dtype)?
            .with_view(right.view.clone());
        let shape = &rewriter.old[node.result()].shape;
        Ok(Some(rewriter.new.add_node(
            Primitive::MatMul,
            [left, right].into(),
            DType::F32,
            shape,
        )))
    }
}

/// For `concat(-b, a)` along the last axis, where both are parts of one value: the view `[.., 2, half]` of `b` and `a`.
fn swapped_halves(graph: &Graph, node: &Node) -> Option<Operand> {
    let (&Primitive::Concat { axis }, [negated, second]) = (&node.primitive, &node.operands[..]) else {
        return None;
    };
    let (MapOp::Unary(UnaryOp::Neg), first) = graph.map_behind(negated)? else {
        return None;
    };
    let (first, moving) = (&first[0], |x: &Operand| {
        x.view.axes().filter(|&(size, _)| size > 1).collect::<Vec<_>>()
    });
    let fits = axis + 1 == second.rank()
        && second.dtype == DType::F32
        && first.value == second.value
        && first.shape() == second.shape()
        && moving(first) == moving(second);
    let mut axes: Vec<_> = first.view.axes().collect();
    axes.insert(
        axis,
        (2, second.view.offset as isize - first.view.offset as isize),
    );
    fits.then(|| first.with_view(View::from_axes(first.view.offset, axes)))
}
