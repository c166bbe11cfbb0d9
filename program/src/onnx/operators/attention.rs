//! Scaled dot-product attention and rotary position embeddings.

use smallvec::smallvec;

use super::generators::diagonals;
use super::shapes::sizes;
use super::{Attributes, Defined, Family, Parsed, several, single};
use crate::graph::{AttentionOperands, Operand, ReduceOp, Softmax};
use crate::lower::{Context, Lowered, Outputs, invalid, to_size};
use crate::tensor::{DType, Scalar, Tensor};

pub(super) const FAMILY: Family = Family {
    name: "Attention",
    primitives: &["attention", "matmul", "map", "reduce", "gather", "concat"],
    rows: &[
        ("Attention", 23, |node| {
            let attention = Attention::read(node)?;
            several(move |cx| attention.lower(cx))
        }),
        ("RotaryEmbedding", 23, rotary_embedding),
    ],
};

const MASK: usize = 3;
const PAST_KEYS: usize = 4;
const PAST_VALUES: usize = 5;
const VALID_LENGTHS: usize = 6;

struct Attention {
    query_heads: usize,
    key_heads: usize,
    scale: Option<f64>,
    soft_cap: f64,
    /// How far before and after its own position a query sees, where that is bounded.
    reach: [Option<i64>; 2],
    /// Which step's scores are the fourth output.
    shown: usize,
    /// Whether a mask that is too short is padded even where it could be broadcast.
    pads_any_mask: bool,
}

/// `[batch, heads, sequence, width]`, from that or from `[batch, sequence, heads × width]`.
fn by_heads(cx: &Context<'_>, x: &Operand, heads: usize) -> Lowered {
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
fn in_form_of(cx: &Context<'_>, x: &Operand, like: &Operand) -> Lowered {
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

impl Attention {
    fn read(node: &Attributes<'_>) -> Parsed<Self> {
        // Softmax is never worked out in less than `F32`.
        node.ignore(&["softmax_precision"]);
        let [before, after] = ["left_window_size", "right_window_size"]
            .map(|name| node.optional_int(name).filter(|&size| size >= 0));
        Ok(Self {
            query_heads: to_size(node.int("q_num_heads", 0))?,
            key_heads: to_size(node.int("kv_num_heads", 0))?,
            scale: node.optional_float("scale"),
            soft_cap: node.float("softcap", 0.0),
            reach: [
                before,
                if node.flag("is_causal", false) {
                    Some(0)
                } else {
                    after
                },
            ],
            shown: to_size(node.int("qk_matmul_output_mode", 0))?.min(3),
            pads_any_mask: node.opset >= 24,
        })
    }

    fn lower(&self, cx: &Context<'_>) -> Lowered<Outputs> {
        let with_past = |new: usize, past: usize| {
            let new = by_heads(cx, cx.input(new)?, self.key_heads)?;
            cx.optional(past)
                .map_or(Ok(new.clone()), |past| cx.concat(&[past.clone(), new], 2))
        };
        let (keys, values) = (with_past(1, PAST_KEYS)?, with_past(2, PAST_VALUES)?);
        let queries = by_heads(cx, cx.input(0)?, self.query_heads)?;
        let scale = self.scale.unwrap_or(1.0 / (queries.shape()[3] as f64).sqrt());
        if let Some(result) = self.as_primitive(cx, [&queries, &keys, &values], scale)? {
            return Ok(smallvec![in_form_of(cx, &result, cx.input(0)?)?, keys, values]);
        }
        let queries = cx.widened(&queries)?;
        let scores = cx.scaled(&grouped_matmul(cx, &queries, &cx.transpose(&keys)?)?, scale)?;
        let capped = if self.soft_cap > 0.0 {
            cx.mul(&cx.tanh(&cx.div(&scores, self.soft_cap)?)?, self.soft_cap)?
        } else {
            scores.clone()
        };
        let [_, _, m, n] = sizes(&scores)?;
        let bias = self.bias(cx, scores.dtype, n, self.visibility(cx, m, n)?)?;
        let biased = bias.as_ref().map_or(Ok(capped.clone()), |bias| {
            cx.add(&capped, &cx.broadcast(bias, scores.shape())?)
        })?;
        let mut weights = cx.softmax(&biased, &[3])?;
        let may_hide_all =
            cx.optional(MASK).or(cx.optional(VALID_LENGTHS)).is_some() || self.reach[0].is_some();
        if let Some(bias) = bias.filter(|bias| may_hide_all && bias.rank() > 0) {
            let sees_nothing = cx.equal(
                &cx.reduce(ReduceOp::Max, &bias, &[bias.rank() - 1], true)?,
                f64::NEG_INFINITY,
            )?;
            weights = cx.choose(&sees_nothing, 0.0, &weights)?;
        }
        let result = in_form_of(cx, &grouped_matmul(cx, &weights, &values)?, cx.input(0)?)?;
        let shown = cx.cast([&scores, &capped, &biased, &weights][self.shown], result.dtype)?;
        Ok(smallvec![result, keys, values, shown])
    }

    /// `None` if the scores are capped or wanted, or the types or sizes are unusual.
    fn as_primitive(
        &self,
        cx: &Context<'_>,
        [queries, keys, values]: [&Operand; 3],
        scale: f64,
    ) -> Lowered<Option<Operand>> {
        let ([batch, heads, m, k], [_, key_heads, n, d]) = (sizes(queries)?, sizes(values)?);
        let dtype = queries.dtype;
        let fits = (dtype == DType::F32 || dtype.is_half())
            && [keys.dtype, values.dtype] == [dtype; 2]
            && keys.shape() == [batch, key_heads, n, k]
            && ![batch, heads, key_heads, m, n, k, d].contains(&0)
            && heads.is_multiple_of(key_heads);
        if !fits || self.soft_cap > 0.0 || cx.wants(3) {
            return Ok(None);
        }
        let is_causal = self.reach == [None, Some(0)] && cx.optional(VALID_LENGTHS).is_none();
        let conditions = if is_causal {
            Vec::new()
        } else {
            self.visibility(cx, m, n)?
        };
        let grouped = |x: &Operand, last| cx.reshape(x, &[batch, key_heads, heads / key_heads, m, last]);
        let bias = self.bias(cx, DType::F32, n, conditions)?;
        let operands = AttentionOperands {
            queries: grouped(queries, k)?,
            keys: cx.unsqueeze(keys, 2),
            values: cx.unsqueeze(values, 2),
            bias: bias
                .map(|bias| grouped(&cx.broadcast(&bias, &[batch, heads, m, n])?, n))
                .transpose()?,
        };
        let softmax = Softmax {
            scale: Scalar::of(scale as f32),
            causal: is_causal.then(|| cx.optional(PAST_KEYS).map_or(0, |past| past.shape()[2])),
            zeroes_masked_rows: operands.bias.is_some(),
        };
        cx.reshape(&cx.attention(&operands, softmax)?, &[batch, heads, m, d])
            .map(Some)
    }

    /// What is added to the scores: the float mask, and minus infinity wherever a key is hidden.
    fn bias(
        &self,
        cx: &Context<'_>,
        dtype: DType,
        keys: usize,
        mut conditions: Vec<Operand>,
    ) -> Lowered<Option<Operand>> {
        let mut added = None;
        if let Some(mask) = cx.optional(MASK) {
            let is_bool = mask.dtype == DType::Bool;
            let mut mask = if is_bool {
                mask.clone()
            } else {
                cx.cast(mask, dtype)?
            };
            if let Some(&len) = mask
                .shape()
                .last()
                .filter(|&&len| len < keys && (len != 1 || self.pads_any_mask))
            {
                let hidden = cx.literal(mask.dtype, if is_bool { 0.0 } else { f64::NEG_INFINITY });
                mask = cx.pad(&mask, mask.rank() - 1, 0, keys - len, &hidden)?;
            }
            if is_bool {
                conditions.push(mask)
            } else {
                added = Some(mask)
            }
        }
        let Some((first, rest)) = conditions.split_first() else {
            return Ok(added);
        };
        let is_seen = rest
            .iter()
            .try_fold(first.clone(), |all, condition| cx.and(&all, condition))?;
        let added = added.unwrap_or_else(|| cx.literal(dtype, 0.0));
        cx.choose(&is_seen, &added, f64::NEG_INFINITY).map(Some)
    }

    /// The conditions that position puts on whether a query sees a key.
    fn visibility(&self, cx: &Context<'_>, queries: usize, keys: usize) -> Lowered<Vec<Operand>> {
        let lengths = cx
            .optional(VALID_LENGTHS)
            .map(|lengths| cx.along(lengths, 0, 4))
            .transpose()?;
        let mut conditions = Vec::new();
        if let Some(lengths) = &lengths {
            conditions.push(cx.less(&cx.positions(keys)?, lengths)?);
        }
        if self.reach == [None, None] {
            return Ok(conditions);
        }
        let first_query = match (cx.optional(PAST_KEYS), lengths) {
            (Some(past), _) => cx.sized(DType::I64, sizes::<4>(past)?[2] as f64),
            (None, Some(lengths)) => cx.sub(&lengths, &cx.sized(DType::I64, queries as f64))?,
            (None, None) => cx.literal(DType::I64, 0.0),
        };
        let ahead = diagonals(cx, queries, keys)?;
        if let Some(before) = self.reach[0] {
            conditions.push(cx.less_or_equal(&cx.sub(&first_query, before as f64)?, &ahead)?);
        }
        if let Some(after) = self.reach[1] {
            conditions.push(cx.less_or_equal(&ahead, &cx.add(&first_query, after as f64)?)?);
        }
        Ok(conditions)
    }
}

fn rotary_embedding<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let (heads, turned) = (
        to_size(node.int("num_heads", 0))?,
        to_size(node.int("rotary_embedding_dim", 0))?,
    );
    let is_interleaved = node.flag("interleaved", false);
    single(move |cx| {
        let x = by_heads(cx, &cx.widened(cx.input(0)?)?, heads)?;
        let [batch, heads, len, width] = sizes(&x)?;
        let turned = if turned == 0 { width } else { turned };
        let table = |index| {
            let rows = cx.optional(3).map_or(cx.input(index).cloned(), |positions| {
                cx.take(cx.input(index)?, 0, positions)
            })?;
            sizes::<3>(&rows)?;
            cx.widened(&cx.unsqueeze(&cx.narrow(&rows, 2, 0, turned / 2)?, 1))
        };
        let (cosines, sines) = (table(1)?, table(2)?);
        let (pair_axis, split) = if is_interleaved {
            (4, [turned / 2, 2])
        } else {
            (3, [2, turned / 2])
        };
        let pairs = cx.reshape(
            &cx.narrow(&x, 3, 0, turned)?,
            &[batch, heads, len, split[0], split[1]],
        )?;
        // Each element is mixed with its partner in one map, so that nothing is concatenated.
        let signs = cx.along(&cx.constant(Tensor::from_slice(&[2], &[-1i8, 1])), pair_axis, 5)?;
        let sines = cx.mul(&cx.unsqueeze(&sines, pair_axis), &cx.cast(&signs, x.dtype)?)?;
        let mixed = cx.add(
            &cx.mul(&pairs, &cx.unsqueeze(&cosines, pair_axis))?,
            &cx.mul(&cx.flip(&pairs, pair_axis), &sines)?,
        )?;
        let parts = [
            cx.reshape(&mixed, &[batch, heads, len, turned])?,
            cx.narrow(&x, 3, turned, width - turned)?,
        ];
        in_form_of(cx, &cx.concat(&parts, 3)?, cx.input(0)?)
    })
}
