// Expands quantised weights to a dense `[columns, depth]` matrix, a piece for each thread.
struct Arguments {
    i64 threads;
    Divisor pieces;
    T* result;
    Quantized weights;
};

KERNEL(1) {
    constexpr int STORE_LEN = 16 / sizeof(T);
    const Index thread = thread_in_grid();
    if (thread >= (Index)a.threads) return;
    Index column = thread;
    const Index position = a.pieces.split(column);
    await_earlier_kernels();
    const Piece piece = Piece::load(a.weights, column, position);
    #pragma unroll
    for (int first = 0; first < PIECE_LEN; first += STORE_LEN) {
        Pack<T, STORE_LEN> weights;
        #pragma unroll
        for (int j = 0; j < STORE_LEN; j++) weights.element[j] = cast<T>(piece.centred(first + j) * cast<f32>(piece.scale));
        weights.store(a.result + (thread * PIECE_LEN + first));
    }
}
