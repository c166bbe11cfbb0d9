// Weights of BITS bits in groups, each with a scale and perhaps a zero point.
struct Quantized {
    const u8* packed;
    const SCALE* scales;
    const u8* zero_points;
    // In each column.
    i64 groups;
    // A piece is PIECE_LEN weights of one group, which one load fetches.
    Divisor group_pieces;
};

constexpr int WORD_LEN = 32 / BITS, PIECE_WORDS = PIECE_LEN / WORD_LEN;

struct Piece {
    Pack<u32, PIECE_WORDS> words;
    SCALE scale;
    u8 zero_point;

    static INLINE Piece load(const Quantized& weights, Index column, Index piece) {
        Index group = piece;
        const Index within = weights.group_pieces.split(group);
        group += column * (Index)weights.groups;
        const u32* words = (const u32*)weights.packed + (group * (Index)weights.group_pieces.size + within) * PIECE_WORDS;
        const u8 zero_point = HAS_ZERO_POINTS ? weights.zero_points[group] : 1 << (BITS - 1);
        return {Pack<u32, PIECE_WORDS>::load(words), weights.scales[group], zero_point};
    }

    // A level less the zero point. The level is put among the low bits of a power of two, which costs less than
    // converting it and is exact.
    INLINE f32 centred(int at) const {
        const int bit = at % WORD_LEN * BITS, shift = bit % 16;
        const u32 power = (127 + 23 - shift) << 23, half = words.element[at / WORD_LEN] >> (bit - shift);
        u32 level;
        asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(level) : "r"(half), "r"(((1u << BITS) - 1) << shift), "r"(power));
        return __uint_as_float(level) - __uint_as_float(power | zero_point << shift);
    }
};
