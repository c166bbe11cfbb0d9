// A batched matmul on tensor cores, with its epilogue. A channels-last convolution is one too (an implicit GEMM): its
// groups are the batch, the positions of all its images the rows, and its filters the columns.
struct Arguments {
#if HAS_TENSOR_MAPS
    TensorMap left_map, right_map;
#endif
    i64 m, n, k;
    // Split-K: `segments` blocks share each tile's depth.
    Divisor segments, row_tiles, column_tiles;
    i64 segment_k;
    Sum* partials;
    u32* arrivals;
    Axes<BATCH_RANK, 2> batch;
    // In the accumulator, which the epilogue walks in order.
    i64 batch_stride, row_stride;
#ifdef SPACE_RANK
    const LEFT* input;
    i64 zero_point;
    Divisor channels;
    Window window;
#else
    Strided<LEFT> left;
#endif
    // With a row for each of the result's columns.
    Strided<RIGHT> right;
    Space space;
};

constexpr int DEPTH = ROW_LEN<LEFT>, LEFT_BYTES = TILE_ROWS * ROW_BYTES, STAGE_BYTES = LEFT_BYTES + TILE_COLUMNS * ROW_BYTES;
// The two warpgroups lie one above the other in a tile of 128 rows, and side by side in one of 64.
constexpr int GROUP_COLUMNS = TILE_ROWS == 128 ? TILE_COLUMNS : TILE_COLUMNS / 2, SUMS = GROUP_COLUMNS / 2;
// Of the sums in shared memory, which take the stages' place. They end before the barriers that follow the stages.
constexpr int PITCH = TILE_COLUMNS + 8;
static_assert(TILE_ROWS * PITCH * sizeof(Sum) <= STAGES * STAGE_BYTES);

#ifdef SPACE_RANK
// Copies the input's windows as rows (im2col).
struct WindowRows {
    static constexpr int TURNS = TILE_ROWS / ROWS_A_TURN, LEN = CHUNK_LEN<LEFT>;
    const Arguments& a;
    Index position[TURNS], start[TURNS][SPACE_RANK];

    INLINE WindowRows(const Arguments& a, Index group_start, Index first_row) : a(a) {
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            Index image = min(first_row + (Index)own_row<LEFT_COPYING>() + turn * ROWS_A_TURN, (Index)a.m - 1);
            a.window.corner(image, start[turn]);
            position[turn] = Add(group_start + image * (Index)a.window.image_stride, a.window.distance(start[turn]));
        }
    }

    // Gives `take` each of this thread's rows, with its element at one depth and whether that is inside the input.
    template <class Take> INLINE void visit(Index depth, Index end, Take take) const {
        Index shift[SPACE_RANK];
        const Index channel = a.window.tap_at(a.channels, depth, shift);
        const Index distance = Add(channel * (Index)a.window.channel_stride, a.window.distance(shift));
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            take(turn, a.input + Add(position[turn], distance), depth < end & a.window.is_inside(start[turn], shift));
    }

    INLINE void copy(u32 panel, Index depth, Index end) const {
        constexpr int TURN_BYTES = ROWS_A_TURN * ROW_BYTES;
        const u32 offset = panel + swizzled(own_row<LEFT_COPYING>(), own_chunk<LEFT_COPYING>());
        depth += own_chunk<LEFT_COPYING>() * LEN;
        Pack<LEFT, LEN> padding = {};
#if HAS_ZERO_POINT
        #pragma unroll
        for (int j = 0; j < LEN; j++) padding.element[j] = (LEFT)a.zero_point;
#endif
        if constexpr (LEFT_COPYING == BY_CHUNKS) {
            visit(depth, end, [&](int turn, const LEFT* from, bool is_inside) {
                if (HAS_ZERO_POINT && !is_inside) padding.store((LEFT*)(shared + offset + turn * TURN_BYTES));
                else copy_chunk(offset + turn * TURN_BYTES, from, is_inside);
            });
        } else {
            Pack<LEFT, LEN> chunks[TURNS];
            #pragma unroll
            for (int j = 0; j < LEN; j++)
                visit(depth + j, end, [&](int turn, const LEFT* from, bool is_inside) {
                    chunks[turn].element[j] = is_inside ? *from : padding.element[j];
                });
            #pragma unroll
            for (int turn = 0; turn < TURNS; turn++) chunks[turn].store((LEFT*)(shared + offset + turn * TURN_BYTES));
        }
    }
};
#endif

#if HAS_ZERO_POINT
// The sum of each column's weights. The zero point times this is what the input's zero point added to the column.
struct WeightSums {
    static constexpr int TURNS = TILE_COLUMNS / ROWS_A_TURN;
    i32 total[TURNS] = {};

    INLINE void add(u32 panel) {
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const auto words = Pack<i32, 4>::load((i32*)(shared + panel) + 4 * (turn * THREADS + threadIdx.x));
            #pragma unroll
            for (int j = 0; j < 4; j++) asm("dp4a.s32.s32 %0, %1, 0x01010101, %0;" : "+r"(total[turn]) : "r"(words.element[j]));
        }
    }

    INLINE void subtract_from(Sum (&sum)[SUMS], u32 first_column, i32 zero_point) const {
        i32* columns = (i32*)shared;
        __syncthreads();
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const i32 joined = join_in_warp<FoldSum>(total[turn], 1, 8);
            if (threadIdx.x % 8 == 0) columns[turn * ROWS_A_TURN + threadIdx.x / 8] = Mul(joined, zero_point);
        }
        __syncthreads();
        #pragma unroll
        for (int at = 0; at < SUMS; at++) sum[at] = Sub(sum[at], columns[first_column + sum_column() + at / 4 * 8 + at % 2]);
    }
};
#endif

// Leaves the total of a tile's segments in the sums of the last block to finish, and says whether this is that block.
INLINE bool join_segments(const Arguments& a, Index tile, Index segment, Sum (&sum)[SUMS]) {
    typedef Pack<Sum, 4> Four;
    constexpr int TILE_LEN = TILE_ROWS * TILE_COLUMNS;
    const Index segments = a.segments.size;
    Sum* partials = a.partials + (i64)tile * segments * TILE_LEN + 4 * threadIdx.x;
    #pragma unroll
    for (int at = 0; at < SUMS; at += 4)
        Four{sum[at], sum[at + 1], sum[at + 2], sum[at + 3]}.store(partials + segment * TILE_LEN + at * THREADS);
    if (!arrives_last(a.arrivals + tile, segments)) return false;
    #pragma unroll
    for (int at = 0; at < SUMS; at++) sum[at] = 0;
    #pragma unroll (64 / SUMS)
    for (Index other = 0; other < segments; other++) {
        #pragma unroll
        for (int at = 0; at < SUMS; at += 4) {
            const Four part = Four::load(partials + other * TILE_LEN + at * THREADS);
            #pragma unroll
            for (int j = 0; j < 4; j++) sum[at + j] = Add(sum[at + j], part.element[j]);
        }
    }
    return true;
}

// One thread's packs of a tile in shared memory: the same columns of rows that are evenly spaced.
struct TileWalk {
    static constexpr int ACROSS = TILE_COLUMNS / WIDTH, DOWN = THREADS / ACROSS;
    static constexpr Index row = 0;
    Index first, end, step;
    const Sum* next;

    INLINE Pack<Sum, WIDTH> load_accumulator(Index) {
        next += DOWN * PITCH;
        return Pack<Sum, WIDTH>::load(next - DOWN * PITCH);
    }
};

// One block's tile, and its segment of the depth.
struct Block {
    Index tile, segment, batch, start[2] = {}, first_row, first_column, first_depth, end_depth;
    // Of this warpgroup's part of the tile.
    u32 group_row, group_column;

    INLINE Block(const Arguments& a) : tile(blockIdx.x) {
        segment = a.segments.split(tile);
        batch = tile;
        first_column = a.column_tiles.split(batch) * TILE_COLUMNS;
        first_row = a.row_tiles.split(batch) * TILE_ROWS;
        a.batch.locate(batch, start);
        first_depth = segment * (Index)a.segment_k;
        end_depth = min(first_depth + (Index)a.segment_k, (Index)a.k);
        group_row = TILE_ROWS == 128 ? warpgroup() * 64 : 0;
        group_column = TILE_ROWS == 128 ? 0 : warpgroup() * GROUP_COLUMNS;
    }

    INLINE void multiply_stage(Sum (&sum)[SUMS], u32 stage) const {
        const Lines<LEFT_TRANSPOSED> left{stage * STAGE_BYTES, group_row};
        const Lines<RIGHT_TRANSPOSED> right{stage * STAGE_BYTES + LEFT_BYTES, group_column};
        begin_multiplying(sum);
        #pragma unroll
        for (int step = 0; step < STEPS_A_ROW; step++) multiply(sum, left, right, step);
        commit_multiplying();
    }
};

INLINE u32 after(u32 stage) { return stage == STAGES - 1 ? 0 : stage + 1; }

#ifdef USES_TMA

// The first thread asks for each stage again as soon as it has been multiplied.
INLINE void accumulate(const Arguments& a, const Block& block, Sum (&sum)[SUMS]) {
    const auto barrier = [](u32 stage) { return Barrier{shared_address(STAGES * STAGE_BYTES + 8 * stage)}; };
#ifdef SPACE_RANK
    Index image = block.first_row, corner[SPACE_RANK];
    a.window.corner(image, corner);
#endif
    // The map of an operand that the whole batch shares has one matrix.
    const auto matrix = [&](int operand) { return block.start[operand] == 0 ? 0 : block.batch; };
    const auto request = [&](u32 stage, Index depth) {
        const u32 panel = stage * STAGE_BYTES;
        barrier(stage).expect(STAGE_BYTES);
#ifdef SPACE_RANK
        Index shift[SPACE_RANK];
        const Index channel = block.batch * (Index)a.channels.size + a.window.tap_at(a.channels, depth, shift);
        request_windows(panel, a.left_map, barrier(stage), image, corner, shift, channel);
#else
        request_lines<TILE_ROWS, LEFT_TRANSPOSED>(panel, a.left_map, barrier(stage), matrix(0), block.first_row, depth);
#endif
        request_lines<TILE_COLUMNS, RIGHT_TRANSPOSED>(panel + LEFT_BYTES, a.right_map, barrier(stage), matrix(1), block.first_column, depth);
    };
    if (threadIdx.x == 0) {
        prefetch(a.left_map);
        prefetch(a.right_map);
        for (int stage = 0; stage < STAGES; stage++) barrier(stage).start();
        publish_barriers();
    }
    __syncthreads();
    await_earlier_kernels();
    if (threadIdx.x == 0) {
        #pragma unroll 1
        for (int stage = 0; stage < STAGES && block.first_depth + stage * DEPTH < block.end_depth; stage++)
            request(stage, block.first_depth + stage * DEPTH);
    }
    u32 stage = 0, earlier = 0, parity = 0;
    #pragma unroll 1
    for (Index depth = block.first_depth; depth < block.end_depth; depth += DEPTH) {
        barrier(stage).await(parity);
        block.multiply_stage(sum, stage);
        await_sums<1>(sum);
        if (depth > block.first_depth && depth + (STAGES - 1) * DEPTH < block.end_depth) {
            __syncthreads();
            if (threadIdx.x == 0) request(earlier, depth + (STAGES - 1) * DEPTH);
        }
        earlier = stage;
        stage = after(stage);
        parity ^= stage == 0;
    }
    await_sums<0>(sum);
}

#else

// All threads copy each stage, several steps before they multiply it.
INLINE void accumulate(const Arguments& a, const Block& block, Sum (&sum)[SUMS]) {
    // With stages to spare, one's multiplication goes on while the next one's starts.
    constexpr int PENDING = STAGES > 3, AHEAD = STAGES - 1 - PENDING;
#ifdef SPACE_RANK
    const WindowRows left(a, block.start[0], block.first_row);
#else
    const Corner<LEFT> left = a.left.matrix(block.start[0], a.m, block.end_depth).from(block.first_row, 0);
#endif
    const Corner<RIGHT> right = a.right.matrix(block.start[1], a.n, block.end_depth).from(block.first_column, 0);
    const auto copy_stage = [&](u32 stage, Index depth) {
        const u32 panel = stage * STAGE_BYTES;
        if (depth < block.end_depth) {
#ifdef SPACE_RANK
            left.copy(panel, depth, block.end_depth);
#else
            Lines<LEFT_TRANSPOSED>::copy<TILE_ROWS, LEFT_COPYING>(panel, left.from(0, depth));
#endif
            Lines<RIGHT_TRANSPOSED>::copy<TILE_COLUMNS, RIGHT_COPYING>(panel + LEFT_BYTES, right.from(0, depth));
        }
        commit_copies();
    };
#if HAS_ZERO_POINT
    WeightSums weight_sums;
#endif
    await_earlier_kernels();
    #pragma unroll 1
    for (int stage = 0; stage < AHEAD; stage++) copy_stage(stage, block.first_depth + stage * DEPTH);
    u32 read = 0, written = AHEAD;
    #pragma unroll 1
    for (Index depth = block.first_depth; depth < block.end_depth; depth += DEPTH) {
        await_copies<AHEAD - 1>();
        block.multiply_stage(sum, read);
        copy_stage(written, depth + AHEAD * DEPTH);
#if HAS_ZERO_POINT
        weight_sums.add(read * STAGE_BYTES + LEFT_BYTES);
#endif
        await_sums<PENDING>(sum);
        read = after(read);
        written = after(written);
    }
    await_sums<0>(sum);
#if HAS_ZERO_POINT
    weight_sums.subtract_from(sum, block.group_column, a.zero_point);
#endif
}

#endif

KERNEL(RESIDENT) {
    const Block block(a);
    Sum sum[SUMS] = {};
    accumulate(a, block, sum);
    if (a.segments.size > 1 && !join_segments(a, block.tile, block.segment, sum)) return;

    __syncthreads();
    store_sums<PITCH>(sum, (Sum*)shared + block.group_row * PITCH + block.group_column);
    __syncthreads();
    const Index row = threadIdx.x / TileWalk::ACROSS, column = threadIdx.x % TileWalk::ACROSS * WIDTH;
    if (block.first_column + column >= (Index)a.n) return;
    const Index row_packs = (Index)a.row_stride / WIDTH, rows = min((Index)TILE_ROWS, (Index)a.m - block.first_row);
    const Index corner = (block.batch * (Index)a.batch_stride + block.first_column + column) / WIDTH + block.first_row * row_packs;
    TileWalk walk{corner + row * row_packs, corner + rows * row_packs, TileWalk::DOWN * row_packs, (Sum*)shared + row * PITCH + column};
    generated(a.space, walk);
}
