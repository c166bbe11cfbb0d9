//! An adapter as a device.

use std::sync::Arc;

use placewise_contract::{
    Allocation, Device, DeviceInfo, DeviceProperties, Executable, Fault, Offer, Queue, Region, SetupKey,
    Unsupported,
};

use super::Handles;
use super::context::Context;
use super::memory::WgpuAllocation;
use super::pipeline::{Dispatch, Dispatches, Pipelines};
use super::platform::Waiter;
use super::queue::WgpuQueue;
use super::requirements::{self, Requirement};
use super::wgsl::{Recipe, Variant};

pub struct WgpuDevice {
    info: DeviceInfo,
    context: Arc<Context>,
    pipelines: Arc<Pipelines>,
    unmet: Vec<Requirement>,
}

impl WgpuDevice {
    pub(super) fn new((handles, waiter): (Handles, Waiter)) -> Result<Self, Fault> {
        let (adapter, limits) = (handles.0.adapter_info(), handles.0.limits());
        if let Some(lacked) = requirements::missing_baseline(&limits) {
            let cause = format!("the wgpu device that was supplied lacks {lacked}");
            return Err(Fault::Unavailable {
                setup: None,
                cause,
                remedy: "request it with wgpu's default limits or more".into(),
            });
        }
        let driver = [
            &format!("{:?}", adapter.backend),
            &adapter.driver,
            &adapter.driver_info,
        ];
        let mut info = DeviceInfo::new("wgpu:0", adapter.name);
        info.driver = driver
            .map(String::as_str)
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(", ");
        info.is_software = adapter.device_type == wgpu::DeviceType::Cpu;
        let unmet = Requirement::unmet(handles.0.features(), &limits);
        Ok(Self {
            info,
            context: Arc::new(Context::new(handles, waiter)),
            pipelines: Arc::default(),
            unmet,
        })
    }

    /// The device and queue that all its work goes to.
    pub fn handles(&self) -> Handles {
        (self.context.device.clone(), self.context.queue.clone())
    }
}

// SAFETY: its allocations, queues and executables are of one device, and do what its offers state.
unsafe impl Device for WgpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn properties(&self) -> Result<DeviceProperties, Fault> {
        let unsupported = self.unmet.iter().map(|unmet| (unmet.key(), unmet.cause()));
        let mut properties = DeviceProperties::default();
        properties.unsupported = unsupported.collect();
        Ok(properties)
    }

    fn missing(&self) -> Vec<Fault> {
        self.unmet.iter().map(|unmet| unmet.fault()).collect()
    }

    fn has_done(&self, setup: SetupKey) -> bool {
        self.pipelines.has(setup)
    }

    fn prepare(&self, region: &Region, offer: &Offer) -> Result<Box<dyn Executable>, Fault> {
        let refused = |why: Unsupported| Fault::Prepare(why.to_string());
        let body = region.body();
        let variant = Variant::all_for(region, &body)
            .into_iter()
            .find(|variant| variant.name() == offer.name)
            .ok_or_else(|| Fault::Prepare(format!("wgpu has no offer named `{}`", offer.name)))?;
        let recipe = Recipe::new(region, &body, variant).map_err(refused)?;
        let required = Requirement::all_of(region, &recipe).map_err(refused)?;
        if let Some(unmet) = self.unmet.iter().find(|unmet| required.contains(unmet)) {
            return Err(unmet.fault());
        }
        let dispatches = recipe
            .launches
            .into_iter()
            .map(|launch| Dispatch::new(&self.context, &self.pipelines, launch));
        Ok(Box::new(Dispatches(dispatches.collect::<Result<_, _>>()?)))
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        Ok(Box::new(WgpuAllocation::new(&self.context, bytes)?))
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(WgpuQueue::new(&self.context, &self.pipelines)?))
    }
}
