// Tensor-core instructions on panels: `wgmma` on Hopper, and `mma.sync` on other GPUs from Ampere on.
//
// Both leave a warp with 16 rows of sums in the same registers: sum `4 * i + j` of a thread is in row
// `lane / 4 + 8 * (j / 2)` and column `8 * i + 2 * (lane % 4) + j % 2`. One step takes 32 bytes of the depth.

constexpr int STEP_BYTES = 32, STEPS_A_ROW = ROW_BYTES / STEP_BYTES;

// An operand's lines (the left one's rows, or the right one's columns), 128 bytes deep. They are the rows of one panel,
// or, if it is TRANSPOSED, the columns of square panels. Only 16-bit elements can be transposed.
template <bool TRANSPOSED> struct Lines {
    static constexpr int SIDE = 64, SQUARE_BYTES = SIDE * ROW_BYTES;
    u32 panel, first_line;

    // `from` has a row for each line.
    template <int LINES, int COPYING, class T> static INLINE void copy(u32 panel, const Corner<T>& from) {
        if constexpr (TRANSPOSED) {
            #pragma unroll
            for (int square = 0; square < LINES / SIDE; square++)
                copy_panel<SIDE, COPYING>(panel + square * SQUARE_BYTES, from.from(square * SIDE, 0).transposed());
        } else {
            copy_panel<LINES, COPYING>(panel, from);
        }
    }

    INLINE u64 descriptor(int step) const {
        constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = (u64)(8 * ROW_BYTES / 16) << 32;
        constexpr u32 NEXT_SQUARE = SQUARE_BYTES / 16 << 16;
        const u32 line = TRANSPOSED ? first_line / SIDE * SQUARE_BYTES + first_line % SIDE * 2 : first_line * ROW_BYTES;
        const u32 start = (shared_address(panel + line) & 0x3ffff) / 16;
        return SWIZZLE_128 | EIGHT_ROWS | (NEXT_SQUARE + start + step * (TRANSPOSED ? 16 * ROW_BYTES : STEP_BYTES) / 16);
    }

    // One step of 16 lines, as the left operand of `mma.sync`.
    INLINE Pack<u32, 4> fragment(u32 line, int step) const {
        const u32 lane = threadIdx.x % 32, half = 2 * step + lane / 16;
        line += first_line + (lane & 8);
        const u32 offset = TRANSPOSED ? line / SIDE * SQUARE_BYTES + swizzled(8 * half + lane % 8, line % SIDE / 8)
                                      : swizzled(line + lane % 8, half);
        Pack<u32, 4> x;
#define LOAD_MATRICES(form) \
        asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(x.element[0]), "=r"(x.element[1]), "=r"(x.element[2]), "=r"(x.element[3]) \
                     : "r"(shared_address(panel + offset)) : "memory")
        if constexpr (TRANSPOSED) LOAD_MATRICES(".trans");
        else LOAD_MATRICES("");
        return x;
    }
};

#define TEXT_OF(tokens) #tokens
#define TEXT(macro) TEXT_OF(macro)
#define OPERAND_TYPES "." TEXT(LEFT_PTX) "." TEXT(RIGHT_PTX)
#if MULTIPLIES_BYTES
typedef i32 Sum;
#define SUM(at) "+r"(sum[at])
#define SUM_TYPE ".s32"
#define STEP_DEPTH "k32"
#else
typedef f32 Sum;
#define SUM(at) "+f"(sum[at])
#define SUM_TYPE ".f32"
#define STEP_DEPTH "k16"
#endif
#define SUMS_4(at) SUM(at), SUM(at + 1), SUM(at + 2), SUM(at + 3)
#define SUMS_16(at) SUMS_4(at), SUMS_4(at + 4), SUMS_4(at + 8), SUMS_4(at + 12)
#define SUMS_32(at) SUMS_16(at), SUMS_16(at + 16)
#define SUMS_64(at) SUMS_32(at), SUMS_32(at + 32)
#define FRAGMENT(x) "r"(x.element[0]), "r"(x.element[1]), "r"(x.element[2]), "r"(x.element[3])

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define LIST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define LIST_32 LIST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LIST_64 LIST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
                        ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA(columns, list, operands) \
    "wgmma.mma_async.sync.aligned.m64n" #columns STEP_DEPTH SUM_TYPE OPERAND_TYPES " {" list "}, " operands ";"
#if MULTIPLIES_BYTES
#define ADDING(transposes) ", 1"
#else
#define ADDING(transposes) ", 1, 1, 1, " transposes
#endif

// Adds one step of a product to the sums. `left` starts at the first of the 64 rows that four warps share.
template <int SUMS, bool A, bool B> INLINE void multiply(Sum (&sum)[SUMS], Lines<A> left, Lines<B> right, int step) {
#define OPERANDS "l"(left.descriptor(step)), "l"(right.descriptor(step)), "n"((int)A), "n"((int)B)
    if constexpr (SUMS == 16) asm volatile(WGMMA(32, LIST_16, "%16, %17" ADDING("%18, %19")) : SUMS_16(0) : OPERANDS);
    else if constexpr (SUMS == 32) asm volatile(WGMMA(64, LIST_32, "%32, %33" ADDING("%34, %35")) : SUMS_32(0) : OPERANDS);
    else asm volatile(WGMMA(128, LIST_64, "%64, %65" ADDING("%66, %67")) : SUMS_64(0) : OPERANDS);
#undef OPERANDS
}

// The same, with the warp's rows of the left operand in registers.
template <int SUMS, bool B> INLINE void multiply(Sum (&sum)[SUMS], const Pack<u32, 4>& left, Lines<B> right, int step) {
#define OPERANDS FRAGMENT(left), "l"(right.descriptor(step)), "n"((int)B)
    if constexpr (SUMS == 32) asm volatile(WGMMA(64, LIST_32, "{%32, %33, %34, %35}, %36" ADDING("%37")) : SUMS_32(0) : OPERANDS);
    else asm volatile(WGMMA(128, LIST_64, "{%64, %65, %66, %67}, %68" ADDING("%69")) : SUMS_64(0) : OPERANDS);
#undef OPERANDS
}

// Keeps the compiler from moving other uses of the sums past this point.
template <int SUMS> INLINE void pin(Sum (&sum)[SUMS]) {
    #pragma unroll
    for (int at = 0; at < SUMS; at++) asm volatile("" : SUM(at) :: "memory");
}

// `wgmma` runs in the background from `begin_multiplying` to `await_sums`.
template <int SUMS> INLINE void begin_multiplying(Sum (&sum)[SUMS]) {
    pin(sum);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
INLINE void commit_multiplying() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING, int SUMS> INLINE void await_sums(Sum (&sum)[SUMS]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
    pin(sum);
}

#else

template <int SUMS, bool B> INLINE void multiply(Sum (&sum)[SUMS], const Pack<u32, 4>& left, Lines<B> right, int step) {
    #pragma unroll
    for (int at = 0; at < SUMS; at += 8) {
        const Pack<u32, 4> columns = right.fragment(2 * at, step);
        #pragma unroll
        for (int half = 0; half < 2; half++)
            asm("mma.sync.aligned.m16n8" STEP_DEPTH ".row.col" SUM_TYPE OPERAND_TYPES SUM_TYPE
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : SUMS_4(at + 4 * half) : FRAGMENT(left), "r"(columns.element[half]), "r"(columns.element[half + 2]));
    }
}

template <int SUMS, bool A, bool B> INLINE void multiply(Sum (&sum)[SUMS], Lines<A> left, Lines<B> right, int step) {
    multiply(sum, left.fragment(threadIdx.x / 32 % 4 * 16, step), right, step);
}

template <int SUMS> INLINE void begin_multiplying(Sum (&)[SUMS]) {}
INLINE void commit_multiplying() {}
template <int PENDING, int SUMS> INLINE void await_sums(Sum (&)[SUMS]) {}

#endif

// Which four warps this thread is among. Taking it from one lane tells the compiler that a warp agrees on it.
INLINE u32 warpgroup() { return __shfl_sync(~0u, threadIdx.x / 128, 0); }

// Of this thread's first sum, among its warpgroup's.
INLINE u32 sum_row() { return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4; }
INLINE u32 sum_column() { return threadIdx.x % 4 * 2; }

// Writes a warpgroup's sums as a row-major matrix.
template <int PITCH, int SUMS> INLINE void store_sums(const Sum (&sum)[SUMS], Sum* to) {
    to += sum_row() * PITCH + sum_column();
    #pragma unroll
    for (int at = 0; at < SUMS; at += 2) Pack<Sum, 2>{sum[at], sum[at + 1]}.store(to + at % 4 * 4 * PITCH + at / 4 * 8);
}
