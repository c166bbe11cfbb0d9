// The coordinate that an index names. An index out of range gives 0, and the first one is recorded for the host.
fn resolve_index(index: vec2<u32>, extent: u32, operator_id: u32) -> u32 {
    let coordinate = select(index, add_i64(index, vec2(extent, 0u)), is_negative_i64(index));
    if (coordinate.y == 0u) & (coordinate.x < extent) { return coordinate.x; }
    if atomicExchange(&faults[0], 1u) == 0u {
        atomicStore(&faults[1], operator_id);
        atomicStore(&faults[2], index.x);
        atomicStore(&faults[3], index.y);
        atomicStore(&faults[4], extent);
    }
    return 0u;
}
