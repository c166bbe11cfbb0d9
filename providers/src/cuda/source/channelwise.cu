// Depthwise convolution and pooling with the channels last. A thread takes WIDTH neighbouring channels at RUN
// neighbouring positions along the last spatial axis, so that it loads each element once for all their windows.
// TAPS, STRIDE and DILATION are the window's along that axis.
struct Arguments {
    i64 threads, outer_taps;
    Divisor channel_packs, runs;
    const INPUT* input;
#ifndef FOLD_OP
    // `[window.., channels]`.
    const WEIGHT* weights;
    i64 zero_point;
#endif
    Window window;
    Space space;
};

constexpr int LAST = SPACE_RANK - 1, SPAN = (RUN - 1) * STRIDE + (TAPS - 1) * DILATION + 1;
typedef Pack<T, WIDTH> Totals;

struct RunWalk {
    static constexpr Index row = 0;
    Index first, end, step;
    Totals totals[RUN];

    // Shifting the totals, where indexing would do, keeps them in registers.
    INLINE Totals load_accumulator(Index) {
        const Totals next = totals[0];
        #pragma unroll
        for (int at = 1; at < RUN; at++) totals[at - 1] = totals[at];
        return next;
    }
};

KERNEL(2) {
    Index line = thread_in_grid(), start[SPACE_RANK];
    if (line >= (Index)a.threads) return;
    const auto& last = a.window.axis[LAST];
    const Index packs = a.channel_packs.size, line_len = last.output.size;
    const Index pack = a.channel_packs.split(line), first = a.runs.split(line) * RUN, result = line * line_len + first;
    Index image = result;
    a.window.corner(image, start);
    const Index base = image * (Index)a.window.image_stride + pack * WIDTH * (Index)a.window.channel_stride;
    RunWalk walk{result * packs + pack, (result + min((Index)RUN, line_len - first)) * packs, packs};
#ifdef FOLD_OP
    const T nothing = FOLD_OP::identity<T>();
#else
    const T nothing = 0;
#endif
    #pragma unroll
    for (int at = 0; at < RUN * WIDTH; at++) walk.totals[at / WIDTH].element[at % WIDTH] = nothing;
    await_earlier_kernels();

    #pragma unroll 1
    for (Index outer_tap = 0; outer_tap < (Index)a.outer_taps; outer_tap++) {
        Index position = base;
        bool is_inside = true;
        Index tap = outer_tap;
        #pragma unroll
        for (int at = LAST - 1; at >= 0; at--) {
            const auto& axis = a.window.axis[at];
            const Index coordinate = start[at] + (at == 0 ? tap : axis.size.split(tap)) * (Index)axis.dilation;
            is_inside &= wrapping(coordinate) < wrapping((Index)axis.input);
            position = Add(position, Mul(coordinate, (Index)axis.input_stride));
        }
        if (!is_inside) continue;
        Totals elements[SPAN];
        #pragma unroll
        for (int at = 0; at < SPAN; at++) {
            const Index coordinate = start[LAST] + at;
            const bool is_met = wrapping(coordinate) < wrapping((Index)last.input);
            Pack<INPUT, WIDTH> loaded = {};
            if (is_met) loaded = Pack<INPUT, WIDTH>::load(a.input + (position + coordinate * (Index)last.input_stride));
            #pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                const T element = cast<T>(loaded.element[j]);
#ifdef FOLD_OP
                elements[at].element[j] = is_met ? element : nothing;
#else
                elements[at].element[j] = is_float<T> || !is_met ? element : element - (T)a.zero_point;
#endif
            }
        }
        #pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
#ifndef FOLD_OP
            const auto weights = Pack<WEIGHT, WIDTH>::load(a.weights + ((outer_tap * TAPS + tap) * packs + pack) * WIDTH);
#endif
            #pragma unroll
            for (int at = 0; at < RUN * WIDTH; at++) {
                T& total = walk.totals[at / WIDTH].element[at % WIDTH];
                const T element = elements[at / WIDTH * STRIDE + tap * DILATION].element[at % WIDTH];
#ifdef FOLD_OP
                total = FOLD_OP::combine(total, element);
#else
                total = multiply_add(element, cast<T>(weights.element[at % WIDTH]), total);
#endif
            }
        }
    }
    generated(a.space, walk);
}
