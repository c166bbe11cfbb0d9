//! Shares one wgpu device between the engine and its caller.

use placewise_wgpu::api::{Device, Queue};

use super::{Engine, EngineBuilder};
use crate::devices::as_wgpu;
use crate::error::{Error, Result};

impl EngineBuilder {
    /// Makes the caller's own device the engine's `wgpu`, in place of the best adapter.
    ///
    /// It needs wgpu's default limits or more. Larger values and `f64` go to it only if it was requested with the
    /// limits and the features (`SHADER_F64` and `SHADER_INT64`) for them. Its error handlers stay as they are.
    pub fn wgpu_device(mut self, device: Device, queue: Queue) -> Self {
        self.devices.providers.wgpu.device = Some((device, queue));
        self
    }
}

impl Engine {
    /// Starts the `wgpu` device, which all the engine's programs share, and lends it for the caller's own work.
    pub fn wgpu_device(&self) -> Result<(Device, Queue)> {
        let device = as_wgpu(self.0.executor.memory_named("wgpu")?.device.as_ref());
        device
            .map(|device| device.handles())
            .ok_or_else(|| Error::options("`wgpu` names another provider"))
    }
}
