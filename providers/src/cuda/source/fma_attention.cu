// Attention in `f32`, by fused multiply-adds. Sixteen threads of a warp share CELL_ROWS queries: each has four scores
// of a query, and four of its sums for every square of values. Keys and values pass through two stages in turn, a
// square of 64 by 64 at a time.

typedef Pack<f32, 4> Four;
constexpr int SIDE = 64, CELL_ROWS = TILE_ROWS / 16, VALUE_SQUARES = VALUE_LEN / SIDE;
constexpr int ROW_PANEL_BYTES = TILE_ROWS * ROW_BYTES, KEY_PANEL_BYTES = KEYS * ROW_BYTES, SQUARE_BYTES = 2 * KEY_PANEL_BYTES;
constexpr u32 QUERIES_AT = 2 * SQUARE_BYTES, WEIGHTS_AT = QUERIES_AT + 2 * DEPTH_SQUARES * ROW_PANEL_BYTES;
// The rows of one thread, and its keys, are this far apart. They then have the same swizzle.
constexpr int APART = 16, APART_BYTES = APART * ROW_BYTES;

// The offset of one of the 16 chunks in a row of two panels.
template <int PANEL_BYTES> INLINE u32 chunk_at(u32 row, u32 chunk) { return chunk / 8 * PANEL_BYTES + swizzled(row, chunk % 8); }
INLINE Four four_at(u32 offset) { return Four::load((const f32*)(shared + offset)); }

template <int ROWS, int COPYING> INLINE void copy_two_panels(u32 to, const Corner<f32>& from) {
    copy_panel<ROWS, COPYING>(to, from);
    copy_panel<ROWS, COPYING>(to + ROWS * ROW_BYTES, from.from(0, ROW_LEN<f32>));
}

struct Cell {
    // Neighbouring threads load the same keys, which shared memory serves as one load.
    const u32 row = threadIdx.x / 32 * 2 + threadIdx.x % 2, place = threadIdx.x % 32 / 2;
    f32 greatest[CELL_ROWS], total[CELL_ROWS] = {};
    Four sum[VALUE_SQUARES][CELL_ROWS] = {};

    INLINE Cell() {
        #pragma unroll
        for (int i = 0; i < CELL_ROWS; i++) greatest[i] = lowest<f32>();
    }

    INLINE void add_products(Four (&score)[CELL_ROWS], u32 queries, u32 keys, int chunks) const {
        #pragma unroll 2
        for (int chunk = 0; chunk < chunks; chunk++) {
            Four key[4];
            #pragma unroll
            for (int j = 0; j < 4; j++) key[j] = four_at(keys + chunk_at<KEY_PANEL_BYTES>(place, chunk) + j * APART_BYTES);
            #pragma unroll
            for (int i = 0; i < CELL_ROWS; i++) {
                const Four query = four_at(queries + chunk_at<ROW_PANEL_BYTES>(row, chunk) + i * APART_BYTES);
                #pragma unroll
                for (int depth = 0; depth < 4; depth++)
                    #pragma unroll
                    for (int j = 0; j < 4; j++)
                        score[i].element[j] = fmaf(query.element[depth], key[j].element[depth], score[i].element[j]);
            }
        }
    }

    // Leaves the weights in shared memory, and rescales the earlier weights' sums to match.
    INLINE void weigh(const Block& block, Four (&scores)[CELL_ROWS], Index first_key) {
        const bool is_all_seen = first_key + KEYS <= block.seen_by(0);
        #pragma unroll
        for (int i = 0; i < CELL_ROWS; i++) {
            f32 (&score)[4] = scores[i].element;
            f32 next = greatest[i];
            #pragma unroll
            for (int j = 0; j < 4; j++) {
                const Index key = first_key + place + j * APART;
                score[j] = block.score(score[j], row + i * APART, first_key + place, j * APART);
                if (!is_all_seen && key >= block.seen_by(row + i * APART)) score[j] = lowest<f32>();
                next = fmaxf(next, score[j]);
            }
            #pragma unroll
            for (int distance = 2; distance < 32; distance *= 2) next = fmaxf(next, shuffle_xor(next, distance));
            const f32 origin = origin_of(next), kept = block.weight(greatest[i], origin);
            greatest[i] = next;
            #pragma unroll
            for (int j = 0; j < 4; j++) {
                score[j] = block.weight(score[j], origin);
                #pragma unroll
                for (int square = 0; square < VALUE_SQUARES; square++) sum[square][i].element[j] *= kept;
            }
            total[i] = fmaf(total[i], kept, (score[0] + score[1]) + (score[2] + score[3]));
            scores[i].store((f32*)(shared + WEIGHTS_AT + chunk_at<ROW_PANEL_BYTES>(row, place) + i * APART_BYTES));
        }
    }

    INLINE void add_values(Four (&sums)[CELL_ROWS], u32 values) const {
        #pragma unroll 2
        for (int chunk = 0; chunk < APART; chunk++) {
            Four value[4];
            #pragma unroll
            for (int key = 0; key < 4; key++) value[key] = four_at(values + chunk_at<KEY_PANEL_BYTES>(chunk, place) + key * APART_BYTES);
            #pragma unroll
            for (int i = 0; i < CELL_ROWS; i++) {
                const Four weight = four_at(WEIGHTS_AT + chunk_at<ROW_PANEL_BYTES>(row, chunk) + i * APART_BYTES);
                #pragma unroll
                for (int key = 0; key < 4; key++)
                    #pragma unroll
                    for (int j = 0; j < 4; j++)
                        sums[i].element[j] = fmaf(weight.element[key], value[key].element[j], sums[i].element[j]);
            }
        }
    }
};

KERNEL(2) {
    const Block block(a);
    if (block.segment >= block.segments) return;
    Cell cell;
    await_earlier_kernels();

    u32 read = SQUARE_BYTES;
    const auto copy_keys = [&](Index key, int square) {
        if (key < block.end_key) copy_two_panels<KEYS, KEYS_COPYING>(read ^ SQUARE_BYTES, block.keys(key).from(0, square * SIDE));
    };
    const auto copy_values = [&](Index key, int square) {
        copy_two_panels<KEYS, VALUES_COPYING>(read ^ SQUARE_BYTES, block.values(key).from(0, square * SIDE));
    };
    const auto await_square = [&] {
        commit_copies();
        await_copies<0>();
        read ^= SQUARE_BYTES;
    };
    #pragma unroll 1
    for (int square = 0; square < DEPTH_SQUARES; square++)
        copy_two_panels<TILE_ROWS, QUERIES_COPYING>(QUERIES_AT + 2 * square * ROW_PANEL_BYTES, block.queries().from(0, square * SIDE));
    copy_keys(block.first_key, 0);
    #pragma unroll 1
    for (Index key = block.first_key; key < block.end_key; key += KEYS) {
        Four scores[CELL_ROWS] = {};
        #pragma unroll 1
        for (int square = 0; square < DEPTH_SQUARES; square++) {
            await_square();
            if (square + 1 < DEPTH_SQUARES) copy_keys(key, square + 1);
            else copy_values(key, 0);
            const int chunks = (min((Index)SIDE, (Index)a.k - square * SIDE) + 7) / 8 * 2;
            cell.add_products(scores, QUERIES_AT + 2 * square * ROW_PANEL_BYTES, read, chunks);
        }
        cell.weigh(block, scores, key);
        #pragma unroll
        for (int square = 0; square < VALUE_SQUARES; square++) {
            await_square();
            if (square + 1 < VALUE_SQUARES) copy_values(key, square + 1);
            else copy_keys(key + KEYS, 0);
            cell.add_values(cell.sum[square], read);
        }
    }

    __syncthreads();
    #pragma unroll
    for (int i = 0; i < CELL_ROWS; i++) {
        f32* row = (f32*)shared + (cell.row + i * APART) * PITCH;
        #pragma unroll
        for (int square = 0; square < VALUE_SQUARES; square++) cell.sum[square][i].store(row + square * SIDE + 4 * cell.place);
        const Pack<f32, 2> state = {cell.greatest[i], join_in_warp<FoldSum>(cell.total[i], 2, 32)};
        if (cell.place == 0) state.store(row + GREATEST);
    }
    block.finish();
}
