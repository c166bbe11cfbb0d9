//! Operators that are sequential by nature, or that read a number's bits. The host runs them between two stages.

use std::cmp::Ordering;
use std::sync::Arc;

use smallvec::smallvec;

use super::shapes::sizes;
use super::{Attributes, Defined, Definition, Family, Refusal, staged};
use crate::ProgramError;
use crate::graph::Operand;
use crate::lower::{Begun, Context, Lowered, Outputs, Staged, invalid, resolve_axis, saturating_size};
use crate::tensor::{DType, Scalar, Tensor};

pub(super) const FAMILY: Family = Family {
    name: "On the host",
    primitives: &[],
    rows: &[
        ("NonMaxSuppression", 10, non_max_suppression),
        ("Unique", 11, unique),
        ("BitCast", 26, bit_cast),
    ],
};

type Tensors = Result<Vec<Tensor>, ProgramError>;

/// A box, by the lower and the upper end of each side.
#[derive(Clone, Copy)]
struct Corners {
    low: [f32; 2],
    high: [f32; 2],
}

impl Corners {
    fn read([a, b, c, d]: [f32; 4], is_centred: bool) -> Self {
        if is_centred {
            Self {
                low: [a - c / 2.0, b - d / 2.0],
                high: [a + c / 2.0, b + d / 2.0],
            }
        } else {
            Self {
                low: [a.min(c), b.min(d)],
                high: [a.max(c), b.max(d)],
            }
        }
    }

    fn area(self) -> f32 {
        (self.high[0] - self.low[0]) * (self.high[1] - self.low[1])
    }

    /// Whether their intersection over their union is above a threshold.
    fn overlaps(self, other: Self, threshold: f32) -> bool {
        let side = |axis: usize| {
            (self.high[axis].min(other.high[axis]) - self.low[axis].max(other.low[axis])).max(0.0)
        };
        let shared = side(0) * side(1);
        shared > 0.0 && shared / (self.area() + other.area() - shared) > threshold
    }
}

fn non_max_suppression<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let is_centred = node.flag("center_point_box", false);
    staged(move |cx| {
        let (boxes, scores) = (cx.input(0)?, cx.input(1)?);
        let [batch, _, count] = sizes(scores)?;
        if boxes.shape() != [batch, count, 4] {
            invalid!(
                "boxes of shape {:?} do not fit scores of shape {:?}",
                boxes.shape(),
                scores.shape()
            );
        }
        let setting = |index, dtype, default| match cx.optional(index) {
            Some(given) => cx.cast(&cx.reshape(given, &[])?, dtype),
            None => Ok(cx.literal(dtype, default)),
        };
        let inputs = [
            cx.cast(boxes, DType::F32)?,
            cx.cast(scores, DType::F32)?,
            setting(2, DType::I64, 0.0)?,
            setting(3, DType::F32, 0.0)?,
            // No score is at or below NaN.
            setting(4, DType::F32, f64::NAN)?,
        ];
        Begun::on_host(inputs, move |inputs| select_boxes(inputs, is_centred))
    })
}

fn select_boxes(inputs: &[Tensor], is_centred: bool) -> Tensors {
    let floats =
        |index: usize| bytemuck::try_cast_slice::<u8, f32>(inputs[index].bytes()).unwrap_or_default();
    let (boxes, scores, shape) = (floats(0).as_chunks::<4>().0, floats(1), inputs[1].shape());
    let most = saturating_size(inputs[2].get(0).to_i128());
    let (overlap, lowest_score) = (floats(3)[0], floats(4)[0]);
    if !(0.0..=1.0).contains(&overlap) {
        invalid!("its iou_threshold is {overlap}, and must be from 0 to 1");
    }
    let mut selected = Vec::new();
    for (row, scores) in scores.chunks(shape[2].max(1)).enumerate() {
        let (entry, class) = (row / shape[1], row % shape[1]);
        let is_candidate = |&at: &usize| lowest_score.is_nan() || scores[at] > lowest_score;
        let mut candidates: Vec<usize> = (0..scores.len()).filter(is_candidate).collect();
        // Adding 0 makes -0 equal to 0, so that the earlier box wins that tie too.
        candidates.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
        let mut kept: Vec<Corners> = Vec::new();
        for candidate in candidates {
            if kept.len() == most {
                break;
            }
            let corners = Corners::read(boxes[entry * shape[2] + candidate], is_centred);
            if !kept.iter().any(|better| better.overlaps(corners, overlap)) {
                kept.push(corners);
                selected.extend([entry, class, candidate].map(|index| index as i64));
            }
        }
    }
    Ok(vec![Tensor::from_slice(&[selected.len() / 3, 3], &selected)])
}

/// Finds the distinct slices along an axis. Gathering them is left to the next stage.
struct Unique {
    axis: Option<i64>,
    is_sorted: bool,
}

fn unique<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let unique = Unique {
        axis: node.optional_int("axis"),
        is_sorted: node.flag("sorted", true),
    };
    Ok(Definition::Staged(Arc::new(unique)))
}

impl Unique {
    fn input(&self, cx: &Context<'_>) -> Lowered<(Operand, usize)> {
        let x = cx.input(0)?;
        match self.axis {
            Some(axis) => Ok((x.clone(), resolve_axis(axis, x.rank())?)),
            None => Ok((cx.reshape(x, &[x.view.len()])?, 0)),
        }
    }
}

impl Staged for Unique {
    fn begin(&self, cx: &Context<'_>) -> Lowered<Begun> {
        let ((x, axis), is_sorted) = (self.input(cx)?, self.is_sorted);
        Begun::on_host([cx.move_axis(&x, axis, 0)], move |inputs| {
            Ok(distinct_rows(&inputs[0], is_sorted))
        })
    }

    fn resume(&self, cx: &Context<'_>, returned: &[Operand]) -> Lowered<Outputs> {
        let (x, axis) = self.input(cx)?;
        let mut outputs: Outputs = smallvec![cx.take(&x, axis, &returned[0])?];
        outputs.extend(returned.iter().cloned());
        Ok(outputs)
    }
}

/// NaN is the greatest, and equals itself.
fn compare(a: Scalar, b: Scalar) -> Ordering {
    if !a.dtype().is_float() {
        return a.to_i128().cmp(&b.to_i128());
    }
    let (a, b) = (a.to_f64(), b.to_f64());
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Where each distinct row first is, which of them each row is, and how often each occurs.
fn distinct_rows(x: &Tensor, is_sorted: bool) -> Vec<Tensor> {
    let (rows, width) = (x.shape()[0], x.shape()[1..].iter().product::<usize>());
    let order = |&a: &usize, &b: &usize| {
        let mut columns =
            (0..width).map(|column| compare(x.get(a * width + column), x.get(b * width + column)));
        columns.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut sorted: Vec<usize> = (0..rows).collect();
    sorted.sort_by(order);
    let mut groups: Vec<&[usize]> = sorted.chunk_by(|a, b| order(a, b).is_eq()).collect();
    if !is_sorted {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; rows];
    for (number, group) in (0i64..).zip(&groups) {
        for &row in *group {
            inverse[row] = number;
        }
    }
    let firsts = groups.iter().map(|group| group[0] as i64).collect();
    let counts = groups.iter().map(|group| group.len() as i64).collect();
    [firsts, inverse, counts]
        .iter()
        .map(|list| Tensor::from_slice(&[list.len()], list))
        .collect()
}

fn bit_cast<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let dtype = node
        .dtype("to")?
        .ok_or_else(|| Refusal::invalid("it lacks the attribute `to`"))?;
    staged(move |cx| {
        let x = cx.input(0)?;
        if x.dtype.size() != dtype.size() {
            invalid!("{} and {dtype} differ in size", x.dtype);
        }
        // A cast between integers of one size wraps, which keeps the bits.
        if x.dtype == dtype || !x.dtype.is_float() && !dtype.is_float() {
            return Ok(Begun::Done(smallvec![cx.cast(x, dtype)?]));
        }
        Begun::on_host([x.clone()], move |inputs| {
            let copy = |bytes: &mut [u8]| {
                bytes.copy_from_slice(inputs[0].bytes());
                Ok::<_, ProgramError>(())
            };
            Ok(vec![Tensor::build(dtype, inputs[0].shape(), copy)?])
        })
    })
}
