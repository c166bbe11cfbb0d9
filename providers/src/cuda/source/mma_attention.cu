// Attention in `f16` or `bf16` on tensor cores. Each warp keeps 16 queries' scores and sums in its registers.

constexpr int DEPTH = ROW_LEN<T>, DEPTH_PANELS = (DEPTH_STEPS + STEPS_A_ROW - 1) / STEPS_A_ROW;
constexpr int QUERY_PANEL_BYTES = TILE_ROWS * ROW_BYTES, KEY_PANEL_BYTES = KEYS * ROW_BYTES;
constexpr int QUERY_BYTES = DEPTH_PANELS * QUERY_PANEL_BYTES, KEY_BYTES = DEPTH_PANELS * KEY_PANEL_BYTES;
constexpr int STAGE_BYTES = KEY_BYTES + VALUE_LEN * ROW_BYTES;
constexpr int SCORES = KEYS / 2, SUMS = VALUE_LEN / 2;

INLINE u32 rounded_pair(f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn." TEXT(LEFT_PTX) "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// The state of the two rows that a thread shares with three others.
struct Rows {
    f32 greatest[2] = {lowest<f32>(), lowest<f32>()}, total[2] = {}, sum[SUMS] = {};

    // Turns scores into weights, and rescales the earlier weights' sums to match.
    INLINE void weigh(const Block& block, f32 (&score)[SCORES]) {
        #pragma unroll
        for (int half = 0; half < 2; half++) {
            f32 next = greatest[half];
            #pragma unroll
            for (int at = 2 * half; at < SCORES; at += 4) next = fmaxf(next, fmaxf(score[at], score[at + 1]));
            next = fmaxf(next, shuffle_xor(next, 1));
            next = fmaxf(next, shuffle_xor(next, 2));
            const f32 origin = origin_of(next), kept = block.weight(greatest[half], origin);
            greatest[half] = next;
            total[half] *= kept;
            #pragma unroll
            for (int at = 2 * half; at < SCORES; at += 4) {
                score[at] = block.weight(score[at], origin);
                score[at + 1] = block.weight(score[at + 1], origin);
                total[half] += score[at] + score[at + 1];
            }
            #pragma unroll
            for (int at = 2 * half; at < SUMS; at += 4) sum[at] *= kept, sum[at + 1] *= kept;
        }
    }

    INLINE void add_values(const f32 (&weight)[SCORES], Lines<VALUES_TRANSPOSED> values) {
        Pack<u32, 4> rounded[STEPS_A_ROW];
        #pragma unroll
        for (int at = 0; at < SCORES; at += 2) rounded[at / 8].element[at / 2 % 4] = rounded_pair(weight[at], weight[at + 1]);
        begin_multiplying(sum);
        #pragma unroll
        for (int step = 0; step < STEPS_A_ROW; step++) multiply(sum, rounded[step], values, step);
        commit_multiplying();
        await_sums<0>(sum);
    }
};

KERNEL(VALUE_LEN == 64 ? 2 : 1) {
    const Block block(a);
    if (block.segment >= block.segments) return;
    const u32 group_row = warpgroup() * 64, row = group_row + sum_row();
    const Index group_end = group_row < block.rows ? min(block.end_key, block.seen_by(group_row + 63)) : 0;
    const Index seen_by_group = block.seen_by(group_row);
    Rows rows;
    await_earlier_kernels();

    const auto copy_stage = [&](u32 stage, Index key) {
        if (key < block.end_key) {
            #pragma unroll
            for (int panel = 0; panel < DEPTH_PANELS; panel++)
                Lines<KEYS_TRANSPOSED>::copy<KEYS, KEYS_COPYING>(stage + panel * KEY_PANEL_BYTES, block.keys(key).from(0, panel * DEPTH));
            Lines<VALUES_TRANSPOSED>::copy<VALUE_LEN, VALUES_COPYING>(stage + KEY_BYTES, block.values(key).transposed());
        }
        commit_copies();
    };
    const auto after = [](u32 stage) { return stage == QUERY_BYTES + (STAGES - 1) * STAGE_BYTES ? QUERY_BYTES : stage + STAGE_BYTES; };
    #pragma unroll
    for (int panel = 0; panel < DEPTH_PANELS; panel++)
        Lines<QUERIES_TRANSPOSED>::copy<TILE_ROWS, QUERIES_COPYING>(panel * QUERY_PANEL_BYTES, block.queries().from(0, panel * DEPTH));
    #pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) copy_stage(QUERY_BYTES + stage * STAGE_BYTES, block.first_key + stage * KEYS);
    u32 read = QUERY_BYTES, written = QUERY_BYTES + (STAGES - 1) * STAGE_BYTES;
    #pragma unroll 1
    for (Index key = block.first_key; key < block.end_key; key += KEYS, read = after(read), written = after(written)) {
        await_copies<STAGES - 2>();
        copy_stage(written, key + (STAGES - 1) * KEYS);
        if (key >= group_end) continue;
        f32 score[SCORES] = {};
        begin_multiplying(score);
        #pragma unroll
        for (int step = 0; step < DEPTH_STEPS; step++) {
            const u32 panel = step / STEPS_A_ROW;
            multiply(score, Lines<QUERIES_TRANSPOSED>{panel * QUERY_PANEL_BYTES, group_row},
                     Lines<KEYS_TRANSPOSED>{read + panel * KEY_PANEL_BYTES, 0}, step % STEPS_A_ROW);
        }
        commit_multiplying();
        await_sums<0>(score);
        const Index own_key = key + sum_column();
        #pragma unroll
        for (int at = 0; at < SCORES; at++) score[at] = block.score(score[at], row + at / 2 % 2 * 8, own_key, at / 4 * 8 + at % 2);
        if (key + KEYS > seen_by_group) {
            const Index seen[2] = {block.seen_by(row) - own_key, block.seen_by(row + 8) - own_key};
            #pragma unroll
            for (int at = 0; at < SCORES; at++)
                if (at / 4 * 8 + at % 2 >= seen[at / 2 % 2]) score[at] = lowest<f32>();
        }
        rows.weigh(block, score);
        rows.add_values(score, {read + KEY_BYTES, 0});
    }

    __syncthreads();
    store_sums<PITCH>(rows.sum, (f32*)shared + group_row * PITCH);
    #pragma unroll
    for (int half = 0; half < 2; half++) {
        const Pack<f32, 2> state = {rows.greatest[half], join_in_warp<FoldSum>(rows.total[half], 1, 4)};
        if (sum_column() == 0) state.store((f32*)shared + (row + 8 * half) * PITCH + GREATEST);
    }
    block.finish();
}
