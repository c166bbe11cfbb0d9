//! Normalisations, as maps and reductions that fuse.

use smallvec::smallvec;

use super::padding::axes_or_all;
use super::reductions::spatial_axes;
use super::{Attributes, Defined, Family, Refusal, several, single};
use crate::graph::{BinaryOp, Operand};
use crate::lower::{Context, Lowered, invalid, resolve_axis, to_size};
use crate::tensor::{DType, Shape};

pub(super) const FAMILY: Family = Family {
    name: "Normalisation",
    primitives: &["map", "reduce"],
    rows: &[
        ("LayerNormalization", 1, layer),
        ("RMSNormalization", 23, root_mean_square),
        ("BatchNormalization", 7, batch),
        ("InstanceNormalization", 1, instance),
        ("GroupNormalization", 18, group),
        ("MeanVarianceNormalization", 9, mean_variance),
        ("LpNormalization", 1, lp),
    ],
};

const DEFAULT_EPSILON: f32 = 1e-5;

/// The statistics along some axes, which are kept with size 1.
struct Moments {
    mean: Operand,
    centred: Operand,
    variance: Operand,
}

/// Two passes, since `mean(x²) - mean(x)²` cancels badly.
fn moments(cx: &Context<'_>, x: &Operand, axes: &[usize]) -> Lowered<Moments> {
    let mean = cx.mean(x, axes, true)?;
    let centred = cx.sub(x, &mean)?;
    Ok(Moments {
        variance: cx.mean(&cx.mul(&centred, &centred)?, axes, true)?,
        mean,
        centred,
    })
}

/// `x` with a variance of 1 along some axes, its mean, and the factor that it was multiplied by. Unless `is_centred`,
/// the mean is taken to be 0.
pub(super) fn standardize(
    cx: &Context<'_>,
    x: &Operand,
    axes: &[usize],
    epsilon: f64,
    is_centred: bool,
) -> Lowered<[Operand; 3]> {
    let Moments {
        mean,
        centred,
        variance,
    } = if is_centred {
        moments(cx, x, axes)?
    } else {
        let variance = cx.mean(&cx.mul(x, x)?, axes, true)?;
        Moments {
            mean: cx.broadcast(&cx.literal(x.dtype, 0.0), variance.shape())?,
            centred: x.clone(),
            variance,
        }
    };
    let factor = cx.div(1.0, &cx.sqrt(&cx.add(&variance, epsilon)?)?)?;
    Ok([cx.mul(&centred, &factor)?, mean, factor])
}

/// Multiplies by input 1 and adds input 2, if there is one. `arrange` lines each up with `x`.
fn affine(cx: &Context<'_>, x: &Operand, arrange: &dyn Fn(&Operand) -> Lowered) -> Lowered {
    let fitted = |parameter| cx.broadcast(&arrange(&cx.cast(parameter, x.dtype)?)?, x.shape());
    let scaled = cx.mul(x, &fitted(cx.input(1)?)?)?;
    cx.optional(2)
        .map_or(Ok(scaled.clone()), |bias| cx.add(&scaled, &fitted(bias)?))
}

/// The axes of input 0 from `axis` on.
fn row_axes(cx: &Context<'_>, axis: i64) -> Lowered<Shape> {
    let rank = cx.input(0)?.rank();
    let first = resolve_axis(axis, rank)?;
    cx.keep_rows(cx.input_count(), first)?;
    Ok((first..rank).collect())
}

fn layer<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (axis, epsilon) = (node.int("axis", -1), node.float("epsilon", DEFAULT_EPSILON));
    let statistics_type = node.dtype("stash_type")?.unwrap_or(DType::F32);
    several(move |cx| {
        let x = cx.input(0)?;
        super::promotion::detect(cx, x, cx.input(1)?);
        let [standard, mean, factor] = standardize(cx, &cx.widened(x)?, &row_axes(cx, axis)?, epsilon, true)?;
        let result = affine(cx, &standard, &|parameter| Ok(parameter.clone()))?;
        Ok(smallvec![
            cx.cast(&result, x.dtype)?,
            cx.cast(&mean, statistics_type)?,
            cx.cast(&factor, statistics_type)?
        ])
    })
}

pub(super) fn root_mean_square<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["stash_type"]);
    let (axis, epsilon) = (node.int("axis", -1), node.float("epsilon", DEFAULT_EPSILON));
    several(move |cx| {
        let x = cx.widened(cx.input(0)?)?;
        let [standard, _, factor] = standardize(cx, &x, &row_axes(cx, axis)?, epsilon, false)?;
        let result = affine(cx, &standard, &|scale| Ok(scale.clone()))?;
        Ok(smallvec![cx.cast(&result, cx.input(1)?.dtype)?, factor])
    })
}

/// One multiplication and one addition by folded constants, which join the convolution before them.
fn batch<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (epsilon, momentum) = (
        node.float("epsilon", DEFAULT_EPSILON),
        node.float("momentum", 0.9),
    );
    let is_training = node.flag("training_mode", false);
    if !node.flag("spatial", true)
        || (!is_training && node.node.outputs.iter().skip(1).any(|name| !name.is_empty()))
    {
        return Err(Refusal::Form(
            "with the training outputs or `spatial` of opsets before 14".into(),
        ));
    }
    several(move |cx| {
        let x = cx.widened(cx.input(0)?)?;
        let per_channel = |index| {
            let parameter = cx.cast(cx.input(index)?, x.dtype)?;
            if x.rank() == 1 {
                Ok(parameter)
            } else {
                cx.along(&parameter, 1, x.rank())
            }
        };
        let (mut mean, mut variance) = (per_channel(3)?, per_channel(4)?);
        let mut running = Vec::new();
        if is_training {
            let seen = moments(
                cx,
                &x,
                &(0..x.rank()).filter(|&axis| axis != 1).collect::<Shape>(),
            )?;
            for (index, used, seen) in [(3, &mut mean, seen.mean), (4, &mut variance, seen.variance)] {
                let blend = cx.add(&cx.mul(&*used, momentum)?, &cx.mul(&seen, 1.0 - momentum)?)?;
                running.push(cx.cast(
                    &cx.reshape(&blend, cx.input(index)?.shape())?,
                    cx.input(index)?.dtype,
                )?);
                *used = seen;
            }
        }
        let factor = cx.div(&per_channel(1)?, &cx.sqrt(&cx.add(&variance, epsilon)?)?)?;
        let shift = cx.sub(&per_channel(2)?, &cx.mul(&mean, &factor)?)?;
        let result = cx.broadcast(&cx.add(&cx.mul(&x, &factor)?, &shift)?, x.shape())?;
        Ok(std::iter::once(cx.cast(&result, cx.input(0)?.dtype)?)
            .chain(running)
            .collect())
    })
}

fn instance<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let epsilon = node.float("epsilon", DEFAULT_EPSILON);
    single(move |cx| {
        cx.in_wide(cx.input(0)?, |x| {
            affine(
                cx,
                &standardize(cx, x, &spatial_axes(x), epsilon, true)?[0],
                &|parameter| cx.along(parameter, 1, x.rank()),
            )
        })
    })
}

/// The scale and the bias were given for each group in opset 18, and are for each channel since opset 21.
fn group<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["stash_type"]);
    let groups = to_size(node.require("num_groups", Attributes::optional_int)?)?;
    let epsilon = node.float("epsilon", DEFAULT_EPSILON);
    single(move |cx| {
        cx.in_wide(cx.input(0)?, |x| {
            let ([batch, channels, space @ ..], 1..) = (x.shape(), groups) else {
                invalid!("its input has no channels to put in {groups} groups")
            };
            let grouped = cx.reshape(x, &[*batch, groups, channels / groups, space.iter().product()])?;
            let arrange =
                |parameter: &Operand| cx.reshape(parameter, &[groups, parameter.view.len() / groups, 1]);
            cx.reshape(
                &affine(
                    cx,
                    &standardize(cx, &grouped, &[2, 3], epsilon, true)?[0],
                    &arrange,
                )?,
                x.shape(),
            )
        })
    })
}

fn mean_variance<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let epsilon = node.float("epsilon", 1e-9);
    let axes = node.ints("axes").unwrap_or_else(|| smallvec![0, 2, 3]);
    single(move |cx| {
        cx.in_wide(cx.input(0)?, |x| {
            let axes = axes_or_all(Some(&axes[..]).filter(|axes| !axes.is_empty()), x.rank())?;
            let Moments {
                centred, variance, ..
            } = moments(cx, x, &axes)?;
            cx.div(&centred, &cx.add(&cx.sqrt(&variance)?, epsilon)?)
        })
    })
}

fn lp<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (axis, order) = (node.int("axis", -1), node.int("p", 2));
    single(move |cx| {
        cx.in_wide(cx.input(0)?, |x| {
            let norm = norm_from(cx, x, order, &|powers| {
                cx.sum(powers, &[resolve_axis(axis, x.rank())?], true)
            })?;
            cx.choose(&cx.equal(&norm, 0.0)?, 0.0, &cx.div(x, &norm)?)
        })
    })
}

/// The norm of this order, over whatever `sum` adds up.
pub(super) fn norm_from(
    cx: &Context<'_>,
    x: &Operand,
    order: i64,
    sum: &dyn Fn(&Operand) -> Lowered,
) -> Lowered {
    let raised = |x: &Operand, power| cx.binary(BinaryOp::Pow, x, &cx.literal(x.dtype, power));
    match order {
        1 => sum(&cx.abs(x)?),
        2 => cx.sqrt(&sum(&cx.mul(x, x)?)?),
        _ => raised(&sum(&raised(&cx.abs(x)?, order as f64)?)?, 1.0 / order as f64),
    }
}
