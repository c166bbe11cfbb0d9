// Pooling, and convolution with too few filters in a group to fill a tile: one thread for each result.
struct Arguments {
    i64 results, taps;
    Divisor filters, group_filters;
    i64 group_stride;
    const T* input;
#ifndef FOLD_OP
    const T* weights;
#endif
    Window window;
    Space space;
};

KERNEL(1) {
    Index result = thread_in_grid(), image = result, start[SPACE_RANK];
    if (result >= (Index)a.results) return;
    a.window.corner(image, start);
    Index filter = a.filters.split(image), group = filter;
    a.group_filters.split(group);
    Index base = image * (Index)a.window.image_stride + group * (Index)a.group_stride;
    await_earlier_kernels();
#ifdef FOLD_OP
    TOTAL total = FOLD_OP::identity<TOTAL>();
#else
    TOTAL total = 0;
#endif
    #pragma unroll 4
    for (Index tap = 0; tap < (Index)a.taps; tap++) {
        Index position = base;
        bool is_inside = a.window.meet(start, tap, position);
#ifdef FOLD_OP
        total = FOLD_OP::combine(total, is_inside ? (TOTAL)a.input[position] : FOLD_OP::identity<TOTAL>());
#else
        T element = is_inside ? a.input[position] : 0, weight = is_inside ? a.weights[filter * (Index)a.taps + tap] : 0;
        total = multiply_add<TOTAL>(element, weight, total);
#endif
    }
    EpilogueWalk<T> walk{result, result + 1, {(T)total}};
    generated(a.space, walk);
}
