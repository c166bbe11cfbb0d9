// What the kernels for attention with an online softmax share. A block takes TILE_ROWS queries through one
// segment of the keys, KEYS at a time, and keeps each row's greatest score, total weight and weighted sum of values.
struct Arguments {
    i64 m, n, k, d;
    Divisor segments, heads;
    i64 row_tiles, segment_keys;
    // Query `i` sees the keys before `i + seen_by_first`.
    i64 seen_by_first;
    // Scores are `scale * product + bias` if SCALES, and otherwise the products. A weight is `2 ^ (rate * score)`.
    f32 scale, rate;
    i64 zeroes_masked_rows;
    f32* partials;
    u32* arrivals;
    // Of the queries, the keys, the values, the result and the bias.
    Axes<3, 5> batch;
    Strided<T> queries, keys, values;
    T* result;
    i64 result_row_stride, is_result_aligned;
#if HAS_BIAS
    Strided<BIAS> bias;
#endif
#if HAS_LENGTH
    const i64* length;
#endif
};

// A block ends with a row in shared memory for each query: the weighted sum, the greatest score and the total weight.
constexpr int KEYS = 64, PITCH = VALUE_LEN + 8, GREATEST = VALUE_LEN, TOTAL = VALUE_LEN + 1;

INLINE f32 power_of_two(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// What a row's scores are measured from. While they are all -inf, their weights must be 0 and not NaN.
INLINE f32 origin_of(f32 greatest) { return greatest == lowest<f32>() ? 0 : greatest; }

struct Block {
    const Arguments& a;
    // The keys that count.
    i64 n;
    Index tile, segment, segments, first_row, rows, first_key, end_key, start[5] = {};

    // Under a causal mask the last rows have the most work, so they start first.
    INLINE Block(const Arguments& a) : a(a), n(a.n), tile(blockIdx.x) {
#if HAS_LENGTH
        await_earlier_kernels();
        n = max((i64)1, min(n, *a.length));
#endif
        segment = a.segments.split(tile);
        Index from_last = tile;
        a.batch.locate(a.heads.split(from_last), start);
        first_row = ((Index)a.row_tiles - 1 - from_last) * TILE_ROWS;
        rows = min((Index)TILE_ROWS, (Index)a.m - first_row);
        const Index seen = seen_by(rows - 1), segment_keys = a.segment_keys;
        segments = a.segments.size == 1 ? 1 : (seen + segment_keys - 1) / segment_keys;
        first_key = segment * segment_keys;
        end_key = min(first_key + segment_keys, seen);
    }

    INLINE Index seen_by(Index row) const { return (Index)min(n, first_row + row + a.seen_by_first); }
    INLINE Corner<T> queries() const { return a.queries.matrix(start[0], a.m, a.k).from(first_row, 0); }
    INLINE Corner<T> keys(Index first) const { return a.keys.matrix(start[1], end_key, a.k).from(first, 0); }
    INLINE Corner<T> values(Index first) const { return a.values.matrix(start[2], end_key, a.d).from(first, 0); }

    // The score of a query, and of the key that is `later` places after `key`.
    INLINE f32 score(f32 product, Index row, Index key, int later) const {
#if HAS_BIAS
        const Index step = IS_BIAS_CONSECUTIVE ? 1 : a.bias.column_stride;
        const BIAS* bias = a.bias.elements + (start[4] + (first_row + min(row, rows - 1)) * (Index)a.bias.row_stride + key * step);
        return fmaf(product, a.scale, cast<f32>(later < end_key - key ? bias[later * step] : BIAS{}));
#else
        return SCALES ? product * a.scale : product;
#endif
    }

    INLINE f32 weight(f32 score, f32 origin) const { return power_of_two((score - origin) * a.rate); }

    INLINE void store(Index row, Index column, const Pack<f32, 4>& sums, f32 total) const {
        if (column >= (Index)a.d) return;
        const f32 share = a.zeroes_masked_rows && total == 0 ? 0 : 1 / total;
        Pack<T, 4> results;
        #pragma unroll
        for (int j = 0; j < 4; j++) results.element[j] = cast<T>(sums.element[j] * share);
        T* to = a.result + (start[3] + (first_row + row) * (Index)a.result_row_stride + column);
        if (a.is_result_aligned) results.store(to);
        else results.store(to, 1, (Index)a.d - column);
    }

    // Stores the results. Where a tile has several segments, the last block to finish joins them in order.
    INLINE void finish() const {
        typedef Pack<f32, 4> Four;
        constexpr int TILE_LEN = TILE_ROWS * PITCH, ACROSS = VALUE_LEN / 4, DOWN = THREADS / ACROSS;
        const f32* own = (const f32*)shared;
        const Index top = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * 4;
        __syncthreads();
        if (segments == 1) {
            #pragma unroll 2
            for (Index row = top; row < rows; row += DOWN)
                store(row, column, Four::load(own + row * PITCH + column), own[row * PITCH + TOTAL]);
            return;
        }
        f32* partials = a.partials + (i64)tile * a.segments.size * TILE_LEN;
        for (Index at = 4 * threadIdx.x; at < rows * PITCH; at += 4 * THREADS)
            Four::load(own + at).store(partials + segment * TILE_LEN + at);
        if (!arrives_last(a.arrivals + tile, segments)) return;
        // Several rows at a time, so that their loads are in flight together.
        constexpr int TURNS = TILE_ROWS < DOWN ? 1 : TILE_ROWS / DOWN < 8 ? TILE_ROWS / DOWN : 8;
        #pragma unroll 1
        for (Index first = top; first < rows; first += TURNS * DOWN) {
            Four sums[TURNS] = {};
            f32 greatest[TURNS], total[TURNS] = {};
            #pragma unroll
            for (int turn = 0; turn < TURNS; turn++) greatest[turn] = lowest<f32>();
            #pragma unroll 1
            for (Index other = 0; other < segments; other++) {
                #pragma unroll
                for (int turn = 0; turn < TURNS; turn++) {
                    const f32* row = partials + other * TILE_LEN + min(first + turn * DOWN, rows - 1) * PITCH;
                    const Four part = Four::load(row + column);
                    const auto state = Pack<f32, 2>::load(row + GREATEST);
                    const f32 next = fmaxf(greatest[turn], state.element[0]);
                    const f32 kept = weight(greatest[turn], origin_of(next)), added = weight(state.element[0], origin_of(next));
                    greatest[turn] = next;
                    total[turn] = fmaf(total[turn], kept, state.element[1] * added);
                    #pragma unroll
                    for (int j = 0; j < 4; j++) sums[turn].element[j] = fmaf(sums[turn].element[j], kept, part.element[j] * added);
                }
            }
            #pragma unroll
            for (int turn = 0; turn < TURNS; turn++)
                if (first + turn * DOWN < rows) store(first + turn * DOWN, column, sums[turn], total[turn]);
        }
    }
};
