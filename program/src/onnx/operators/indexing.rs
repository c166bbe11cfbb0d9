//! Gathers and scatters.

use super::{Attributes, Defined, Family, single};
use crate::graph::{IndexedAxis, Operand, ReduceOp};
use crate::lower::{Context, Lowered, invalid, resolve_axis, to_size};
use crate::tensor::{DType, Scalar, View};

pub(super) const FAMILY: Family = Family {
    name: "Indexing",
    primitives: &["gather", "scatter", "map"],
    rows: &[
        ("Gather", 1, |node| {
            let axis = node.int("axis", 0);
            single(move |cx| cx.index_input(resolve_axis(axis, cx.input(0)?.rank())?))
        }),
        ("GatherElements", 11, |node| {
            let axis = node.int("axis", 0);
            single(move |cx| {
                take_along(
                    cx,
                    cx.input(0)?,
                    resolve_axis(axis, cx.input(0)?.rank())?,
                    cx.input(1)?,
                )
            })
        }),
        ("GatherND", 11, gather_nd),
        ("Scatter", 9, scatter_elements),
        ("ScatterElements", 11, scatter_elements),
        ("ScatterND", 11, scatter_nd),
        ("TensorScatter", 24, tensor_scatter),
        ("ReverseSequence", 10, reverse_sequence),
    ],
};

/// A view with the shape of what is read or written, and the indices that move it.
type Addressing = (View, Vec<(Operand, IndexedAxis)>);

/// Each index replaces its own coordinate along one axis of `data`.
fn by_elements(data: &View, axis: usize, indices: &Operand) -> Lowered<Addressing> {
    let fits = |(at, (size, own)): (usize, (&usize, &usize))| at == axis || size <= own;
    if indices.rank() != data.rank() || !indices.shape().iter().zip(&data.shape).enumerate().all(fits) {
        invalid!(
            "indices of shape {:?} do not fit data of shape {:?}",
            indices.shape(),
            data.shape
        );
    }
    let mut base = View {
        shape: indices.view.shape.clone(),
        ..data.clone()
    };
    let stride = std::mem::take(&mut base.strides[axis]);
    Ok((
        base,
        vec![(
            indices.clone(),
            IndexedAxis {
                extent: data.shape[axis],
                stride,
            },
        )],
    ))
}

/// The last axis of `indices` holds coordinates in the axes of `data` that follow its `batch` first ones.
fn by_tuples(cx: &Context<'_>, data: &View, batch: usize, indices: &Operand) -> Lowered<Addressing> {
    let fits = |&(&depth, outer): &(&usize, &[usize])| {
        batch <= outer.len() && batch + depth <= data.rank() && outer[..batch] == data.shape[..batch]
    };
    let Some((&depth, outer)) = indices.shape().split_last().filter(fits) else {
        invalid!(
            "indices of shape {:?} do not fit data of shape {:?}",
            indices.shape(),
            data.shape
        )
    };
    let slice = data.axes().skip(batch + depth);
    let axes = data
        .axes()
        .take(batch)
        .chain(outer[batch..].iter().map(|&size| (size, 0)))
        .chain(slice.clone());
    let coordinate = |(position, (extent, stride))| {
        let index = cx.pick(indices, outer.len(), position)?;
        let spread = index.view.axes().chain(slice.clone().map(|(size, _)| (size, 0)));
        Ok((
            index.with_view(View::from_axes(index.view.offset, spread)),
            IndexedAxis { extent, stride },
        ))
    };
    let coordinates = data
        .axes()
        .skip(batch)
        .take(depth)
        .enumerate()
        .map(coordinate)
        .collect::<Lowered<_>>()?;
    Ok((View::from_axes(data.offset, axes), coordinates))
}

pub(super) fn take_along(cx: &Context<'_>, data: &Operand, axis: usize, indices: &Operand) -> Lowered {
    let (base, indices) = by_elements(&data.view, axis, indices)?;
    cx.gather(&data.with_view(base), &indices)
}

fn gather_nd<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let batch = to_size(node.int("batch_dims", 0))?;
    single(move |cx| {
        let data = cx.input(0)?;
        let (base, indices) = by_tuples(cx, &data.view, batch, cx.input(1)?)?;
        if indices.is_empty() {
            invalid!("its indices have no coordinates");
        }
        cx.gather(&data.with_view(base), &indices)
    })
}

/// How updates that meet are joined.
#[derive(Clone, Copy)]
enum Joining {
    By(Option<ReduceOp>),
    Mean,
}

fn joining(node: &Attributes<'_>) -> super::Parsed<Joining> {
    let by = |op| Joining::By(Some(op));
    let choices = [
        ("none", Joining::By(None)),
        ("add", by(ReduceOp::Sum)),
        ("mul", by(ReduceOp::Product)),
        ("max", by(ReduceOp::Max)),
        ("min", by(ReduceOp::Min)),
        ("mean", Joining::Mean),
    ];
    node.choice("reduction", &choices)
}

fn scatter_elements<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (axis, joining) = (node.int("axis", 0), joining(node)?);
    single(move |cx| {
        let result = View::dense(cx.input(0)?.shape());
        scatter(
            cx,
            by_elements(&result, resolve_axis(axis, result.rank())?, cx.input(1)?)?,
            joining,
        )
    })
}

fn scatter_nd<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let joining = joining(node)?;
    single(move |cx| {
        scatter(
            cx,
            by_tuples(cx, &View::dense(cx.input(0)?.shape()), 0, cx.input(1)?)?,
            joining,
        )
    })
}

fn scatter(cx: &Context<'_>, (base, mut indices): Addressing, joining: Joining) -> Lowered {
    let (data, updates) = (cx.input(0)?, cx.input(2)?);
    if updates.view.shape != base.shape {
        invalid!("the updates should have shape {:?}", base.shape);
    }
    if indices.is_empty() {
        indices.push((cx.literal(DType::I64, 0.0), IndexedAxis { extent: 1, stride: 0 }));
    }
    let combine = match joining {
        Joining::By(Some(ReduceOp::Sum)) if data.dtype == DType::Bool => Some(ReduceOp::Max),
        Joining::By(Some(ReduceOp::Product)) if data.dtype == DType::Bool => Some(ReduceOp::Min),
        Joining::By(combine) => combine,
        Joining::Mean => return scatter_mean(cx, data, updates, (base, indices)),
    };
    cx.scatter(data, updates, base, &indices, combine)
}

/// The old value counts as one of those averaged, and an integer mean is rounded down.
fn scatter_mean(cx: &Context<'_>, data: &Operand, updates: &Operand, (base, indices): Addressing) -> Lowered {
    let wide = match data.dtype {
        DType::U64 => DType::U64,
        dtype if dtype.is_float() => DType::F64,
        _ => DType::I64,
    };
    let add = |data: &Operand, updates: &Operand| {
        cx.scatter(data, updates, base.clone(), &indices, Some(ReduceOp::Sum))
    };
    let ones = |like: &Operand| cx.filled(Scalar::from_i128(wide, 1), like.shape());
    let (totals, counts) = (
        add(&cx.cast(data, wide)?, &cx.cast(updates, wide)?)?,
        add(&ones(data)?, &ones(updates)?)?,
    );
    let mut mean = cx.div(&totals, &counts)?;
    if wide == DType::I64 {
        mean = cx.sub(&mean, &cx.cast(&cx.less(&cx.rem(&totals, &counts)?, 0.0)?, wide)?)?;
    }
    cx.cast(&mean, data.dtype)
}

/// Writes a run of positions into each batch entry of a cache.
fn tensor_scatter<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (axis, wraps) = (
        node.int("axis", -2),
        node.choice("mode", &[("linear", false), ("circular", true)])?,
    );
    single(move |cx| {
        let (cache, update) = (cx.input(0)?, cx.input(1)?);
        let (axis, rank) = (resolve_axis(axis, cache.rank())?, cache.rank());
        let mut positions = cx.along(
            &cx.positions(update.shape().get(axis).copied().unwrap_or(0))?,
            axis,
            rank,
        )?;
        if let Some(starts) = cx.optional(2) {
            positions = cx.add(&positions, &cx.along(starts, 0, rank)?)?;
        }
        if wraps {
            positions = cx.rem(&positions, &cx.sized(DType::I64, cache.shape()[axis] as f64))?;
        }
        let (base, indices) = by_elements(
            &View::dense(cache.shape()),
            axis,
            &cx.broadcast(&positions, update.shape())?,
        )?;
        cx.scatter(cache, update, base, &indices, None)
    })
}

fn reverse_sequence<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (batch, time) = (node.int("batch_axis", 1), node.int("time_axis", 0));
    single(move |cx| {
        let x = cx.input(0)?;
        let (batch, time) = (resolve_axis(batch, x.rank())?, resolve_axis(time, x.rank())?);
        let steps = cx.along(&cx.positions(x.shape()[time])?, time, x.rank())?;
        let lengths = cx.along(cx.input(1)?, batch, x.rank())?;
        let mirrored = cx.sub(&cx.sub(&lengths, 1.0)?, &steps)?;
        take_along(
            cx,
            x,
            time,
            &cx.broadcast(
                &cx.select(&cx.less(&steps, &lengths)?, &mirrored, &steps)?,
                x.shape(),
            )?,
        )
    })
}
