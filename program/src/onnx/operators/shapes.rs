//! Operators that only change a view, and those that join or repeat tensors.

use super::{Attributes, Defined, Definition, Family, identity, several, single};
use crate::graph::Operand;
use crate::lower::{
    Context, Ints, Lowered, Outputs, invalid, require_exact, resolve_axes, resolve_axis, resolve_axis_set,
    slice_range, to_size, to_sizes,
};
use crate::tensor::{MAX_RANK, Scalar, Shape, Tensor, View, broadcast_shapes, element_count};

pub(super) const FAMILY: Family = Family {
    name: "Shapes and views",
    primitives: &["map", "concat", "gather"],
    rows: &[
        ("Identity", 1, |_| Ok(Definition::Plain(identity()))),
        ("Shape", 1, shape),
        ("Size", 1, |_| {
            single(|cx| Ok(cx.varying(Tensor::from_scalar(Scalar::of(cx.input(0)?.view.len() as i64)))))
        }),
        ("Reshape", 5, reshape),
        ("Flatten", 1, flatten),
        ("Squeeze", 1, squeeze),
        ("Unsqueeze", 1, unsqueeze),
        ("Transpose", 1, transpose),
        ("Expand", 8, |_| single(expand)),
        ("Tile", 6, |_| single(tile)),
        ("Concat", 4, |node| {
            let axis = node.require("axis", Attributes::optional_int)?;
            single(move |cx| concat(cx, axis))
        }),
        ("Split", 2, split),
        ("Slice", 1, super::slice::define),
        ("DepthToSpace", 1, depth_to_space),
        ("SpaceToDepth", 1, space_to_depth),
    ],
};

/// A list that was an attribute before it became an input.
pub(super) fn list(cx: &Context<'_>, index: usize, attribute: &Option<Ints>) -> Lowered<Option<Ints>> {
    Ok(cx.optional_ints(index)?.or_else(|| attribute.clone()))
}

/// The sizes of an operand with exactly `RANK` axes.
pub(super) fn sizes<const RANK: usize>(x: &Operand) -> Lowered<[usize; RANK]> {
    let Ok(sizes) = x.shape().try_into() else {
        invalid!("shape {:?} should have {RANK} axes", x.shape())
    };
    Ok(sizes)
}

fn shape<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (start, end) = (node.int("start", 0), node.int("end", i64::MAX));
    single(move |cx| {
        let (start, count) = slice_range(cx.input(0)?.rank(), start, end, 1);
        cx.shape_list(start..start + count)
    })
}

fn reshape<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let zero_copies = !node.flag("allowzero", false);
    single(move |cx| {
        let (x, (asked, mut extents)) = (cx.input(0)?, cx.sizes_in(1)?);
        for ((extent, own), &size) in extents.iter_mut().zip(cx.extents(0)).zip(&asked) {
            if size == 0 && zero_copies {
                *extent = own;
            }
        }
        let size = |(axis, &size): (usize, &i64)| match (size, x.shape().get(axis)) {
            (0, Some(&own)) if zero_copies => Ok(own),
            (-1, _) => Ok(1),
            _ => to_size(size),
        };
        let mut shape: Shape = asked.iter().enumerate().map(size).collect::<Result<_, _>>()?;
        let free = asked.iter().position(|&size| size == -1);
        if let Some(free) = free {
            let others =
                element_count(&shape).filter(|&others| others > 0 && x.view.len().is_multiple_of(others));
            let (Some(others), false) = (others, asked[free + 1..].contains(&-1)) else {
                invalid!("shape {:?} cannot be reshaped to {asked:?}", x.shape())
            };
            shape[free] = x.view.len() / others;
        }
        cx.reshape_input(&shape, extents, free)
    })
}

fn flatten<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let axis = node.int("axis", 1);
    single(move |cx| {
        let x = cx.input(0)?;
        let axis = if axis == x.rank() as i64 {
            x.rank()
        } else {
            resolve_axis(axis, x.rank())?
        };
        let (outer, inner) = x.shape().split_at(axis);
        cx.reshape(x, &[outer.iter().product(), inner.iter().product()])
    })
}

fn squeeze<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let listed = node.ints("axes").filter(|axes| !axes.is_empty());
    single(move |cx| {
        let x = cx.input(0)?;
        let axes = match list(cx, 1, &listed)? {
            Some(axes) => resolve_axis_set(&axes, x.rank())?,
            None => {
                require_exact(&cx.extents(0))?;
                (0..x.rank()).filter(|&axis| x.shape()[axis] == 1).collect()
            }
        };
        if let Some(axis) = axes.iter().find(|&&axis| x.shape()[axis] != 1) {
            invalid!("axis {axis} does not have size 1");
        }
        let kept: Shape = (0..x.rank()).filter(|axis| !axes.contains(axis)).collect();
        cx.permute_extents(&kept)?;
        Ok(x.with_view(x.view.permuted(&kept)))
    })
}

fn unsqueeze<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let listed = node.ints("axes");
    single(move |cx| {
        let x = cx.input(0)?;
        let Some(axes) = list(cx, 1, &listed)? else {
            invalid!("its axes are missing")
        };
        if x.rank() + axes.len() > MAX_RANK {
            invalid!("the result has more than {MAX_RANK} axes, which is the limit");
        }
        let mut axes = resolve_axes(&axes, x.rank() + axes.len())?;
        axes.sort_unstable();
        cx.give_extents(|| {
            let mut extents = cx.extents(0);
            for &axis in &axes {
                extents.insert(axis, None);
            }
            Ok(extents)
        })?;
        Ok(axes.iter().fold(x.clone(), |x, &axis| cx.unsqueeze(&x, axis)))
    })
}

fn transpose<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let order = node.ints("perm");
    single(move |cx| {
        let x = cx.input(0)?;
        let order = match &order {
            Some(order) => resolve_axes(order, x.rank())?,
            None => (0..x.rank()).rev().collect(),
        };
        cx.permute_extents(&order)?;
        cx.permute(x, &order)
    })
}

fn expand(cx: &Context<'_>) -> Lowered {
    let (asked, extents) = cx.sizes_in(1)?;
    let (x, asked) = (cx.input(0)?, to_sizes(&asked)?);
    cx.expand_extents(&asked, &extents)?;
    let Some(shape) = broadcast_shapes(x.shape(), &asked) else {
        invalid!("shape {:?} does not broadcast to {asked:?}", x.shape())
    };
    cx.broadcast(x, &shape)
}

fn tile(cx: &Context<'_>) -> Lowered {
    let (x, repeats) = (cx.input(0)?, to_sizes(&cx.ints(1)?)?);
    if repeats.len() != x.rank() {
        invalid!("{} repeats were given for {} axes", repeats.len(), x.rank());
    }
    let shape: Shape = x
        .shape()
        .iter()
        .zip(&repeats)
        .map(|(size, &count)| size.saturating_mul(count))
        .collect();
    let axes = x
        .view
        .axes()
        .zip(repeats)
        .flat_map(|(axis, count)| [(count, 0), axis]);
    let repeated = View::from_axes(x.view.offset, axes.filter(|&(size, _)| size != 1));
    cx.reshape(
        &cx.broadcast(&x.with_view(repeated.clone()), &repeated.shape)?,
        &shape,
    )
}

/// An empty part may have any shape, as the first cache of an exported decoder does.
fn concat(cx: &Context<'_>, axis: i64) -> Lowered {
    let parts = cx.all_inputs()?;
    let Some(full) = parts.iter().find(|part| !part.view.is_empty()) else {
        return cx.concat(&parts, resolve_axis(axis, cx.input(0)?.rank())?);
    };
    let counts = |&input: &usize| !parts[input].view.is_empty() || parts[input].dtype != full.dtype;
    let inputs: Vec<_> = (0..parts.len()).filter(counts).collect();
    cx.concat_inputs(&inputs, resolve_axis(axis, full.rank())?)
}

/// Consecutive parts of an axis, which must make it up.
pub(super) fn split_into(cx: &Context<'_>, x: &Operand, axis: usize, counts: &[usize]) -> Lowered<Outputs> {
    let size = x.shape()[axis];
    if counts
        .iter()
        .try_fold(0usize, |total, &count| total.checked_add(count))
        != Some(size)
    {
        invalid!("parts of {counts:?} do not make up an axis of size {size}");
    }
    let (mut parts, mut start) = (Outputs::new(), 0);
    for &count in counts {
        parts.push(cx.narrow(x, axis, start, count)?);
        start += count;
    }
    Ok(parts)
}

fn split<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["num_outputs"]);
    let (axis, listed) = (node.int("axis", 0), node.ints("split"));
    several(move |cx| {
        let (x, parts) = (cx.input(0)?, cx.output_count());
        let axis = resolve_axis(axis, x.rank())?;
        let size = x.shape()[axis];
        require_exact(&cx.extents(0)[axis..=axis])?;
        cx.give_extents(|| Ok(cx.extents(0)))?;
        let counts = match list(cx, 1, &listed)?.filter(|counts| !counts.is_empty()) {
            Some(counts) => to_sizes(&counts)?,
            None => {
                let each = size.div_ceil(parts.max(1));
                (0..parts)
                    .map(|part| each.min(size.saturating_sub(part * each)))
                    .collect()
            }
        };
        split_into(cx, x, axis, &counts)
    })
}

fn block_size(node: &Attributes<'_>) -> super::Parsed<usize> {
    let size = node.require("blocksize", Attributes::optional_int)?;
    let size = u16::try_from(size).ok().filter(|&size| size > 0).map(usize::from);
    size.ok_or_else(|| super::Refusal::invalid("its blocksize is out of range"))
}

/// Whether the blocks' positions vary slower than the channels.
fn is_block_major(node: &Attributes<'_>) -> super::Parsed<bool> {
    node.choice("mode", &[("DCR", true), ("CRD", false)])
}

fn depth_to_space<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (block, is_block_major) = (block_size(node)?, is_block_major(node)?);
    single(move |cx| {
        let x = cx.input(0)?;
        let [batch, channels, height, width] = sizes(x)?;
        let depth = channels / (block * block);
        let blocks = if is_block_major {
            cx.permute(
                &cx.reshape(x, &[batch, block, block, depth, height, width])?,
                &[0, 3, 4, 1, 5, 2],
            )?
        } else {
            cx.permute(
                &cx.reshape(x, &[batch, depth, block, block, height, width])?,
                &[0, 1, 4, 2, 5, 3],
            )?
        };
        cx.reshape(&blocks, &[batch, depth, height * block, width * block])
    })
}

fn space_to_depth<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (block, is_block_major) = (block_size(node)?, is_block_major(node)?);
    single(move |cx| {
        let x = cx.input(0)?;
        let [batch, channels, height, width] = sizes(x)?;
        let (rows, columns) = (height / block, width / block);
        let blocks = cx.reshape(x, &[batch, channels, rows, block, columns, block])?;
        let order = if is_block_major {
            [0, 3, 5, 1, 2, 4]
        } else {
            [0, 1, 3, 5, 2, 4]
        };
        cx.reshape(
            &cx.permute(&blocks, &order)?,
            &[batch, channels * block * block, rows, columns],
        )
    })
}
