//! Times single offers through the provider contract, for the benchmarks.

use std::time::Instant;

use placewise_program::graph::ValueId;
use placewise_program::region::Region;
use placewise_program::tensor::Tensor;
use placewise_providers::contract::{Allocation, Buffers, Device, Fault, MemorySpace, Offer, Queue, Span};

/// The runs between two waits, on a device that queues them.
const REPEATS: usize = 10;

/// The median of nine calls.
pub fn median_us(mut call: impl FnMut() -> Result<(), Fault>) -> Result<f64, Fault> {
    let mut times = Vec::new();
    for _ in 0..9 {
        let start = Instant::now();
        call()?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// A region's inputs and outputs, in one memory.
pub struct Operands {
    inputs: Vec<Box<dyn Allocation>>,
    outputs: Vec<Box<dyn Allocation>>,
}

impl Operands {
    /// `owner` is the device that allocates in the memory.
    pub fn new(owner: &dyn Device, region: &Region, contents: &[Tensor]) -> Result<Self, Fault> {
        let allocate = |&value: &ValueId| owner.allocate(region.graph[value].bytes().max(1));
        let operands = Self {
            inputs: region.inputs.iter().map(allocate).collect::<Result<_, _>>()?,
            outputs: region.outputs.iter().map(allocate).collect::<Result<_, _>>()?,
        };
        let mut queue = owner.queue()?;
        for (tensor, allocation) in contents.iter().zip(&operands.inputs) {
            let from = Span::of(tensor.bytes());
            // SAFETY: the spans have one length, and outlive the wait.
            unsafe { queue.upload(from, allocation.span().part(0, from.bytes)) }.and(queue.wait())?;
        }
        Ok(operands)
    }

    /// The time of one run. If the offer can be captured and `replays` is set, that is the device's own time.
    ///
    /// # Safety
    ///
    /// They were made for this region, in the memory that the offer reads and writes.
    pub unsafe fn time_us(
        &self,
        device: &dyn Device,
        region: &Region,
        offer: &Offer,
        replays: bool,
    ) -> Result<f64, Fault> {
        let (executable, mut queue) = (device.prepare(region.into(), offer)?, device.queue()?);
        let scratch = device.allocate(offer.scratch_bytes + 1)?;
        let spans = |allocations: &[Box<dyn Allocation>]| -> Vec<_> {
            allocations.iter().map(|allocation| allocation.span()).collect()
        };
        let buffers = Buffers {
            inputs: &spans(&self.inputs),
            outputs: &spans(&self.outputs),
            scratch: scratch.span(),
        };
        let repeats = if offer.writes == MemorySpace::Device {
            REPEATS
        } else {
            1
        };
        // SAFETY: the caller's promise, and each run is waited for.
        let mut run =
            |queue: &mut dyn Queue| (0..repeats).try_for_each(|_| unsafe { executable.run(queue, buffers) });
        let all_us = if replays && offer.is_capturable {
            let graph = queue.capture(&mut run)?;
            // SAFETY: as above.
            median_us(|| unsafe { graph.run(&mut *queue, buffers) }.and(queue.wait()))
        } else {
            median_us(|| run(&mut *queue).and(queue.wait()))
        };
        queue.end_call();
        Ok(all_us? / repeats as f64)
    }
}
