// Maps, gathers and reductions. A block takes several rows, or one segment of each. A row's threads are
// neighbours when its elements are, and otherwise neighbouring threads take neighbouring rows.
struct Arguments {
    i64 first_block;
    // Set for the launch that joins the partial results of a row's segments.
    i64 joins;
    i64 rows, packs, lane_bits, is_columnwise;
    Divisor segments;
    i64 segment_packs;
    u64* partials;
    Space space;
};

struct RowWalk {
    const Arguments& a;
    Index row, first, end, step, segment;
    int lane, gap;
    bool is_active, finishes, leads;

    template <class Fold, class T> INLINE T join(T total, int reduction) const {
        Index segments = a.segments.size;
        u64* partials = a.partials + (reduction * a.rows + row) * segments;
        if (a.joins)
            for (Index at = lane; at < segments; at += step) total = Fold::combine(total, *(T*)(partials + at));
        int span = gap * step;
        total = join_in_warp<Fold>(total, gap, span);
        if (span > 32 && step > 1) {
            T* totals = (T*)shared;
            int stride = max(gap, 32), start = (threadIdx.x & -span) + (threadIdx.x & (gap - 1));
            __syncthreads();
            totals[threadIdx.x] = total;
            __syncthreads();
            total = totals[start];
            for (int at = stride; at < span; at += stride) total = Fold::combine(total, totals[start + at]);
        }
        if (is_active && leads && !finishes) *(T*)(partials + segment) = total;
        return total;
    }
};

KERNEL(1) {
    Index group = (Index)a.first_block + blockIdx.x;
    RowWalk walk{a};
#if REDUCES
    int row_bits = 8 - a.lane_bits, lanes = 1 << a.lane_bits;
    walk.segment = a.joins ? 0 : a.segments.split(group);
    walk.gap = a.is_columnwise ? 1 << row_bits : 1;
    walk.lane = a.is_columnwise ? threadIdx.x >> row_bits : threadIdx.x & (lanes - 1);
    walk.row = (group << row_bits) + (a.is_columnwise ? threadIdx.x & (walk.gap - 1) : threadIdx.x >> a.lane_bits);
    walk.is_active = walk.row < (Index)a.rows;
    if (!walk.is_active) walk.row = 0;
    walk.finishes = walk.is_active && (a.joins || a.segments.size == 1);
    walk.leads = walk.lane == 0;
    Index start = walk.segment * (Index)a.segment_packs;
    walk.first = start + walk.lane;
    walk.end = walk.is_active && !a.joins ? min(start + (Index)a.segment_packs, (Index)a.packs) : 0;
    walk.step = lanes;
#else
    walk.first = group * THREADS + threadIdx.x;
    if (walk.first >= (Index)a.packs) return;
    walk.end = walk.first + 1;
    walk.step = 1;
#endif
    await_earlier_kernels();
    generated(a.space, walk);
}
