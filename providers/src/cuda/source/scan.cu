// Running sums. A row has one thread, or a warp for each of its segments; with several segments, a first launch
// only sums each of them.
struct Arguments {
    i64 only_sums, rows, len, lanes;
    Divisor segments;
    i64 segment_len;
    TOTAL* sums;
    const T* input;
    i64 step;
    Axes<RANK, 1> axes;
    T* result;
};

KERNEL(1) {
    bool has_warp = a.lanes > 1;
    Index lane = has_warp ? threadIdx.x % 32 : 0, row = has_warp ? thread_in_grid() / 32 : thread_in_grid();
    Index segment = a.segments.split(row), start[1] = {}, step = a.step;
    if (row >= (Index)a.rows) return;
    a.axes.locate(row, start);
    Index first = segment * (Index)a.segment_len, end = min(first + (Index)a.segment_len, (Index)a.len);
    const T* input = a.input + start[0];
    T* result = a.result + row * (Index)a.len;
    TOTAL total = 0, *sums = a.sums + row * (Index)a.segments.size;
    await_earlier_kernels();
    if (!has_warp) {
        for (Index at = first; at < end; at++) result[at] = (T)(total = Add(total, (TOTAL)input[at * step]));
        return;
    }
    if (a.only_sums) {
        #pragma unroll 4
        for (Index at = first + lane; at < end; at += 32) total = Add(total, (TOTAL)input[at * step]);
        total = join_in_warp<FoldSum>(total, 1, 32);
        if (lane == 0) sums[segment] = total;
        return;
    }
    for (Index earlier = lane; earlier < segment; earlier += 32) total = Add(total, sums[earlier]);
    total = join_in_warp<FoldSum>(total, 1, 32);
    for (Index at = first + lane; at - lane < end; at += 32) {
        TOTAL block = at < end ? (TOTAL)input[at * step] : 0, running = block;
        #pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            TOTAL other = shuffle_xor(block, distance);
            if (lane & distance) running = Add(running, other);
            block = Add(block, other);
        }
        if (at < end) result[at] = (T)Add(total, running);
        total = Add(total, block);
    }
}
