//! The results that a session is held to, worked out on the host one primitive at a time.

use std::sync::Arc;

use placewise_cost_model::DeviceProfile;
use placewise_placement::CandidateKind;
use placewise_program::ProgramError;
use placewise_program::graph::ValueId;
use placewise_program::region::Region;
use placewise_program::tensor::Tensor;
use rustc_hash::FxHashMap;

use crate::contract::{Buffers, Device, Fault, Offer, Provider, Span};
use crate::cpu::{CpuOptions, CpuProvider};
use crate::threads::ThreadPool;

/// Where the plain reference would take longer over a region, the host's tuned code stands in for it. The tests hold
/// that code to the reference.
const LONGEST_REFERENCE_NS: f64 = 50e6;

/// The CPU provider on the calling thread alone, with its device.
pub(in crate::ort) fn host() -> Result<(CpuProvider, Arc<dyn Device>), Fault> {
    let provider = CpuProvider::new(CpuOptions {
        pool: ThreadPool::with_threads(1),
        ..CpuOptions::default()
    });
    let device = provider.devices()?.remove(0);
    Ok((provider, device))
}

/// The region's outputs, for a tensor for each of its inputs.
pub(super) fn evaluate(region: &Region, inputs: &[Tensor]) -> Result<Vec<Tensor>, Fault> {
    let (provider, device) = host()?;
    let (operations, rates) = (region.operations(), provider.prior());
    let choices: Vec<_> = operations
        .iter()
        .map(|operation| choices(&provider, &rates, operation))
        .collect::<Result<_, _>>()?;
    let is_short = choices
        .iter()
        .map(|[plain, _]| rates.nanoseconds(&plain.work))
        .sum::<f64>()
        <= LONGEST_REFERENCE_NS;
    let mut last_readers = FxHashMap::default();
    for (position, operation) in operations.iter().enumerate() {
        last_readers.extend(operation.inputs.iter().map(|&input| (input, position)));
    }
    region
        .outputs
        .iter()
        .for_each(|output| _ = last_readers.remove(output));
    let mut values: FxHashMap<_, _> = region
        .inputs
        .iter()
        .copied()
        .zip(inputs.iter().cloned())
        .collect();
    for (position, (operation, choice)) in operations.iter().zip(&choices).enumerate() {
        let bytes = |input: ValueId| {
            region.graph[input]
                .constant()
                .unwrap_or_else(|| &values[&input])
                .bytes()
        };
        let read: Vec<_> = operation
            .inputs
            .iter()
            .map(|&input| Span::of(bytes(input)))
            .collect();
        // SAFETY: the spans are of this operation's inputs, which are held here, and the offers are the CPU's.
        let result = unsafe { run(&*device, operation, &choice[usize::from(!is_short)], &read) }?;
        let done = operation
            .inputs
            .iter()
            .filter(|input| last_readers.get(input) == Some(&position));
        done.for_each(|input| _ = values.remove(input));
        values.insert(operation.outputs[0], result);
    }
    Ok(region
        .outputs
        .iter()
        .map(|output| values[output].clone())
        .collect())
}

/// The plain reference, and the quickest offer.
fn choices(provider: &CpuProvider, rates: &DeviceProfile, operation: &Region) -> Result<[Offer; 2], Fault> {
    let mut offers = Vec::new();
    provider
        .offer(operation.into(), &mut offers)
        .map_err(|cause| Fault::Prepare(cause.to_string()))?;
    let once_ns = |offer: &Offer| {
        offer
            .setups
            .iter()
            .map(|setup| rates.nanoseconds(&[setup.work]))
            .sum::<f64>()
    };
    offers.sort_by_cached_key(|offer| (rates.nanoseconds(&offer.work) + once_ns(offer)) as u64);
    let plain = offers
        .iter()
        .find(|offer| offer.kind == CandidateKind::SharedRuntime);
    Ok([plain.unwrap_or(&offers[0]).clone(), offers[0].clone()])
}

/// # Safety
///
/// `inputs` are the operation's, in host tensors that outlive the call, and the offer works in the host's memory.
unsafe fn run(
    device: &dyn Device,
    operation: &Region,
    offer: &Offer,
    inputs: &[Span],
) -> Result<Tensor, Fault> {
    let (executable, mut queue) = (device.prepare(operation.into(), offer)?, device.queue()?);
    let (scratch, result) = (
        device.allocate(offer.scratch_bytes.max(1))?,
        &operation.graph[operation.outputs[0]],
    );
    let mut outcome = Ok(());
    let fill = |bytes: &mut [u8]| {
        let buffers = Buffers {
            inputs,
            outputs: &[Span::of_mut(bytes)],
            scratch: scratch.span(),
        };
        // SAFETY: the buffers are whole values in the host's memory, and outlive the wait.
        outcome = unsafe { executable.run(&mut *queue, buffers) }.and(queue.wait());
        Ok::<_, ProgramError>(())
    };
    let tensor = Tensor::build(result.dtype, &result.shape, fill);
    outcome.and(tensor.map_err(|_| Fault::OutOfMemory {
        bytes: result.bytes(),
    }))
}
