// The place on an axis that an index names. The first index out of range is recorded for the host, and reads place 0.
fn resolve_index(index: vec2<u32>, extent: u32, blamed: u32) -> u32 {
    let place = select(index, add_i64(index, vec2(extent, 0u)), is_negative_i64(index));
    if (place.y == 0u) & (place.x < extent) { return place.x; }
    if atomicExchange(&faults[0], 1u) == 0u {
        atomicStore(&faults[1], blamed);
        atomicStore(&faults[2], index.x);
        atomicStore(&faults[3], index.y);
        atomicStore(&faults[4], extent);
    }
    return 0u;
}
