//! Random numbers, from a hash of each element's position. They are the same on every device and in every call.

use std::f64::consts::TAU;

use smallvec::smallvec;

use super::shapes::sizes;
use super::{Attributes, Defined, Definition, FIRST_TRIP_COUNTER, Family};
use crate::graph::{BinaryOp, Operand, UnaryOp};
use crate::lower::{self, Context, Lowered, invalid, to_size, to_sizes};
use crate::source::Fingerprint;
use crate::tensor::{DType, Scalar};

pub(super) const FAMILY: Family = Family {
    name: "Random numbers",
    primitives: &["map", "scan", "reduce"],
    rows: &[
        ("RandomUniform", 1, uniform),
        ("RandomUniformLike", 1, uniform),
        ("RandomNormal", 1, normal),
        ("RandomNormalLike", 1, normal),
        ("Bernoulli", 15, bernoulli),
        ("Multinomial", 7, multinomial),
        ("Dropout", 7, dropout),
    ],
};

/// Without a seed, each node draws a stream of its own.
fn seed_of(node: &Attributes<'_>) -> u64 {
    let mut hash = Fingerprint::new();
    match node.optional_float("seed") {
        Some(seed) => hash.number(seed.to_bits()).finish(),
        None if node.namesakes == 0 => hash.bytes(node.node.label().as_bytes()).finish(),
        None => hash
            .bytes(node.node.label().as_bytes())
            .number(node.namesakes)
            .finish(),
    }
}

/// A bijection of `U32` in which each bit of the input flips about half of the result's.
fn scramble(cx: &Context<'_>, x: &Operand) -> Lowered {
    let folded = |x: &Operand, shift| {
        cx.xor(
            x,
            &cx.binary(BinaryOp::ShiftRight, x, &cx.literal(DType::U32, shift))?,
        )
    };
    let x = cx.mul(&folded(x, 16.0)?, f64::from(0x85eb_ca6b_u32))?;
    folded(&cx.mul(&folded(&x, 13.0)?, f64::from(0xc2b2_ae35_u32))?, 16.0)
}

/// `F32` numbers spread evenly between 0 and 1, and never equal to either.
fn draw(cx: &Context<'_>, seed: u64, shape: &[usize]) -> Lowered {
    const KEPT_BITS: i32 = 23;
    let word = |bits: u64| cx.filled(Scalar::of(bits as u32), &[]);
    let mut key = cx.deferred(&word(seed >> 32)?)?;
    for counter in FIRST_TRIP_COUNTER..cx.input_count() {
        key = scramble(cx, &cx.add(&key, &cx.cast(cx.input(counter)?, DType::U32)?)?)?;
    }
    let len = cx.filled(Scalar::of(false), shape)?.view.len();
    let positions = cx.cast(&cx.deferred(&cx.positions(len)?)?, DType::U32)?;
    let bits = scramble(
        cx,
        &cx.xor(&scramble(cx, &cx.add(&positions, &word(seed)?)?)?, &key)?,
    )?;
    let top = cx.binary(
        BinaryOp::ShiftRight,
        &bits,
        &cx.literal(DType::U32, f64::from(32 - KEPT_BITS)),
    )?;
    cx.reshape(
        &cx.mul(&cx.add(&cx.cast(&top, DType::F32)?, 0.5)?, 2f64.powi(-KEPT_BITS))?,
        shape,
    )
}

/// `standard` draws numbers, which are then multiplied by `spread` and moved by `origin`.
fn generator<'a>(
    node: &Attributes<'a>,
    spread: f64,
    origin: f64,
    standard: fn(&Context<'_>, u64, &[usize]) -> Lowered,
) -> Defined<'a> {
    let (seed, asked) = (seed_of(node), node.dtype("dtype")?);
    let listed = node.ints("shape").map(|shape| to_sizes(&shape)).transpose()?;
    Ok(Definition::Random(lower::single(move |cx| {
        let (shape, dtype) = match &listed {
            Some(shape) => (&shape[..], asked.unwrap_or(DType::F32)),
            None => (cx.input(0)?.shape(), asked.unwrap_or(cx.input(0)?.dtype)),
        };
        if !dtype.is_float() {
            invalid!("it draws floats, not {dtype}");
        }
        let numbers = cx.cast(
            &standard(cx, seed, shape)?,
            if dtype.is_half() { DType::F32 } else { dtype },
        )?;
        cx.cast(&cx.add(&cx.scaled(&numbers, spread)?, origin)?, dtype)
    })))
}

fn uniform<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let low = node.float("low", 0.0);
    generator(node, node.float("high", 1.0) - low, low, draw)
}

/// By the Box-Muller transform.
fn normal<'a>(node: &Attributes<'a>) -> Defined<'a> {
    generator(
        node,
        node.float("scale", 1.0),
        node.float("mean", 0.0),
        |cx, seed, shape| {
            let radius = cx.sqrt(&cx.mul(&cx.log(&draw(cx, seed, shape)?)?, -2.0)?)?;
            let angle = cx.mul(&draw(cx, Fingerprint::new().number(seed).finish(), shape)?, TAU)?;
            cx.mul(&radius, &cx.unary(UnaryOp::Cos, &angle)?)
        },
    )
}

fn bernoulli<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (seed, asked) = (seed_of(node), node.dtype("dtype")?);
    Ok(Definition::Random(lower::single(move |cx| {
        let chances = cx.input(0)?;
        let is_one = cx.less(&draw(cx, seed, chances.shape())?, &cx.cast(chances, DType::F32)?)?;
        cx.cast(&is_one, asked.unwrap_or(chances.dtype))
    })))
}

/// A sample is the number of classes whose running total of probability is below a number that is drawn.
fn multinomial<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (seed, samples) = (seed_of(node), to_size(node.int("sample_size", 1))?);
    let dtype = node.dtype("dtype")?.unwrap_or(DType::I32);
    Ok(Definition::Random(lower::single(move |cx| {
        let logits = cx.cast(cx.input(0)?, DType::F32)?;
        let [batch, classes @ (1..)] = sizes(&logits)? else {
            invalid!("it has no class to draw")
        };
        let totals = cx.unsqueeze(&cx.scan(&cx.exp(&cx.below_peak(&logits, &[1])?)?)?, 1);
        let drawn = cx.mul(
            &draw(cx, seed, &[batch, samples, 1])?,
            &cx.narrow(&totals, 2, classes - 1, 1)?,
        )?;
        cx.cast(
            &cx.sum(&cx.cast(&cx.less(&totals, &drawn)?, DType::I32)?, &[2], false)?,
            dtype,
        )
    })))
}

/// Changes nothing unless its third input asks for training.
fn dropout<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.ignore(&["ratio"]);
    let (seed, has_bool_mask) = (seed_of(node), node.opset >= 10);
    Ok(Definition::Random(lower::several(move |cx| {
        let x = cx.input(0)?;
        if cx.optional(2).is_none() || cx.number(2)?.bits() == 0 {
            let mask = Scalar::from_i128(if has_bool_mask { DType::Bool } else { x.dtype }, 1);
            return Ok(smallvec![x.clone(), cx.filled(mask, x.shape())?]);
        }
        let ratio = cx.optional(1).map_or(Ok(cx.literal(DType::F32, 0.5)), |ratio| {
            cx.cast(ratio, DType::F32)
        })?;
        let is_kept = cx.less(&ratio, &draw(cx, seed, x.shape())?)?;
        let scaled = cx.in_wide(x, |x| cx.div(x, &cx.cast(&cx.sub(1.0, &ratio)?, x.dtype)?))?;
        Ok(smallvec![cx.choose(&is_kept, &scaled, 0.0)?, is_kept])
    })))
}
