//! Packs values into as little memory as their live intervals allow.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use placewise_providers::contract::Span;

/// A value that is needed from one time to another, both included.
#[derive(Clone, Copy, Debug)]
pub(super) struct LiveInterval {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
    /// For a prefetch, the time at which it is waited for. Until then it may start later than `first`.
    pub needed: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    /// The size of each allocation.
    pub blocks: Vec<usize>,
    /// One for each interval.
    pub places: Vec<Place>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub block: usize,
    pub offset: usize,
}

impl LiveInterval {
    fn aligned_bytes(self) -> usize {
        self.bytes.max(1).next_multiple_of(Span::ALIGNMENT)
    }

    fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// One block if it is no larger than `largest_block`, and otherwise blocks that each hold one value at a time. A
/// prefetch's interval is shortened if that keeps the block within `room`.
pub(super) fn pack(intervals: &mut [LiveInterval], room: usize, largest_block: usize) -> Layout {
    if let [only] = intervals {
        return Layout {
            blocks: vec![only.aligned_bytes()],
            places: vec![Place::default()],
        };
    }
    let others: Vec<_> = intervals
        .iter()
        .copied()
        .filter(|interval| interval.needed.is_none())
        .collect();
    let mut offsets = tight_offsets(&others, others.len() < intervals.len(), room);
    if others.len() < intervals.len() {
        offsets = with_prefetches(intervals, &offsets, room);
    }
    let ends = intervals
        .iter()
        .zip(&offsets)
        .map(|(interval, offset)| offset.saturating_add(interval.aligned_bytes()));
    match ends.max() {
        None => Layout::default(),
        Some(total) if total > largest_block => whole_blocks(intervals),
        Some(total) => Layout {
            blocks: vec![total],
            places: offsets
                .into_iter()
                .map(|offset| Place { block: 0, offset })
                .collect(),
        },
    }
}

fn tight_offsets(intervals: &[LiveInterval], is_room_scarce: bool, room: usize) -> Vec<usize> {
    // Placing the largest first packs best, but takes time in the square of the count.
    const MAX_PACKED_BY_SIZE: usize = 256;
    const MAX_PACKED_WHEN_SCARCE: usize = 8192;
    if intervals.len() <= MAX_PACKED_BY_SIZE {
        return largest_first(intervals);
    }
    let offsets = best_fit(intervals);
    let overflows =
        |(interval, offset): (&LiveInterval, &usize)| offset.saturating_add(interval.aligned_bytes()) > room;
    if intervals.len() <= MAX_PACKED_WHEN_SCARCE
        && (is_room_scarce || intervals.iter().zip(&offsets).any(overflows))
    {
        return largest_first(intervals);
    }
    offsets
}

/// Gives each prefetch, in order, the offset within `room` that is free soonest and then stays free. `others` has the
/// offsets of the remaining intervals.
fn with_prefetches(intervals: &mut [LiveInterval], others: &[usize], room: usize) -> Vec<usize> {
    let mut others = others.iter();
    let mut offsets: Vec<_> = (intervals.iter())
        .map(|interval| {
            interval
                .needed
                .is_none()
                .then(|| others.next().copied())
                .flatten()
        })
        .collect();
    let mut prefetches: Vec<_> = (0..intervals.len())
        .filter(|&index| offsets[index].is_none())
        .collect();
    prefetches.sort_by_key(|&index| intervals[index].first);
    let mut previous_start = 0;
    for index in prefetches {
        let (own, bytes) = (intervals[index], intervals[index].aligned_bytes());
        let needed = own.needed.unwrap_or(own.first);
        // It keeps its turn on the link.
        let earliest = own.first.max(previous_start.min(needed));
        let placed = intervals
            .iter()
            .zip(&offsets)
            .filter(|(other, _)| other.overlaps(own));
        let placed: Vec<_> = placed
            .filter_map(|(other, &offset)| {
                Some((offset?..offset?.saturating_add(other.aligned_bytes()), other.last))
            })
            .collect();
        let start_at = |offset: usize| {
            let in_the_way = placed
                .iter()
                .filter(|(other, _)| other.start < offset.saturating_add(bytes) && offset < other.end);
            in_the_way.map(|(_, last)| last + 1).fold(earliest, usize::max)
        };
        let spots = placed.iter().map(|(other, _)| other.end).chain([0]);
        let spots = spots
            .map(|offset| (offset, start_at(offset)))
            .filter(|&(_, start)| start <= needed);
        let (offset, start) = spots
            .min_by_key(|&(offset, start)| (offset.saturating_add(bytes).saturating_sub(room), start, offset))
            .unwrap_or((usize::MAX, needed));
        offsets[index] = Some(offset);
        intervals[index].first = start;
        previous_start = start;
    }
    offsets.into_iter().flatten().collect()
}

/// Gives each value, from the largest down, the lowest offset that is free throughout its interval.
fn largest_first(intervals: &[LiveInterval]) -> Vec<usize> {
    let mut order: Vec<_> = (0..intervals.len()).collect();
    order.sort_by_key(|&index| Reverse(intervals[index].bytes));
    let mut offsets = vec![0usize; intervals.len()];
    // In rising order of offset.
    let mut placed: Vec<usize> = Vec::with_capacity(intervals.len());
    for index in order {
        let interval = intervals[index];
        let mut offset = 0usize;
        for &other in placed
            .iter()
            .filter(|&&other| intervals[other].overlaps(interval))
        {
            if offset.saturating_add(interval.aligned_bytes()) <= offsets[other] {
                break;
            }
            offset = offset.max(offsets[other].saturating_add(intervals[other].aligned_bytes()));
        }
        placed.insert(placed.partition_point(|&other| offsets[other] < offset), index);
        offsets[index] = offset;
    }
    offsets
}

/// At one time, values are freed before others are allocated, and the largest is allocated first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Free { index: usize },
    Allocate { bytes: Reverse<usize>, index: usize },
}

/// The start and end of each interval, in order of time.
fn sweep(intervals: &[LiveInterval]) -> impl Iterator<Item = Event> {
    let mut events = Vec::with_capacity(2 * intervals.len());
    for (index, interval) in intervals.iter().enumerate() {
        events.push((
            interval.first,
            Event::Allocate {
                bytes: Reverse(interval.bytes),
                index,
            },
        ));
        events.push((interval.last + 1, Event::Free { index }));
    }
    events.sort_unstable();
    events.into_iter().map(|(_, event)| event)
}

/// Gives each value, in order of time, the smallest free range that it fits in.
fn best_fit(intervals: &[LiveInterval]) -> Vec<usize> {
    let mut free = FreeList::default();
    free.insert(0, usize::MAX);
    let mut offsets = vec![0; intervals.len()];
    for event in sweep(intervals) {
        match event {
            Event::Allocate { index, .. } => offsets[index] = free.allocate(intervals[index].aligned_bytes()),
            Event::Free { index } => free.free(offsets[index], intervals[index].aligned_bytes()),
        }
    }
    offsets
}

/// The free ranges of an arena without an end.
#[derive(Default)]
struct FreeList {
    bytes_by_offset: BTreeMap<usize, usize>,
    /// Each as its bytes and its offset.
    by_size: BTreeSet<(usize, usize)>,
}

impl FreeList {
    fn insert(&mut self, offset: usize, bytes: usize) {
        self.bytes_by_offset.insert(offset, bytes);
        self.by_size.insert((bytes, offset));
    }

    /// Returns the bytes of the range that began here, or 0 if none did.
    fn remove(&mut self, offset: usize) -> usize {
        let bytes = self.bytes_by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(bytes, offset));
        bytes
    }

    fn allocate(&mut self, bytes: usize) -> usize {
        let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() else {
            return usize::MAX;
        };
        self.remove(offset);
        if size > bytes {
            self.insert(offset + bytes, size - bytes);
        }
        offset
    }

    /// Merges the range with its free neighbours.
    fn free(&mut self, offset: usize, bytes: usize) {
        let Some(end) = offset.checked_add(bytes) else {
            return;
        };
        let bytes_after = self.remove(end);
        let start = match self.bytes_by_offset.range(..offset).next_back() {
            Some((&start, &size)) if start + size == offset => start,
            _ => offset,
        };
        self.remove(start);
        self.insert(start, end + bytes_after - start);
    }
}

/// Gives each value, in order of time, the smallest free block that it fits in, or else enlarges the largest.
fn whole_blocks(intervals: &[LiveInterval]) -> Layout {
    let mut layout = Layout {
        blocks: Vec::new(),
        places: vec![Place::default(); intervals.len()],
    };
    // Each as its bytes and its position.
    let mut free = BTreeSet::<(usize, usize)>::new();
    for event in sweep(intervals) {
        match event {
            Event::Free { index } => {
                let block = layout.places[index].block;
                free.insert((layout.blocks[block], block));
            }
            Event::Allocate { index, .. } => {
                let bytes = intervals[index].aligned_bytes();
                if let Some(&(size, block)) = free.range((bytes, 0)..).next().or(free.last()) {
                    free.remove(&(size, block));
                    layout.blocks[block] = size.max(bytes);
                    layout.places[index].block = block;
                } else {
                    layout.places[index].block = layout.blocks.len();
                    layout.blocks.push(bytes);
                }
            }
        }
    }
    layout
}

#[cfg(test)]
mod tests {
    use placewise_tests::random::for_all;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_that_live_together_never_overlap() {
        let sizes_and_lengths = |count| prop::collection::vec((0..5000usize, 0..6usize), count);
        let counts = prop_oneof![sizes_and_lengths(1..40), sizes_and_lengths(257..400)];
        for_all(
            0..24,
            (counts, prop_oneof![Just(usize::MAX), Just(0)]),
            |(values, largest_block)| {
                let interval = |(index, &(bytes, length))| LiveInterval {
                    bytes,
                    first: index / 2,
                    last: index / 2 + length,
                    needed: (bytes % 3 == 0).then_some(index / 2 + length / 2),
                };
                let mut intervals: Vec<_> = values.iter().enumerate().map(interval).collect();
                let layout = pack(&mut intervals, 20_000, largest_block);
                assert!(
                    intervals
                        .iter()
                        .all(|interval| interval.first <= interval.needed.unwrap_or(interval.last))
                );
                for (index, (a, here)) in intervals.iter().zip(&layout.places).enumerate() {
                    assert!(
                        here.offset + a.bytes <= layout.blocks[here.block]
                            && here.offset.is_multiple_of(Span::ALIGNMENT)
                    );
                    for (b, there) in intervals.iter().zip(&layout.places).take(index) {
                        let share_bytes = largest_block == 0
                            || here.offset < there.offset + b.bytes && there.offset < here.offset + a.bytes;
                        assert!(
                            !(a.first <= b.last
                                && b.first <= a.last
                                && here.block == there.block
                                && share_bytes)
                        );
                    }
                }
            },
        );
    }

    #[test]
    fn a_chain_needs_room_for_two_values() {
        for count in [10, 1000] {
            let mut chain: Vec<_> = (0..count)
                .map(|first| LiveInterval {
                    bytes: 1024,
                    first,
                    last: first + 1,
                    needed: None,
                })
                .collect();
            assert_eq!(pack(&mut chain, usize::MAX, usize::MAX).blocks, [2048]);
            assert_eq!(pack(&mut chain, usize::MAX, 0).blocks, [1024, 1024]);
        }
    }
}
