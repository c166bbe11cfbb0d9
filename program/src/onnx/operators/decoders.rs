//! ONNX Runtime's operators for decoders: attention over a cache, with its rotary embedding.

use smallvec::smallvec;

use super::indexing::take_along;
use super::scoring::{Heads, Rotation, Scoring, by_heads, in_form_of, padded_past, require_by_keys};
use super::shapes::sizes;
use super::{Attributes, Defined, Family, Parsed, Refusal, several, single};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, Outputs, invalid, to_size};
use crate::source::Extent;
use crate::tensor::DType;

pub(super) const FAMILY: Family = Family {
    name: "ONNX Runtime's decoder operators",
    primitives: &["attention", "matmul", "map", "reduce", "gather", "concat"],
    rows: &[
        ("com.microsoft.GroupQueryAttention", 0, |node| {
            let attention = GroupQueryAttention::read(node)?;
            several(move |cx| attention.lower(cx))
        }),
        ("com.microsoft.RotaryEmbedding", 0, rotary_embedding),
    ],
};

const PAST_KEYS: usize = 3;
const PAST_VALUES: usize = 4;
pub(super) const PAST: [usize; 2] = [PAST_KEYS, PAST_VALUES];
/// For each entry of the batch, the position of its last token.
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;

struct GroupQueryAttention {
    query_heads: usize,
    key_heads: usize,
    scale: Option<f64>,
    soft_cap: f64,
    /// How many keys a query sees, its own included.
    window: Option<usize>,
    rotation: Option<Rotation>,
    /// Whether each head has a sink with the score 0.
    is_smooth: bool,
}

/// Where the new tokens go in the cache.
enum Start {
    /// The same for the whole batch.
    At(usize),
    /// `I64` `[batch, 1, 1, 1]`, known only in the call.
    ByEntry(Operand),
}

/// ONNX Runtime writes a scale of 0 for the default.
pub(super) fn scale_of(node: &Attributes<'_>) -> Option<f64> {
    node.optional_float("scale").filter(|&scale| scale != 0.0)
}

impl GroupQueryAttention {
    fn read(node: &Attributes<'_>) -> Parsed<Self> {
        node.refuse_inputs(
            SINKS + 1..,
            "with a quantised cache, normalised heads or packed queries",
        )?;
        node.refuse_unless("qk_output", 0)?;
        node.refuse_unless("causal", 1)?;
        let count = |name| Ok::<_, Refusal>(to_size(node.require(name, Attributes::optional_int)?)?);
        let rotation = Rotation {
            is_interleaved: node.flag("rotary_interleaved", false),
        };
        Ok(Self {
            query_heads: count("num_heads")?,
            key_heads: count("kv_num_heads")?,
            scale: scale_of(node),
            soft_cap: node.float("softcap", 0.0),
            window: usize::try_from(node.int("local_window_size", -1)).ok(),
            rotation: node.flag("do_rotary", false).then_some(rotation),
            is_smooth: node.int("smooth_softmax", 0) == 1,
        })
    }

    fn lower(&self, cx: &Context<'_>) -> Lowered<Outputs> {
        let mut new = self.new_heads(cx)?;
        let len = new.queries.shape()[2];
        if new.key_count()? != len {
            invalid!("its {len} queries must have as many new keys");
        }
        if let Some(held) = padded_past(cx, PAST)? {
            return self.lower_padded(cx, new, held);
        }
        let total = to_size(cx.number(TOTAL_LENGTH)?.to_i128() as i64)?;
        let held = cx
            .optional(PAST_KEYS)
            .map(sizes::<4>)
            .transpose()?
            .map_or(0, |shape| shape[2]);
        if total < len || total - len > held {
            invalid!("{len} new tokens and a cache of {held} do not make a total of {total}");
        }
        let start = Start::find(cx, len, total, held)?;
        let positions = self.rotate(cx, &mut new, &start.operand(cx))?;
        let keys = start.append(cx, cx.optional(PAST_KEYS), &new.keys, total.max(held))?;
        let values = start.append(cx, cx.optional(PAST_VALUES), &new.values, total.max(held))?;
        let heads = Heads {
            queries: new.queries,
            keys: cx.narrow(&keys, 2, 0, total)?,
            values: cx.narrow(&values, 2, 0, total)?,
        };
        let causal = match start {
            Start::At(offset) => Some(offset),
            Start::ByEntry(_) => None,
        };
        let mut scoring = self.scoring(cx, total)?;
        if causal.is_some() && self.window.is_none_or(|window| window >= total) {
            scoring.causal = causal;
        } else {
            self.hide_by_position(cx, &mut scoring, &positions, total)?;
        }
        Ok(smallvec![
            in_form_of(cx, &scoring.attend(cx, &heads)?, cx.input(0)?)?,
            keys,
            values
        ])
    }

    /// It expects that every entry of the batch fills the cache, so that the new rows go right after its extent.
    fn lower_padded(&self, cx: &Context<'_>, mut heads: Heads, held: Extent) -> Lowered<Outputs> {
        let len = heads.key_count()?;
        let (last, total) = (
            Extent {
                offset: held.offset + len as i64 - 1,
                ..held
            },
            cx.grown(held, len)?,
        );
        cx.expect_size(TOTAL_LENGTH, cx.form_of(total))?;
        cx.expect_size(LAST_POSITIONS, cx.form_of(last))?;
        require_by_keys(cx, BIAS, Some(total))?;
        let positions = self.rotate(cx, &mut heads, &cx.size_operand(cx.form_of(held))?)?;
        let mut scoring = self.scoring(cx, cx.capacity(total))?;
        scoring.length = heads.follow(cx, PAST)?;
        if len > 1 || self.window.is_some_and(|window| window < cx.capacity(total)) {
            self.hide_by_position(cx, &mut scoring, &positions, cx.capacity(total))?;
        }
        let result = in_form_of(cx, &scoring.attend(cx, &heads)?, cx.input(0)?)?;
        Ok(smallvec![result, heads.keys, heads.values])
    }

    /// Turns the new queries and keys, and gives their positions as `[batch or 1, 1, len, 1]`.
    fn rotate(&self, cx: &Context<'_>, new: &mut Heads, start: &Operand) -> Lowered {
        let len = new.queries.shape()[2];
        let positions = match len {
            1 => cx.reshape(start, &[start.view.len(), 1, 1, 1])?,
            _ => cx.add(&cx.along(&cx.positions(len)?, 2, 4)?, start)?,
        };
        if let Some(rotation) = self.rotation {
            let rows = match cx.optional(POSITIONS) {
                Some(given) => cx.narrow(given, 1, 0, len)?,
                None => cx.reshape(&positions, &[positions.shape()[0], len])?,
            };
            let (cosines, sines) = (
                cx.index(cx.input(COSINES)?, 0, &rows)?,
                cx.index(cx.input(SINES)?, 0, &rows)?,
            );
            new.queries = rotation.apply(cx, &new.queries, &cosines, &sines)?;
            new.keys = rotation.apply(cx, &new.keys, &cosines, &sines)?;
        }
        Ok(positions)
    }

    /// Without keys and values of their own, the first input holds all three side by side.
    fn new_heads(&self, cx: &Context<'_>) -> Lowered<Heads> {
        let (query_heads, key_heads) = (self.query_heads, self.key_heads);
        sizes::<3>(cx.input(0)?)?;
        if cx.optional(1).is_some() {
            return Ok(Heads {
                queries: by_heads(cx, cx.input(0)?, query_heads)?,
                keys: by_heads(cx, cx.input(1)?, key_heads)?,
                values: by_heads(cx, cx.input(2)?, key_heads)?,
            });
        }
        let all = by_heads(
            cx,
            cx.input(0)?,
            query_heads.saturating_add(key_heads.saturating_mul(2)),
        )?;
        Ok(Heads {
            queries: cx.narrow(&all, 1, 0, query_heads)?,
            keys: cx.narrow(&all, 1, query_heads, key_heads)?,
            values: cx.narrow(&all, 1, query_heads + key_heads, key_heads)?,
        })
    }

    /// All but the mask that positions make.
    fn scoring(&self, cx: &Context<'_>, total: usize) -> Lowered<Scoring> {
        let bias = cx
            .optional(BIAS)
            .map(|bias| cx.widened(&cx.narrow(bias, 3, 0, total)?));
        Ok(Scoring {
            scale: self.scale,
            soft_cap: self.soft_cap,
            bias: bias.transpose()?,
            sinks: cx
                .optional(SINKS)
                .cloned()
                .or_else(|| self.is_smooth.then(|| cx.literal(DType::F32, 0.0))),
            ..Scoring::default()
        })
    }

    /// Hides the keys after each query's position, and those before its window.
    fn hide_by_position(
        &self,
        cx: &Context<'_>,
        scoring: &mut Scoring,
        positions: &Operand,
        total: usize,
    ) -> Lowered<()> {
        let behind = cx.sub(positions, &cx.positions(total)?)?;
        let mut is_seen = cx.less_or_equal(0.0, &behind)?;
        if let Some(window) = self.window.filter(|&window| window < total) {
            is_seen = cx.and(&is_seen, &cx.less(&behind, window as f64)?)?;
        }
        let added = scoring.bias.take().unwrap_or_else(|| cx.literal(DType::F32, 0.0));
        scoring.bias = Some(cx.choose(&is_seen, &added, f64::NEG_INFINITY)?);
        Ok(())
    }
}

impl Start {
    fn find(cx: &Context<'_>, len: usize, total: usize, held: usize) -> Lowered<Self> {
        let last = cx.input(LAST_POSITIONS)?;
        if len == total {
            return Ok(Self::At(0));
        }
        // A cache that grows needs a new plan anyway, so a guard on the lengths costs nothing. One of a fixed size does not.
        if held + len == total
            && cx
                .evaluated(last)
                .is_some_and(|last| cx.is_all(&last, (total - 1) as f64))
        {
            return Ok(Self::At(held));
        }
        let last = cx.reshape(&cx.cast(last, DType::I64)?, &[last.view.len(), 1, 1, 1])?;
        cx.sub(&last, &cx.sized(DType::I64, len as f64 - 1.0))
            .map(Self::ByEntry)
    }

    fn operand(&self, cx: &Context<'_>) -> Operand {
        match self {
            Self::At(start) => cx.sized(DType::I64, *start as f64),
            Self::ByEntry(starts) => starts.clone(),
        }
    }

    /// A cache of `size` positions: the past up to the start, then the new rows, then zeros.
    fn append(&self, cx: &Context<'_>, past: Option<&Operand>, new: &Operand, size: usize) -> Lowered {
        let ([batch, heads, len, width], zero) = (sizes(new)?, cx.literal(new.dtype, 0.0));
        let past = past.map_or_else(|| cx.narrow(new, 2, 0, 0), |past| Ok(past.clone()))?;
        let starts = match self {
            Self::At(start) => {
                let filled = cx.concat(&[cx.narrow(&past, 2, 0, *start)?, new.clone()], 2)?;
                return cx.pad(&filled, 2, 0, size - start - len, &zero);
            }
            Self::ByEntry(starts) => starts,
        };
        let past = cx.pad(&past, 2, 0, size.saturating_sub(sizes::<4>(&past)?[2]), &zero)?;
        let row = cx.sub(&cx.along(&cx.positions(size)?, 2, 4)?, starts)?;
        let nearest = cx.max(&cx.min(&row, &cx.sized(DType::I64, len as f64 - 1.0))?, 0.0)?;
        let written = take_along(cx, new, 2, &cx.broadcast(&nearest, &[batch, heads, size, width])?)?;
        cx.select(
            &cx.less(&row, 0.0)?,
            &past,
            &cx.choose(&cx.equal(&row, &nearest)?, &written, 0.0)?,
        )
    }
}

fn rotary_embedding<'a>(node: &Attributes<'a>) -> Defined<'a> {
    node.refuse_unless("is_packed_batching", 0)?;
    // ONNX Runtime's kernels never read it.
    node.ignore(&["scale"]);
    let (heads, turned) = (
        to_size(node.int("num_heads", 0))?,
        to_size(node.int("rotary_embedding_dim", 0))?,
    );
    let rotation = Rotation {
        is_interleaved: node.flag("interleaved", false),
    };
    single(move |cx| {
        let (x, given, [_, columns]) = (cx.input(0)?, cx.input(1)?, sizes(cx.input(2)?)?);
        let pairs = if turned == 0 { columns } else { turned / 2 };
        let width = x.shape().last().copied().unwrap_or(0);
        let by_head = by_heads(
            cx,
            x,
            if heads == 0 {
                width / (2 * columns).max(1)
            } else {
                heads
            },
        )?;
        // One number is the position of the first token.
        let positions = match given.rank() {
            2 => given.clone(),
            _ => cx.add(&cx.reshape(given, &[1, 1])?, &cx.positions(by_head.shape()[2])?)?,
        };
        let table = |index| cx.index(&cx.narrow(cx.input(index)?, 1, 0, pairs)?, 0, &positions);
        in_form_of(cx, &rotation.apply(cx, &by_head, &table(2)?, &table(3)?)?, x)
    })
}
