//! One execution provider as a device, with the sessions that it has made.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use placewise_cost_model::Cost;
use placewise_program::region::Region;
use placewise_program::tensor::{DType, TensorId};
use rustc_hash::FxHashMap;

use super::executable::Prepared;
use super::export::{self, Exported};
use super::foreign::ForeignSession;
use super::pinned::PinnedMemory;
use super::session::{Pool, Session, Settings, describe};
use super::{ExecutionProvider, Optimization, prior, trial};
use crate::contract::{
    Allocation, Device, DeviceInfo, Executable, Fault, ForeignExecutable, Offer, Queue, SetupKey,
};
use crate::cpu::HostAllocation;

/// From this many primitives on, a session repays threads of its own.
const LEAST_NODES_FOR_OWN_POOL: usize = 32;

pub(super) struct OrtDevice {
    info: DeviceInfo,
    settings: Settings,
    pinned: Option<Arc<PinnedMemory>>,
    /// The sessions that some plan still holds, by their models and weights.
    sessions: Mutex<FxHashMap<Identity, (SetupKey, Weak<Loaded>)>>,
}

type Identity = (Vec<u8>, Vec<TensorId>);

/// A session that has passed its trial.
pub(super) struct Loaded {
    pub session: Session,
    pub measured: OnceLock<Cost>,
}

impl OrtDevice {
    pub fn start(settings: Settings) -> Result<Self, Fault> {
        let Settings { library, target, .. } = settings;
        let (name, is_built_in) = target.look_up();
        if !is_built_in {
            return Err(Fault::Unavailable {
                setup: None,
                cause: format!(
                    "ONNX Runtime {} at {} has no {name}",
                    library.version,
                    library.path.display()
                ),
                remedy: target.how_to_get(),
            });
        }
        let pinned = Self::probe(settings).map_err(|error| {
            let remedy = "install its driver and libraries where the system's loader finds them";
            Fault::Failed(format!(
                "{name} failed to register: {}; {remedy}",
                describe(&error)
            ))
        })?;
        let mut info = DeviceInfo::new(target.device_name(), name);
        info.driver = format!("ONNX Runtime {}", library.version);
        info.precision = target.precision();
        Ok(Self {
            info,
            settings,
            pinned,
            sessions: Mutex::default(),
        })
    }

    /// Sees that the execution provider starts, and gets its pinned memory if it has any.
    fn probe(settings: Settings) -> ort::Result<Option<Arc<PinnedMemory>>> {
        if settings.target == ExecutionProvider::Cpu {
            return Ok(None);
        }
        let session = Session::load(settings, Pool::Shared, &export::probe_model(), &[])?;
        let pinned = settings
            .target
            .pinned_memory()
            .map(|kind| PinnedMemory::new(session, kind));
        Ok(pinned.and_then(|made| {
            made.inspect_err(|error| tracing::debug!("no pinned memory: {error}"))
                .ok()
        }))
    }

    /// Some releases fuse `F64` operators into ones that have no `F64` kernel.
    fn settings_for(&self, region: &Region) -> Settings {
        let has_doubles = region
            .nodes
            .iter()
            .any(|&node| region.graph[node].operands[0].dtype == DType::F64);
        let most = if has_doubles {
            Optimization::Basic
        } else {
            Optimization::Full
        };
        Settings {
            optimization: self.settings.optimization.min(most),
            ..self.settings
        }
    }

    fn sessions(&self) -> MutexGuard<'_, FxHashMap<Identity, (SetupKey, Weak<Loaded>)>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

// SAFETY: its allocations, queues and executables are of one device, and do what its offers state.
unsafe impl Device for OrtDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn has_done(&self, setup: SetupKey) -> bool {
        self.sessions()
            .values()
            .any(|(key, loaded)| *key == setup && loaded.strong_count() > 0)
    }

    fn prepare(
        &self,
        region: &placewise_contract::Region,
        _offer: &Offer,
    ) -> Result<Box<dyn Executable>, Fault> {
        let region: &Region = region.into();
        let expanded = region.expanded();
        let region = expanded.as_ref().unwrap_or(region);
        let Exported {
            model,
            weights,
            signature,
        } = export::export(region, self.settings.target);
        let identity = (model, weights.iter().map(|(_, tensor)| tensor.id()).collect());
        let known = self
            .sessions()
            .get(&identity)
            .and_then(|(_, loaded)| loaded.upgrade());
        if let Some(loaded) = known {
            return Ok(Box::new(Prepared {
                loaded,
                signature,
                region: region.clone(),
            }));
        }
        let pool = if region.nodes.len() >= LEAST_NODES_FOR_OWN_POOL {
            Pool::Own
        } else {
            Pool::Shared
        };
        let session = Session::load(self.settings_for(region), pool, &identity.0, &weights)
            .map_err(|error| Fault::Prepare(describe(&error)))?;
        let loaded = Arc::new(Loaded {
            session,
            measured: Default::default(),
        });
        let prepared = Prepared {
            loaded,
            signature,
            region: region.clone(),
        };
        trial::compare(&prepared)?;
        let mut sessions = self.sessions();
        sessions.retain(|_, (_, loaded)| loaded.strong_count() > 0);
        sessions.insert(
            identity,
            (prior::session_key(region), Arc::downgrade(&prepared.loaded)),
        );
        Ok(Box::new(prepared))
    }

    fn prepare_foreign(&self, model: &[u8]) -> Result<Box<dyn ForeignExecutable>, Fault> {
        Ok(Box::new(ForeignSession::load(self.settings, model)?))
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        Ok(Box::new(HostAllocation::new(bytes)?))
    }

    fn allocate_pinned(&self, bytes: usize) -> Option<Result<Box<dyn Allocation>, Fault>> {
        self.pinned.as_ref().map(|memory| memory.allocate(bytes))
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        // A session is done when it returns, so the host's own queue serves.
        trial::host()?.1.queue()
    }
}
