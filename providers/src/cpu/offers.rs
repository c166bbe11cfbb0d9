//! The tuned algorithms to run each kind of region.

use placewise_cost_model::Work;
use placewise_placement::CandidateKind::{
    self, CpuLibrary, GenericNativeCpu, SpecializedNativeCpu, VectorizedNativeCpu,
};
use placewise_program::graph::{Layout, Primitive};
use placewise_program::region::{Body, Parts, Region};
use smallvec::SmallVec;

use super::attention::{FewQueries, FlashAttention, Heads};
use super::blockwise::{Arrangement, BlockKernel};
use super::conv::{Depthwise, DirectConv, Winograd};
use super::fused::{Fused, OnlyTile, Outline, Several};
use super::matmul::StackedMatMul;
use super::rows::Rows;
use super::scatter::Scatter;
use super::simd::Processor;
use super::weights::PackedWeights;
use super::window::Windows;
use super::{InstructionSet, Machine, expanded, prior};
use crate::contract::{Assumption, Executable, Fault, MemorySpace, Offer, Setup, SetupKey, Span};

pub(super) const START_THREADS: SetupKey = SetupKey(1);

/// What an offer is called. Saved sessions and profiles hold these names.
#[derive(Clone, Copy)]
struct Identity {
    name: &'static str,
    kind: CandidateKind,
}

/// One algorithm, with its offer on the calling thread and its offer across the pool.
#[derive(Clone, Copy)]
struct Algorithm {
    alone: Identity,
    shared: Identity,
}

impl Algorithm {
    const fn library(alone: &'static str, shared: &'static str) -> Self {
        Self {
            alone: Identity {
                name: alone,
                kind: CpuLibrary,
            },
            shared: Identity {
                name: shared,
                kind: CpuLibrary,
            },
        }
    }

    fn has(&self, name: &str) -> bool {
        self.alone.name == name || self.shared.name == name
    }
}

const SIMD: Algorithm = Algorithm {
    alone: Identity {
        name: "simd",
        kind: GenericNativeCpu,
    },
    shared: Identity {
        name: "simd-threads",
        kind: VectorizedNativeCpu,
    },
};
const GEMM: Algorithm = Algorithm::library("gemm", "gemm-threads");
const PACKED: Algorithm = Algorithm::library("gemm-packed", "gemm-packed-threads");
const WINOGRAD: Algorithm = Algorithm::library("winograd", "winograd-threads");
const FLASH: Algorithm = Algorithm::library("flash-attention", "flash-attention-threads");
const ONLY_TILE: Identity = Identity {
    name: "simd-fixed",
    kind: SpecializedNativeCpu,
};

/// What one run takes.
pub(super) struct Estimate {
    pub work: Vec<Work>,
    pub scratch_bytes: usize,
    pub is_in_place: bool,
}

impl Estimate {
    pub fn new(work: impl IntoIterator<Item = Work>) -> Self {
        Self {
            work: work.into_iter().collect(),
            scratch_bytes: 0,
            is_in_place: false,
        }
    }

    /// Adds work that the last item's tasks also do, on data that they have in cache. It is counted as one thread's
    /// share, since it wakes no threads of its own.
    pub fn add_within(&mut self, family: &'static str, operations: f64) {
        let threads = self.work.last().map_or(1, |work| work.threads);
        self.work
            .push(Work::new(family, operations / f64::from(threads), 0).with_launches(0));
    }

    fn is_shared(&self) -> bool {
        self.work.iter().any(|work| work.threads > 1)
    }
}

struct Offers<'a> {
    machine: Machine,
    list: &'a mut Vec<Offer>,
}

impl Offers<'_> {
    fn add(&mut self, Identity { name, kind }: Identity, estimate: Estimate, setup: Option<Setup>) {
        let mut offer = Offer::new(name, kind, MemorySpace::Host, []);
        offer.scratch_bytes = estimate.scratch_bytes;
        offer.is_in_place = estimate.is_in_place;
        offer.setups.extend(setup);
        if estimate.is_shared() {
            let work = Work::new(prior::THREADS, (self.machine.threads - 1) as f64, 0);
            offer.setups.push(Setup {
                key: START_THREADS,
                label: "start threads",
                work,
                resident_bytes: 0,
            });
        }
        let set = self.machine.processor.instruction_set();
        offer
            .assumptions
            .extend((set != InstructionSet::Portable).then(|| Assumption::CpuFeature(set.name())));
        offer
            .assumptions
            .extend((kind == SpecializedNativeCpu).then_some(Assumption::ExactShapes));
        offer.work = estimate.work;
        self.list.push(offer);
    }

    /// Offers an algorithm on the calling thread if it can run the region, and across the pool if the work divides.
    fn add_both(
        &mut self,
        algorithm: &Algorithm,
        setup: Option<Setup>,
        estimate: &dyn Fn(Machine) -> Option<Estimate>,
    ) -> bool {
        let Some(alone) = estimate(Machine {
            threads: 1,
            ..self.machine
        }) else {
            return false;
        };
        self.add(algorithm.alone, alone, setup.clone());
        if let Some(shared) = (self.machine.threads > 1)
            .then(|| estimate(self.machine))
            .flatten()
            .filter(Estimate::is_shared)
        {
            self.add(algorithm.shared, shared, setup);
        }
        true
    }
}

/// A kernel that works block by block, with the algorithm that it is offered as.
struct Candidate {
    algorithm: Algorithm,
    kernel: Box<dyn BlockKernel>,
}

/// The kernels for a matmul, a convolution or a channels-last pool.
fn block_kernels(region: &Region, processor: Processor) -> SmallVec<[Candidate; 2]> {
    fn candidate(algorithm: Algorithm, kernel: Option<impl BlockKernel + 'static>) -> Option<Candidate> {
        Some(Candidate {
            algorithm,
            kernel: Box::new(kernel?),
        })
    }
    let candidates = match &region.body {
        Body::Conv { conv, .. } if conv.layout == Layout::ChannelsLast => {
            match Depthwise::of_conv(region, conv, processor) {
                Some(depthwise) => [candidate(SIMD, Some(depthwise)), None],
                None => [
                    candidate(PACKED, DirectConv::new(region, conv, processor)),
                    candidate(WINOGRAD, Winograd::new(region, conv, processor)),
                ],
            }
        }
        Body::Single {
            primitive:
                Primitive::Pool {
                    window,
                    op,
                    layout: Layout::ChannelsLast,
                },
            operands,
        } => [
            candidate(SIMD, Depthwise::of_pool(&operands[0], window, *op, processor)),
            None,
        ],
        _ => {
            let unpacked = StackedMatMul::new(region, processor);
            let packed = unpacked
                .as_ref()
                .and_then(|unpacked| unpacked.with_stored_weight(region));
            [candidate(GEMM, unpacked), candidate(PACKED, packed)]
        }
    };
    candidates.into_iter().flatten().collect()
}

pub(super) fn add_tuned(region: &Region, machine: Machine, list: &mut Vec<Offer>) {
    let mut offers = Offers { machine, list };
    if let Body::Fused(_) | Body::Concat(_) = region.body {
        return add_fused(region, &mut offers);
    }
    if let Body::SoftmaxAttention(attention) = &region.body
        && offers.add_both(&FLASH, None, &|machine| {
            Some(FlashAttention::new(attention, machine)?.estimate())
        })
    {
        return;
    }
    if offers.add_both(&SIMD, None, &|machine| estimate(region, machine)) {
        return;
    }
    let candidates = block_kernels(region, machine.processor);
    for Candidate { algorithm, kernel } in &candidates {
        let setup = kernel.packing().map(|packing| packing.setup());
        offers.add_both(algorithm, setup, &|machine| {
            Some(Arrangement::new(&**kernel, region, machine).estimate(&**kernel))
        });
    }
    if candidates.is_empty()
        && let Some(parts) = Parts::of(region, Span::ALIGNMENT)
    {
        expanded::add_offers(&parts, machine, list);
    }
}

fn add_fused(region: &Region, offers: &mut Offers<'_>) {
    let (kernels, Machine { processor, threads }) = (region.body.kernels(), offers.machine);
    let outlines: SmallVec<[_; 2]> = kernels
        .iter()
        .map(|kernel| Outline::new(kernel, processor).shared(kernel, threads))
        .collect();
    offers.add_both(&SIMD, None, &|machine| {
        let work = outlines
            .iter()
            .zip(kernels)
            .map(|(outline, kernel)| outline.work(kernel, machine.threads));
        Some(Estimate::new(work))
    });
    if let (Body::Fused(kernel), [outline]) = (&region.body, &outlines[..])
        && let Some(work) = outline.work_as_only_tile(kernel)
    {
        offers.add(ONLY_TILE, Estimate::new([work]), None);
    }
}

/// For attention, channels-first windows, scans, sorts and scatters, which each divide their own work.
fn estimate(region: &Region, machine: Machine) -> Option<Estimate> {
    if let Body::Attention(attention) = &region.body {
        return Heads::new(attention, machine).estimate(attention);
    }
    if let Body::SoftmaxAttention(attention) = &region.body {
        return FewQueries::new(attention, machine).map(|few| few.estimate());
    }
    let windows = Windows::new(region, machine).and_then(|windows| windows.estimate());
    let rows = || Rows::new(region, machine).map(|rows| rows.estimate(region));
    windows
        .or_else(rows)
        .or_else(|| Scatter::new(region, machine).map(|scatter| scatter.estimate()))
}

fn boxed(executable: impl Executable + 'static) -> Box<dyn Executable> {
    Box::new(executable)
}

/// The executable for an offer whose kernel divides its own work.
fn prepare_whole(region: &Region, name: &str, machine: Machine) -> Option<Box<dyn Executable>> {
    match &region.body {
        Body::Fused(kernel) if name == ONLY_TILE.name => OnlyTile::new(kernel, machine.processor).map(boxed),
        Body::SoftmaxAttention(attention) if FLASH.has(name) => {
            FlashAttention::new(attention, machine).map(boxed)
        }
        _ if !SIMD.has(name) => None,
        Body::Fused(kernel) => Some(boxed(Fused::new(kernel, machine))),
        Body::Concat(kernels) => Some(boxed(Several(
            kernels.iter().map(|kernel| Fused::new(kernel, machine)).collect(),
        ))),
        Body::Attention(attention) => Heads::new(attention, machine).prepare(attention).map(boxed),
        Body::SoftmaxAttention(attention) => FewQueries::new(attention, machine).map(boxed),
        _ => (Windows::new(region, machine)
            .and_then(Windows::prepare)
            .map(boxed))
        .or_else(|| Rows::new(region, machine).map(boxed))
        .or_else(|| Scatter::new(region, machine).map(Scatter::prepare).map(boxed)),
    }
}

pub(super) fn prepare(
    region: &Region,
    offer: &Offer,
    whole_machine: Machine,
    weights: &PackedWeights,
) -> Result<Box<dyn Executable>, Fault> {
    let threads = if offer.name.ends_with("-threads") {
        whole_machine.threads
    } else {
        1
    };
    let machine = Machine {
        threads,
        ..whole_machine
    };
    if let Some(executable) = prepare_whole(region, offer.name, machine) {
        return Ok(executable);
    }
    for Candidate { algorithm, kernel } in block_kernels(region, machine.processor) {
        if algorithm.has(offer.name) {
            return Arrangement::new(&*kernel, region, machine)
                .prepare(kernel, region, weights)
                .map(boxed);
        }
    }
    match Parts::of(region, Span::ALIGNMENT) {
        Some(parts) => expanded::prepare(parts, offer.name, whole_machine, weights).map(boxed),
        None => Err(Fault::Prepare(format!(
            "`{}` was not offered for this region",
            offer.name
        ))),
    }
}
