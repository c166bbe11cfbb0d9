//! Finds attention that is written out as two matmuls with a softmax between them.
//!
//! The search goes back from the second matmul. It sees through what exporters put around the pattern: a scale that is
//! split between the queries and the keys, copies that repeat grouped heads, masks, and zeros for rows of NaN.

use super::length::LengthMask;
use super::mask::{Masks, Visible};
use super::matcher::is_single_or_half;
use crate::fuse::FusionOptions;
use crate::graph::{BinaryOp, Graph, MapOp, Node, Operand, Primitive, ReduceOp, Softmax, UnaryOp, ValueId};
use crate::tensor::{DType, Scalar, View};

/// A finite fill this low swallows any score, so filling and adding are the same.
const SWALLOWING: f64 = -1e30;

/// Attention in terms of the old graph's operands, which have the primitive's five axes.
pub(super) struct Found {
    /// Queries, keys and values. They may be the `F32` values that half-precision ones are rounded from.
    pub inputs: [Operand; 3],
    pub dtype: DType,
    pub mask: Option<Mask>,
    pub length: Option<Operand>,
    pub softmax: Softmax,
}

#[derive(Clone)]
pub(super) enum Mask {
    Bias(Operand),
    /// Scores stay where `condition` is `shown`, and become `fill` elsewhere.
    Fill {
        condition: Operand,
        shown: bool,
        fill: f64,
    },
}

/// The work from the first matmul to the softmax.
struct Scores<'a> {
    matmul: &'a Node,
    scale: f64,
    mask: Option<Mask>,
}

/// An operand as it was before it was copied and scaled.
struct Source {
    operand: Operand,
    scale: f64,
    /// Whether it had half precision at some step since.
    is_rounded: bool,
}

pub(super) struct Finder<'a> {
    graph: &'a Graph,
    reads: Vec<usize>,
    masks: Masks<'a>,
    options: FusionOptions<'a>,
}

impl<'a> Finder<'a> {
    pub fn new(graph: &'a Graph, options: FusionOptions<'a>) -> Self {
        Self {
            graph,
            reads: graph.read_counts(),
            masks: Masks::new(graph),
            options,
        }
    }

    /// The attention that ends in `second`, if there is one.
    pub fn find(&mut self, second: &Node) -> Option<Found> {
        let (Primitive::MatMul, [probabilities, values]) = (&second.primitive, &second.operands[..]) else {
            return None;
        };
        if !is_single_or_half(values) || self.graph[values.value].constant().is_some() {
            return None;
        }
        let (batch, &[m, n]) = probabilities.shape().split_last_chunk()?;
        let masked = self.length_masks(probabilities, values);
        let (probabilities, values) = masked
            .as_ref()
            .map_or((probabilities, values), |[first, second]| {
                (&first.kept, &second.kept)
            });
        let (probabilities, zeroes_masked_rows) = self.before_nan_guard(probabilities)?;
        let (input, length) = (
            self.softmax_input(probabilities, n)?,
            masked.as_ref().map(|masked| &masked[0].length),
        );
        let scores = self.scores(self.before_length_mask(input, length)?)?;
        if ![probabilities, scores.matmul]
            .iter()
            .all(|node| self.options.may_share(node.source, second.source))
        {
            return None;
        }
        let [queries, keys] = [0, 1].map(|at| &scores.matmul.operands[at]);
        let is_layer = self.graph[keys.value].constant().is_some();
        if is_layer
            || !is_single_or_half(keys)
            || self.graph[scores.matmul.result()].shape.last_chunk() != Some(&[m, n])
        {
            return None;
        }
        let (k, d) = (keys.shape()[keys.rank() - 2], values.shape()[values.rank() - 1]);
        let images = if batch.len() > 1 { batch[0] } else { 1 };
        let heads = batch.iter().product::<usize>() / images;
        let dtype = scores.matmul.operands[0].dtype;
        // The most query heads that share their keys and values.
        let mut groups = (1..=heads).rev().filter(|group| heads.is_multiple_of(*group));
        let (group, [queries, keys, values]) = groups.find_map(|group| {
            let split = |x: &Operand, rows, columns| {
                Some(x.with_view(x.view.reshaped(&[images, heads / group, group, rows, columns])?))
            };
            let keys = split(keys, k, n)?;
            let keys = self.source(&keys.with_view(keys.view.permuted(&[0, 1, 2, 4, 3])), dtype, true);
            let values = self.source(&split(values, n, d)?, dtype, false);
            let is_shared =
                group == 1 || keys.operand.view.strides[2] == 0 && values.operand.view.strides[2] == 0;
            is_shared.then_some((
                group,
                [self.source(&split(queries, m, k)?, dtype, true), keys, values],
            ))
        })?;
        let was_half = dtype.is_half() && (values.is_rounded || self.was_half(&values.operand, dtype));
        if second.operands[1].dtype != dtype && !was_half {
            return None;
        }
        let mut mask = scores.mask;
        let mut visible = Visible {
            offset: usize::MAX,
            is_exact: true,
        };
        if let Some(mask) = &mut mask {
            visible = self.arrange(mask, &[images, heads / group, group, m, n])?;
        }
        let scale = (scores.scale * queries.scale * keys.scale) as f32;
        let mask = mask.filter(|_| !visible.is_exact);
        let is_addable = !matches!(mask, Some(Mask::Fill { fill, .. }) if fill > SWALLOWING || fill.is_nan());
        (is_addable && scale.is_normal() && scale > 0.0).then(|| Found {
            inputs: [queries.operand, keys.operand, values.operand],
            dtype,
            mask,
            length: length.cloned(),
            softmax: Softmax {
                scale: Scalar::of(scale),
                causal: (visible.offset < n - 1).then_some(visible.offset),
                zeroes_masked_rows,
            },
        })
    }

    /// Gives a mask the scores' five axes, and says what it shows.
    fn arrange(&mut self, mask: &mut Mask, shape: &[usize]) -> Option<Visible> {
        Some(match mask {
            Mask::Bias(bias) => {
                bias.view = bias.view.reshaped(shape)?;
                let visible = self.masks.of_bias(bias);
                *mask = self.plainest(bias);
                visible
            }
            Mask::Fill {
                condition,
                shown,
                fill,
            } => {
                condition.view = condition.view.reshaped(shape)?;
                self.masks.of_fill(condition, *shown, *fill)
            }
        })
    }

    /// A bias before it was widened, or as the condition that it is chosen by. Exporters repeat both for each layer.
    fn plainest(&self, bias: &Operand) -> Mask {
        match self.graph.map_behind(bias) {
            Some((MapOp::Cast, from)) if from[0].dtype.is_half() => Mask::Bias(from[0].clone()),
            Some((MapOp::Select, parts)) => {
                match [&parts[1], &parts[2]].map(|part| self.graph.number(part)) {
                    [Some(0.0), Some(fill)] if fill <= SWALLOWING => Mask::Fill {
                        condition: parts[0].clone(),
                        shown: true,
                        fill,
                    },
                    _ => Mask::Bias(bias.clone()),
                }
            }
            _ => Mask::Bias(bias.clone()),
        }
    }

    /// The node that made the whole of an operand, past casts, if its result has just these many readers.
    fn step(&self, operand: &Operand, readers: usize) -> Option<&'a Node> {
        let (mut operand, mut readers) = (operand, readers);
        loop {
            let is_whole = operand.view.is_whole(self.graph[operand.value].len());
            let node = self
                .graph
                .producer_of(operand)
                .filter(|_| is_whole && self.reads[operand.value.index()] == readers)?;
            if node.primitive != Primitive::Map(MapOp::Cast) {
                return is_single_or_half(operand).then_some(node);
            }
            (operand, readers) = (&node.operands[0], 1);
            is_single_or_half(operand).then_some(())?;
        }
    }

    /// The node that made one value for each row of `n`, which an operand repeats along the row.
    fn row_step(&self, operand: &Operand, n: usize) -> Option<&'a Node> {
        let by_rows = View::from_axes(0, [(operand.view.len() / n, 1), (n, 0)]);
        self.graph
            .producer_of(operand)
            .filter(|_| operand.view.coalesced() == by_rows.coalesced())
    }

    /// Whether a node folds each row of `n` of the whole of `value`.
    fn folds(&self, node: &Node, wanted: ReduceOp, value: ValueId, n: usize) -> bool {
        let (read, len) = (&node.operands[0], self.graph[value].len());
        matches!(node.primitive, Primitive::Reduce { op, .. } if op == wanted)
            && read.value == value
            && read.view.is_whole(len)
            && self.graph[node.result()].len() * n == len
    }

    /// The node that made the probabilities, and whether `Where(IsNaN(p), 0, p)` follows it.
    fn before_nan_guard(&self, probabilities: &Operand) -> Option<(&'a Node, bool)> {
        let node = self.step(probabilities, 1)?;
        if node.primitive != Primitive::Map(MapOp::Select) {
            return Some((node, false));
        }
        let unguarded = &node.operands[2];
        let (MapOp::Unary(UnaryOp::Not), is_number) = self.graph.map_behind(&node.operands[0])? else {
            return None;
        };
        let (MapOp::Binary(BinaryOp::Equal), compared) = self.graph.map_behind(&is_number[0])? else {
            return None;
        };
        let is_guard = self.graph.number(&node.operands[1]) == Some(0.0)
            && compared.iter().all(|x| {
                self.graph.before_casts(x).value == self.graph.before_casts(unguarded).value
                    && x.view.is_contiguous()
            });
        let source = self.graph.before_casts(unguarded);
        let node = self.step(&source, self.reads[source.value.index()].min(3))?;
        is_guard.then_some((node, true))
    }

    /// The `x` of `exp(x - max x) / sum exp(x - max x)` along rows of `n`, which `last` finishes.
    fn softmax_input(&self, last: &Node, n: usize) -> Option<&'a Operand> {
        let (Primitive::Map(MapOp::Binary(op)), [powers, divisor]) = (&last.primitive, &last.operands[..])
        else {
            return None;
        };
        let mut total = self.row_step(divisor, n)?;
        match op {
            BinaryOp::Div => {}
            BinaryOp::Mul
                if is_map(total, BinaryOp::Div) && self.graph.number(&total.operands[0]) == Some(1.0) =>
            {
                total = self.step(&total.operands[1], 1)?;
            }
            _ => return None,
        }
        let exp = self
            .step(powers, 2)
            .filter(|exp| exp.primitive == Primitive::Map(MapOp::Unary(UnaryOp::Exp)))?;
        let shift = self
            .step(&exp.operands[0], 1)
            .filter(|shift| is_map(shift, BinaryOp::Sub))?;
        let (scores, peak) = (&shift.operands[0], self.row_step(&shift.operands[1], n)?);
        let is_softmax = self.folds(total, ReduceOp::Sum, powers.value, n)
            && self.folds(peak, ReduceOp::Max, scores.value, n);
        is_softmax.then_some(scores)
    }

    /// The probabilities and the values, if both are zeroed from one length on.
    fn length_masks(&self, probabilities: &Operand, values: &Operand) -> Option<[LengthMask; 2]> {
        let select = self.step(probabilities, 1)?;
        let first = LengthMask::of_select(self.graph, select, 0.0)?;
        let second = LengthMask::behind(self.graph, values, values.rank() - 2, 0.0)?;
        (first.length == second.length
            && self.graph[select.result()].shape.last() == probabilities.shape().last())
        .then_some([first, second])
    }

    /// The node that made the softmax's input, or with a length, what was hidden from that length on.
    fn before_length_mask(&self, input: &Operand, length: Option<&Operand>) -> Option<&'a Node> {
        let node = self.step(input, 2)?;
        let Some(length) = length else { return Some(node) };
        let masked = LengthMask::of_select(self.graph, node, f64::NEG_INFINITY)?;
        let is_by_keys = self.graph[node.result()].shape.last() == input.shape().last();
        self.step(&masked.kept, 1)
            .filter(|_| masked.length == *length && is_by_keys)
    }

    /// Follows the scores back from `node` through one mask and then any scales.
    fn scores(&self, node: &'a Node) -> Option<Scores<'a>> {
        let scaled = |operand: &Operand, mask| self.scaled(self.step(operand, 1)?, Some(mask));
        match (&node.primitive, &node.operands[..]) {
            (Primitive::Map(MapOp::Binary(BinaryOp::Add)), [a, b]) => {
                scaled(a, Mask::Bias(b.clone())).or_else(|| scaled(b, Mask::Bias(a.clone())))
            }
            (Primitive::Map(MapOp::Select), [condition, then, otherwise]) => {
                let shown = self.graph.number(otherwise).is_some();
                let (kept, fill) = if shown {
                    (then, otherwise)
                } else {
                    (otherwise, then)
                };
                scaled(
                    kept,
                    Mask::Fill {
                        condition: condition.clone(),
                        shown,
                        fill: self.graph.number(fill)?,
                    },
                )
            }
            _ => self.scaled(node, None),
        }
    }

    fn scaled(&self, mut node: &'a Node, mask: Option<Mask>) -> Option<Scores<'a>> {
        let mut scale = 1.0;
        while node.primitive != Primitive::MatMul {
            let Primitive::Map(op) = node.primitive else {
                return None;
            };
            let (scaled, factor) = self.factor(op, &node.operands)?;
            scale *= factor;
            node = self.step(scaled, 1)?;
        }
        Some(Scores {
            matmul: node,
            scale,
            mask,
        })
    }

    /// What a map scales, and by how much, if it multiplies or divides by a constant.
    fn factor<'o>(&self, op: MapOp, arguments: &'o [Operand]) -> Option<(&'o Operand, f64)> {
        let number = |operand| self.graph.number(operand);
        match (op, arguments) {
            (MapOp::Binary(BinaryOp::Mul), [a, b]) => {
                number(b).map(|by| (a, by)).or_else(|| Some((b, number(a)?)))
            }
            (MapOp::Binary(BinaryOp::Div), [a, b]) => Some((a, 1.0 / number(b)?)),
            _ => None,
        }
    }

    /// Goes back through copies and, if `takes_scales`, through scales, as long as the rows stay contiguous.
    /// `dtype` is the attention's, and the only half type that it passes.
    fn source(&self, operand: &Operand, dtype: DType, takes_scales: bool) -> Source {
        let mut best = Source {
            operand: operand.clone(),
            scale: 1.0,
            is_rounded: false,
        };
        let (mut current, mut scale, mut is_rounded) = (operand.clone(), 1.0, false);
        while let Some((op, arguments)) = self.graph.map_behind(&current) {
            let from = match self
                .factor(op, &arguments)
                .filter(|_| takes_scales)
                .filter(|&(_, factor)| is_mild(factor))
            {
                Some((from, factor)) => {
                    scale *= factor;
                    from
                }
                None if op == MapOp::Cast && is_single_or_half(&arguments[0]) => &arguments[0],
                None => break,
            };
            let is_rounding = current.dtype.is_half() && from.dtype == DType::F32;
            if from.dtype.is_half() && from.dtype != dtype {
                break;
            }
            is_rounded |= from.dtype.is_half();
            current = from.clone();
            if !is_rounding && (current.view.strides[4] == 1 || best.operand.view.strides[4] != 1) {
                best = Source {
                    operand: current.clone(),
                    scale,
                    is_rounded,
                };
            }
        }
        best
    }

    /// Whether `F32` values are a widened half, or the result of a half-precision layer. Exporters widen the values
    /// when the mask is `F32`.
    fn was_half(&self, values: &Operand, half: DType) -> bool {
        let mut node = self.graph.producer_of(values);
        if let Some(bias) = node.filter(|node| is_map(node, BinaryOp::Add))
            && bias
                .operands
                .iter()
                .any(|operand| self.graph[operand.value].constant().is_some())
        {
            node = bias
                .operands
                .iter()
                .find_map(|operand| self.graph.producer_of(operand));
        }
        node.is_some_and(|node| {
            let widens = matches!(
                node.primitive,
                Primitive::Map(MapOp::Cast) | Primitive::MatMul | Primitive::QuantizedMatMul(_)
            );
            widens && node.operands[0].dtype == half
        })
    }
}

/// Whether a scale is of the size that attention uses. A more extreme one may be what keeps its operand in range.
fn is_mild(factor: f64) -> bool {
    (1.0 / 32.0..=2.0).contains(&factor)
}

fn is_map(node: &Node, op: BinaryOp) -> bool {
    node.primitive == Primitive::Map(MapOp::Binary(op))
}
