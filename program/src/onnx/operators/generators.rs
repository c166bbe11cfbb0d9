//! Operators that make a tensor from a few numbers.

use smallvec::smallvec;

use super::shapes::sizes;
use super::{Attributes, Defined, Definition, Family, Refusal, single};
use crate::graph::Operand;
use crate::lower::{Affine, Context, Lowered, invalid, resolve_axis, saturating_size, to_size, to_sizes};
use crate::tensor::{DType, Scalar, Tensor, View};

pub(super) const FAMILY: Family = Family {
    name: "Constants, ranges and masks",
    primitives: &["map", "scan"],
    rows: &[
        ("Constant", 1, constant),
        ("ConstantOfShape", 9, constant_of_shape),
        ("Range", 11, |node| {
            node.ignore(&["stash_type"]);
            single(range)
        }),
        ("OneHot", 9, one_hot),
        ("Trilu", 14, trilu),
        ("EyeLike", 9, eye_like),
    ],
};

fn constant<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let tensor = if let Some(tensor) = node.tensor("value")? {
        tensor
    } else if let Some(number) = node.optional_float("value_float") {
        Tensor::from_scalar(Scalar::of(number as f32))
    } else if let Some(number) = node.optional_int("value_int") {
        Tensor::from_scalar(Scalar::of(number))
    } else if let Some(attribute) = node.get("value_floats") {
        Tensor::from_slice(&[attribute.floats.len()], &attribute.floats)
    } else if let Some(numbers) = node.ints("value_ints") {
        Tensor::from_slice(&[numbers.len()], &numbers)
    } else if node.get("value_string").or(node.get("value_strings")).is_some() {
        return Err(Refusal::Type("string".into()));
    } else {
        node.finish()?;
        return Err(Refusal::invalid("it has no value"));
    };
    Ok(Definition::Constant(tensor))
}

fn constant_of_shape<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let value = match node.tensor("value")? {
        None => Scalar::of(0f32),
        Some(tensor) if tensor.len() == 1 => tensor.get(0),
        Some(_) => return Err(Refusal::invalid("its value must have one element")),
    };
    single(move |cx| {
        let (sizes, extents) = cx.sizes_in(0)?;
        cx.give_extents(|| Ok(extents))?;
        cx.filled(value, &to_sizes(&sizes)?)
    })
}

/// Consecutive integers whose bounds follow a symbol.
fn padded_range(cx: &Context<'_>) -> Lowered<Option<Operand>> {
    let form = |index| match cx.size_forms(cx.optional(index)?)?[..] {
        [form] => Some(form),
        _ => None,
    };
    let (Some(start), Some(limit), Some(step)) = (form(0), form(1), form(2)) else {
        return Ok(None);
    };
    let follows = start.argument.or(limit.argument).is_some() && cx.input(0)?.dtype == DType::I64;
    let Some(count) = limit
        .minus(start)
        .filter(|_| follows && step == Affine::constant(1))
    else {
        return Ok(None);
    };
    let extent = count.argument.map(|_| cx.to_extent(count)).transpose()?;
    cx.give_extents(|| Ok(smallvec![extent]))?;
    let len = extent.map_or(saturating_size(count.offset.into()), |extent| cx.capacity(extent));
    cx.add(&cx.positions(len)?, &cx.size_operand(start)?).map(Some)
}

fn range(cx: &Context<'_>) -> Lowered {
    if let Some(numbers) = padded_range(cx)? {
        return Ok(numbers);
    }
    let (start, limit, step) = (cx.number(0)?, cx.number(1)?, cx.number(2)?);
    if step.to_f64() == 0.0 {
        invalid!("its step is 0");
    }
    let dtype = start.dtype();
    let wide = if dtype.is_half() { DType::F32 } else { dtype };
    let count = if dtype.is_float() {
        ((limit.to_f64() - start.to_f64()) / step.to_f64()).ceil() as usize
    } else {
        let (span, step) = (limit.to_i128() - start.to_i128(), step.cast(DType::I64).to_i128());
        let distance = (span * step.signum()).max(0).unsigned_abs();
        saturating_size(distance.div_ceil(step.unsigned_abs().max(1)) as i128)
    };
    let scalar = |number: Scalar| cx.varying(Tensor::from_scalar(number.cast(wide)));
    let mut result = cx.cast(&cx.positions(count)?, wide)?;
    if step.to_f64() != 1.0 {
        result = cx.mul(&result, &scalar(step))?;
    }
    if start.to_f64() != 0.0 {
        result = cx.add(&result, &scalar(start))?;
    }
    cx.cast(&result, dtype)
}

fn one_hot<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (axis, wraps) = (node.int("axis", -1), node.opset >= 11);
    single(move |cx| {
        let (mut indices, values) = (
            cx.cast(cx.input(0)?, DType::I64)?,
            cx.reshape(cx.input(2)?, &[2])?,
        );
        let depth = to_size(cx.number(1)?.cast(DType::I64).to_i128() as i64)?;
        let (axis, rank) = (resolve_axis(axis, indices.rank() + 1)?, indices.rank() + 1);
        if wraps {
            let from_end = cx.add(&indices, &cx.sized(DType::I64, depth as f64))?;
            indices = cx.select(&cx.less(&indices, 0.0)?, &from_end, &indices)?;
        }
        let is_on = cx.equal(
            &cx.unsqueeze(&indices, axis),
            &cx.along(&cx.positions(depth)?, axis, rank)?,
        )?;
        cx.select(&is_on, &cx.pick(&values, 0, 1)?, &cx.pick(&values, 0, 0)?)
    })
}

/// Each element's column less its row, as a view of one short run of numbers.
pub(super) fn diagonals(cx: &Context<'_>, rows: usize, columns: usize) -> Lowered<Operand> {
    let run = cx.sub(&cx.positions(rows + columns)?, &cx.sized(DType::I64, rows as f64))?;
    let run = cx.dense(&run)?;
    Ok(run.with_view(View::from_axes(rows, [(rows, -1), (columns, 1)])))
}

fn trilu<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let is_upper = node.flag("upper", true);
    single(move |cx| {
        let x = cx.input(0)?;
        let Some(&[rows, columns]) = x.shape().last_chunk() else {
            invalid!("its input is not a matrix")
        };
        let first = cx
            .optional(1)
            .map_or_else(|| Ok(cx.literal(DType::I64, 0.0)), |first| cx.reshape(first, &[]))?;
        cx.give_extents(|| Ok(cx.extents(0)))?;
        let diagonals = diagonals(cx, rows, columns)?;
        let is_kept = if is_upper {
            cx.less_or_equal(&first, &diagonals)
        } else {
            cx.less_or_equal(&diagonals, &first)
        };
        cx.choose(&is_kept?, x, 0.0)
    })
}

fn eye_like<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (dtype, diagonal) = (node.dtype("dtype")?, node.int("k", 0));
    single(move |cx| {
        let x = cx.input(0)?;
        let [rows, columns] = sizes(x)?;
        cx.cast(
            &cx.equal(&diagonals(cx, rows, columns)?, diagonal as f64)?,
            dtype.unwrap_or(x.dtype),
        )
    })
}
