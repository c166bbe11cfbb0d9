//! Finds the best adapter, and opens it.

use placewise_contract::Fault;
use wgpu::{Adapter, Backends, DeviceType};

use crate::{Handles, requirements};

fn unavailable(cause: String) -> Fault {
    let remedy = "install your GPU's Vulkan, Metal or DirectX 12 driver (on Debian, `mesa-vulkan-drivers`)";
    Fault::Unavailable {
        setup: None,
        cause,
        remedy: remedy.into(),
    }
}

/// A quick look that loads no driver.
pub(super) fn may_have_gpu() -> bool {
    let nodes = ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"];
    !cfg!(target_os = "linux") || nodes.iter().any(|node| std::path::Path::new(node).exists())
}

pub(super) fn open() -> Result<Handles, Fault> {
    let mut adapters = adapters_of(Backends::PRIMARY);
    // GL is the last resort. It is slow to start, and Mesa's puts LLVM among the process's global symbols, which
    // crashes a library with an LLVM of its own, such as Triton.
    let has_no_hardware = adapters
        .iter()
        .all(|adapter| adapter.get_info().device_type == DeviceType::Cpu);
    if adapters.is_empty() || has_no_hardware && may_have_gpu() {
        adapters.extend(adapters_of(Backends::GL));
    }
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    let mut refusals = Vec::new();
    for adapter in adapters {
        match request_device(&adapter) {
            Ok(handles) => return Ok(handles),
            Err(refusal) => refusals.push(format!("{}: {refusal}", adapter.get_info().name)),
        }
    }
    Err(unavailable(if refusals.is_empty() {
        "no Vulkan, Metal, DirectX 12 or OpenGL adapter was found".into()
    } else {
        format!("no adapter can be used ({})", refusals.join("; "))
    }))
}

fn adapters_of(backends: Backends) -> Vec<Adapter> {
    let descriptor = wgpu::InstanceDescriptor {
        backends,
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends))
}

fn request_device(adapter: &Adapter) -> Result<Handles, String> {
    if let Some(lacked) = requirements::missing_baseline(&adapter.limits()) {
        return Err(format!("it lacks {lacked}"));
    }
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("placewise"),
        required_features: adapter.features() & requirements::OPTIONAL_FEATURES,
        required_limits: adapter.limits(),
        ..Default::default()
    };
    pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| error.to_string())
}
