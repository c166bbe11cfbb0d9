//! What can be done for a schedule ahead of time, when there is no room to prepare it beside the one that it replaces.

use std::sync::Arc;

use placewise_providers::contract::Executable;

use super::prepare::{prepare_kernel, streamed_weights};
use super::{Executor, PreparedSchedule};
use crate::devices::{Machine, PerMemory};
use crate::memory::{Resident, ResidentKey, size_class};
use crate::planning::{LoweredStage, PricedOffer};
use crate::schedule::{BufferKind, Schedule};

/// Keeps alive all that the new schedule shares with the old, so that preparing it later does only the difference.
pub(crate) struct Successor {
    _stage: Arc<LoweredStage>,
    _residents: Vec<Arc<Resident>>,
    _kernels: Vec<Box<dyn Executable>>,
}

impl Successor {
    /// `None` if the new schedule's weights and set-ups fit beside all that is held now. Otherwise it compiles the new kernels
    /// and pins the new streamed weights, which take no room. A fault is left for preparing to meet.
    pub fn if_crowded(
        executor: &Executor,
        machine: &Machine,
        old: &PreparedSchedule,
        offers: &[PricedOffer],
        new: &Schedule,
    ) -> Option<Self> {
        let stage = &old.stage;
        let weights = new.buffers.iter().filter_map(|buffer| match buffer.kind {
            BufferKind::Weight(value) if machine.owner_of(buffer.memory).has_own_memory() => {
                let bytes = size_class(buffer.bytes, machine[buffer.memory].limit.is_some());
                Some((
                    buffer.memory,
                    ResidentKey::Weight(stage.graph[value].constant()?.id()),
                    bytes as u64,
                ))
            }
            _ => None,
        });
        let setups = offers.iter().flat_map(|priced| {
            let (memory, setups) = (machine[priced.device].memory, priced.offer.setups.iter());
            setups.map(move |setup| (memory, ResidentKey::Setup(setup.key), setup.resident_bytes))
        });
        let (mut residents, mut added_bytes) = (Vec::new(), PerMemory::<u64>::default());
        for (memory, key, bytes) in weights.chain(setups) {
            match executor
                .memory_of(machine[memory].owner)
                .and_then(|memory| memory.keep(key))
            {
                Some(resident) => residents.push(resident),
                None => added_bytes[memory] = added_bytes[memory].saturating_add(bytes),
            }
        }
        machine.memories.iter().find(|memory| {
            // Other plans hold memory too, as a decoder's plan for prompts does.
            let used = executor
                .memory_of(memory.owner)
                .map_or(0, |memory| memory.usage().used_bytes);
            let (held, added) = (
                old.schedule.allocated_bytes[memory.id].max(used),
                added_bytes[memory.id],
            );
            held > 0
                && added > 0
                && memory
                    .capacity()
                    .is_some_and(|capacity| held.saturating_add(added) > capacity)
        })?;
        for (memory, weight) in streamed_weights(stage, new) {
            let memory = executor.memory_of(machine[memory].owner);
            residents.extend(memory.and_then(|memory| memory.pin(weight).ok()));
        }
        let takes_no_room =
            |priced: &&PricedOffer| priced.offer.setups.iter().all(|setup| setup.resident_bytes == 0);
        let ahead: Vec<_> = offers.iter().filter(takes_no_room).collect();
        let kernels = executor
            .devices
            .thread_pool()
            .map(&ahead, |priced| prepare_kernel(executor, stage, priced).ok());
        Some(Self {
            _stage: stage.clone(),
            _residents: residents,
            _kernels: kernels.into_iter().flatten().collect(),
        })
    }
}
