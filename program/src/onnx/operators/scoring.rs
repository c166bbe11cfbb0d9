//! What the attention operators share: their layouts, and the way from queries, keys and values to a result.

use smallvec::smallvec;

use super::shapes::sizes;
use crate::graph::{AttentionOperands, Operand, ReduceOp, Softmax};
use crate::lower::{Context, Lowered, Stop, invalid, require_exact};
use crate::source::{Extent, Extents};
use crate::tensor::{DType, Scalar, Tensor};

/// Each is `[batch, heads, sequence, width]`. The keys and values may have fewer heads.
pub(super) struct Heads {
    pub queries: Operand,
    pub keys: Operand,
    pub values: Operand,
}

impl Heads {
    /// The number of keys, if each has a value.
    pub fn key_count(&self) -> Lowered<usize> {
        let ([_, _, keys, _], [_, _, values, _]) = (sizes(&self.keys)?, sizes(&self.values)?);
        if keys != values {
            invalid!("it has {keys} keys and {values} values");
        }
        Ok(keys)
    }

    /// Puts the two inputs `past` before the keys and values. If they are padded, it gives the extents of the operator's
    /// result, keys and values, and returns the keys'.
    pub fn follow(&mut self, cx: &Context<'_>, past: [usize; 2]) -> Lowered<Option<Extent>> {
        let new_keys = self.key_count()?;
        let held = padded_past(cx, past)?;
        for (new, input) in [&mut self.keys, &mut self.values].into_iter().zip(past) {
            *new = match (cx.optional(input), held) {
                (None, _) => continue,
                (Some(past), None) => cx.concat(&[past.clone(), new.clone()], 2)?,
                (Some(past), Some(held)) => cx.append(past, held, new, 2)?.0,
            };
        }
        let Some(held) = held else { return Ok(None) };
        let total = cx.grown(held, new_keys)?;
        cx.give_extents(|| Ok(Extents::new()))?;
        cx.give_extents(|| Ok(smallvec![None, None, Some(total), None]))?;
        Ok(Some(total))
    }
}

/// The extent of past keys and values, if they are padded along their positions. No other axis may be.
pub(super) fn padded_past(cx: &Context<'_>, past: [usize; 2]) -> Lowered<Option<Extent>> {
    if !past.iter().any(|&input| cx.is_padded(input)) {
        return Ok(None);
    }
    let [keys, values] = past.map(|input| cx.extents(input));
    match keys[..] {
        [None, None, extent, None] if keys == values => Ok(extent),
        _ => Err(Stop::Unpadded),
    }
}

/// Stops unless a mask or a bias, if there is one, is padded as the keys are.
pub(super) fn require_by_keys(cx: &Context<'_>, input: usize, keys: Option<Extent>) -> Lowered<()> {
    match cx.extents(input).split_last() {
        Some((last, others)) if *last == keys => require_exact(others),
        Some(_) => Err(Stop::Unpadded),
        None => Ok(()),
    }
}

/// How the products of queries and keys become weights.
#[derive(Default)]
pub(super) struct Scoring {
    /// By default, one over the root of a head's width.
    pub scale: Option<f64>,
    /// 0 for none.
    pub soft_cap: f64,
    /// See [`Softmax::causal`].
    pub causal: Option<usize>,
    /// Floats that broadcast to the scores.
    pub bias: Option<Operand>,
    pub zeroes_masked_rows: bool,
    /// For each head, a score that takes its share of the weight and has no value.
    pub sinks: Option<Operand>,
    /// The extent of the keys, if they are padded.
    pub length: Option<Extent>,
}

/// The steps of attention that is written out.
pub(super) struct Steps {
    pub products: Operand,
    pub capped: Operand,
    pub biased: Operand,
    pub weights: Operand,
    pub result: Operand,
}

impl Scoring {
    /// Makes attention over padded keys causal, where the last `new_keys` are the queries' own.
    pub fn hide_later_keys(&mut self, cx: &Context<'_>, heads: &Heads, new_keys: usize) -> Lowered<()> {
        let (Some(length), true) = (self.length, new_keys > 1) else {
            return Ok(());
        };
        let ahead = super::generators::diagonals(cx, heads.queries.shape()[2], cx.capacity(length))?;
        let first_query = Extent {
            offset: length.offset - new_keys as i64,
            ..length
        };
        let is_seen = cx.less_or_equal(&ahead, &cx.size_operand(cx.form_of(first_query))?)?;
        let added = self.bias.take().unwrap_or_else(|| cx.literal(DType::F32, 0.0));
        self.bias = Some(cx.choose(&is_seen, &added, f64::NEG_INFINITY)?);
        Ok(())
    }

    pub fn attend(&self, cx: &Context<'_>, heads: &Heads) -> Lowered {
        let ([batch, count, m, k], [_, key_heads, n, d]) = (sizes(&heads.queries)?, sizes(&heads.values)?);
        let dtype = heads.queries.dtype;
        let fits_primitive = (dtype == DType::F32 || dtype.is_half())
            && [heads.keys.dtype, heads.values.dtype] == [dtype; 2]
            && heads.keys.shape() == [batch, key_heads, n, k]
            && ![batch, count, key_heads, m, n, k, d].contains(&0)
            && count.is_multiple_of(key_heads);
        if !fits_primitive || self.soft_cap > 0.0 || self.sinks.is_some() {
            return Ok(self.write_out(cx, heads)?.result);
        }
        let grouped = |x: &Operand, last| cx.reshape(x, &[batch, key_heads, count / key_heads, m, last]);
        let bias = |bias| {
            grouped(
                &cx.broadcast(&cx.cast(bias, DType::F32)?, &[batch, count, m, n])?,
                n,
            )
        };
        let operands = AttentionOperands {
            queries: grouped(&heads.queries, k)?,
            keys: cx.unsqueeze(&heads.keys, 2),
            values: cx.unsqueeze(&heads.values, 2),
            bias: self.bias.as_ref().map(bias).transpose()?,
            length: self
                .length
                .map(|length| cx.size_operand(cx.form_of(length)))
                .transpose()?,
        };
        let softmax = Softmax {
            scale: Scalar::of(self.scale_for(k) as f32),
            causal: self.causal,
            zeroes_masked_rows: self.zeroes_masked_rows,
        };
        cx.reshape(&cx.attention(&operands, softmax)?, &[batch, count, m, d])
    }

    pub fn write_out(&self, cx: &Context<'_>, heads: &Heads) -> Lowered<Steps> {
        let queries = cx.widened(&heads.queries)?;
        let products = grouped_matmul(cx, &queries, &cx.transpose(&heads.keys)?)?;
        let products = cx.scaled(&products, self.scale_for(queries.shape()[3]))?;
        let [batch, count, m, n] = sizes(&products)?;
        let capped = if self.soft_cap > 0.0 {
            cx.mul(&cx.tanh(&cx.div(&products, self.soft_cap)?)?, self.soft_cap)?
        } else {
            products.clone()
        };
        let mut bias = self
            .bias
            .as_ref()
            .map(|bias| cx.cast(bias, capped.dtype))
            .transpose()?;
        if let Some(offset) = self.causal {
            let ahead = super::generators::diagonals(cx, m, n)?;
            let is_seen = cx.less_or_equal(&ahead, &cx.sized(DType::I64, offset as f64))?;
            let added = bias.unwrap_or_else(|| cx.literal(capped.dtype, 0.0));
            bias = Some(cx.choose(&is_seen, &added, f64::NEG_INFINITY)?);
        }
        let mut values = heads.values.clone();
        let mut biased = match &bias {
            Some(bias) => cx.add(&capped, &cx.broadcast(bias, capped.shape())?)?,
            None => capped.clone(),
        };
        if self.length.is_some() {
            let (by_key, hidden) = ([None, None, None, self.length], Scalar::of(f32::NEG_INFINITY));
            biased = cx.masked(&biased, &by_key, [3], hidden)?;
            values = cx.masked(&values, &by_key[1..], [2], Scalar::of(0u8))?;
            let masked = |bias| cx.masked(&cx.broadcast(&bias, biased.shape())?, &by_key, [3], hidden);
            bias = bias.map(masked).transpose()?;
        }
        let mut weights = match &self.sinks {
            Some(sinks) => {
                let sinks = cx.broadcast(
                    &cx.along(&cx.cast(sinks, biased.dtype)?, 1, 4)?,
                    &[batch, count, m, 1],
                )?;
                cx.narrow(
                    &cx.softmax(&cx.concat(&[biased.clone(), sinks], 3)?, &[3])?,
                    3,
                    0,
                    n,
                )?
            }
            None => cx.softmax(&biased, &[3])?,
        };
        if let Some(bias) = bias.filter(|bias| self.zeroes_masked_rows && bias.rank() > 0) {
            let highest = cx.reduce(ReduceOp::Max, &bias, &[bias.rank() - 1], true)?;
            weights = cx.choose(&cx.equal(&highest, f64::NEG_INFINITY)?, 0.0, &weights)?;
        }
        let result = grouped_matmul(cx, &weights, &values)?;
        Ok(Steps {
            products,
            capped,
            biased,
            weights,
            result,
        })
    }

    fn scale_for(&self, width: usize) -> f64 {
        self.scale.unwrap_or(1.0 / (width as f64).sqrt())
    }
}

/// How the channels of each head are turned by their position.
#[derive(Clone, Copy)]
pub(super) struct Rotation {
    /// Whether a channel's partner is its neighbour, and not the one half of the turned channels away.
    pub is_interleaved: bool,
}

impl Rotation {
    /// `x` is by heads. The tables are `[batch, sequence, pairs]`, and channels beyond those pairs stay as they are.
    pub fn apply(self, cx: &Context<'_>, x: &Operand, cosines: &Operand, sines: &Operand) -> Lowered {
        let (wide, [batch, heads, len, width], [_, _, pair_count]) =
            (cx.widened(x)?, sizes(x)?, sizes(cosines)?);
        let (turned, pair_axis) = (2 * pair_count, if self.is_interleaved { 4 } else { 3 });
        let split = if self.is_interleaved {
            [pair_count, 2]
        } else {
            [2, pair_count]
        };
        let pairs = cx.reshape(
            &cx.narrow(&wide, 3, 0, turned)?,
            &[batch, heads, len, split[0], split[1]],
        )?;
        let table = |rows: &Operand| cx.widened(&cx.unsqueeze(&cx.unsqueeze(rows, 1), pair_axis));
        // Each element is mixed with its partner in one map, so that nothing is concatenated.
        let signs = cx.along(&cx.constant(Tensor::from_slice(&[2], &[-1i8, 1])), pair_axis, 5)?;
        let sines = cx.mul(&table(sines)?, &cx.cast(&signs, wide.dtype)?)?;
        let mixed = cx.add(
            &cx.mul(&pairs, &table(cosines)?)?,
            &cx.mul(&cx.flip(&pairs, pair_axis), &sines)?,
        )?;
        let parts = [
            cx.reshape(&mixed, &[batch, heads, len, turned])?,
            cx.narrow(&wide, 3, turned, width - turned)?,
        ];
        cx.cast(&cx.concat(&parts, 3)?, x.dtype)
    }
}

/// `[batch, heads, sequence, width]`, from that or from `[batch, sequence, heads × width]`.
pub(super) fn by_heads(cx: &Context<'_>, x: &Operand, heads: usize) -> Lowered {
    match *x.shape() {
        [batch, len, width] if heads > 0 => cx.permute(
            &cx.reshape(x, &[batch, len, heads, width / heads])?,
            &[0, 2, 1, 3],
        ),
        [_, _, _, _] => Ok(x.clone()),
        _ => invalid!(
            "shape {:?} needs four axes, or three and a number of heads",
            x.shape()
        ),
    }
}

/// Undoes [`by_heads`], for a result in the form of `like`.
pub(super) fn in_form_of(cx: &Context<'_>, x: &Operand, like: &Operand) -> Lowered {
    let [batch, heads, len, width] = sizes(x)?;
    let x = cx.cast(x, like.dtype)?;
    if like.rank() == 4 {
        Ok(x)
    } else {
        cx.reshape(&cx.permute(&x, &[0, 2, 1, 3])?, &[batch, len, heads * width])
    }
}

/// A matmul in which each head on the right serves a group of heads on the left, without being copied.
fn grouped_matmul(cx: &Context<'_>, left: &Operand, right: &Operand) -> Lowered {
    let ([batch, heads, rows, width], [_, groups, _, columns]) = (sizes(left)?, sizes(right)?);
    let right = cx.cast(right, left.dtype)?;
    if heads == groups || groups == 0 {
        return cx.matmul(left, &right);
    }
    let left = cx.reshape(left, &[batch, groups, heads / groups, rows, width])?;
    cx.reshape(
        &cx.matmul(&left, &cx.unsqueeze(&right, 2))?,
        &[batch, heads, rows, columns],
    )
}
