//! Times a device's copies and kernels through the provider contract.

use std::time::Duration;

use placewise_cost_model::{Curve, Sample, Work};
use placewise_placement::CandidateKind;
use placewise_program::graph::Value;
use placewise_program::region::Region;
use placewise_program::tensor::Tensor;
use placewise_providers::contract::{
    Allocation, Buffers, Device, Fault, MemorySpace, Offer, Provider, Queue, Span,
};
use placewise_providers::threads::ThreadPool;
use web_time::Instant;

use super::probes;

/// How long one thing is repeated for, and the fewest repeats.
const PATIENCE: Duration = Duration::from_millis(12);
const FEWEST_REPEATS: usize = 3;
const LINK_SIZES: [usize; 9] = [
    64,
    1 << 12,
    1 << 15,
    1 << 17,
    1 << 19,
    1 << 21,
    1 << 23,
    1 << 25,
    1 << 27,
];

pub(super) struct Stopwatch<'a> {
    pub provider: &'a dyn Provider,
    pub device: &'a dyn Device,
    pub queue: Box<dyn Queue>,
    pub samples: Vec<Sample>,
}

/// A region's values, each in the host's memory and, where the device has its own, there too.
pub(super) struct Operands {
    inputs: Vec<Tensor>,
    outputs: Vec<Vec<u64>>,
    /// The inputs, then the outputs.
    on_device: Vec<Box<dyn Allocation>>,
}

impl Stopwatch<'_> {
    /// The curves of uploading from and downloading to `host`, as far as its size allows.
    pub fn links(&mut self, host: Span) -> Result<[Curve; 2], Fault> {
        let allocation = self.device.allocate(host.bytes)?;
        let mut curves = [Curve::default(), Curve::default()];
        for bytes in LINK_SIZES.into_iter().filter(|&bytes| bytes <= host.bytes) {
            let (host, device) = (host.part(0, bytes), allocation.span().part(0, bytes));
            // SAFETY: both spans are live and ours alone, and `time` waits for each copy.
            let up = self.time(1, |queue| unsafe { queue.upload(host, device) })?;
            // SAFETY: as above.
            let down = self.time(1, |queue| unsafe { queue.download(device, host) })?;
            // A call does not wait for an upload, so the wait is no part of that link's cost.
            let wait = self.time(1, |_| Ok(()))?;
            curves[0].0.push((bytes as u64, (up - wait).max(0.0)));
            curves[1].0.push((bytes as u64, down));
        }
        curves.iter_mut().for_each(Curve::make_rising);
        Ok(curves)
    }

    /// Compiling would take most of the time, so only a few kernels are timed alone, and the rest are compiled side
    /// by side. Libraries are left to load when they are timed, and so are faults to show.
    pub fn compile_ahead<'r>(&mut self, regions: impl Iterator<Item = &'r Region>, pool: &ThreadPool) {
        const TIMED_ONE_IN: usize = 8;
        let (mut generated, device) = (Vec::new(), self.device);
        for region in regions {
            let mut offers = Vec::new();
            self.provider.offer(region.into(), &mut offers).ok();
            offers.retain(|offer| offer.kind != CandidateKind::ProviderLibrary);
            generated.extend(offers.into_iter().map(|offer| (region, offer)));
        }
        for (region, offer) in generated.iter().step_by(TIMED_ONE_IN) {
            let (work, start) = (self.pending_setups(offer), Instant::now());
            if device.prepare((*region).into(), offer).is_ok() && !work.is_empty() {
                self.samples.push(Sample {
                    work,
                    nanoseconds: start.elapsed().as_nanos() as f64,
                });
            }
        }
        pool.map(&generated, |(region, offer)| {
            drop(device.prepare((*region).into(), offer))
        });
    }

    fn pending_setups(&self, offer: &Offer) -> Vec<Work> {
        offer
            .setups
            .iter()
            .filter(|setup| !self.device.has_done(setup.key))
            .map(|setup| setup.work)
            .collect()
    }

    pub fn operands(&mut self, region: &Region) -> Result<Operands, Fault> {
        let graph = &region.graph;
        let drawn = |value: &Value| {
            let fresh = || probes::contents(value.dtype, &value.shape);
            value
                .constant()
                .cloned()
                .map_or_else(fresh, Ok)
                .map_err(|_| Fault::OutOfMemory { bytes: value.bytes() })
        };
        let mut operands = Operands {
            inputs: region
                .inputs
                .iter()
                .map(|&value| drawn(&graph[value]))
                .collect::<Result<_, _>>()?,
            outputs: region
                .outputs
                .iter()
                .map(|&value| vec![0; graph[value].bytes().div_ceil(8)])
                .collect(),
            on_device: Vec::new(),
        };
        if self.provider.memory() == MemorySpace::Device {
            for &value in region.inputs.iter().chain(&region.outputs) {
                operands
                    .on_device
                    .push(self.device.allocate(graph[value].bytes())?);
            }
            let mut pairs = operands.inputs.iter().zip(&operands.on_device);
            // SAFETY: the tensors and allocations outlive the wait, and nothing else uses them.
            let queued = pairs
                .try_for_each(|(from, to)| unsafe { self.queue.upload(Span::of(from.bytes()), to.span()) });
            queued.and(self.queue.wait())?;
        }
        Ok(operands)
    }

    /// Samples an offer's set-ups, its runs one after another as in a plan, and their replay. Returns one run's time.
    pub fn offer(&mut self, region: &Region, offer: &Offer, operands: &mut Operands) -> Result<f64, Fault> {
        let setups = self.pending_setups(offer);
        let scratch = self.device.allocate(offer.scratch_bytes.max(1))?;
        let (inputs, outputs) = operands.spans(region, offer);
        let buffers = Buffers {
            inputs: &inputs,
            outputs: &outputs,
            scratch: scratch.span(),
        };
        let start = Instant::now();
        let executable = self.device.prepare(region.into(), offer)?;
        let prepared_ns = start.elapsed().as_nanos() as f64;
        // SAFETY: the buffers are as the offer asks, and outlive each wait in `once`.
        let mut run = |queue: &mut dyn Queue| unsafe { executable.run(queue, buffers) };
        let (first_ns, second_ns) = (self.once(1, &mut run)?, self.once(1, &mut run)?);
        if !setups.is_empty() {
            self.samples.push(Sample {
                work: setups,
                nanoseconds: prepared_ns + (first_ns - second_ns).max(0.0),
            });
        }
        let is_queued = offer.writes == MemorySpace::Device;
        let runs = ((if is_queued { 5e5 } else { 1e5 } / second_ns) as usize)
            .clamp(1, if is_queued { 16 } else { 8 });
        let nanoseconds = self.time(runs, &mut run)?;
        let mut wait = Work::default();
        wait.synchronizes = is_queued;
        let repeated = || offer.work.iter().copied().cycle().take(runs * offer.work.len());
        self.samples.push(Sample {
            work: repeated().chain([wait]).collect(),
            nanoseconds,
        });

        let launches = repeated().map(|work| work.launches).sum();
        if let Some(replay) = self.provider.replay(launches).filter(|_| offer.is_capturable) {
            let start = Instant::now();
            let recording = self
                .queue
                .capture(&mut |queue| (0..runs).try_for_each(|_| run(queue)))?;
            self.samples.push(Sample {
                work: vec![replay.capture],
                nanoseconds: start.elapsed().as_nanos() as f64,
            });
            // SAFETY: it runs on the recorded buffers, which outlive each wait.
            let nanoseconds = self.time(1, |queue| unsafe { recording.run(queue, buffers) })?;
            let replayed = repeated().map(|work| work.with_launches(0));
            self.samples.push(Sample {
                work: replayed.chain([replay.each_call, wait]).collect(),
                nanoseconds,
            });
        }
        Ok(nanoseconds / runs as f64)
    }

    /// The median time of `runs` runs and the wait for them.
    fn time(
        &mut self,
        runs: usize,
        mut run: impl FnMut(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<f64, Fault> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < FEWEST_REPEATS || start.elapsed() < PATIENCE && times.len() < 200 {
            times.push(self.once(runs, &mut run)?);
        }
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    }

    fn once(
        &mut self,
        runs: usize,
        run: &mut dyn FnMut(&mut dyn Queue) -> Result<(), Fault>,
    ) -> Result<f64, Fault> {
        let start = Instant::now();
        let queued = (0..runs).try_for_each(|_| run(&mut *self.queue));
        let waited = self.queue.wait();
        self.queue.end_call();
        queued.and(waited).map(|()| start.elapsed().as_nanos() as f64)
    }
}

impl Operands {
    fn spans(&mut self, region: &Region, offer: &Offer) -> (Vec<Span>, Vec<Span>) {
        let mut on_device = self.on_device.iter().map(|allocation| allocation.span());
        let mut pick = |on_host: Span, prefers_device: bool| {
            on_device.next().filter(|_| prefers_device).unwrap_or(on_host)
        };
        let inputs = self.inputs.iter().zip(&region.inputs).map(|(tensor, &value)| {
            pick(
                Span::of(tensor.bytes()),
                offer.reads == MemorySpace::Device || region.graph[value].constant().is_some(),
            )
        });
        let inputs = inputs.collect();
        let outputs = self
            .outputs
            .iter_mut()
            .zip(&region.outputs)
            .map(|(words, &value)| {
                let on_host =
                    Span::of_mut(bytemuck::cast_slice_mut(words)).part(0, region.graph[value].bytes());
                pick(on_host, offer.writes == MemorySpace::Device)
            });
        (inputs, outputs.collect())
    }
}
