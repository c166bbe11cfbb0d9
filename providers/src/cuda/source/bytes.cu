// Reads a matrix of bytes as one of words, each holding four elements along K, which one instruction
// multiplies and sums.
template <class Stored, int LINES, int STEP_K, bool ALONG_K> struct ByteReader {
    typedef MatrixReader<i32, LINES, STEP_K, ALONG_K> Words;
    const Matrix<Stored>& matrix;
    Index start, lines, depths;
    u32 held[Words::TURNS][4];

    INLINE u32 read(Index line, Index k) const {
        if (k >= depths) return 0;
        Index line_stride = matrix.line_stride, k_stride = matrix.k_stride;
        const u8* from = (const u8*)matrix.elements + (start + line * line_stride + k * k_stride);
        if (matrix.is_aligned) return *(const u32*)from;
        u32 word = 0;
        #pragma unroll 1
        for (int j = 0; j < 4 && (ALONG_K ? k + j < depths : line + j < lines); j++)
            word |= (u32)from[j * (ALONG_K ? k_stride : line_stride)] << 8 * j;
        return word;
    }

    INLINE void fetch(Index first, Index) {
        #pragma unroll
        for (int turn = 0; turn < Words::TURNS; turn++) {
            u32 pack = turn * THREADS + threadIdx.x;
            Index line = Words::line_of(pack), k = 4 * (first + Words::depth_of(pack));
            #pragma unroll
            for (int j = 0; j < 4; j++) held[turn][j] = line < lines ? read(line, k + (ALONG_K ? 4 * j : j)) : 0;
        }
    }

    INLINE void put(i32 (*stage)[LINES + 4]) const {
        #pragma unroll
        for (int turn = 0; turn < Words::TURNS; turn++) {
            const u32* words = held[turn];
            Pack<i32, 4> pack;
            #pragma unroll
            for (int j = 0; j < 4; j++) {
                u32 pair = 0x40 + 0x11 * j;
                pack.element[j] = ALONG_K ? words[j]
                    : __byte_perm(__byte_perm(words[0], words[1], pair), __byte_perm(words[2], words[3], pair), 0x5410);
            }
            Words::put_pack(stage, turn, pack);
        }
    }
};
