// The arguments of generated code. A row is swept in packs of WIDTH elements along its last axis; a kernel that
// reduces nothing is one row.
struct Space {
    char* buffer[ACCESSES];
    Axes<OUTER_RANK, ACCESSES> rows;
    Axes<ROW_RANK, ACCESSES> packs;
    i64 last_size;
    // Whether every whole pack of consecutive elements is aligned.
    i64 is_aligned;
#if PARAMETERS
    u64 parameter[PARAMETERS];
#endif
#if INDEXED
    IndexedAxis indexed[INDEXED];
    Status status;
#endif

    template <class T> INLINE T* at(int access, Index position) const { return (T*)buffer[access] + position; }
    INLINE Index step(int access) const { return (Index)packs.axis[ROW_RANK - 1].stride[access] / WIDTH; }
};

// Generated code is given a walk: its `row`, and the packs from `first` to `end` in steps of `step`. The walk
// joins reductions, says whether it `finishes` the row and `leads` its threads, and may hold the accumulator.

// One pack of an accumulator, on its way through an epilogue.
template <class T> struct EpilogueWalk {
    static constexpr Index row = 0, step = 1;
    Index first, end;
    Pack<T, WIDTH> accumulator;

    INLINE Pack<T, WIDTH> load_accumulator(Index) const { return accumulator; }
};
