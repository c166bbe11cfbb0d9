//! Padding and cropping.

use super::shapes::list;
use super::{Attributes, Defined, Family, single};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, invalid, resolve_axes, saturating_size, to_sizes};
use crate::tensor::{DType, Scalar, Shape};

pub(super) const FAMILY: Family = Family {
    name: "Padding",
    primitives: &["concat", "gather"],
    rows: &[("Pad", 2, pad), ("CenterCropPad", 18, center_crop_pad)],
};

/// The position of the input that a position outside it repeats, given the axis's size.
type Border = fn(i64, i64) -> i64;

fn reflected(position: i64, size: i64) -> i64 {
    let period = (2 * (size - 1)).max(1);
    let phase = position.rem_euclid(period);
    phase.min(period - phase)
}

/// The listed axes, or else all of them.
pub(super) fn axes_or_all(axes: Option<&[i64]>, rank: usize) -> Lowered<Shape> {
    Ok(axes.map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(axes, rank))?)
}

fn pad<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let borders: [(_, Option<Border>); 4] = [
        ("constant", None),
        ("reflect", Some(reflected)),
        ("edge", Some(|position, size| position.clamp(0, size - 1))),
        ("wrap", Some(i64::rem_euclid)),
    ];
    let (border, listed, value) = (
        node.choice("mode", &borders)?,
        node.ints("pads"),
        node.float("value", 0.0),
    );
    single(move |cx| {
        let x = cx.input(0)?;
        let axes = axes_or_all(cx.optional_ints(3)?.as_deref(), x.rank())?;
        let Some(pads) = list(cx, 1, &listed)?.filter(|pads| pads.len() == 2 * axes.len()) else {
            invalid!("it needs two pads for each of {} axes", axes.len())
        };
        let fill = match cx.optional(2).filter(|fill| !fill.view.is_empty()) {
            Some(fill) => cx.reshape(fill, &[])?,
            None => cx.literal(x.dtype, value),
        };
        let mut sides = axes.iter().zip(pads.iter().zip(&pads[axes.len()..]));
        sides.try_fold(x.clone(), |x, (&axis, (&before, &after))| {
            resized(cx, &x, axis, [before, after], border, &fill)
        })
    })
}

/// Adds positions at the ends of one axis, or takes them away where a pad is negative.
fn resized(
    cx: &Context<'_>,
    x: &Operand,
    axis: usize,
    pads: [i64; 2],
    border: Option<Border>,
    fill: &Operand,
) -> Lowered {
    let [cut_before, cut_after] = pads.map(|pad| saturating_size(-i128::from(pad)));
    let [before, after] = pads.map(|pad| saturating_size(pad.into()));
    let cut = cut_before.saturating_add(cut_after);
    if border.is_none() && cut > x.shape()[axis] {
        // A constant border may itself be cut.
        let padded = cx.pad(x, axis, before, after, fill)?;
        if let Some(left) = padded.shape()[axis].checked_sub(cut) {
            return cx.narrow(&padded, axis, cut_before, left);
        }
    }
    let Some(size) = x.shape()[axis].checked_sub(cut) else {
        invalid!("pads of {pads:?} take away more than axis {axis} has")
    };
    let kept = cx.narrow(x, axis, cut_before, size)?;
    match border {
        Some(_) if size == 0 && before.max(after) > 0 => invalid!("axis {axis} has no elements to repeat"),
        Some(border) if before.max(after) > 0 => {
            let repeated = |first: i64, count: usize| {
                let source =
                    |position: usize| Scalar::of(border(first.saturating_add(position as i64), size as i64));
                cx.index(&kept, axis, &cx.table(DType::I64, count, &source)?)
            };
            cx.concat(
                &[
                    repeated(-(before as i64), before)?,
                    kept.clone(),
                    repeated(size as i64, after)?,
                ],
                axis,
            )
        }
        _ => cx.pad(&kept, axis, before, after, fill),
    }
}

fn center_crop_pad<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let listed = node.ints("axes");
    single(move |cx| {
        let x = cx.input(0)?;
        let (axes, sizes) = (axes_or_all(listed.as_deref(), x.rank())?, to_sizes(&cx.ints(1)?)?);
        if sizes.len() != axes.len() {
            invalid!("{} sizes were given for {} axes", sizes.len(), axes.len());
        }
        axes.iter().zip(sizes).try_fold(x.clone(), |x, (&axis, size)| {
            let change = size as i64 - x.shape()[axis] as i64;
            resized(
                cx,
                &x,
                axis,
                [change / 2, change - change / 2],
                None,
                &cx.literal(x.dtype, 0.0),
            )
        })
    })
}
