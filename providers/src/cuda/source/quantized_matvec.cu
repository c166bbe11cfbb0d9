// ROWS rows times quantised weights, which are read once and as they are stored. Up to a warp of threads share
// COLUMNS columns, and each takes its own piece of them at each step. The next step's loads are in flight meanwhile.
struct Arguments {
    i64 m, n, k, pieces, lane_bits;
    Divisor row_tiles;
    const LEFT* left;
    i64 left_row_stride, left_depth_stride;
    Quantized weights;
    Space space;
};

// A step's part of the rows passes through shared memory as `f32`, with a gap after each piece to spread the banks.
constexpr int STEP_LEN = 32 * PIECE_LEN, TURNS = STEP_LEN / THREADS, PIECE_PITCH = PIECE_LEN + 4, ROW_PITCH = 32 * PIECE_PITCH;

struct Loaded {
    Piece pieces[COLUMNS];
    LEFT left[ROWS][TURNS];
};

KERNEL(2) {
    Index block = blockIdx.x;
    const Index first_row = a.row_tiles.split(block) * ROWS, lanes = 1 << a.lane_bits, lane = threadIdx.x & (lanes - 1);
    const Index first_column = ((block * THREADS + threadIdx.x) >> a.lane_bits) * COLUMNS;
    const auto load = [&](Index first_piece) {
        Loaded loaded = {};
        #pragma unroll
        for (int column = 0; column < COLUMNS; column++)
            if (first_piece + lane < (Index)a.pieces)
                loaded.pieces[column] = Piece::load(a.weights, min(first_column + column, (Index)a.n - 1), first_piece + lane);
        #pragma unroll
        for (int at = 0; at < ROWS * TURNS; at++) {
            const Index row = first_row + at / TURNS, depth = first_piece * PIECE_LEN + at % TURNS * THREADS + threadIdx.x;
            if (row < (Index)a.m && depth < (Index)a.k)
                loaded.left[at / TURNS][at % TURNS] = a.left[row * (Index)a.left_row_stride + depth * (Index)a.left_depth_stride];
        }
        return loaded;
    };
    f32 total[ROWS][COLUMNS] = {};
    await_earlier_kernels();
    Loaded next = load(0);
    #pragma unroll 1
    for (Index first_piece = 0; first_piece < (Index)a.pieces; first_piece += 32) {
        const Loaded loaded = next;
        f32* stage = (f32*)shared + first_piece / 32 % 2 * ROWS * ROW_PITCH;
        #pragma unroll
        for (int at = 0; at < ROWS * TURNS; at++) {
            const u32 depth = at % TURNS * THREADS + threadIdx.x;
            stage[at / TURNS * ROW_PITCH + depth / PIECE_LEN * PIECE_PITCH + depth % PIECE_LEN] = cast<f32>(loaded.left[at / TURNS][at % TURNS]);
        }
        __syncthreads();
        next = load(first_piece + 32);
        f32 sum[ROWS][COLUMNS] = {};
        #pragma unroll
        for (int first = 0; first < PIECE_LEN; first += 4) {
            #pragma unroll
            for (int row = 0; row < ROWS; row++) {
                const auto left = Pack<f32, 4>::load(stage + row * ROW_PITCH + lane * PIECE_PITCH + first);
                #pragma unroll
                for (int j = 0; j < 4; j++)
                    #pragma unroll
                    for (int column = 0; column < COLUMNS; column++)
                        sum[row][column] = fmaf(left.element[j], loaded.pieces[column].centred(first + j), sum[row][column]);
            }
        }
        #pragma unroll
        for (int at = 0; at < ROWS * COLUMNS; at++) {
            f32& own = total[at / COLUMNS][at % COLUMNS];
            own = fmaf(sum[at / COLUMNS][at % COLUMNS], cast<f32>(loaded.pieces[at % COLUMNS].scale), own);
        }
    }
    // Each result goes to a lane of its own, for the epilogue. There are at least as many lanes as results.
    f32 result = 0;
    #pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; at++) {
        const f32 joined = join_in_warp<FoldSum>(total[at / COLUMNS][at % COLUMNS], 1, lanes);
        if (at == lane) result = joined;
    }
    const Index row = first_row + lane / COLUMNS, column = first_column + lane % COLUMNS;
    if (lane >= ROWS * COLUMNS || row >= (Index)a.m || column >= (Index)a.n) return;
    EpilogueWalk<f32> walk{row * (Index)a.n + column, row * (Index)a.n + column + 1, {result}};
    generated(a.space, walk);
}
