// Attention for TILE_ROWS queries a block. Their scores stay in shared memory, where generated code turns them into
// weights, and they are then multiplied by the values.
struct Arguments {
    i64 m, n, k, d, score_pitch;
    Divisor row_tiles;
    // Of the queries, the keys, the values and the result.
    Axes<BATCH_RANK, 4> batch;
    Matrix<f32> queries, keys, values;
    f32* result;
    i64 result_row_stride, result_column_stride;
    Space space;
};

constexpr int KEYS = 128, KEY_K = 16, VALUES = 32, VALUE_K = 32, LANES = THREADS / TILE_ROWS;
typedef Tile<f32, TILE_ROWS, KEYS, KEY_K, 4> Scores;
typedef Tile<f32, TILE_ROWS, VALUES, VALUE_K, 4> Results;
typedef Pack<f32, 4> Four;

struct ScoreWalk {
    static constexpr Index step = LANES;
    Index row, first, end;
    bool finishes, leads;
    f32* scores;

    INLINE Pack<f32, WIDTH> load_accumulator(Index pack) const { return Pack<f32, WIDTH>::load(scores + pack * WIDTH); }
    INLINE void store_accumulator(Index pack, Pack<f32, WIDTH> weights) const { weights.store(scores + pack * WIDTH); }
    template <class Fold, class T> INLINE T join(T total, int) const { return join_in_warp<Fold>(total, 1, LANES); }
};

// Transposes the weights into a stage.
struct WeightReader {
    const f32* weights;
    Index pitch, first, end;

    INLINE void fetch(Index next, Index last) { first = next, end = last; }

    INLINE void put(f32 (*stage)[TILE_ROWS + 4]) const {
        for (u32 pack = threadIdx.x; pack < TILE_ROWS * VALUE_K / 4; pack += THREADS) {
            u32 row = pack % TILE_ROWS, k = pack / TILE_ROWS * 4;
            Four four = first + (Index)k < end ? Four::load(weights + row * pitch + first + k) : Four{};
            #pragma unroll
            for (int j = 0; j < 4; j++) stage[k + j][row] = first + (Index)k + j < end ? four.element[j] : 0;
        }
    }
};

KERNEL(2) {
    Index m = a.m, n = a.n, d = a.d, pitch = a.score_pitch, start[4] = {};
    Index batch = blockIdx.x, first_row = a.row_tiles.split(batch) * TILE_ROWS;
    f32* scores = (f32*)(shared + STAGE_BYTES);
    static_assert(2 * sizeof(Scores::Stage) <= STAGE_BYTES && 2 * sizeof(Results::Stage) <= STAGE_BYTES);
    a.batch.locate(batch, start);
    await_earlier_kernels();
    for (Index first = 0; first < n; first += KEYS) {
        MatrixReader<f32, TILE_ROWS, KEY_K, QUERIES_ALONG_K> queries{
            a.queries, start[0] + first_row * (Index)a.queries.line_stride, m - first_row};
        MatrixReader<f32, KEYS, KEY_K, KEYS_ALONG_K> keys{
            a.keys, start[1] + first * (Index)a.keys.line_stride, n - first};
        Scores tile;
        tile.multiply(queries, keys, 0, a.k);
        tile.drain([&](int row, int column, Four four) {
            if (first + column < n) four.store(scores + row * pitch + first + column);
        });
    }
    Index row = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    bool is_active = first_row + row < m;
    ScoreWalk walk{batch * m + first_row + (is_active ? row : 0), lane, is_active ? (n + WIDTH - 1) / WIDTH : 0,
                   is_active, lane == 0, scores + row * pitch};
    generated(a.space, walk);
    __syncthreads();
    for (Index first = 0; first < d; first += VALUES) {
        MatrixReader<f32, VALUES, VALUE_K, VALUES_ALONG_K> values{
            a.values, start[2] + first * (Index)a.values.line_stride, d - first};
        Results tile;
        tile.multiply(WeightReader{scores, pitch}, values, 0, n);
        tile.drain([&](int row, int column, Four four) {
            Index step = a.result_column_stride;
            Index position = start[3] + (first_row + row) * (Index)a.result_row_stride + (first + column) * step;
            if (first_row + row < m) four.store(a.result + position, step, d - first - column);
        });
    }
}
