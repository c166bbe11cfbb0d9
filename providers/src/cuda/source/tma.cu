// Hopper's tensor memory accelerator (TMA). One thread asks it for a whole panel, and a barrier in shared memory
// counts the bytes as they arrive. It swizzles as `panel.cu` does, and writes zeros past a tensor's edges.

// A `CUtensorMap`, which the driver fills in at launch.
struct alignas(64) TensorMap { u64 opaque[16]; };

#if HAS_TENSOR_MAPS && defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define USES_TMA

struct Barrier {
    u32 address;

    INLINE void start() const { asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(address) : "memory"); }

    INLINE void expect(u32 bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(address), "r"(bytes) : "memory");
    }

    // `parity` is that of the number of times that the barrier has been passed.
    INLINE void await(u32 parity) const {
        u32 is_done;
        do {
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(is_done) : "r"(address), "r"(parity) : "memory");
        } while (!is_done);
    }
};

INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
INLINE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory"); }

#define BULK_COPY(rank, mode) "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes "

// From a batch of matrices.
INLINE void request_panel(u32 panel, const TensorMap& map, Barrier barrier, i32 matrix, i32 row, i32 column) {
    asm volatile(BULK_COPY("3d", "") "[%0], [%1, {%3, %4, %5}], [%2];"
                 :: "r"(shared_address(panel)), "l"(&map), "r"(barrier.address), "r"(column), "r"(row), "r"(matrix) : "memory");
}

// One tap of successive windows over images (im2col), from the window at `corner` on.
template <class Coordinates>
INLINE void request_windows(u32 panel, const TensorMap& map, Barrier barrier, i32 image, Coordinates& corner, Coordinates& shift, i32 channel) {
    asm volatile(BULK_COPY("4d", ".im2col") "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                 :: "r"(shared_address(panel)), "l"(&map), "r"(barrier.address), "r"(channel), "r"((i32)corner[1]),
                    "r"((i32)corner[0]), "r"(image), "h"((u16)shift[1]), "h"((u16)shift[0]) : "memory");
}

// What `Lines::copy` does.
template <int LINES, bool TRANSPOSED>
INLINE void request_lines(u32 panel, const TensorMap& map, Barrier barrier, i32 matrix, i32 line, i32 depth) {
    typedef Lines<TRANSPOSED> Layout;
    if constexpr (TRANSPOSED) {
        #pragma unroll
        for (int square = 0; square < LINES / Layout::SIDE; square++)
            request_panel(panel + square * Layout::SQUARE_BYTES, map, barrier, matrix, depth, line + square * Layout::SIDE);
    } else {
        request_panel(panel, map, barrier, matrix, line, depth);
    }
}

#endif
