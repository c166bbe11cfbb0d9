//! The host's processor as a provider. `docs/cpu.md` describes how it runs each kind of region.

mod attention;
mod device;
mod fused;
mod gemm;
mod grid;
mod maths;
mod memory;
mod offers;
mod prior;
mod product;
mod queue;
mod reference;
mod rows;
mod scatter;
mod simd;
mod stack;
mod team;
mod weights;
mod window;

use std::sync::{Arc, OnceLock};

use placewise_cost_model::DeviceProfile;
use placewise_program::graph::Primitive;
use placewise_program::region::{Body, Region};
use rayon::ThreadPool;

pub use memory::{HostAllocation, advise_huge_pages};
pub use simd::InstructionSet;

use crate::contract::{Device, Fault, MemorySpace, Offer, Provider, Unsupported};
use device::CpuDevice;
use simd::Processor;
use team::Team;

/// How the CPU provider may use the machine.
#[derive(Clone, Debug, Default)]
pub struct CpuOptions {
    /// The most threads that share one region, the caller's included. By default, the size of `pool`, or else the
    /// number of processors.
    pub threads: Option<usize>,
    /// The pool to take helpers from. Without one, a pool is started when a region is first shared.
    pub pool: Option<Arc<ThreadPool>>,
    /// Lets [`CpuProvider::pool`] lend the provider's own pool. Helpers then give their threads back after each call,
    /// which makes the next call slower to start.
    pub lends_pool: bool,
    /// By default, and if the processor lacks this one, the best that it has.
    pub instruction_set: Option<InstructionSet>,
}

/// What a region may use.
#[derive(Clone, Copy, Debug)]
struct Machine {
    processor: Processor,
    threads: usize,
}

/// Offers the plain reference and tuned code for every region but the opaque ones.
pub struct CpuProvider {
    processor: Processor,
    team: Arc<Team>,
    device: OnceLock<Arc<CpuDevice>>,
}

impl CpuProvider {
    /// Starts no thread.
    pub fn new(
        CpuOptions {
            threads,
            pool,
            lends_pool,
            instruction_set,
        }: CpuOptions,
    ) -> Self {
        let pooled = pool.as_ref().map(|pool| pool.current_num_threads());
        let processors = || std::thread::available_parallelism().map_or(1, usize::from);
        let team = Team::new(threads.or(pooled).unwrap_or_else(processors), pool, lends_pool);
        Self {
            processor: Processor::new(instruction_set),
            team: Arc::new(team),
            device: OnceLock::new(),
        }
    }

    /// The most threads that share one region.
    pub fn threads(&self) -> usize {
        self.team.threads()
    }

    /// The caller's pool, or with [`CpuOptions::lends_pool`] the provider's own, which this starts. There is none for
    /// a single thread.
    pub fn pool(&self) -> Option<Arc<ThreadPool>> {
        self.team.shared_pool()
    }
}

impl Default for CpuProvider {
    fn default() -> Self {
        Self::new(CpuOptions::default())
    }
}

// SAFETY: each offer names the memories that its executable reads and writes.
unsafe impl Provider for CpuProvider {
    fn name(&self) -> &str {
        "cpu"
    }

    fn memory(&self) -> MemorySpace {
        MemorySpace::Host
    }

    fn largest_arena_bytes(&self) -> usize {
        isize::MAX as usize
    }

    fn prior(&self) -> DeviceProfile {
        prior::profile(Machine {
            processor: self.processor,
            threads: self.threads(),
        })
    }

    fn offer(&self, region: &Region, offers: &mut Vec<Offer>) -> Result<(), Unsupported> {
        if let Body::Single {
            primitive: Primitive::Opaque(_),
            ..
        } = region.body
        {
            return Err(Unsupported("only its owner can run an opaque operator".into()));
        }
        offers.push(reference::offer(region));
        offers::add_tuned(
            region,
            Machine {
                processor: self.processor,
                threads: self.threads(),
            },
            offers,
        );
        Ok(())
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        Ok(vec![
            self.device
                .get_or_init(|| Arc::new(CpuDevice::new(self.processor, self.team.clone())))
                .clone(),
        ])
    }
}
