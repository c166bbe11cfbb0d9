//! Scaled dot-product attention and rotary position embeddings.

use smallvec::smallvec;

use super::generators::diagonals;
use super::scoring::{Heads, Rotation, Scoring, by_heads, in_form_of, require_by_keys};
use super::shapes::sizes;
use super::{Attributes, Defined, Family, Parsed, several, single};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, Outputs, Stop, to_size};
use crate::tensor::DType;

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
pub(super) const PAST: [usize; 2] = [PAST_KEYS, 5];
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
        let mut heads = Heads {
            keys: by_heads(cx, cx.input(1)?, self.key_heads)?,
            values: by_heads(cx, cx.input(2)?, self.key_heads)?,
            queries: by_heads(cx, cx.input(0)?, self.query_heads)?,
        };
        let (new_keys, length) = (heads.key_count()?, heads.follow(cx, PAST)?);
        require_by_keys(cx, MASK, length)?;
        if length.is_some() && (cx.wants(3) || cx.optional(VALID_LENGTHS).is_some()) {
            return Err(Stop::Unpadded);
        }
        let ([_, _, m, _], [_, _, n, _]) = (sizes(&heads.queries)?, sizes(&heads.keys)?);
        let is_causal = self.reach == [None, Some(0)] && cx.optional(VALID_LENGTHS).is_none();
        let conditions = if is_causal {
            Vec::new()
        } else {
            self.visibility(cx, m, n)?
        };
        let dtype = if heads.queries.dtype == DType::F64 {
            DType::F64
        } else {
            DType::F32
        };
        let bias = self.bias(cx, dtype, n, conditions)?;
        let mut scoring = Scoring {
            scale: self.scale,
            soft_cap: self.soft_cap,
            causal: (is_causal && length.is_none())
                .then(|| cx.optional(PAST_KEYS).map_or(0, |past| past.shape()[2])),
            zeroes_masked_rows: bias.is_some(),
            bias,
            sinks: None,
            length,
        };
        if is_causal {
            scoring.hide_later_keys(cx, &heads, new_keys)?;
        }
        if !cx.wants(3) {
            let result = in_form_of(cx, &scoring.attend(cx, &heads)?, cx.input(0)?)?;
            return Ok(smallvec![result, heads.keys, heads.values]);
        }
        let steps = scoring.write_out(cx, &heads)?;
        let result = in_form_of(cx, &steps.result, cx.input(0)?)?;
        let shown = cx.cast(
            [&steps.products, &steps.capped, &steps.biased, &steps.weights][self.shown],
            result.dtype,
        )?;
        Ok(smallvec![result, heads.keys, heads.values, shown])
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
            (Some(_), _) => cx.size_operand(cx.size_of(PAST_KEYS, 2)?)?,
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
    let rotation = Rotation {
        is_interleaved: node.flag("interleaved", false),
    };
    single(move |cx| {
        let x = by_heads(cx, cx.input(0)?, heads)?;
        let pairs = if turned == 0 { x.shape()[3] } else { turned } / 2;
        let table = |index| {
            let rows = cx.optional(3).map_or(cx.input(index).cloned(), |positions| {
                cx.take(cx.input(index)?, 0, positions)
            })?;
            cx.narrow(&rows, 2, 0, pairs)
        };
        in_form_of(cx, &rotation.apply(cx, &x, &table(1)?, &table(2)?)?, cx.input(0)?)
    })
}
