//! The attention operators that ONNX Runtime's optimiser writes.

use smallvec::smallvec;

use super::decoders::scale_of;
use super::integer;
use super::quantization::levels;
use super::scoring::{Heads, Scoring, by_heads, in_form_of, require_by_keys};
use super::shapes::sizes;
use super::{Attributes, Defined, Family, Parsed, Refusal, several};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, Outputs, invalid, to_size, to_sizes};
use crate::source::Extent;
use crate::tensor::{DType, Shape};

pub(super) const FAMILY: Family = Family {
    name: "ONNX Runtime's fused attention",
    primitives: &["attention", "matmul", "map", "reduce", "concat"],
    rows: &[
        ("com.microsoft.Attention", 0, attention),
        ("com.microsoft.QAttention", 0, quantized_attention),
        ("com.microsoft.MultiHeadAttention", 0, multi_head_attention),
    ],
};

/// The inputs of `MultiHeadAttention` that are its past keys and values.
pub(super) const PAST: [usize; 2] = [6, 7];

struct Settings {
    heads: usize,
    scale: Option<f64>,
    is_causal: bool,
    /// What a mask adds to the score of a key that it hides.
    hidden_score: f64,
}

/// The positions of the inputs that mask and bias the scores, and of the past.
struct Inputs {
    mask: usize,
    bias: Option<usize>,
    past: usize,
}

impl Settings {
    fn read(node: &Attributes<'_>) -> Parsed<Self> {
        node.refuse_unless("past_present_share_buffer", 0)?;
        node.refuse_unless("do_rotary", 0)?;
        node.ignore(&["rotary_embedding_dim"]);
        Ok(Self {
            heads: to_size(node.require("num_heads", Attributes::optional_int)?)?,
            scale: scale_of(node),
            is_causal: node.flag("unidirectional", false),
            hidden_score: node.float("mask_filter_value", -10_000.0),
        })
    }

    /// `[batch, sequence, heads × width]`, with the keys and values that it saw, of which the last `new_keys` are new.
    /// `length` is their extent.
    fn attend(
        &self,
        cx: &Context<'_>,
        heads: Heads,
        new_keys: usize,
        length: Option<Extent>,
        inputs: &Inputs,
    ) -> Lowered<[Operand; 3]> {
        let by_keys = cx
            .optional(inputs.mask)
            .filter(|mask| mask.rank() > 1)
            .map(|_| inputs.mask);
        for input in by_keys.into_iter().chain(inputs.bias) {
            require_by_keys(cx, input, length)?;
        }
        let ([batch, count, len, _], [_, _, keys, width]) = (sizes(&heads.queries)?, sizes(&heads.values)?);
        let mut bias = inputs
            .bias
            .and_then(|bias| cx.optional(bias))
            .map(|bias| cx.widened(bias))
            .transpose()?;
        if let Some(mask) = cx.optional(inputs.mask) {
            let masked = cx.choose(
                &is_seen(cx, mask, batch, keys)?,
                &cx.literal(DType::F32, 0.0),
                self.hidden_score,
            )?;
            bias = Some(bias.map_or(Ok(masked.clone()), |bias| cx.add(&bias, &masked))?);
        }
        let is_causal = self.is_causal && len > 1;
        let mut scoring = Scoring {
            scale: self.scale,
            causal: (is_causal && length.is_none()).then_some(keys - new_keys),
            bias,
            length,
            ..Scoring::default()
        };
        if is_causal {
            scoring.hide_later_keys(cx, &heads, new_keys)?;
        }
        let like = cx.broadcast(
            &cx.literal(heads.queries.dtype, 0.0),
            &[batch, len, count * width],
        )?;
        Ok([
            in_form_of(cx, &scoring.attend(cx, &heads)?, &like)?,
            heads.keys,
            heads.values,
        ])
    }

    /// Attention on queries, keys and values that lie side by side, whose past and present hold both keys and values.
    fn attend_packed(
        &self,
        cx: &Context<'_>,
        packed: &Operand,
        widths: Option<&[usize]>,
        inputs: &Inputs,
    ) -> Lowered<Outputs> {
        let [_, _, width] = sizes(packed)?;
        let (queries, keys, values) = widths.map_or((width / 3, width / 3, width / 3), |widths| {
            (widths[0], widths[1], widths[2])
        });
        let part = |start, width| by_heads(cx, &cx.narrow(packed, 2, start, width)?, self.heads);
        let mut heads = Heads {
            queries: part(0, queries)?,
            keys: part(queries, keys)?,
            values: part(queries + keys, values)?,
        };
        let new_keys = heads.key_count()?;
        if let Some(past) = cx.optional(inputs.past) {
            heads.keys = cx.concat(&[cx.pick(past, 0, 0)?, heads.keys], 2)?;
            heads.values = cx.concat(&[cx.pick(past, 0, 1)?, heads.values], 2)?;
        }
        let [result, keys, values] = self.attend(cx, heads, new_keys, None, inputs)?;
        let mut outputs: Outputs = smallvec![result];
        if cx.wants(1) {
            outputs.push(cx.concat(&[cx.unsqueeze(&keys, 0), cx.unsqueeze(&values, 0)], 0)?);
        }
        Ok(outputs)
    }
}

/// Whether each query sees each key. A mask has a flag for each key or each pair, or the ends and then the starts of
/// each entry's keys.
fn is_seen(cx: &Context<'_>, mask: &Operand, batch: usize, keys: usize) -> Lowered {
    let positions = cx.cast(&cx.positions(keys)?, mask.dtype)?;
    let bounds = |first| cx.along(&cx.narrow(mask, 0, first, batch)?, 0, 4);
    match *mask.shape() {
        [len] if len == 2 * batch => cx.and(
            &cx.less(&positions, &bounds(0)?)?,
            &cx.less_or_equal(&bounds(batch)?, &positions)?,
        ),
        [len] if len == batch || len == 3 * batch + 2 => cx.less(&positions, &bounds(0)?),
        [_, _] => cx.less(0.0, &cx.unsqueeze(&cx.unsqueeze(mask, 1), 1)),
        [_, _, _] => cx.less(0.0, &cx.unsqueeze(mask, 1)),
        _ => invalid!(
            "a mask of shape {:?} does not fit a batch of {batch}",
            mask.shape()
        ),
    }
}

fn plus_bias(cx: &Context<'_>, x: &Operand, bias: Option<&Operand>) -> Lowered {
    bias.map_or(Ok(x.clone()), |bias| cx.add(x, bias))
}

fn attention<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let settings = Settings::read(node)?;
    let widths: Option<Shape> = node
        .ints("qkv_hidden_sizes")
        .map(|widths| to_sizes(&widths))
        .transpose()?;
    if widths.as_ref().is_some_and(|widths| widths.len() != 3) {
        return Err(Refusal::invalid("its qkv_hidden_sizes must have three entries"));
    }
    several(move |cx| {
        let packed = plus_bias(cx, &cx.matmul(cx.input(0)?, cx.input(1)?)?, cx.optional(2))?;
        settings.attend_packed(
            cx,
            &packed,
            widths.as_deref(),
            &Inputs {
                mask: 3,
                past: 4,
                bias: Some(5),
            },
        )
    })
}

fn quantized_attention<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let settings = Settings::read(node)?;
    several(move |cx| {
        let sums = integer::matmul(cx, levels(cx, 0, 6)?, levels(cx, 1, 7)?)?;
        let floats = cx.dequantize(&integer::scaled_sums(cx, sums, cx.input(3)?, cx.input(4)?)?)?;
        let packed = cx.add(&cx.cast(&floats, cx.input(2)?.dtype)?, cx.input(2)?)?;
        settings.attend_packed(
            cx,
            &packed,
            None,
            &Inputs {
                mask: 5,
                past: 8,
                bias: None,
            },
        )
    })
}

fn multi_head_attention<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.refuse_inputs(8.., "with a cache that is written in place")?;
    if node.node.outputs.iter().skip(3).any(|name| !name.is_empty()) {
        return Err(Refusal::Form("with its scores as an output".into()));
    }
    let settings = Settings::read(node)?;
    several(move |cx| {
        let inputs = Inputs {
            mask: 4,
            bias: Some(5),
            past: PAST[0],
        };
        let mut heads = separate_heads(cx, settings.heads)?;
        let (new_keys, length) = (heads.key_count()?, heads.follow(cx, PAST)?);
        Ok(settings
            .attend(cx, heads, new_keys, length, &inputs)?
            .into_iter()
            .collect())
    })
}

/// The first three inputs, which may be packed along an axis after the heads', each with its part of the bias.
fn separate_heads(cx: &Context<'_>, count: usize) -> Lowered<Heads> {
    let unpacked = |packed: &Operand, which| cx.permute(&cx.pick(packed, 3, which)?, &[0, 2, 1, 3]);
    let first = cx.input(0)?;
    let mut parts = match (cx.optional(1), cx.optional(2)) {
        (None, _) => [unpacked(first, 0)?, unpacked(first, 1)?, unpacked(first, 2)?],
        (Some(both), None) => [
            by_heads(cx, first, count)?,
            unpacked(both, 0)?,
            unpacked(both, 1)?,
        ],
        (Some(keys), Some(values)) => [
            by_heads(cx, first, count)?,
            by_heads(cx, keys, count)?,
            by_heads(cx, values, count)?,
        ],
    };
    if let Some(bias) = cx.optional(3) {
        // Keys and values that come by heads have had their bias already.
        let biased = if cx.optional(1).is_some_and(|keys| keys.rank() == 4) {
            1
        } else {
            3
        };
        let mut start = 0;
        for part in &mut parts[..biased] {
            let [_, heads, _, width] = sizes(part)?;
            *part = cx.add(
                &*part,
                &cx.reshape(&cx.narrow(bias, 0, start, heads * width)?, &[heads, 1, width])?,
            )?;
            start += heads * width;
        }
    }
    let [queries, keys, values] = parts;
    Ok(Heads {
        queries,
        keys,
        values,
    })
}
