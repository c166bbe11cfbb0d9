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
};
