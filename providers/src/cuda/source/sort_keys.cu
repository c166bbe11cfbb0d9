// Turns elements into unsigned keys that sort as they do, with NaN as the greatest and both zeros alike.
struct Arguments {
    i64 len, is_descending;
    const T* input;
    Axes<RANK, 1> axes;
    u64* keys;
};

template <class Element> INLINE u64 key_of(Element x) {
    constexpr u64 SIGN = 1ull << 63;
    if constexpr (is_float<Element>) {
        u64 bits = __double_as_longlong(x == 0 ? 0.0 : (f64)x);
        return x != x ? ~0ull : bits & SIGN ? ~bits : bits | SIGN;
    } else {
        return is_signed<Element> ? (u64)(i64)x ^ SIGN : (u64)x;
    }
}

KERNEL(1) {
    Index at = thread_in_grid(), position[1] = {};
    if (at >= (Index)a.len) return;
    a.axes.locate(at, position);
    await_earlier_kernels();
    u64 key = key_of(a.input[position[0]]);
    a.keys[at] = a.is_descending ? ~key : key;
}
