//! Lays values out in as little memory as their lifetimes allow.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use placewise_providers::contract::Span;

/// A value that is needed from one op to another, both included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tenant {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    /// The size of each allocation.
    pub blocks: Vec<usize>,
    /// The block and the offset of each tenant.
    pub places: Vec<(usize, usize)>,
}

/// One block if it is no larger than `largest_block`, and otherwise blocks that hold one tenant at a time.
pub(super) fn lay_out(tenants: &[Tenant], largest_block: usize) -> Layout {
    // Fitting the largest first packs best, and takes time in the square of the count.
    const MOST_FITTED_BY_SIZE: usize = 256;
    if let [only] = tenants {
        return Layout {
            blocks: vec![aligned(only)],
            places: vec![(0, 0)],
        };
    }
    let offsets = if tenants.len() <= MOST_FITTED_BY_SIZE {
        by_size(tenants)
    } else {
        by_time(tenants)
    };
    let ends = tenants
        .iter()
        .zip(&offsets)
        .map(|(tenant, offset)| offset.saturating_add(aligned(tenant)));
    match ends.max() {
        None => Layout::default(),
        Some(total) if total > largest_block => one_to_a_block(tenants),
        Some(total) => Layout {
            blocks: vec![total],
            places: offsets.into_iter().map(|at| (0, at)).collect(),
        },
    }
}

fn aligned(tenant: &Tenant) -> usize {
    tenant.bytes.max(1).next_multiple_of(Span::ALIGNMENT)
}

fn by_size(tenants: &[Tenant]) -> Vec<usize> {
    let mut order: Vec<_> = (0..tenants.len()).collect();
    order.sort_by_key(|&index| Reverse(tenants[index].bytes));
    let mut offsets = vec![0; tenants.len()];
    // In rising order of offset.
    let mut placed: Vec<(usize, Tenant)> = Vec::with_capacity(tenants.len());
    for index in order {
        let tenant = tenants[index];
        let mut offset = 0usize;
        for (start, other) in placed
            .iter()
            .filter(|(_, other)| other.first <= tenant.last && tenant.first <= other.last)
        {
            if offset.saturating_add(aligned(&tenant)) <= *start {
                break;
            }
            offset = offset.max(start.saturating_add(aligned(other)));
        }
        placed.insert(
            placed.partition_point(|(start, _)| *start < offset),
            (offset, tenant),
        );
        offsets[index] = offset;
    }
    offsets
}

/// Each tenant as it arrives (`true`) and leaves, in order of time.
fn comings_and_goings(tenants: &[Tenant]) -> impl Iterator<Item = (usize, bool)> {
    let both = |(index, tenant): (usize, &Tenant)| {
        [
            (tenant.first, true, Reverse(tenant.bytes), index),
            (tenant.last + 1, false, Reverse(0), index),
        ]
    };
    let mut events: Vec<_> = tenants.iter().enumerate().flat_map(both).collect();
    events.sort_unstable();
    events.into_iter().map(|(_, arrives, _, index)| (index, arrives))
}

/// The free ranges of an arena without an end.
struct Holes {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Holes {
    fn insert(&mut self, offset: usize, bytes: usize) {
        self.by_offset.insert(offset, bytes);
        self.by_size.insert((bytes, offset));
    }

    fn remove(&mut self, offset: usize) -> usize {
        let bytes = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(bytes, offset));
        bytes
    }

    fn take(&mut self, bytes: usize) -> usize {
        let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() else {
            return usize::MAX;
        };
        self.remove(offset);
        if size > bytes {
            self.insert(offset + bytes, size - bytes);
        }
        offset
    }

    fn free(&mut self, offset: usize, bytes: usize) {
        let Some(end) = offset.checked_add(bytes) else {
            return;
        };
        let after = self.remove(end);
        let before = self
            .by_offset
            .range(..offset)
            .next_back()
            .filter(|&(start, size)| start + size == offset);
        let start = before.map_or(offset, |(&start, _)| start);
        self.remove(start);
        self.insert(start, end + after - start);
    }
}

fn by_time(tenants: &[Tenant]) -> Vec<usize> {
    let mut holes = Holes {
        by_offset: BTreeMap::new(),
        by_size: BTreeSet::new(),
    };
    holes.insert(0, usize::MAX);
    let mut offsets = vec![0; tenants.len()];
    for (index, arrives) in comings_and_goings(tenants) {
        if arrives {
            offsets[index] = holes.take(aligned(&tenants[index]));
        } else {
            holes.free(offsets[index], aligned(&tenants[index]));
        }
    }
    offsets
}

fn one_to_a_block(tenants: &[Tenant]) -> Layout {
    let mut layout = Layout {
        blocks: Vec::new(),
        places: vec![(0, 0); tenants.len()],
    };
    let mut free = BTreeSet::<(usize, usize)>::new();
    for (index, arrives) in comings_and_goings(tenants) {
        let bytes = aligned(&tenants[index]);
        if !arrives {
            let block = layout.places[index].0;
            free.insert((layout.blocks[block], block));
        } else if let Some(&(size, block)) = free.range((bytes, 0)..).next().or(free.last()) {
            free.remove(&(size, block));
            layout.blocks[block] = size.max(bytes);
            layout.places[index].0 = block;
        } else {
            layout.places[index].0 = layout.blocks.len();
            layout.blocks.push(bytes);
        }
    }
    layout
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_tenants(rng: &mut fastrand::Rng, count: usize) -> Vec<Tenant> {
        let tenant = |first| Tenant {
            bytes: rng.usize(0..5000),
            first,
            last: first + rng.usize(0..6),
        };
        (0..count).map(|index| index / 2).map(tenant).collect()
    }

    #[test]
    fn values_that_live_together_never_overlap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (count, largest_block) in [(1, usize::MAX), (40, usize::MAX), (400, usize::MAX), (40, 0)] {
            let tenants = random_tenants(&mut rng, count);
            let layout = lay_out(&tenants, largest_block);
            for (index, (a, &(block, start))) in tenants.iter().zip(&layout.places).enumerate() {
                assert!(start + a.bytes <= layout.blocks[block] && start.is_multiple_of(Span::ALIGNMENT));
                for (b, &(other_block, other)) in tenants.iter().zip(&layout.places).take(index) {
                    let share_bytes =
                        largest_block == 0 || start < other + b.bytes && other < start + a.bytes;
                    assert!(!(a.first <= b.last && b.first <= a.last && block == other_block && share_bytes));
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_room_for_two_values() {
        for count in [10, 1000] {
            let chain: Vec<_> = (0..count)
                .map(|first| Tenant {
                    bytes: 1024,
                    first,
                    last: first + 1,
                })
                .collect();
            assert_eq!(lay_out(&chain, usize::MAX).blocks, [2048]);
            assert_eq!(lay_out(&chain, 0).blocks, [1024, 1024]);
        }
    }
}
