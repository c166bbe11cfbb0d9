// Panels: rows of 128 bytes in shared memory, filled by asynchronous copies. Each row's eight 16-byte chunks are
// permuted by its number, which is the 128-byte swizzle that `wgmma` reads and that spares `ldmatrix` bank conflicts.

constexpr int ROW_BYTES = 128, CHUNK_BYTES = 16;
template <class T> constexpr int ROW_LEN = ROW_BYTES / sizeof(T);
template <class T> constexpr int CHUNK_LEN = CHUNK_BYTES / sizeof(T);

// The values of `Copying` in `recipe/panel.rs`.
constexpr int BY_CHUNKS = 0, BY_ELEMENTS_ALONG_ROWS = 1, BY_ELEMENTS_ACROSS_ROWS = 2;

INLINE u32 swizzled(u32 row, u32 chunk) { return row * ROW_BYTES + (chunk ^ (row & 7)) * CHUNK_BYTES; }
INLINE u32 shared_address(u32 offset) { return (u32)__cvta_generic_to_shared(shared) + offset; }

// Writes zeros, and reads nothing, unless `is_inside`.
INLINE void copy_chunk(u32 offset, const void* from, bool is_inside) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(shared_address(offset)), "l"(from), "r"(is_inside ? CHUNK_BYTES : 0) : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until the block's copies have arrived, but for the last `PENDING` groups.
template <int PENDING> INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
}

// A thread copies one chunk of every 32nd row. Neighbouring threads take neighbouring elements.
constexpr int ROWS_A_TURN = 32;
template <int COPYING> INLINE u32 own_row() { return COPYING == BY_ELEMENTS_ACROSS_ROWS ? threadIdx.x % 32 : threadIdx.x / 8; }
template <int COPYING> INLINE u32 own_chunk() { return COPYING == BY_ELEMENTS_ACROSS_ROWS ? threadIdx.x / 32 : threadIdx.x % 8; }

// The part of a matrix from one element on.
template <class T> struct Corner {
    const T* first;
    Index row_stride, column_stride, rows, columns;

    INLINE Corner from(Index row, Index column) const {
        return {first + ((i64)row * row_stride + (i64)column * column_stride), row_stride, column_stride, rows - row, columns - column};
    }
    INLINE Corner transposed() const { return {first, column_stride, row_stride, columns, rows}; }
};

// A batch of matrices.
template <class T> struct Strided {
    const T* elements;
    i64 row_stride, column_stride;

    INLINE Corner<T> matrix(Index start, Index rows, Index columns) const {
        return {elements + start, (Index)row_stride, (Index)column_stride, rows, columns};
    }
};

// Fills a panel from a matrix, with zeros past its edges.
template <int ROWS, int COPYING, class T> INLINE void copy_panel(u32 panel, const Corner<T>& from) {
    const Index first_row = own_row<COPYING>(), column = own_chunk<COPYING>() * CHUNK_LEN<T>;
    const u32 first_offset = panel + swizzled(first_row, own_chunk<COPYING>());
    #pragma unroll
    for (int turn = 0; turn * ROWS_A_TURN < ROWS; turn++) {
        const Index row = first_row + turn * ROWS_A_TURN;
        if (ROWS % ROWS_A_TURN != 0 && row >= ROWS) break;
        const u32 offset = first_offset + turn * ROWS_A_TURN * ROW_BYTES;
        const T* start = from.first + (i64)row * from.row_stride;
        if constexpr (COPYING == BY_CHUNKS) {
            copy_chunk(offset, start + column, row < from.rows && column < from.columns);
        } else {
            Pack<T, CHUNK_LEN<T>> chunk = {};
            #pragma unroll
            for (int j = 0; j < CHUNK_LEN<T>; j++)
                if (row < from.rows && column + j < from.columns) chunk.element[j] = start[(column + j) * from.column_stride];
            chunk.store((T*)(shared + offset));
        }
    }
}
