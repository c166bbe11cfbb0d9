//! The engine: devices, memories and threads that compiled programs share.

mod builder;
mod cuda;
mod health;
#[cfg(feature = "ort")]
mod ort;
mod registry;
mod report;
mod selection;
mod shared;
mod site;
#[cfg(feature = "wgpu-31")]
mod wgpu;

use std::fmt;
use std::sync::Arc;

pub use builder::{EngineBuilder, Optimization};
pub use cuda::Cuda;
pub(crate) use health::{Failure, device_error};
pub(crate) use registry::standard_name;
pub use report::{Blocker, Counters, DeviceInfo, DeviceStatus, Missing, Warning, WarningKind};
pub(crate) use selection::Mode;
pub(crate) use shared::Shared;
pub(crate) use site::{HOST, MOST_SITES, Site, SiteState, members};

use crate::memory::Buffer;
use crate::{CompileOptions, DType, Function, Input, Program, Result, Tensor, lock, tensor};

/// Compiles programs and runs them on the devices that it has.
///
/// Its programs share one thread pool, one context for each device, and the weights that are on them. It is `Send`
/// and `Sync`, clones share everything, and it uses no processor time between calls.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

impl Engine {
    /// An engine that uses whatever is present, when that pays.
    pub fn auto() -> Self {
        Self::builder().build().expect("the default options are valid")
    }

    /// An engine that uses the host alone.
    pub fn cpu() -> Self {
        Self::builder()
            .devices("cpu")
            .build()
            .expect("the host is always there")
    }

    /// An engine with options.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// Makes a program callable. Planning waits for a call's shapes.
    pub fn compile(&self, program: &Program) -> Result<Function> {
        self.compile_with(program, CompileOptions::new())
    }

    /// As [`compile`](Self::compile), for some outputs only, or with pins or a saved plan.
    pub fn compile_with(&self, program: &Program, options: CompileOptions) -> Result<Function> {
        Function::new(self.0.clone(), program, options)
    }

    /// What keeps a device from running all of a program, for inputs like these. Nothing runs, and placeholders
    /// will do. Stages whose shapes depend on data are not looked at.
    pub fn supports(&self, program: &Program, device: &str, inputs: &[Input<'_>]) -> Result<Vec<Blocker>> {
        self.compile(program)?
            .blockers(self.0.site_named(device)?, inputs)
    }

    /// Every device of every provider, and for a provider with none, why. It loads the drivers and libraries.
    pub fn devices(&self) -> Vec<DeviceStatus> {
        let mut statuses = Vec::new();
        for provider in &self.0.registry.providers {
            let absent = |missing| DeviceStatus {
                name: provider.name().into(),
                info: None,
                missing: vec![missing],
            };
            match provider.devices() {
                Err(fault) => statuses.push(absent(Missing::of(fault))),
                Ok(found) if found.is_empty() => {
                    statuses.push(absent(Missing {
                        cause: "it found no device".into(),
                        remedy: String::new(),
                    }));
                }
                Ok(found) => statuses.extend(found.iter().map(|device| DeviceStatus {
                    name: device.info().name.clone(),
                    info: Some(DeviceInfo::of(device.info())),
                    missing: device.missing().into_iter().map(Missing::of).collect(),
                })),
            }
        }
        // A library that cannot be loaded is the same news for each of its devices.
        statuses.dedup_by(|next, last| {
            last.info.is_none() && next.info.is_none() && next.missing == last.missing
        });
        statuses.extend(self.0.registry.absent());
        statuses
    }

    /// Makes sure that a device's memory holds a current copy of a tensor. Its other copies stay.
    pub fn upload(&self, tensor: &Tensor, device: &str) -> Result<()> {
        tensor.bring_to(&self.0.device_named(device)?.memory).map(drop)
    }

    /// Zeros in host memory that a device copies from with no staging, or `None` if it has no such memory. The tensor
    /// keeps the device alive. Making one is slow, so fill it again for each call.
    pub fn host_accessible(&self, device: &str, dtype: DType, shape: &[usize]) -> Result<Option<Tensor>> {
        let bytes = tensor::byte_count(dtype, shape)?;
        let allocation = self.0.device_named(device)?.device.allocate_pinned(bytes.max(1));
        let allocation = allocation
            .transpose()
            .map_err(|fault| device_error(device, &fault))?;
        Ok(allocation.map(|allocation| Tensor::zeroed(dtype, shape, Buffer::accessible(allocation, bytes))))
    }

    /// The warnings since the last time that this was called. Each is given once, and also logged through `tracing`.
    pub fn take_warnings(&self) -> Vec<Warning> {
        self.0.take_warnings()
    }

    /// What the engine has done and what it holds.
    pub fn counters(&self) -> Counters {
        self.0.counters()
    }

    /// Frees the buffers that are kept for later calls.
    pub fn trim(&self) {
        self.0.frames.clear();
        self.0.memories().for_each(|memory| _ = memory.trim());
    }

    /// What timed calls have taught the planner, as versioned JSON for [`EngineBuilder::session`].
    pub fn save_session(&self) -> String {
        lock(&self.0.session).save()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Engine")
            .field("devices", &self.0.settings.devices)
            .finish_non_exhaustive()
    }
}
