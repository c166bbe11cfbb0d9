//! The tuned algorithms to run each kind of region.

use placewise_cost_model::Work;
use placewise_placement::CandidateKind::{
    self, CpuLibrary, GenericNativeCpu, SpecializedNativeCpu, VectorizedNativeCpu,
};
use placewise_program::region::{Body, Parts, Region};
use smallvec::SmallVec;

use super::attention::Heads;
use super::fused::{Fused, OnlyTile, Outline, Several};
use super::matmul::Problem;
use super::rows::Rows;
use super::scatter::Scatter;
use super::weights::PackedWeights;
use super::window::Windows;
use super::{InstructionSet, Machine, expanded, prior};
use crate::contract::{Assumption, Executable, Fault, MemorySpace, Offer, Setup, SetupKey, Span};

pub(super) const START_THREADS: SetupKey = SetupKey(1);

/// One algorithm to run a region, with its offer on the calling thread and its offer across the pool.
struct Algorithm {
    alone: (&'static str, CandidateKind),
    shared: (&'static str, CandidateKind),
}

const SIMD: Algorithm = Algorithm {
    alone: ("simd", GenericNativeCpu),
    shared: ("simd-threads", VectorizedNativeCpu),
};
const GEMM: Algorithm = Algorithm {
    alone: ("gemm", CpuLibrary),
    shared: ("gemm-threads", CpuLibrary),
};
const PACKED: Algorithm = Algorithm {
    alone: ("gemm-packed", CpuLibrary),
    shared: ("gemm-packed-threads", CpuLibrary),
};
const ONLY_TILE: &str = "simd-fixed";

/// What one run takes.
pub(super) struct Estimate {
    pub work: SmallVec<[Work; 2]>,
    pub scratch_bytes: usize,
}

impl Estimate {
    pub fn new(work: impl IntoIterator<Item = Work>) -> Self {
        Self {
            work: work.into_iter().collect(),
            scratch_bytes: 0,
        }
    }

    /// Adds work that the last item's tasks also do, on data that they have in cache. It is counted as one thread's
    /// share, since it wakes no threads of its own.
    pub fn add_within(&mut self, family: &'static str, operations: f64) {
        let threads = self.work.last().map_or(1, |work| work.threads);
        self.work.push(Work {
            launches: 0,
            ..Work::new(family, operations / f64::from(threads), 0)
        });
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
    fn add(&mut self, (name, kind): (&'static str, CandidateKind), estimate: Estimate, setup: Option<Setup>) {
        let mut offer = Offer {
            scratch_bytes: estimate.scratch_bytes,
            ..Offer::new(name, kind, MemorySpace::Host, [])
        };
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
        self.list.push(Offer {
            work: estimate.work,
            ..offer
        });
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

pub(super) fn add_tuned(region: &Region, machine: Machine, list: &mut Vec<Offer>) {
    if let Some(parts) = Parts::of(region, Span::ALIGNMENT) {
        return expanded::add_offers(&parts, machine, list);
    }
    let mut offers = Offers { machine, list };
    if let Body::Fused(_) | Body::Concat(_) = region.body {
        let kernels = region.body.kernels();
        let outlines: SmallVec<[_; 2]> = kernels
            .iter()
            .map(|kernel| Outline::new(kernel, machine.processor).shared(kernel, machine.threads))
            .collect();
        let each = |threads| {
            outlines
                .iter()
                .zip(kernels)
                .map(move |(outline, kernel)| outline.work(kernel, threads))
        };
        offers.add_both(&SIMD, None, &|machine| Some(Estimate::new(each(machine.threads))));
        if let (Body::Fused(kernel), [outline]) = (&region.body, &outlines[..])
            && let Some(work) = outline.work_as_only_tile(kernel)
        {
            offers.add((ONLY_TILE, SpecializedNativeCpu), Estimate::new([work]), None);
        }
    } else if !offers.add_both(&SIMD, None, &|machine| estimate(region, machine))
        && let Some(problem) = Problem::new(region, machine)
    {
        offers.add_both(&GEMM, None, &|machine| {
            Some(problem.estimate(machine.threads, false))
        });
        if let Some(packing) = problem.packing() {
            offers.add_both(&PACKED, Some(packing), &|machine| {
                Some(problem.estimate(machine.threads, true))
            });
        }
    }
}

/// For the regions that have code of their own.
fn estimate(region: &Region, machine: Machine) -> Option<Estimate> {
    if let Body::Attention(attention) = &region.body {
        return Heads::new(attention, machine).estimate(attention);
    }
    let windows = Windows::new(region, machine).and_then(|windows| windows.estimate());
    let rows = || Rows::new(region, machine).map(|rows| rows.estimate(region));
    windows
        .or_else(rows)
        .or_else(|| Scatter::new(region, machine).map(|scatter| scatter.estimate()))
}

pub(super) fn prepare(
    region: &Region,
    offer: &Offer,
    machine: Machine,
    weights: &PackedWeights,
) -> Result<Box<dyn Executable>, Fault> {
    fn boxed(executable: impl Executable + 'static) -> Box<dyn Executable> {
        Box::new(executable)
    }
    if let Some(parts) = Parts::of(region, Span::ALIGNMENT) {
        return expanded::prepare(parts, offer.name, machine, weights).map(boxed);
    }
    let is = |algorithm: &Algorithm| [algorithm.alone.0, algorithm.shared.0].contains(&offer.name);
    let is_shared = [SIMD, GEMM, PACKED]
        .iter()
        .any(|algorithm| algorithm.shared.0 == offer.name);
    let machine = Machine {
        threads: if is_shared { machine.threads } else { 1 },
        ..machine
    };
    let prepared = match &region.body {
        _ if is(&GEMM) || is(&PACKED) => {
            let prepare = |problem: Problem<'_>| problem.prepare(machine, is(&PACKED).then_some(weights));
            Problem::new(region, machine).map(prepare).transpose()?.map(boxed)
        }
        Body::Fused(kernel) if offer.name == ONLY_TILE => OnlyTile::new(kernel, machine.processor).map(boxed),
        Body::Fused(kernel) => Some(boxed(Fused::new(kernel, machine))),
        Body::Concat(kernels) => Some(boxed(Several(
            kernels.iter().map(|kernel| Fused::new(kernel, machine)).collect(),
        ))),
        Body::Attention(attention) => Heads::new(attention, machine).prepare(attention).map(boxed),
        _ => (Windows::new(region, machine)
            .and_then(Windows::prepare)
            .map(boxed))
        .or_else(|| Rows::new(region, machine).map(boxed))
        .or_else(|| Scatter::new(region, machine).map(Scatter::prepare).map(boxed)),
    };
    prepared.ok_or_else(|| Fault::Prepare(format!("`{}` was not offered for this region", offer.name)))
}
