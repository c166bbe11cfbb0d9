// A batched matmul with its epilogue. A convolution is one too (an implicit GEMM), whose groups are the batch. With the
// channels first its filters are the rows and the positions of all its images the columns, and with the channels last
// it is the other way round.
struct Arguments {
    i64 m, n, k;
    Divisor segments, row_tiles, column_tiles;
    i64 segment_k;
    T* partials;
    u32* arrivals;
    Axes<BATCH_RANK, 2> batch;
    // Each run of `positions` columns is one image of the result.
    Divisor positions;
    i64 image_len, batch_stride, row_stride;
#if !CHANNELS_LAST
    Matrix<LEFT> left;
#endif
#if CHANNELS_LAST || !defined(SPACE_RANK)
    Matrix<RIGHT> right;
#endif
#ifdef SPACE_RANK
    const T* input;
    Window window;
#endif
#if CHANNELS_LAST
    Divisor channels;
#endif
#ifdef PACKS_BYTES
    // In bytes, where `k` counts words.
    i64 depths;
#endif
    Space space;
};

typedef Tile<T, TILE_ROWS, TILE_COLUMNS, TILE_K, TILE_CELL> Sums;
typedef Sums::Four Four;
constexpr int TILE_LEN = TILE_ROWS * TILE_COLUMNS;

#if CHANNELS_LAST
// Reads the input's windows as rows, four channels at a time if they are aligned.
struct WindowReader {
    typedef MatrixReader<T, TILE_ROWS, TILE_K, true> Layout;
    const Arguments& a;
    Index position[Layout::TURNS], start[Layout::TURNS][SPACE_RANK];
    Four held[Layout::TURNS];

    INLINE WindowReader(const Arguments& a, Index group_start, Index first_row) : a(a) {
        #pragma unroll
        for (int turn = 0; turn < Layout::TURNS; turn++) {
            Index image = min(first_row + (Index)Layout::line_of(turn * THREADS + threadIdx.x), (Index)a.m - 1);
            a.window.corner(image, start[turn]);
            position[turn] = Add(group_start + image * (Index)a.window.image_stride, a.window.distance(start[turn]));
        }
    }

    INLINE void fetch(Index first, Index end) {
        #pragma unroll
        for (int turn = 0; turn < Layout::TURNS; turn++) {
            held[turn] = {};
            #pragma unroll
            for (int j = 0; j < (ARE_CHANNELS_ALIGNED ? 1 : 4); j++) {
                const Index k = first + Layout::depth_of(turn * THREADS + threadIdx.x) + j;
                Index shift[SPACE_RANK];
                const Index channel = a.window.tap_at(a.channels, k, shift);
                if (k >= end || !a.window.is_inside(start[turn], shift)) continue;
                const T* from = a.input + (Add(position[turn], a.window.distance(shift)) + channel * (Index)a.window.channel_stride);
                if constexpr (ARE_CHANNELS_ALIGNED) held[turn] = Four::load(from);
                else held[turn].element[j] = *from;
            }
        }
    }

    INLINE void put(T (*stage)[TILE_ROWS + 4]) const {
        #pragma unroll
        for (int turn = 0; turn < Layout::TURNS; turn++) Layout::put_pack(stage, turn, held[turn]);
    }
};
#elif defined(SPACE_RANK)
// Reads the input's windows as columns. Each thread keeps one column.
struct WindowReader {
    static constexpr int SPREAD = THREADS / TILE_COLUMNS, TURNS = TILE_K / SPREAD;
    const Arguments& a;
    Index base, start[SPACE_RANK];
    T held[TURNS];

    INLINE WindowReader(const Arguments& a, Index group_start, Index first_column) : a(a) {
        Index image = min(first_column + (Index)(threadIdx.x % TILE_COLUMNS), (Index)a.n - 1);
        a.window.corner(image, start);
        base = group_start + image * (Index)a.window.image_stride;
    }

    INLINE void fetch(Index first, Index end) {
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            Index tap = first + turn * SPREAD + threadIdx.x / TILE_COLUMNS, position = base;
            bool is_inside = a.window.meet(start, tap, position);
            held[turn] = is_inside && tap < end ? a.input[position] : 0;
        }
    }

    INLINE void put(T (*stage)[TILE_COLUMNS + 4]) const {
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++)
            stage[turn * SPREAD + threadIdx.x / TILE_COLUMNS][threadIdx.x % TILE_COLUMNS] = held[turn];
    }
};
#endif

INLINE void finish(const Arguments& a, Index batch, Index row, Index column, Four sums) {
    if (row >= (Index)a.m) return;
    #pragma unroll 1
    for (int j = 0; j < 4 && column + j < (Index)a.n; j += WIDTH) {
        Index image = column + j, position = a.positions.split(image);
        Index element = image * (Index)a.image_len + batch * (Index)a.batch_stride + row * (Index)a.row_stride + position;
        EpilogueWalk<T> walk{element / WIDTH, element / WIDTH + 1};
#if WIDTH == 4
        walk.accumulator = sums;
#else
        walk.accumulator.element[0] = j < 2 ? (j ? sums.element[1] : sums.element[0]) : j == 2 ? sums.element[2] : sums.element[3];
#endif
        generated(a.space, walk);
    }
}

KERNEL(2) {
    Index tile = blockIdx.x, segment = a.segments.split(tile), segments = a.segments.size, batch = tile;
    Index first_row = a.row_tiles.split(batch) * TILE_ROWS, first_column = a.column_tiles.split(batch) * TILE_COLUMNS;
    Index start[2] = {}, first = segment * (Index)a.segment_k;
    a.batch.locate(batch, start);
#if CHANNELS_LAST
    WindowReader left(a, start[0], first_row);
    MatrixReader<T, TILE_COLUMNS, TILE_K, RIGHT_ALONG_K> right{
        a.right, start[1] + first_column * (Index)a.right.line_stride, (Index)a.n - first_column};
#else
    Index rows = (Index)a.m - first_row, left_start = start[0] + first_row * (Index)a.left.line_stride;
#ifdef SPACE_RANK
    MatrixReader<T, TILE_ROWS, TILE_K, LEFT_ALONG_K> left{a.left, left_start, rows};
    WindowReader right(a, start[1], first_column);
#else
    Index columns = (Index)a.n - first_column, right_start = start[1] + first_column * (Index)a.right.line_stride;
#ifdef PACKS_BYTES
    ByteReader<LEFT, TILE_ROWS, TILE_K, LEFT_ALONG_K> left{a.left, left_start, rows, (Index)a.depths};
    ByteReader<RIGHT, TILE_COLUMNS, TILE_K, RIGHT_ALONG_K> right{a.right, right_start, columns, (Index)a.depths};
#else
    MatrixReader<T, TILE_ROWS, TILE_K, LEFT_ALONG_K> left{a.left, left_start, rows};
    MatrixReader<T, TILE_COLUMNS, TILE_K, RIGHT_ALONG_K> right{a.right, right_start, columns};
#endif
#endif
#endif
    await_earlier_kernels();
    Sums sums;
    sums.multiply(left, right, first, min(first + (Index)a.segment_k, (Index)a.k));
    T* partials = a.partials + (i64)tile * segments * TILE_LEN;
    sums.drain([&](int row, int column, Four four) {
        if (segments == 1) finish(a, batch, first_row + row, first_column + column, four);
        else four.store(partials + segment * TILE_LEN + row * TILE_COLUMNS + column);
    });
    if (segments == 1 || !arrives_last(a.arrivals + tile, segments)) return;
    #pragma unroll 1
    for (u32 at = threadIdx.x * 4; at < TILE_LEN; at += THREADS * 4) {
        Four total = {};
        #pragma unroll 4
        for (Index other = 0; other < segments; other++) Sums::add(total, Four::load(partials + other * TILE_LEN + at));
        finish(a, batch, first_row + at / TILE_COLUMNS, first_column + at % TILE_COLUMNS, total);
    }
}
