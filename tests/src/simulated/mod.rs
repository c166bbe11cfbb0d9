//! A device with its own memory, which exists in tests only.
//!
//! It is as strict as the contract allows. Its memory has handles and no addresses, new memory is poisoned, and
//! queued work runs only when it is waited for. It counts what it is asked to do, and fails when told to.

mod memory;
mod queue;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use placewise_cost_model::{Curve, DeviceProfile, Rates, Work};
use placewise_placement::CandidateKind;
use placewise_program::graph::Primitive;
use placewise_program::region::{Body, Region};
use placewise_program::tensor::Tensor;
use placewise_providers::contract::{
    Allocation, Device, DeviceInfo, DeviceProperties, Executable, Fault, ForeignExecutable, ForeignInput,
    LibraryVersion, MemorySpace, Offer, Peer, Provider, Queue, Replay, Setup, SetupKey, Span, Unsupported,
};

/// Decides which regions a simulated device takes.
pub type Support = Arc<dyn Fn(&Region) -> bool + Send + Sync>;

/// Is told the name of an offer and its region whenever a kernel really runs, and may make it fail.
pub type Observer = Arc<dyn Fn(&str, &Region) -> Result<(), Fault> + Send + Sync>;

/// Stands for every foreign operator.
#[derive(Clone)]
pub struct Foreign(pub Arc<dyn Fn() -> Result<Vec<Tensor>, Fault> + Send + Sync>);

impl ForeignExecutable for Foreign {
    fn run(&self, _inputs: &[ForeignInput<'_>]) -> Result<Vec<Tensor>, Fault> {
        self.0()
    }
}

/// What kind of device to simulate.
#[derive(Clone)]
pub struct Settings {
    /// The provider's name. Its one device is `NAME:0`.
    pub name: &'static str,
    pub capacity_bytes: usize,
    /// By default everything is nearly free, so that a planner takes the device wherever it can.
    pub profile: DeviceProfile,
    pub supports: Support,
    /// Whether it also offers to work straight on the host's memory.
    pub maps_host_memory: bool,
    pub captures: bool,
    /// Whether it claims to work while the host goes on, and to have a copy queue.
    pub runs_ahead: bool,
    /// The devices whose memories it can copy to.
    pub peers: Vec<Simulated>,
    pub largest_arena_bytes: usize,
    /// The names of the variants of `fused`, each of which claims twice the work of the one before.
    pub rivals: &'static [&'static str],
    pub on_run: Observer,
    pub foreign: Option<Foreign>,
    /// Of the one library that it claims to have loaded.
    pub library_version: u64,
}

/// What a simulated device has been asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub starts: usize,
    pub compiles: usize,
    pub prepares: usize,
    pub allocations: usize,
    pub live_bytes: usize,
    pub peak_bytes: usize,
    pub uploads: usize,
    pub uploaded_bytes: usize,
    pub downloads: usize,
    pub downloaded_bytes: usize,
    pub prefetches: usize,
    pub pinned_bytes: usize,
    pub copies_to_peers: usize,
    pub launches: usize,
    pub captures: usize,
    pub replays: usize,
    /// The calls that could have failed, which [`Simulated::fail_at`] counts.
    pub fault_points: usize,
}

/// The provider, and the test's handle on its device. Clones share the device.
#[derive(Clone)]
pub struct Simulated(Arc<Shared>);

struct Shared {
    settings: Settings,
    info: DeviceInfo,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    counters: Counters,
    blocks: memory::Blocks,
    compiled: HashSet<SetupKey>,
    planned_fault: Option<(usize, Fault)>,
    lasting_fault: Option<Fault>,
}

impl Default for Settings {
    fn default() -> Self {
        let link = Curve::from_bandwidths(1.0, &[(1 << 20, 1000.0)]);
        let families = [("kernel", 2.0), ("replay", 1.0), ("compile", 1.0)];
        let mut profile =
            DeviceProfile::new(families.map(|(name, launch_ns)| (name, Rates::new(launch_ns, 1e-4))));
        profile.upload = link.clone();
        profile.download = link;
        Self {
            name: "sim",
            capacity_bytes: usize::MAX,
            profile,
            supports: Arc::new(|_| true),
            maps_host_memory: false,
            captures: true,
            runs_ahead: true,
            peers: Vec::new(),
            largest_arena_bytes: usize::MAX,
            rivals: &[],
            on_run: Arc::new(|_, _| Ok(())),
            foreign: None,
            library_version: 1,
        }
    }
}

impl Default for Simulated {
    fn default() -> Self {
        Self::new(Settings::default())
    }
}

impl Simulated {
    pub fn new(settings: Settings) -> Self {
        let mut info = DeviceInfo::new(format!("{}:0", settings.name), "a simulated device");
        info.driver = "none".into();
        info.memory_bytes = (settings.capacity_bytes != usize::MAX).then_some(settings.capacity_bytes as u64);
        Self(Arc::new(Shared {
            settings,
            info,
            state: Mutex::default(),
        }))
    }

    pub fn counters(&self) -> Counters {
        self.state().counters
    }

    /// Lets this many more calls succeed, and fails the next. After [`Fault::Lost`], every call fails.
    pub fn fail_at(&self, calls_from_now: usize, fault: Fault) {
        let mut state = self.state();
        state.planned_fault = Some((state.counters.fault_points + calls_from_now, fault));
    }

    /// Fails every call from now on, or with `None`, no more.
    pub fn fail_always(&self, fault: Option<Fault>) {
        self.state().lasting_fault = fault;
    }

    /// Whether a fault from [`Simulated::fail_at`] is still to come.
    pub fn is_fault_pending(&self) -> bool {
        self.state().planned_fault.is_some()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state, unless this is a call that is to fail.
    fn fault_point(&self) -> Result<MutexGuard<'_, State>, Fault> {
        let mut state = self.state();
        let point = state.counters.fault_points;
        state.counters.fault_points += 1;
        if let Some((_, fault)) = state.planned_fault.take_if(|(at, _)| *at == point) {
            if matches!(fault, Fault::Lost(_)) {
                state.lasting_fault = Some(fault.clone());
            }
            return Err(fault);
        }
        state.lasting_fault.clone().map_or(Ok(state), Err)
    }
}

// SAFETY: each offer names the memories that its executable reads and writes.
unsafe impl Provider for Simulated {
    fn name(&self) -> &str {
        self.0.settings.name
    }

    fn memory(&self) -> MemorySpace {
        MemorySpace::Device
    }

    fn largest_arena_bytes(&self) -> usize {
        self.0.settings.largest_arena_bytes
    }

    fn runs_foreign_operators(&self) -> bool {
        self.0.settings.foreign.is_some()
    }

    fn prior(&self) -> DeviceProfile {
        self.0.settings.profile.clone()
    }

    fn start_up(&self) -> Option<Work> {
        Some(Work::new("start", 0.0, 0))
    }

    fn offer(
        &self,
        region: &placewise::provider::Region,
        offers: &mut Vec<Offer>,
    ) -> Result<(), Unsupported> {
        let region: &Region = region.into();
        let is_opaque = matches!(
            region.body,
            Body::Single {
                primitive: Primitive::Opaque(_),
                ..
            }
        );
        if is_opaque || !(self.0.settings.supports)(region) {
            return Err(Unsupported(
                "the simulated device does not take this region".into(),
            ));
        }
        let results = region
            .nodes
            .iter()
            .map(|&node| region.graph[region.graph[node].result()].len());
        let work = Work::new(
            "kernel",
            results.sum::<usize>() as f64,
            region.boundary_bytes() as u64,
        );
        let compile = |kernel: &placewise_program::region::Kernel| Setup {
            key: SetupKey::of(&kernel.code),
            label: "compile kernel",
            work: Work::new("compile", 0.0, 0),
            resident_bytes: 0,
        };
        let mut fused = Offer::new(
            "fused",
            CandidateKind::ProviderFusion,
            MemorySpace::Device,
            [work],
        );
        fused.setups = region.body.kernels().iter().take(1).map(compile).collect();
        fused.is_capturable = self.0.settings.captures;
        fused.is_in_place = region.is_in_place;
        if self.0.settings.maps_host_memory {
            let mut work = work;
            work.uploaded_bytes = work.bytes;
            work.synchronizes = true;
            offers.push(Offer::new(
                "mapped",
                CandidateKind::ProviderFusion,
                MemorySpace::Host,
                [work],
            ));
        }
        offers.push(fused);
        Ok(())
    }

    fn offer_variants(
        &self,
        region: &placewise::provider::Region,
        is_wanted: &dyn Fn(&str) -> bool,
        offers: &mut Vec<Offer>,
    ) {
        let region: &Region = region.into();
        let mut plain = Vec::new();
        let Some(mut variant) = self.offer(region.into(), &mut plain).ok().and(plain.pop()) else {
            return;
        };
        for &name in self.0.settings.rivals {
            variant.work[0].operations *= 2.0;
            if is_wanted(name) {
                let mut offer = variant.clone();
                offer.name = name;
                offer.scratch_bytes = 64;
                offers.push(offer);
            }
        }
    }

    fn replay(&self, _launches: u32) -> Option<Replay> {
        let replay = Replay {
            each_call: Work::new("replay", 0.0, 0),
            capture: Work::new("compile", 0.0, 0),
        };
        self.0.settings.captures.then_some(replay)
    }

    fn runs_ahead(&self) -> bool {
        self.0.settings.runs_ahead
    }

    fn has_copy_queue(&self) -> bool {
        self.0.settings.runs_ahead
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>, Fault> {
        self.fault_point()?.counters.starts += 1;
        Ok(vec![Arc::new(self.clone())])
    }
}

// SAFETY: its allocations, queues and executables are of one device, and do what its offers state.
unsafe impl Device for Simulated {
    fn prepare_foreign(&self, _model: &[u8]) -> Result<Box<dyn ForeignExecutable>, Fault> {
        let foreign = self.0.settings.foreign.clone();
        Ok(Box::new(foreign.ok_or_else(|| {
            Fault::Prepare("it runs no foreign operators".into())
        })?))
    }

    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn properties(&self) -> Result<DeviceProperties, Fault> {
        let peer = |peer: &Self| Peer {
            name: peer.0.info.name.clone(),
            curve: self.0.settings.profile.download.clone(),
        };
        let mut properties = DeviceProperties::default();
        properties.peers = self.0.settings.peers.iter().map(peer).collect();
        Ok(properties)
    }

    fn loaded_libraries(&self) -> Vec<LibraryVersion> {
        vec![LibraryVersion {
            name: "simulated",
            version: self.0.settings.library_version,
        }]
    }

    fn has_done(&self, setup: SetupKey) -> bool {
        self.state().compiled.contains(&setup)
    }

    fn prepare(
        &self,
        region: &placewise::provider::Region,
        offer: &Offer,
    ) -> Result<Box<dyn Executable>, Fault> {
        let region: &Region = region.into();
        let mut state = self.fault_point()?;
        state.counters.prepares += 1;
        for setup in &offer.setups {
            state.counters.compiles += usize::from(state.compiled.insert(setup.key));
        }
        Ok(Box::new(queue::Launcher {
            region: Arc::new(region.clone()),
            memory: offer.reads,
            name: offer.name,
        }))
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        memory::allocate(self, bytes)
    }

    unsafe fn pin(&self, span: Span) -> Option<Box<dyn Allocation>> {
        Some(memory::pin(self, span))
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        drop(self.fault_point()?);
        Ok(Box::new(queue::Deferred::new(self.clone())))
    }
}
