// Attention with a block for each query, whose time goes on waiting for keys and values. LANES threads share a key, and
// each has a pack of it and of its value. All of a step's loads are in flight together.

constexpr int PACK_LEN = CHUNK_LEN<T>, LANES = VALUE_LEN / PACK_LEN, AT_ONCE = THREADS / LANES, WARPS = THREADS / 32;
typedef Chunk<T> Part;

KERNEL(1) {
    const Block block(a);
    if (block.segment >= block.segments) return;
    await_earlier_kernels();
    const Index column = threadIdx.x % LANES * PACK_LEN, slot = threadIdx.x / LANES;
    const auto part_of = [&](const Corner<T>& lines, Index line) {
        return Part::load_if(line < lines.rows && column < lines.columns, lines.first + line * lines.row_stride + column);
    };
    const Part query = part_of(block.queries(), 0);
    f32 greatest = lowest<f32>(), total = 0, sum[PACK_LEN] = {};
    #pragma unroll 1
    for (Index first = block.first_key; first < block.end_key; first += TURNS_A_STEP * AT_ONCE) {
        Part keys[TURNS_A_STEP], values[TURNS_A_STEP];
        f32 score[TURNS_A_STEP], next = greatest;
        #pragma unroll
        for (int turn = 0; turn < TURNS_A_STEP; turn++) {
            keys[turn] = part_of(block.keys(first), turn * AT_ONCE + slot);
            values[turn] = part_of(block.values(first), turn * AT_ONCE + slot);
            score[turn] = block.score(0, 0, first + slot, turn * AT_ONCE);
        }
        // Never taken. Within one basic block, the assembler would wait for the first loads before it asks for the rest.
        if (__syncthreads_or(false)) break;
        #pragma unroll
        for (int turn = 0; turn < TURNS_A_STEP; turn++) {
            f32 product = 0;
            #pragma unroll
            for (int j = 0; j < PACK_LEN; j++) product = fmaf(query[j], keys[turn][j], product);
            product = join_in_warp<FoldSum>(product, 1, LANES);
            const bool is_seen = first + turn * AT_ONCE + slot < block.end_key;
            score[turn] = is_seen ? fmaf(product, SCALES ? a.scale : 1, score[turn]) : lowest<f32>();
            next = fmaxf(next, score[turn]);
        }
        const f32 origin = origin_of(next), kept = block.weight(greatest, origin);
        greatest = next;
        total *= kept;
        #pragma unroll
        for (int j = 0; j < PACK_LEN; j++) sum[j] *= kept;
        #pragma unroll
        for (int turn = 0; turn < TURNS_A_STEP; turn++) {
            const f32 weight = block.weight(score[turn], origin);
            total += weight;
            #pragma unroll
            for (int j = 0; j < PACK_LEN; j++) sum[j] = fmaf(weight, values[turn][j], sum[j]);
        }
    }

    // The slots are joined within each warp, and then the warps, whose rows follow the block's own in shared memory.
    f32 of_warp = greatest;
    #pragma unroll
    for (int distance = LANES; distance < 32; distance *= 2) of_warp = fmaxf(of_warp, shuffle_xor(of_warp, distance));
    const f32 kept = block.weight(greatest, origin_of(of_warp));
    f32 *joined = (f32*)shared, *own = joined + (1 + threadIdx.x / 32) * PITCH;
    total = join_in_warp<FoldSum>(total * kept, LANES, 32);
    #pragma unroll
    for (int j = 0; j < PACK_LEN; j++) {
        sum[j] = join_in_warp<FoldSum>(sum[j] * kept, LANES, 32);
        if (threadIdx.x % 32 < LANES) own[column + j] = sum[j];
    }
    if (threadIdx.x % 32 == 0) own[GREATEST] = of_warp, own[TOTAL] = total;
    __syncthreads();
    if (threadIdx.x < PITCH) {
        f32 of_block = lowest<f32>(), element = 0;
        #pragma unroll
        for (int warp = 1; warp <= WARPS; warp++) of_block = fmaxf(of_block, joined[warp * PITCH + GREATEST]);
        #pragma unroll
        for (int warp = 1; warp <= WARPS; warp++) {
            const f32* row = joined + warp * PITCH;
            element = fmaf(block.weight(row[GREATEST], origin_of(of_block)), row[min((int)threadIdx.x, TOTAL)], element);
        }
        joined[threadIdx.x] = threadIdx.x == GREATEST ? of_block : element;
    }
    block.finish();
}
