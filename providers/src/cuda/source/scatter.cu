// Scatter, with the result that updates made in order would give, whichever thread runs first.
//
// Replacing updates compete for their target, and the last one wins. Combining updates are sorted by target,
// and the first of each target folds them all, in order. So are a few replacing ones, of which the last is kept.
// Updates that cannot meet are written directly.
struct Arguments {
    i64 phase, len;
    u64* targets;
    // The winner of each target, or the updates' positions in sorted order.
    u64* order;
    T* result;
    i64 base;
    const T* updates;
    // Of the targets' base, the updates and each index.
    Axes<RANK, 2 + INDEXED> axes;
#if INDEXED
    struct { const char* elements; i64 is_wide; IndexedAxis axis; } index[INDEXED];
    Status status;
#endif
};

enum Phase { AIM, ENTER, COMPETE, WRITE, FOLD, DIRECT };

INLINE T joined(T old, T update) {
#ifdef FOLD_OP
    return FOLD_OP::combine(old, update);
#else
    return update;
#endif
}

INLINE T update(const Arguments& a, Index at) {
    Index position[2 + INDEXED] = {};
    a.axes.locate(at, position);
    return a.updates[position[1]];
}

INLINE Index aim(const Arguments& a, Index at) {
    Index position[2 + INDEXED] = {};
    a.axes.locate(at, position);
#if INDEXED
    #pragma unroll
    for (int axis = 0; axis < INDEXED; axis++) {
        const char* indices = a.index[axis].elements;
        i64 index = a.index[axis].is_wide ? ((const i64*)indices)[position[2 + axis]] : ((const i32*)indices)[position[2 + axis]];
        position[0] += a.index[axis].axis.resolve(index, a.status, true);
    }
#endif
    return (Index)a.base + position[0];
}

KERNEL(1) {
    Index at = thread_in_grid(), len = a.len;
    if (at >= len) return;
    await_earlier_kernels();
    if (a.phase == DIRECT) {
        const T own = update(a, at);
        T* target = a.result + aim(a, at);
        *target = joined(*target, own);
        return;
    }
    Index target = a.phase <= ENTER ? aim(a, at) : (Index)a.targets[at];
    if (a.phase <= ENTER) {
        a.targets[at] = target;
        if (a.phase == ENTER) a.order[target] = 0;
    } else if (a.phase == COMPETE) {
        atomicMax(a.order + target, (u64)at);
    } else if (a.phase == WRITE) {
        if (a.order[target] == (u64)at) a.result[target] = update(a, at);
    } else if (at == 0 || (Index)a.targets[at - 1] != target) {
        T total = a.result[target];
        for (; at < len && (Index)a.targets[at] == target; at++) total = joined(total, update(a, a.order[at]));
        a.result[target] = total;
    }
}
