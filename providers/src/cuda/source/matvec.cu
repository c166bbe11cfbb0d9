// ROWS rows times a matrix, which is read once. A thread has TURNS packs of the matrix in flight, and if that is a
// weight, it asks for the first of them while the kernel before is still running.
//
// LANES neighbouring threads take neighbouring packs. With ALONG_K they share a column. Otherwise each has PACK_LEN
// columns, and the block's other threads take other depths.
struct Arguments {
    i64 m, n, k;
    Divisor row_tiles;
    const T* left;
    i64 left_row_stride, left_depth_stride;
    const T* right;
    i64 right_depth_stride, right_column_stride;
    Space space;
};

constexpr int PACK_LEN = 16 / sizeof(T), WARPS = THREADS / 32;
constexpr int COLUMNS = ALONG_K ? 1 : PACK_LEN;
constexpr int BLOCK_COLUMNS = ALONG_K ? THREADS / LANES : LANES * PACK_LEN, TURN_DEPTH = ALONG_K ? LANES * PACK_LEN : THREADS / LANES;
typedef Chunk<T> Part;

INLINE f32 factor(const Part& left, int j) { return left[j]; }
INLINE f32 factor(T left, int) { return cast<f32>(left); }

INLINE void finish(const Arguments& a, Index row, Index column, f32 sum) {
    if (row >= (Index)a.m || column >= (Index)a.n) return;
    EpilogueWalk<f32> walk{row * (Index)a.n + column, row * (Index)a.n + column + 1, {sum}};
    generated(a.space, walk);
}

KERNEL(2) {
    Index block = blockIdx.x;
    const Index first_row = a.row_tiles.split(block) * ROWS, lane = threadIdx.x % LANES, other = threadIdx.x / LANES;
    const Index column = block * BLOCK_COLUMNS + (ALONG_K ? other : lane * PACK_LEN), own_depth = ALONG_K ? lane * PACK_LEN : other;
    const T* right = a.right + column * (Index)a.right_column_stride;
    f32 sum[ROWS][COLUMNS] = {};
    if (!IS_WEIGHT) await_earlier_kernels();
    #pragma unroll 1
    for (Index first = 0; first < (Index)a.k; first += TURNS * TURN_DEPTH) {
        Part parts[TURNS];
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            const Index depth = first + turn * TURN_DEPTH + own_depth;
            parts[turn] = Part::load_if(depth < (Index)a.k && column < (Index)a.n, right + depth * (Index)a.right_depth_stride);
        }
        if (IS_WEIGHT && first == 0) await_earlier_kernels();
        #pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const T* line = a.left + min(first_row + row, (Index)a.m - 1) * (Index)a.left_row_stride;
#if ALONG_K
            Part left[TURNS];
#else
            T left[TURNS];
#endif
            #pragma unroll
            for (int turn = 0; turn < TURNS; turn++) {
                const Index depth = first + turn * TURN_DEPTH + own_depth;
#if ALONG_K
                left[turn] = Part::load_if(depth < (Index)a.k, line + depth);
#else
                left[turn] = depth < (Index)a.k ? line[depth * (Index)a.left_depth_stride] : T{};
#endif
            }
            #pragma unroll
            for (int turn = 0; turn < TURNS; turn++)
                #pragma unroll
                for (int j = 0; j < PACK_LEN; j++)
                    sum[row][j % COLUMNS] = fmaf(factor(left[turn], j), parts[turn][j], sum[row][j % COLUMNS]);
        }
    }
#if ALONG_K
    f32 result = 0;
    #pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const f32 joined = join_in_warp<FoldSum>(sum[row][0], 1, LANES);
        if (row == lane) result = joined;
    }
    if (lane < ROWS) finish(a, first_row + lane, column, result);
#else
    f32 (*partials)[ROWS * BLOCK_COLUMNS] = (f32 (*)[ROWS * BLOCK_COLUMNS])shared;
    #pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; at++) {
        const f32 joined = join_in_warp<FoldSum>(sum[at / COLUMNS][at % COLUMNS], LANES, 32);
        if (threadIdx.x % 32 < LANES) partials[threadIdx.x / 32][at / COLUMNS * BLOCK_COLUMNS + lane * COLUMNS + at % COLUMNS] = joined;
    }
    __syncthreads();
    #pragma unroll 1
    for (int at = threadIdx.x; at < ROWS * BLOCK_COLUMNS; at += THREADS) {
        f32 result = 0;
        #pragma unroll
        for (int warp = 0; warp < WARPS; warp++) result += partials[warp][at];
        finish(a, first_row + at / BLOCK_COLUMNS, block * BLOCK_COLUMNS + at % BLOCK_COLUMNS, result);
    }
#endif
}
