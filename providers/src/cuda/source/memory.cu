// Positions, loads and stores. Every field of a kernel's arguments is a 64-bit word, in the order that the
// recipe pushes them. `Index` is 32 bits wide unless a size needs more.

constexpr int THREADS = 256;
extern __shared__ __align__(1024) char shared[];

// A kernel may be started while the one before it is ending. It touches no memory until that one has ended.
#define KERNEL(blocks) extern "C" __global__ void __launch_bounds__(THREADS, blocks) run(const __grid_constant__ Arguments a)
INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE Index thread_in_grid() { return (Index)blockIdx.x * THREADS + threadIdx.x; }

// A size, with the multiplier that stands for dividing by it.
struct Divisor {
    i64 size;
    u32 multiplier, shift;

    // Leaves the quotient in `index`, and returns the remainder.
    INLINE Index split(Index& index) const {
        Index whole = index;
        if constexpr (sizeof(Index) == 4) index = (__umulhi(whole, multiplier) + (u32)whole) >> shift;
        else index = whole / size;
        return whole - index * (Index)size;
    }
};

// Axes shared by several views.
template <int AXES, int VIEWS> struct Axes {
    struct { Divisor size; i64 stride[VIEWS]; } axis[AXES];

    // Moves each view's position to a row-major index, and returns the last coordinate.
    INLINE Index locate(Index index, Index (&position)[VIEWS]) const {
        Index last = 0;
        #pragma unroll
        for (int at = AXES - 1; at >= 0; at--) {
            Index coordinate = at == 0 ? index : axis[at].size.split(index);
            if (at == AXES - 1) last = coordinate;
            #pragma unroll
            for (int view = 0; view < VIEWS; view++) position[view] += coordinate * (Index)axis[at].stride[view];
        }
        return last;
    }
};

// Neighbouring elements, moved by one instruction where they are aligned.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T element[N];

    static INLINE Pack load(const T* from) { return *(const Pack*)from; }
    INLINE void store(T* to) const { *(Pack*)to = *this; }

    // Places past `count` repeat the first element, so that work on them is harmless.
    static INLINE Pack load(const T* from, Index step, Index count) {
        Pack pack;
        #pragma unroll
        for (int j = 0; j < N; j++) pack.element[j] = from[j < count ? j * step : 0];
        return pack;
    }

    INLINE void store(T* to, Index step, Index count) const {
        #pragma unroll
        for (int j = 0; j < N; j++) if (j < count) to[j * step] = element[j];
    }
};

// Floats that stay packed in four words until each is used. Halves in a `Pack` are taken apart as soon as a load
// under a condition is made, so that each load would be waited for before the next is asked for.
template <class T> struct alignas(16) Chunk {
    u32 word[4];

    static INLINE Chunk load_if(bool is_inside, const T* from) { return is_inside ? *(const Chunk*)from : Chunk{}; }

    INLINE f32 operator[](int j) const {
        if constexpr (sizeof(T) == 4) return __uint_as_float(word[j]);
        else return cast<f32>(T{(u16)(word[j / 2] >> j % 2 * 16)});
    }
};

template <class T> INLINE T shuffle_xor(T value, int distance) {
    if constexpr (sizeof(T) < 4) return (T)__shfl_xor_sync(~0u, (int)value, distance);
    else return __shfl_xor_sync(~0u, value, distance);
}

// Joins the values of the threads of a warp that are `gap` apart, within `span` threads.
template <class Fold, class T> INLINE T join_in_warp(T total, int gap, int span) {
    #pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
        if (distance >= gap && distance < span) total = Fold::combine(total, shuffle_xor(total, distance));
    return total;
}

// Whether this block is the last of a tile's segments to have written its partial results, which it can then read.
// The count is left at zero.
INLINE bool arrives_last(u32* arrivals, u32 segments) {
    u32 earlier = segments;
    __syncthreads();
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(arrivals), "r"(segments - 1) : "memory");
    return __syncthreads_or(earlier == segments - 1);
}

// Where a call's first index out of range is reported: a claim on the device, and a record on the host.
struct Status {
    u32* claim;
    i64* record;
};

struct IndexedAxis {
    i64 extent, stride, source;

    // How far an index moves a position. One that is out of range does not move it.
    INLINE Index resolve(i64 index, const Status& status, bool reports) const {
        i64 from_start = index < 0 ? index + extent : index;
        if ((u64)from_start < (u64)extent) return (Index)from_start * (Index)stride;
        if (reports && atomicCAS(status.claim, 0u, 1u) == 0) {
            status.record[0] = extent;
            status.record[1] = index;
            status.record[2] = source;
        }
        return 0;
    }
};
