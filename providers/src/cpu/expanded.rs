//! Runs a region that has no kernel of its own as a sequence of plain regions.

use placewise_program::region::{Kernel, Location, Part, Parts};
use smallvec::SmallVec;

use super::weights::PackedWeights;
use super::{Machine, offers, reference};
use crate::contract::{Buffers, Executable, Fault, Offer, Queue, Span};

/// A part's tuned offers, or the reference if it has none.
fn offers_for(part: &Part, machine: Machine) -> Vec<Offer> {
    let mut list = Vec::new();
    offers::add_tuned(&part.region, machine, &mut list);
    if list.is_empty() {
        list.push(reference::offer(&part.region));
    }
    list
}

fn uses_threads(offer: &Offer) -> bool {
    offer.work.iter().any(|work| work.threads > 1)
}

/// The offer that each part runs by when the main part runs by `main`. They use threads if it does.
fn choose<'a>(lists: &'a [Vec<Offer>], position: usize, main: &'a Offer) -> Vec<&'a Offer> {
    let beside = |list: &'a Vec<Offer>| {
        let alike = list
            .iter()
            .find(|offer| uses_threads(offer) == uses_threads(main));
        alike.unwrap_or(&list[0])
    };
    let mut chosen: Vec<_> = lists.iter().map(beside).collect();
    chosen[position] = main;
    chosen
}

/// Adds one offer for each tuned offer of the main part, under the same name.
pub(super) fn add_offers(parts: &Parts, machine: Machine, list: &mut Vec<Offer>) {
    let lists: Vec<_> = parts.parts.iter().map(|part| offers_for(part, machine)).collect();
    let position = parts.main();
    for main in lists[position]
        .iter()
        .filter(|offer| offer.name != reference::NAME)
    {
        let mut whole = main.clone();
        whole.work.clear();
        for offer in choose(&lists, position, main) {
            whole.work.extend_from_slice(&offer.work);
            whole.scratch_bytes = whole.scratch_bytes.max(offer.scratch_bytes);
            for setup in &offer.setups {
                if whole.setups.iter().all(|known| known.key != setup.key) {
                    whole.setups.push(setup.clone());
                }
            }
        }
        whole.scratch_bytes = whole.scratch_bytes.saturating_add(parts.scratch_bytes);
        list.push(whole);
    }
}

pub(super) fn prepare(
    parts: Parts,
    name: &str,
    machine: Machine,
    weights: &PackedWeights,
) -> Result<Sequence, Fault> {
    let lists: Vec<_> = parts.parts.iter().map(|part| offers_for(part, machine)).collect();
    let position = parts.main();
    let main = lists[position].iter().find(|offer| offer.name == name);
    let main = main.ok_or_else(|| Fault::Prepare(format!("`{name}` was not offered for this region")))?;
    let mut executables: Vec<Box<dyn Executable>> = Vec::new();
    for (part, offer) in parts.parts.iter().zip(choose(&lists, position, main)) {
        executables.push(if offer.name == reference::NAME {
            Box::new(reference::Reference(part.region.clone()))
        } else {
            offers::prepare(&part.region, offer, machine, weights)?
        });
    }
    Ok(Sequence { parts, executables })
}

/// The scratch holds the values between the parts, and then the scratch of whichever part is running.
pub(super) struct Sequence {
    parts: Parts,
    executables: Vec<Box<dyn Executable>>,
}

// SAFETY: each part touches only its own spans, and some part writes the whole of each output.
unsafe impl Executable for Sequence {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let span = |location: &Location| match *location {
            Location::Input(position) => buffers.inputs[position as usize],
            Location::Output(position) => buffers.outputs[position as usize],
            Location::Scratch { offset, bytes } => buffers.scratch.part(offset, bytes),
        };
        let taken = self.parts.scratch_bytes;
        for (part, executable) in self.parts.parts.iter().zip(&self.executables) {
            let inputs: SmallVec<[Span; Kernel::MOST_ACCESSES]> = part.inputs.iter().map(span).collect();
            let outputs: SmallVec<[Span; Kernel::MOST_ACCESSES]> = part.outputs.iter().map(span).collect();
            let scratch = buffers.scratch.part(taken, buffers.scratch.bytes - taken);
            // SAFETY: distinct values have disjoint spans, and the host's work is done when `run` returns.
            unsafe {
                executable.run(
                    queue,
                    Buffers {
                        inputs: &inputs,
                        outputs: &outputs,
                        scratch,
                    },
                )
            }?;
        }
        Ok(())
    }
}
