//! The engine: the public face of the devices, memories and threads that compiled programs share.

mod buffers;
mod builder;
#[cfg(not(target_family = "wasm"))]
mod cuda;
#[cfg(feature = "wgpu-31")]
mod wgpu;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use builder::EngineBuilder;
#[cfg(not(target_family = "wasm"))]
pub use cuda::Cuda;

use crate::calibrate::{self, Progress};
use crate::devices::{DeviceInfo, DeviceStatus, Devices, Warning, device_error};
use crate::error::Result;
use crate::execute::Counters;
use crate::function::{CompileOptions, EngineInner, Function};
use crate::memory::Buffer;
use crate::planning::Blocker;
use crate::profile::Profile;
use crate::program::{Program, load};
use crate::tensor::{self, DType, Input, Tensor};

/// Compiles programs and runs them on the devices that it has.
///
/// Its programs share one thread pool, one context for each device, and the weights that are on them. It is `Send`
/// and `Sync`, clones share everything, and it uses no processor time between calls.
#[derive(Clone)]
pub struct Engine(Arc<EngineInner>);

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
        let function = self.compile(program)?;
        function.blockers(self.device_table().named(device)?.id, inputs)
    }

    /// As [`Program::load`]. If the engine has ONNX Runtime, operators that placewise lacks are left to it, and the
    /// rest of the model is planned as usual.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Program> {
        load::from_path(Some(self.device_table()), path.as_ref())
    }

    /// As [`Engine::load`], but maps the model's large external weights in place of reading them. Loading is then
    /// quick, processes share one copy, and the system reads each page when it is first used.
    ///
    /// # Safety
    ///
    /// Nothing may change or shorten the model's external data files while the program, a clone of it or a function
    /// compiled from it is alive.
    pub unsafe fn load_mapped(&self, path: impl AsRef<Path>) -> Result<Program> {
        // SAFETY: the caller's promise.
        unsafe { load::from_path_mapped(self.device_table(), path.as_ref()) }
    }

    /// The same for a model that holds all its weights.
    pub fn load_bytes(&self, bytes: &[u8]) -> Result<Program> {
        load::from_slice(self.device_table(), bytes)
    }

    /// Every device of every provider, and for a provider with none, why. It loads the drivers and libraries.
    pub fn devices(&self) -> Vec<DeviceStatus> {
        self.device_table().statuses()
    }

    /// One device, such as `cuda` or `gpu`, or why it is missing. An emulated GPU counts as missing, unless the
    /// engine was given its name. It loads that device's driver, and nothing more.
    pub fn device(&self, name: &str) -> Result<DeviceInfo> {
        self.device_table().describe(name)
    }

    /// The most host threads that share one region.
    pub fn threads(&self) -> usize {
        self.device_table().thread_pool().threads()
    }

    /// Makes sure that a device's memory holds a current copy of a tensor. Its other copies stay.
    pub fn upload(&self, tensor: &Tensor, device: &str) -> Result<()> {
        tensor.copy_to(self.0.executor.memory_named(device)?)?;
        Ok(())
    }

    /// Zeros in pinned host memory, which a device copies from with no staging, or `None` if it has no such memory.
    /// The tensor keeps the device alive. Making one is slow, so fill it again for each call.
    pub fn pinned(&self, device: &str, dtype: DType, shape: &[usize]) -> Result<Option<Tensor>> {
        let bytes = tensor::byte_count(dtype, shape)?;
        let devices = self.device_table();
        match devices
            .require(devices.named(device)?.id)?
            .allocate_pinned(bytes.max(1))
        {
            None => Ok(None),
            Some(Ok(allocation)) => Ok(Some(Tensor::zeroed(
                dtype,
                shape,
                Buffer::pinned(allocation, bytes),
            ))),
            Some(Err(fault)) => Err(device_error(device, &fault)),
        }
    }

    /// Another name for [`pinned`](Self::pinned).
    pub fn host_accessible(&self, device: &str, dtype: DType, shape: &[usize]) -> Result<Option<Tensor>> {
        self.pinned(device, dtype, shape)
    }

    /// The warnings since the last time that this was called. Each is given once, and also logged through `tracing`.
    pub fn take_warnings(&self) -> Vec<Warning> {
        self.device_table().take_warnings()
    }

    /// What the engine has done and what it holds.
    pub fn counters(&self) -> Counters {
        self.0.counters()
    }

    /// Frees the buffers that are kept for later calls.
    pub fn trim(&self) {
        self.0.executor.frames.clear();
        self.0.executor.memories.trim();
    }

    /// What timed calls have taught the planner, as versioned JSON for [`EngineBuilder::session`].
    pub fn save_session(&self) -> String {
        self.0.sessions.save()
    }

    /// Measures this engine's devices, and fits the cost model to them. It takes seconds, and the machine should
    /// be otherwise idle.
    ///
    /// Use a new engine with no cache folder, so that starting a device and compiling are measured too. The
    /// engine's own rates stay as they are: give the result to [`EngineBuilder::profile`].
    pub fn calibrate(&self, mut progress: impl FnMut(&Progress<'_>)) -> Result<Profile> {
        calibrate::calibrate(self.device_table(), &mut progress)
    }

    /// A file name for this machine's profile, made of its processor and the engine's thread count. It starts no
    /// device: each is compared with the profile when it is first used.
    pub fn profile_key(&self) -> String {
        calibrate::profile_key(self.device_table())
    }

    fn device_table(&self) -> &Devices {
        &self.0.executor.devices
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Engine")
            .field("devices", &self.device_table().options.names)
            .finish_non_exhaustive()
    }
}
