//! Running totals, sorting, and selections whose size depends on the data.

use std::sync::Arc;

use smallvec::smallvec;

use super::indexing::take_along;
use super::{Attributes, Defined, Definition, Family, several, single};
use crate::graph::Operand;
use crate::lower::{self, Begun, Context, Lowered, Staged, invalid, resolve_axis, to_size};
use crate::tensor::{DType, Scalar, Tensor, View};

pub(super) const FAMILY: Family = Family {
    name: "Scans, sorting and selection",
    primitives: &["scan", "sort", "gather", "concat", "map", "reduce"],
    rows: &[
        ("CumSum", 11, |node| running(node, 0.0, |cx, x| cx.scan(x))),
        ("CumProd", 26, |node| running(node, 1.0, running_product)),
        ("TopK", 1, top),
        ("NonZero", 9, |_| {
            Ok(Definition::Selection {
                arity: 1,
                find: find_set(0),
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
        let axis = resolve_axis(cx.number(1)?.to_i128() as i64, cx.input(0)?.rank())?;
        cx.give_extents(|| Ok(cx.extents(0)))?;
        let x = &cx.masked(cx.input(0)?, &cx.extents(0), [axis], Scalar::of(empty))?;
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

/// Lists the row-major positions of an input's elements that are not zero.
fn find_set(input: usize) -> Arc<dyn Staged> {
    Arc::new(move |cx: &Context<'_>| {
        Begun::on_host([cx.cast(cx.input(input)?, DType::Bool)?], |flags| {
            let mut positions = Vec::new();
            // Most words of a sparse mask are 0.
            for (start, word) in (0i64..).step_by(8).zip(flags[0].bytes().chunks(8)) {
                if word != [0; 8] {
                    positions.extend(
                        (start..)
                            .zip(word)
                            .filter(|(_, flag)| **flag != 0)
                            .map(|(position, _)| position),
                    );
                }
            }
            Ok(vec![Tensor::from_slice(&[positions.len()], &positions)])
        })
    })
}

/// What [`find_set`] has listed.
fn set_positions<'a>(cx: &'a Context<'_>) -> Lowered<&'a Operand> {
    cx.input(cx.input_count() - 1)
}

fn non_zero(cx: &Context<'_>) -> Lowered {
    let x = cx.input(0)?;
    let (positions, dense) = (cx.unsqueeze(set_positions(cx)?, 0), View::dense(x.shape()));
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
        let positions = set_positions(cx)?;
        match axis {
            Some(axis) => cx.take(x, resolve_axis(axis, x.rank())?, positions),
            None => cx.take(&cx.reshape(x, &[x.view.len()])?, 0, positions),
        }
    });
    Ok(Definition::Selection {
        arity: 2,
        find: find_set(1),
        lowering,
    })
}
