// A window that slides over `[images, channels, space..]`.
struct Window {
    i64 image_stride, channel_stride;
    struct { Divisor size, output; i64 input, input_stride, stride, dilation, pad; } axis[SPACE_RANK];

    // Takes the spatial coordinates off the index of a result, and gives the input's at the window's start.
    INLINE void corner(Index& index, Index (&start)[SPACE_RANK]) const {
        #pragma unroll
        for (int at = SPACE_RANK - 1; at >= 0; at--)
            start[at] = axis[at].output.split(index) * (Index)axis[at].stride - (Index)axis[at].pad;
    }

    // Moves a position to the element that meets `tap`, an index over channels and the window. False in padding.
    INLINE bool meet(const Index (&start)[SPACE_RANK], Index tap, Index& position) const {
        bool is_inside = true;
        #pragma unroll
        for (int at = SPACE_RANK - 1; at >= 0; at--) {
            Index coordinate = start[at] + axis[at].size.split(tap) * (Index)axis[at].dilation;
            is_inside &= wrapping(coordinate) < wrapping((Index)axis[at].input);
            position = Add(position, Mul(coordinate, (Index)axis[at].input_stride));
        }
        position = Add(position, tap * (Index)channel_stride);
        return is_inside;
    }

    // With the channels last, K runs over the window and within that over the channels. Gives how far from the
    // window's corner a place along K is, and returns its channel.
    INLINE Index tap_at(const Divisor& channels, Index k, Index (&shift)[SPACE_RANK]) const {
        const Index channel = channels.split(k);
        #pragma unroll
        for (int at = SPACE_RANK - 1; at >= 0; at--) shift[at] = Mul(at == 0 ? k : axis[at].size.split(k), (Index)axis[at].dilation);
        return channel;
    }

    // How far these spatial coordinates move a position in the input. They may lie in the padding.
    INLINE Index distance(const Index (&coordinates)[SPACE_RANK]) const {
        Index total = 0;
        #pragma unroll
        for (int at = 0; at < SPACE_RANK; at++) total = Add(total, Mul(coordinates[at], (Index)axis[at].input_stride));
        return total;
    }

    INLINE bool is_inside(const Index (&start)[SPACE_RANK], const Index (&shift)[SPACE_RANK]) const {
        bool is_inside = true;
        #pragma unroll
        for (int at = 0; at < SPACE_RANK; at++) is_inside &= wrapping(Add(start[at], shift[at])) < wrapping((Index)axis[at].input);
        return is_inside;
    }
};
