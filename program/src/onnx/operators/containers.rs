//! Sequences and optionals. [`sequences`](crate::onnx::sequences) has made each sequence two tensors.

use smallvec::{SmallVec, smallvec};

use super::{Attributes, Defined, Definition, Family, Refusal, identity, several, single};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, Outputs, invalid, resolve_axis, to_size, to_sizes};
use crate::tensor::{DType, Scalar, Shape, Tensor, element_count};

pub(super) const FAMILY: Family = Family {
    name: "Sequences and optionals",
    primitives: &["concat", "map"],
    rows: &[
        ("SequenceEmpty", 11, |node| {
            let dtype = node.dtype("dtype")?.unwrap_or(DType::F32);
            sequential(node, move |cx| Sequence::of(cx, dtype, &[])?.outputs(cx))
        }),
        ("SequenceConstruct", 11, |node| {
            sequential(node, |cx| {
                Sequence::of(cx, cx.input(0)?.dtype, &cx.all_inputs()?)?.outputs(cx)
            })
        }),
        ("SplitToSequence", 11, split),
        ("SequenceInsert", 11, |node| {
            sequential(node, |cx| {
                let sequence = Sequence::read(cx)?;
                let at = sequence.position(cx, 3, 1)?.unwrap_or(sequence.shapes.len());
                sequence.spliced(cx, at, 0, Some(cx.input(2)?))?.outputs(cx)
            })
        }),
        ("SequenceErase", 11, |node| {
            sequential(node, |cx| {
                let sequence = Sequence::read(cx)?;
                let Some(at) = sequence
                    .position(cx, 2, 0)?
                    .or(sequence.shapes.len().checked_sub(1))
                else {
                    invalid!("the sequence is empty")
                };
                sequence.spliced(cx, at, 1, None)?.outputs(cx)
            })
        }),
        ("SequenceAt", 11, |node| {
            sequential(node, |cx| {
                let sequence = Sequence::read(cx)?;
                let Some(at) = sequence.position(cx, 2, 0)? else {
                    invalid!("its position is missing")
                };
                Ok(smallvec![sequence.tensors(cx)?.swap_remove(at)])
            })
        }),
        ("SequenceLength", 11, |node| {
            sequential(node, |cx| {
                Ok(smallvec![
                    cx.sized(DType::I64, Sequence::read(cx)?.shapes.len() as f64)
                ])
            })
        }),
        ("ConcatFromSequence", 11, join),
        ("Optional", 15, |node| {
            node.ignore(&["type"]);
            let has_input = node.node.inputs.first().is_some_and(|name| !name.is_empty());
            Ok(if has_input {
                Definition::Plain(identity())
            } else {
                Definition::Absent
            })
        }),
        ("OptionalHasElement", 15, |_| {
            single(|cx| Ok(cx.literal(DType::Bool, f64::from(cx.optional(0).is_some()))))
        }),
        ("OptionalGetElement", 15, |_| Ok(Definition::Plain(identity()))),
    ],
};

/// The most parts that a tensor is split into.
const LONGEST_SEQUENCE: usize = 1 << 20;

/// A sequence's tensors, flattened and end to end.
struct Sequence {
    elements: Operand,
    shapes: Vec<Shape>,
}

/// Refuses a node whose sequences were left as they are, because some other operator needs them so.
fn sequential<'a>(
    node: &Attributes<'a>,
    lower: impl Fn(&Context<'_>) -> Lowered<Outputs> + Send + Sync + 'static,
) -> Defined<'a> {
    if !crate::onnx::sequences::is_rewritten(node.node) {
        return Err(Refusal::Form(
            "on a sequence that enters or leaves the model, or that a function takes".into(),
        ));
    }
    several(lower)
}

impl Sequence {
    fn of(cx: &Context<'_>, dtype: DType, tensors: &[Operand]) -> Lowered<Self> {
        let mut parts = vec![cx.filled(Scalar::from_i128(dtype, 0), &[0])?];
        for tensor in tensors {
            parts.push(cx.reshape(tensor, &[tensor.view.len()])?);
        }
        let shapes = tensors.iter().map(|tensor| tensor.view.shape.clone()).collect();
        Ok(Self {
            elements: cx.concat(&parts, 0)?,
            shapes,
        })
    }

    /// The first two inputs. The second lists each tensor's number of axes, and then its sizes.
    fn read(cx: &Context<'_>) -> Lowered<Self> {
        let (table, mut shapes) = (to_sizes(&cx.ints(1)?)?, Vec::new());
        let mut rest = &table[..];
        while let Some((&rank, tail)) = rest.split_first() {
            let Some((shape, tail)) = tail
                .split_at_checked(rank)
                .filter(|(shape, _)| element_count(shape).is_some())
            else {
                invalid!("its first input is not a sequence")
            };
            shapes.push(shape.into());
            rest = tail;
        }
        Ok(Self {
            elements: cx.input(0)?.clone(),
            shapes,
        })
    }

    fn outputs(self, cx: &Context<'_>) -> Lowered<Outputs> {
        let entries = self
            .shapes
            .iter()
            .flat_map(|shape| std::iter::once(shape.len()).chain(shape.iter().copied()));
        let table: Vec<i64> = entries.map(|entry| entry as i64).collect();
        Ok(smallvec![
            self.elements,
            cx.varying(Tensor::from_slice(&[table.len()], &table))
        ])
    }

    /// The position that an optional input gives. It may count from the end, and lie `beyond` the last tensor.
    fn position(&self, cx: &Context<'_>, index: usize, beyond: usize) -> Lowered<Option<usize>> {
        if cx.optional(index).is_none() {
            return Ok(None);
        }
        let (given, len) = (cx.number(index)?.to_i128(), self.shapes.len());
        match usize::try_from(if given < 0 { given + len as i128 } else { given }) {
            Ok(position) if position < len + beyond => Ok(Some(position)),
            _ => invalid!("position {given} is out of range for a sequence of {len}"),
        }
    }

    /// How many elements the first `count` tensors have.
    fn elements_before(&self, count: usize) -> usize {
        self.shapes[..count]
            .iter()
            .map(|shape| shape.iter().product::<usize>())
            .fold(0, usize::saturating_add)
    }

    fn tensors(&self, cx: &Context<'_>) -> Lowered<Vec<Operand>> {
        let (mut tensors, mut start) = (Vec::new(), 0);
        for shape in &self.shapes {
            let len = shape.iter().product();
            tensors.push(cx.reshape(&cx.narrow(&self.elements, 0, start, len)?, shape)?);
            start += len;
        }
        Ok(tensors)
    }

    /// The sequence with `removed` tensors at a position replaced by `inserted`.
    fn spliced(
        mut self,
        cx: &Context<'_>,
        at: usize,
        removed: usize,
        inserted: Option<&Operand>,
    ) -> Lowered<Self> {
        let [start, end, all] =
            [at, at + removed, self.shapes.len()].map(|count| self.elements_before(count));
        let mut parts: SmallVec<[_; 3]> = smallvec![cx.narrow(&self.elements, 0, 0, start)?];
        if let Some(tensor) = inserted {
            parts.push(cx.reshape(tensor, &[tensor.view.len()])?);
        }
        parts.push(cx.narrow(&self.elements, 0, end, all - end)?);
        self.shapes
            .splice(at..at + removed, inserted.map(|tensor| tensor.view.shape.clone()));
        Ok(Self {
            elements: cx.concat(&parts, 0)?,
            shapes: self.shapes,
        })
    }
}

fn split<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (axis, keeps_axis) = (node.int("axis", 0), node.flag("keepdims", true));
    sequential(node, move |cx| {
        let x = cx.input(0)?;
        let axis = resolve_axis(axis, x.rank())?;
        let size = x.shape()[axis];
        let counts = match cx.optional(1).map(Operand::rank) {
            Some(1..) => to_sizes(&cx.ints(1)?)?,
            given => {
                let each = if given.is_some() {
                    to_size(cx.number(1)?.to_i128() as i64)?
                } else {
                    1
                };
                if each == 0 || size / each > LONGEST_SEQUENCE {
                    invalid!("an axis of size {size} cannot be split into parts of {each}");
                }
                (0..size)
                    .step_by(each)
                    .map(|start| each.min(size - start))
                    .collect()
            }
        };
        let mut parts = super::shapes::split_into(cx, x, axis, &counts)?;
        if !keeps_axis && cx.optional(1).is_none() {
            parts = parts
                .iter()
                .map(|part| cx.pick(part, axis, 0))
                .collect::<Lowered<_>>()?;
        }
        Sequence::of(cx, x.dtype, &parts)?.outputs(cx)
    })
}

fn join<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (axis, is_new_axis) = (
        node.require("axis", Attributes::optional_int)?,
        node.flag("new_axis", false),
    );
    sequential(node, move |cx| {
        let sequence = Sequence::read(cx)?;
        let Some(first) = sequence.shapes.first() else {
            invalid!("the sequence is empty")
        };
        let axis = resolve_axis(axis, first.len() + usize::from(is_new_axis))?;
        if sequence.shapes.iter().any(|shape| shape != first) {
            if is_new_axis {
                invalid!("tensors of different shapes cannot be stacked");
            }
            return Ok(smallvec![cx.concat(&sequence.tensors(cx)?, axis)?]);
        }
        // Tensors of one shape are stacked already.
        let count = sequence.shapes.len();
        let stacked = cx.move_axis(
            &cx.reshape(&sequence.elements, &[&[count], &first[..]].concat())?,
            0,
            axis,
        );
        if is_new_axis {
            return Ok(smallvec![stacked]);
        }
        let mut joined = first.clone();
        joined[axis] *= count;
        Ok(smallvec![cx.reshape(&stacked, &joined)?])
    })
}
