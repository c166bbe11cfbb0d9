// One block's tile of a matmul. Operands pass through registers into two stages of shared memory, so that
// the next step's loads are in flight during this step's arithmetic.

// A batch of matrices, as lines (the left operand's rows, or the right one's columns) that run along K.
template <class Stored> struct Matrix {
    const Stored* elements;
    i64 line_stride, k_stride;
    // Whether packs of four along the axis that is read first are whole and aligned.
    i64 is_aligned;
};

// Reads LINES × STEP_K elements a step. Lines past the last repeat it, and depths past the end are zero.
template <class T, int LINES, int STEP_K, bool ALONG_K> struct MatrixReader {
    static constexpr int PACKS = LINES * STEP_K / 4, TURNS = (PACKS + THREADS - 1) / THREADS;
    const Matrix<T>& matrix;
    Index start, lines;
    Pack<T, 4> held[TURNS];

    // A warp reads 64 bytes of each of eight lines, which spreads its transposed stores over the banks.
    static INLINE int line_of(int pack) { return ALONG_K ? pack / 4 % LINES : pack % (LINES / 4) * 4; }
    static INLINE int depth_of(int pack) { return ALONG_K ? (pack % 4 + pack / (4 * LINES) * 4) * 4 : pack / (LINES / 4); }

    template <bool IS_ALIGNED> INLINE void fetch_packs(Index first, Index end) {
        Index line_stride = matrix.line_stride, k_stride = matrix.k_stride;
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            u32 pack = turn * THREADS + threadIdx.x;
            Index line = min((Index)line_of(pack), lines - (IS_ALIGNED && !ALONG_K ? 4 : 1));
            Index k = first + depth_of(pack);
            const T* from = matrix.elements + (start + line * line_stride + k * k_stride);
            held[turn] = {};
            if (k >= end || (PACKS < THREADS && pack >= PACKS)) continue;
            if constexpr (IS_ALIGNED) {
                held[turn] = Pack<T, 4>::load(from);
            } else {
                #pragma unroll
                for (int j = 0; j < 4; j++)
                    if (ALONG_K ? k + j < end : line + j < lines)
                        held[turn].element[j] = from[j * (ALONG_K ? k_stride : line_stride)];
            }
        }
    }

    INLINE void fetch(Index first, Index end) {
        if (matrix.is_aligned) fetch_packs<true>(first, end);
        else fetch_packs<false>(first, end);
    }

    static INLINE void put_pack(T (*stage)[LINES + 4], int turn, Pack<T, 4> four) {
        u32 pack = turn * THREADS + threadIdx.x;
        if (PACKS < THREADS && pack >= PACKS) return;
        if constexpr (ALONG_K) {
            #pragma unroll
            for (int j = 0; j < 4; j++) stage[depth_of(pack) + j][line_of(pack)] = four.element[j];
        } else {
            four.store(&stage[depth_of(pack)][line_of(pack)]);
        }
    }

    INLINE void put(T (*stage)[LINES + 4]) const {
        #pragma unroll
        for (int turn = 0; turn < TURNS; turn++) put_pack(stage, turn, held[turn]);
    }
};

#define DOT_OF_BYTES(types) asm("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))

template <class T> INLINE T tile_step(T a, T b, T sum) {
#ifdef PACKS_BYTES
    if constexpr (is_signed<LEFT> && is_signed<RIGHT>) DOT_OF_BYTES("s32.s32");
    else if constexpr (is_signed<LEFT>) DOT_OF_BYTES("s32.u32");
    else if constexpr (is_signed<RIGHT>) DOT_OF_BYTES("u32.s32");
    else DOT_OF_BYTES("u32.u32");
    return sum;
#else
    return multiply_add(a, b, sum);
#endif
}

// Each thread sums a cell of CELL × CELL results, in squares of four. When a tile has fewer cells than the block
// has threads, the threads form slices that share out each step's K.
template <class T, int ROWS, int COLUMNS, int STEP_K, int CELL> struct Tile {
    static constexpr int DOWN = ROWS / CELL, ACROSS = COLUMNS / CELL, SQUARES = CELL / 4;
    static constexpr int SLICES = THREADS / (DOWN * ACROSS), SLICE_K = STEP_K / SLICES;
    struct Stage { T left[STEP_K][ROWS + 4], right[STEP_K][COLUMNS + 4]; };
    typedef Pack<T, 4> Four;

    T sum[CELL][CELL] = {};
    // Four neighbouring threads take a square of cells, since shared memory serves a pair's equal loads as one.
    u32 cell = threadIdx.x % (ACROSS * DOWN), slice = threadIdx.x / (ACROSS * DOWN);
    u32 across = 4 * (DOWN == 1 ? cell : cell % 2 + cell / 4 % (ACROSS / 2) * 2);
    u32 down = 4 * (DOWN == 1 ? 0 : cell / 2 % 2 + cell / (2 * ACROSS) * 2);

    template <class Left, class Right> INLINE void multiply(Left left, Right right, Index first, Index end) {
        Stage* stages = (Stage*)shared;
        // The first turn only loads, and the last only multiplies.
        int stage = 0;
        #pragma unroll 1
        for (Index k = first; k < end + STEP_K; k += STEP_K, stage ^= 1) {
            if (k < end) { left.fetch(k, end); right.fetch(k, end); }
            if (k > first) accumulate(stages[stage ^ 1]);
            if (k < end) { left.put(stages[stage].left); right.put(stages[stage].right); }
            __syncthreads();
        }
    }

    INLINE void accumulate(const Stage& stage) {
        #pragma unroll
        for (int step = 0; step < SLICE_K; step++) {
            int k = slice * SLICE_K + step;
            Four left[SQUARES], right[SQUARES];
            #pragma unroll
            for (int square = 0; square < SQUARES; square++) {
                left[square] = Four::load(&stage.left[k][square * DOWN * 4 + down]);
                right[square] = Four::load(&stage.right[k][square * ACROSS * 4 + across]);
            }
            #pragma unroll
            for (int i = 0; i < CELL; i++)
                #pragma unroll
                for (int j = 0; j < CELL; j++)
                    sum[i][j] = tile_step(left[i / 4].element[i % 4], right[j / 4].element[j % 4], sum[i][j]);
        }
    }

    // Joins the slices, and gives `take` each row's results in packs of four. The loops stay rolled, so that an
    // epilogue is compiled once.
    template <class Take> INLINE void drain(Take take) {
        T (*joined)[DOWN * 4][COLUMNS] = (T (*)[DOWN * 4][COLUMNS])shared;
        #pragma unroll 1
        for (int half = 0; half < SQUARES; half++) {
            #pragma unroll
            for (int i = 0; i < 4; i++)
                #pragma unroll
                for (int square = 0; square < SQUARES; square++) {
                    Four four;
                    #pragma unroll
                    for (int j = 0; j < 4; j++)
                        four.element[j] = half ? sum[CELL - 4 + i][square * 4 + j] : sum[i][square * 4 + j];
                    four.store(&joined[slice][down + i][square * ACROSS * 4 + across]);
                }
            __syncthreads();
            #pragma unroll 1
            for (u32 at = threadIdx.x * 4; at < DOWN * 4 * COLUMNS; at += THREADS * 4) {
                u32 row = at / COLUMNS, column = at % COLUMNS;
                Four total = Four::load(&joined[0][row][column]);
                #pragma unroll
                for (int other = 1; other < SLICES; other++) add(total, Four::load(&joined[other][row][column]));
                take(half * DOWN * 4 + row, column, total);
            }
            __syncthreads();
        }
    }

    static INLINE void add(Four& total, Four part) {
        #pragma unroll
        for (int j = 0; j < 4; j++) total.element[j] = Add(total.element[j], part.element[j]);
    }
};
