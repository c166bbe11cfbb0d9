//! `Slice`: a view, or a gather where a window of one size moves with an argument.

use super::shapes::list;
use super::{Attributes, Defined, single};
use crate::graph::Operand;
use crate::lower::{Affine, Context, Ints, Lowered, invalid, resolve_axes};
use crate::tensor::{DType, MAX_RANK};

const STARTS: usize = 1;
const ENDS: usize = 2;

pub(super) fn define<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let listed = ["starts", "ends", "axes"].map(|name| node.ints(name));
    single(move |cx| {
        let x = cx.input(0)?;
        let Some(count) = cx
            .optional(STARTS)
            .map(|starts| starts.view.len())
            .or(listed[0].as_ref().map(Ints::len))
        else {
            invalid!("its starts are missing")
        };
        let axes = list(cx, 3, &listed[2])?.unwrap_or_else(|| (0..count.min(MAX_RANK + 1) as i64).collect());
        let steps = cx
            .optional_ints(4)?
            .unwrap_or_else(|| Ints::from_elem(1, axes.len()));
        let end_count = cx
            .optional(ENDS)
            .map(|ends| ends.view.len())
            .or(listed[1].as_ref().map(Ints::len));
        if [end_count, Some(axes.len()), Some(steps.len())] != [Some(count); 3] {
            invalid!("its starts, ends, axes and steps differ in length");
        }
        let axes = resolve_axes(&axes, x.rank())?;
        if let Some(part) = padded_slice(cx, &axes, &steps, &listed)? {
            return Ok(part);
        }
        if let Some(window) = moving_window(cx, &axes, &steps)? {
            return Ok(window);
        }
        let starts = list(cx, STARTS, &listed[0])?.unwrap_or_default();
        let ends = list(cx, ENDS, &listed[1])?.unwrap_or_default();
        (0..count).try_fold(x.clone(), |x, at| {
            cx.slice(&x, axes[at], starts[at], ends[at], steps[at])
        })
    })
}

/// The slice of a padded input, or by bounds that follow a symbol.
fn padded_slice(
    cx: &Context<'_>,
    axes: &[usize],
    steps: &[i64],
    listed: &[Option<Ints>],
) -> Lowered<Option<Operand>> {
    if !cx.is_padding() {
        return Ok(None);
    }
    let forms = |index: usize| match cx.optional(index) {
        Some(bounds) => cx.size_forms(bounds).filter(|_| !cx.is_padded(index)),
        None => Some(
            listed[index - 1]
                .as_ref()?
                .iter()
                .copied()
                .map(Affine::constant)
                .collect(),
        ),
    };
    let (Some(starts), Some(ends)) = (forms(STARTS), forms(ENDS)) else {
        return Ok(None);
    };
    let (mut result, mut extents) = (cx.input(0)?.clone(), cx.extents(0));
    for (at, &axis) in axes.iter().enumerate() {
        result = cx.slice_padded(&result, &mut extents, axis, [starts[at], ends[at]], steps[at])?;
    }
    cx.give_extents(|| Ok(extents))?;
    Ok(Some(result))
}

/// The slice for every value of an argument at which no bound is clamped, so that one plan serves all a loop's trips.
fn moving_window(cx: &Context<'_>, axes: &[usize], steps: &[i64]) -> Lowered<Option<Operand>> {
    let forms = |index| cx.optional(index).and_then(|bounds| cx.affine_forms(bounds));
    let (Some(starts), Some(ends)) = (forms(STARTS), forms(ENDS)) else {
        return Ok(None);
    };
    let mut result = cx.input(0)?.clone();
    for (at, (start, end)) in starts.into_iter().zip(ends).enumerate() {
        let (axis, size) = (axes[at], result.shape()[axes[at]]);
        if (start.slope, end.slope) == (0, 0) {
            result = cx.slice(&result, axis, start.offset, end.offset, steps[at])?;
            continue;
        }
        let moves_together = (start.argument, start.slope) == (end.argument, end.slope) && steps[at] == 1;
        let len = end
            .offset
            .checked_sub(start.offset)
            .and_then(|len| usize::try_from(len).ok());
        let (Some(len), true) = (len.filter(|len| (1..=size).contains(len)), moves_together) else {
            return Ok(None);
        };
        if !assume_at_most(cx, start, size - len)? {
            return Ok(None);
        }
        let first = cx.narrow(&cx.reshape(cx.input(STARTS)?, &[axes.len()])?, 0, at, 1)?;
        result = cx.take(
            &result,
            axis,
            &cx.add(&cx.positions(len)?, &cx.cast(&first, DType::I64)?)?,
        )?;
    }
    Ok(Some(result))
}

/// Guards the plan on a number being from 0 to `last`, if it is so now.
fn assume_at_most(cx: &Context<'_>, number: Affine, last: usize) -> Lowered<bool> {
    let (slope, offset, last) = (i128::from(number.slope), i128::from(number.offset), last as i128);
    // Both cases are `low <= |slope| × argument <= high`.
    let (low, high) = if slope > 0 {
        (-offset, last - offset)
    } else {
        (offset - last, offset)
    };
    let bounds = [-(-low).div_euclid(slope.abs()), high.div_euclid(slope.abs())].map(i64::try_from);
    match (number.argument, bounds) {
        (Some(argument), [Ok(lowest), Ok(highest)]) => cx.assume_within(argument, lowest..=highest),
        _ => Ok(false),
    }
}
