// One round of a stable merge sort. Each element finds its place by searching the other sorted runs of its
// group. Only the first `count` of a run can be among the first `count` of the row, so the rest are dropped.
struct Arguments {
    i64 len, count;
    Divisor row, group, run;
    const u64* keys;
    const i64* positions;
    u64* merged_keys;
    i64* merged_positions;
    i64 merged_pitch;
};

KERNEL(1) {
    Index element = thread_in_grid(), row = element;
    if (element >= (Index)a.len) return;
    Index at = a.row.split(row), group = at, in_group = a.group.split(group), own = in_group;
    Index place = a.run.split(own), run = a.run.size, count = a.count;
    if (place >= count) return;
    Index group_start = at - in_group, group_len = min((Index)a.group.size, (Index)a.row.size - group_start);
    const u64* keys = a.keys + (element - in_group);
    await_earlier_kernels();
    u64 key = keys[in_group];
    for (Index other = 0, start = 0; start < group_len; other++, start += run) {
        Index low = 0, high = other == own ? 0 : min(min(run, count), group_len - start);
        while (low < high) {
            Index middle = (low + high) / 2;
            u64 rival = keys[start + middle];
            if (rival < key || (rival == key && other < own)) low = middle + 1;
            else high = middle;
        }
        place += low;
    }
    if (place >= count) return;
    a.merged_keys[element - in_group + place] = key;
    a.merged_positions[row * (Index)a.merged_pitch + group_start + place] = run == 1 ? at : a.positions[element];
}
