//! Attention: as two matmuls with the scores in scratch memory, or as one shader with an online softmax.

use placewise_contract::DType::F32;
use placewise_contract::{Access, Attention, MatMul, ReduceOp, Scalar, Slot, SoftmaxAttention, Unsupported};

use super::matrix::{Matrix, distinct_bytes, transposed};
use super::rows::{Lanes, join_lanes};
use super::shader::{FULL_OCCUPANCY, Shader, THREADS, emit};
use super::{Algorithm, Recipe};

/// In the online shader, the lanes that share a query. Each takes four keys of a block, and four columns at a time.
const LANES: usize = 16;
const KEYS_PER_BLOCK: usize = 4 * LANES;
/// The most vectors of the result that a lane keeps in registers. Wider values are split between workgroups.
const MAX_VECTORS: usize = 4;

/// The sizes of `[.., m, k]` queries, `[.., n, k]` keys and `[.., n, d]` values.
#[derive(Clone, Copy)]
struct Sizes {
    /// The queries of all heads.
    rows: usize,
    m: usize,
    n: usize,
    k: usize,
    d: usize,
}

impl Sizes {
    fn of(attention: &SoftmaxAttention) -> Self {
        let (queries, values) = (&attention.queries.view.shape, &attention.values.view.shape);
        Self {
            rows: queries[..4].iter().product(),
            m: queries[3],
            n: values[3],
            k: queries[4],
            d: values[4],
        }
    }
}

impl Recipe {
    /// The scores go to the scratch, where the row kernel turns them into probabilities.
    pub(super) fn attention(&mut self, attention: &Attention) -> Result<(), Unsupported> {
        self.matmul(&attention.scores, Some(&attention.weights))?;
        let mixing = MatMul {
            left: Access::dense(Slot::Accumulator, F32, &attention.scores.result_shape()),
            right: attention.values.clone(),
            dtype: F32,
        };
        self.multiply(&mixing, &attention.result)
    }

    pub(super) fn softmax_attention(&mut self, attention: &SoftmaxAttention) -> Result<(), Unsupported> {
        if self.variant.algorithm == Algorithm::Online {
            return self.online_attention(attention);
        }
        if attention.length.is_some() {
            return Err(Unsupported("a matmul cannot stop at attention's length".into()));
        }
        let scoring = MatMul {
            left: attention.queries.clone(),
            right: transposed(&attention.keys),
            dtype: F32,
        };
        let scores = Access::dense(Slot::Accumulator, F32, &scoring.result_shape());
        self.accumulator = self.scratch(distinct_bytes(&scores));
        self.multiply(&scoring, &scores)?;
        self.softmax_in_place(attention)?;
        let mixing = MatMul {
            left: scores,
            right: attention.values.clone(),
            dtype: F32,
        };
        self.multiply(&mixing, &attention.result)
    }

    /// Turns the dot products in the accumulator into probabilities. A lane keeps to its own elements in each pass.
    fn softmax_in_place(&mut self, attention: &SoftmaxAttention) -> Result<(), Unsupported> {
        let Sizes { rows, n, .. } = Sizes::of(attention);
        let scores = Access::dense(Slot::Accumulator, F32, &[rows, n]);
        let wanted = (n / 16).max(FULL_OCCUPANCY / rows).max(8);
        let lanes = Lanes::along_rows(rows, wanted.min(n).next_power_of_two().min(THREADS));
        let mut shader = self.shader();
        emit!(shader, "var<workgroup> lanes_f32: array<f32, {THREADS}>;");
        shader.counts_to(rows * n);
        lanes.begin(&mut shader);
        let query = begin_query(&mut shader, attention);
        shader.operations = 0;
        let row_len = shader.number(n);
        let each_key = format!(
            "for (var key = lane; key < select(0u, {row_len}, is_live); key += lanes) {{ let at = row * {row_len} + key;"
        );

        emit!(shader, "var peak = -infinity_f32(); {each_key}");
        let dot = shader.load(&scores, "at");
        write_score(&mut shader, attention, &query, &dot);
        shader.store(Slot::Accumulator, F32, "at", "score");
        shader.line("peak = max_f32(peak, score); }");
        join_lanes(&mut shader, "peak", ReduceOp::Max, F32)?;

        emit!(shader, "var total = 0.0; {each_key}");
        emit!(
            shader,
            "let power = softmax_power({}, peak);",
            shader.load(&scores, "at")
        );
        shader.store(Slot::Accumulator, F32, "at", "power");
        shader.line("total = add_f32(total, power); }");
        join_lanes(&mut shader, "total", ReduceOp::Sum, F32)?;

        emit!(
            shader,
            "let factor = {}; {each_key}",
            normalizer(attention, "total")
        );
        let power = shader.load(&scores, "at");
        shader.store(Slot::Accumulator, F32, "at", &format!("mul_f32({power}, factor)"));
        shader.line("}");
        shader.operations += POWER_OPERATIONS;

        let repeats = n.div_ceil(lanes.count);
        let work = shader.work(repeats + 2, 2 * distinct_bytes(&scores));
        self.push(shader, 3 * repeats + 16, work)
    }

    /// Takes the keys a block at a time, and rescales the sums so far whenever the highest score rises. It needs no
    /// scratch, and skips the blocks that a causal mask hides from the whole workgroup.
    fn online_attention(&mut self, attention: &SoftmaxAttention) -> Result<(), Unsupported> {
        let sizes = Sizes::of(attention);
        let vectors = sizes.d.div_ceil(4 * LANES).min(MAX_VECTORS);
        let lanes = Lanes {
            parts: sizes.d.div_ceil(4 * LANES * vectors),
            ..Lanes::along_rows(sizes.rows, LANES)
        };
        let mut shader = self.shader();
        emit!(shader, "var<workgroup> peaks: array<f32, {THREADS}>;");
        emit!(shader, "var<workgroup> powers: array<vec4<f32>, {THREADS}>;");
        let operands = [
            ("query", &attention.queries),
            ("key", &attention.keys),
            ("value", &attention.values),
        ];
        let [query_fetch, key_fetch, value_fetch] = operands.map(|(name, access)| {
            Matrix::strided(access).write_fetch(&mut shader, name, F32);
            std::mem::take(&mut shader.operations)
        });
        lanes.begin(&mut shader);
        let query = begin_query(&mut shader, attention);
        for (name, access) in operands {
            emit!(
                shader,
                "let {name}_base = {};",
                shader.position(&access.view, &query[..3])
            );
        }
        emit!(
            shader,
            "let first_column = (part * {}u + lane) * 4u;",
            vectors * LANES
        );
        shader.line("var peak = -infinity_f32(); var total = 0.0;");
        for vector in 0..vectors {
            emit!(shader, "var sum_{vector} = vec4<f32>();");
        }
        let end = keys_seen_by_workgroup(&mut shader, attention, lanes);
        emit!(
            shader,
            "for (var first = 0u; first < {end}; first += {KEYS_PER_BLOCK}u) {{"
        );
        shader.operations = 0;
        write_block_scores(&mut shader, attention, &query);
        write_block_sums(&mut shader, vectors);
        shader.line("}");
        let block_operations = shader.operations
            + sizes.k.div_ceil(4) * (query_fetch + 4 * (key_fetch + 4))
            + KEYS_PER_BLOCK * vectors * (value_fetch + 4);
        write_result(&mut shader, attention, &query, vectors);

        let blocks = sizes.n.div_ceil(KEYS_PER_BLOCK);
        let mean_keys = match attention.causal {
            Some(offset) => sizes.n.min(offset.saturating_add(sizes.m / 2 + 1)),
            None => sizes.n,
        };
        shader.operations += block_operations * mean_keys.div_ceil(KEYS_PER_BLOCK);
        let accesses = operands
            .iter()
            .map(|(_, access)| *access)
            .chain([&attention.result])
            .chain(&attention.bias);
        let work = shader.work(1, accesses.map(distinct_bytes).sum());
        self.push(shader, blocks * (sizes.k.div_ceil(4) + 2 * LANES + 4), work)
    }
}

/// The simple operations in one `softmax_power` and the comparisons around it.
const POWER_OPERATIONS: usize = 50;

/// The coordinates of the thread's query. It defines `seen`, the number of keys that the query sees.
fn begin_query(shader: &mut Shader, attention: &SoftmaxAttention) -> Vec<String> {
    let query = shader.coordinates("row", &attention.queries.view.shape[..4]);
    let seen = keys_seen(shader, attention, &query[3]);
    emit!(shader, "let seen = {seen};");
    query
}

fn keys_seen(shader: &mut Shader, attention: &SoftmaxAttention, query: &str) -> String {
    let n = Sizes::of(attention).n;
    let offset = attention.causal.map_or(n, |offset| offset.min(n));
    let mut count = shader.number(n);
    if let Some(length) = &attention.length {
        // An `I64` is its low word and its high word.
        let length = shader.load_at(length, &[]);
        let positive = format!("select({count}, clamp({length}.x, 1u, {count}), {length}.y == 0u)");
        count = shader.define(&format!("select({positive}, 1u, i32({length}.y) < 0)"));
    }
    format!("min({count}, {query} + {} + 1u)", shader.number(offset))
}

/// The most keys that any of the workgroup's queries sees. Barriers need a bound that is the same in every thread.
fn keys_seen_by_workgroup(shader: &mut Shader, attention: &SoftmaxAttention, lanes: Lanes) -> String {
    let (m, parts) = (shader.number(Sizes::of(attention).m), shader.number(lanes.parts));
    let queries = THREADS / LANES;
    // Where the queries run on into the next head, this passes the last query, which sees the most.
    let last_query = format!("group / {parts} * {queries}u % {m} + {}u", queries - 1);
    let seen = keys_seen(shader, attention, &last_query);
    shader.define(&seen)
}

/// Defines `score` from the dot product of the query with `key`: scaled, biased and masked.
fn write_score(shader: &mut Shader, attention: &SoftmaxAttention, query: &[String], dot: &str) {
    shader.line("var score = -infinity_f32(); if key < seen {");
    emit!(
        shader,
        "score = mul_f32({dot}, {});",
        shader.scalar(Scalar::of(attention.scale))
    );
    if let Some(bias) = &attention.bias {
        let at = shader.position(&bias.view, &[query, &["key".into()]].concat());
        emit!(
            shader,
            "score = add_f32(score, {});",
            shader.load_as(bias, &at, F32)
        );
    }
    shader.line("}");
    shader.operations += 8;
}

/// What a row's powers are multiplied by. Their total is 0 only where every score is minus infinity.
fn normalizer(attention: &SoftmaxAttention, total: &str) -> String {
    let masked = if attention.zeroes_masked_rows {
        "0.0"
    } else {
        "nan_f32()"
    };
    format!("select(div_f32(1.0, {total}), {masked}, is_zero_f32({total}))")
}

/// Defines `scores`, for this lane's four keys of the block that starts at `first`.
fn write_block_scores(shader: &mut Shader, attention: &SoftmaxAttention, query: &[String]) {
    shader.line("let first_key = first + 4u * lane; var scores = vec4<f32>();");
    let k = shader.number(Sizes::of(attention).k);
    emit!(shader, "for (var column = 0u; column < {k}; column += 4u) {{");
    emit!(
        shader,
        "let query = fetch_query(query_base, {}, column);",
        query[3]
    );
    let dots = [0, 1, 2, 3].map(|key| format!("dot(query, fetch_key(key_base, first_key + {key}u, column))"));
    emit!(shader, "scores += vec4({}); }}", dots.join(", "));
    for key in 0..4 {
        emit!(shader, "{{ let key = first_key + {key}u;");
        write_score(shader, attention, query, &format!("scores[{key}]"));
        emit!(shader, "scores[{key}] = score; }}");
    }
}

/// Updates `peak`, `total` and each `sum_{vector}` with one block of keys.
fn write_block_sums(shader: &mut Shader, vectors: usize) {
    let each_lane = format!("for (var other = 0u; other < {LANES}u; other++) {{");
    shader.line("peaks[thread] = max_f32(max_f32(scores.x, scores.y), max_f32(scores.z, scores.w));");
    shader.line("workgroupBarrier(); let old_peak = peak;");
    emit!(
        shader,
        "{each_lane} peak = max_f32(peak, peaks[thread - lane + other]); }}"
    );
    let powers = [0, 1, 2, 3].map(|key| format!("softmax_power(scores[{key}], peak)"));
    emit!(
        shader,
        "powers[thread] = vec4({}); workgroupBarrier();",
        powers.join(", ")
    );
    // A block is summed on its own first, which keeps long sums accurate.
    shader.line("var block_total = vec4<f32>();");
    for vector in 0..vectors {
        emit!(shader, "var block_{vector} = vec4<f32>();");
    }
    emit!(
        shader,
        "{each_lane} let four = powers[thread - lane + other]; block_total += four;"
    );
    for key in 0..4 {
        emit!(
            shader,
            "{{ let key = first + 4u * other + {key}u; if key < seen {{"
        );
        for vector in 0..vectors {
            let column = format!("first_column + {}u", 4 * LANES * vector);
            emit!(
                shader,
                "block_{vector} += four[{key}] * fetch_value(value_base, key, {column});"
            );
        }
        shader.line("} }");
    }
    shader.line("} let rescale = softmax_power(old_peak, peak);");
    shader.line("total = total * rescale + dot(block_total, vec4(1.0));");
    for vector in 0..vectors {
        emit!(shader, "sum_{vector} = sum_{vector} * rescale + block_{vector};");
    }
    shader.operations += 5 * POWER_OPERATIONS + 16 * LANES;
}

fn write_result(shader: &mut Shader, attention: &SoftmaxAttention, query: &[String], vectors: usize) {
    let result = &attention.result;
    shader.operations = 0;
    emit!(shader, "let factor = {};", normalizer(attention, "total"));
    let d = shader.number(Sizes::of(attention).d);
    for vector in 0..vectors {
        for component in 0..4 {
            emit!(
                shader,
                "{{ let column = first_column + {}u;",
                4 * LANES * vector + component
            );
            emit!(shader, "if is_live & (column < {d}) {{");
            let at = shader.position(&result.view, &[query, &["column".into()]].concat());
            let value = shader.cast(
                &format!("mul_f32(sum_{vector}[{component}], factor)"),
                F32,
                result.dtype,
            );
            shader.store(result.slot, result.dtype, &at, &value);
            shader.line("} }");
        }
    }
}
