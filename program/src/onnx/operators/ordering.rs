//! Running totals, sorting, and selections whose size depends on the data.

use smallvec::smallvec;

use super::indexing::take_along;
use super::{Attributes, Defined, Definition, Family, several, single};
use crate::graph::{IndexedAxis, Operand};
use crate::lower::{self, Context, Lowered, invalid, resolve_axis, to_size};
use crate::tensor::{DType, Scalar, View};

pub(super) const FAMILY: Family = Family {
    name: "Scans, sorting and selection",
    primitives: &["scan", "sort", "gather", "scatter", "concat", "map", "reduce"],
    rows: &[
        ("CumSum", 11, |node| running(node, 0.0, |cx, x| cx.scan(x))),
        ("CumProd", 26, |node| running(node, 1.0, running_product)),
        ("TopK", 1, top),
        ("NonZero", 9, |_| {
            Ok(Definition::Counted {
                count: count_set(0),
                lowering: lower::single(non_zero),
            })
        }),
        ("Compress", 9, compress),
    ],
};

/// `scan` works along the last axis, and `empty` is its total of no elements.
fn running<'a>(
    node: &Attributes<'a>,
    empty: f64,
    scan: fn(&Context<'_>, &Operand) -> Lowered,
) -> Defined<'a> {
    let (is_exclusive, is_reversed) = (node.flag("exclusive", false), node.flag("reverse", false));
    single(move |cx| {
        let x = cx.input(0)?;
        let axis = resolve_axis(cx.number(1)?.to_i128() as i64, x.rank())?;
        let (last, len) = (x.rank() - 1, x.shape()[axis]);
        let oriented = |x: Operand| if is_reversed { cx.flip(&x, last) } else { x };
        let mut rows = oriented(cx.move_axis(x, axis, last));
        if is_exclusive && len > 0 {
            rows = cx.pad(
                &cx.narrow(&rows, last, 0, len - 1)?,
                last,
                1,
                0,
                &cx.literal(x.dtype, empty),
            )?;
        }
        Ok(cx.move_axis(&oriented(cx.in_wide(&rows, |rows| scan(cx, rows))?), last, axis))
    })
}

/// Each round doubles the number of elements that a product covers.
fn running_product(cx: &Context<'_>, x: &Operand) -> Lowered {
    let (last, one) = (x.rank() - 1, cx.literal(x.dtype, 1.0));
    let len = x.shape()[last];
    let mut distances = (0..usize::BITS)
        .map(|round| 1 << round)
        .take_while(|&distance| distance < len);
    distances.try_fold(x.clone(), |products, distance| {
        cx.mul(
            &products,
            &cx.pad(
                &cx.narrow(&products, last, 0, len - distance)?,
                last,
                distance,
                0,
                &one,
            )?,
        )
    })
}

fn top<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["sorted"]);
    let (axis, is_largest, listed) = (
        node.int("axis", -1),
        node.flag("largest", true),
        node.optional_int("k"),
    );
    several(move |cx| {
        let x = cx.input(0)?;
        let count = to_size(if let Some(count) = listed {
            count
        } else {
            cx.number(1)?.to_i128() as i64
        })?;
        let (axis, last) = (resolve_axis(axis, x.rank())?, x.rank() - 1);
        let positions = cx.move_axis(
            &cx.arg_sort(&cx.move_axis(x, axis, last), count, is_largest)?,
            last,
            axis,
        );
        Ok(smallvec![take_along(cx, x, axis, &positions)?, positions])
    })
}

/// 1 for each element that is not zero and 0 for the others, along one axis.
fn flags(cx: &Context<'_>, x: &Operand) -> Lowered {
    cx.reshape(&cx.cast(&cx.cast(x, DType::Bool)?, DType::I64)?, &[x.view.len()])
}

fn count_set(input: usize) -> lower::Lowering {
    lower::single(move |cx| cx.sum(&flags(cx, cx.input(input)?)?, &[0], false))
}

/// The row-major positions of the elements that are not zero. The step's last input says how many there are.
fn set_positions(cx: &Context<'_>, x: &Operand) -> Lowered {
    let count = to_size(cx.number(cx.input_count() - 1)?.to_i128() as i64)?;
    let flags = flags(cx, x)?;
    // Place 0 takes the positions of the zeros, and is then dropped.
    let places = cx.mul(&cx.scan(&flags)?, &flags)?;
    let (list, len) = (cx.filled(Scalar::of(0i64), &[count + 1])?, x.view.len());
    let index = [(
        places,
        IndexedAxis {
            extent: count + 1,
            stride: 1,
        },
    )];
    cx.narrow(
        &cx.scatter(
            &list,
            &cx.positions(len)?,
            View::from_axes(0, [(len, 0)]),
            &index,
            None,
        )?,
        0,
        1,
        count,
    )
}

fn non_zero(cx: &Context<'_>) -> Lowered {
    let x = cx.input(0)?;
    let (positions, dense) = (cx.unsqueeze(&set_positions(cx, x)?, 0), View::dense(x.shape()));
    let column = |entry: &dyn Fn(usize) -> i64| {
        cx.along(
            &cx.table(DType::I64, x.rank(), &|axis| Scalar::of(entry(axis)))?,
            0,
            2,
        )
    };
    let (strides, sizes) = (
        column(&|axis| dense.strides[axis] as i64)?,
        column(&|axis| dense.shape[axis] as i64)?,
    );
    cx.rem(&cx.div(&positions, &strides)?, &sizes)
}

fn compress<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let axis = node.optional_int("axis");
    let lowering = lower::single(move |cx| {
        let (x, condition) = (cx.input(0)?, cx.input(1)?);
        if condition.rank() != 1 {
            invalid!("its condition must have one axis");
        }
        let positions = set_positions(cx, condition)?;
        match axis {
            Some(axis) => cx.take(x, resolve_axis(axis, x.rank())?, &positions),
            None => cx.take(&cx.reshape(x, &[x.view.len()])?, 0, &positions),
        }
    });
    Ok(Definition::Counted {
        count: count_set(1),
        lowering,
    })
}
