//! The one place that names the built-in providers.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use placewise_providers::contract::{Device, Provider};
use placewise_providers::cpu::{CpuOptions, CpuProvider};
use placewise_providers::cuda::{CudaDevice, CudaOptions, CudaProvider};
use placewise_providers::threads::ThreadPool;
#[cfg(feature = "wgpu")]
use placewise_providers::wgpu;

use super::{DeviceStatus, Missing};

/// The providers that `gpu` may mean, best first.
pub(super) const GPUS: [&str; 2] = ["cuda", "wgpu"];

/// What the builder passes on to the providers.
#[derive(Clone, Default)]
pub(crate) struct ProviderOptions {
    pub threads: Option<usize>,
    pub pool: Option<Arc<rayon::ThreadPool>>,
    pub tf32: bool,
    pub cache_folder: Option<PathBuf>,
    pub library_folders: Vec<PathBuf>,
    #[cfg(feature = "ort")]
    pub ort_library: Option<PathBuf>,
    #[cfg(feature = "wgpu")]
    pub wgpu: wgpu::WgpuOptions,
}

/// Every provider of an engine. Making them loads nothing.
pub(crate) struct Registry {
    pub pool: ThreadPool,
    /// The CPU first.
    pub providers: Vec<Arc<dyn Provider>>,
}

impl Registry {
    pub fn new(options: &ProviderOptions) -> Self {
        let pool = ThreadPool::new(options.threads, options.pool.clone());
        let cpu = Arc::new(CpuProvider::new(CpuOptions {
            pool: pool.clone(),
            ..CpuOptions::default()
        }));
        let cuda = CudaProvider::new(CudaOptions {
            tf32: options.tf32,
            cache_folder: options.cache_folder.clone(),
            library_folders: options.library_folders.clone(),
            pool: pool.clone(),
        });
        let providers: Vec<Arc<dyn Provider>> = vec![
            cpu,
            Arc::new(cuda),
            #[cfg(feature = "wgpu")]
            Arc::new(wgpu::WgpuProvider::new(options.wgpu.clone())),
        ];
        Self { providers, pool }
    }

    /// The optional providers that it lacks, each with the reason.
    pub fn absent(&self) -> impl Iterator<Item = DeviceStatus> {
        let lacking = ["wgpu", "ort:cpu"]
            .into_iter()
            .filter(|name| self.find(name).is_none());
        lacking.filter_map(|name| {
            Some(DeviceStatus {
                name: name.into(),
                info: None,
                missing: vec![absence(name)?],
            })
        })
    }

    pub fn find(&self, name: &str) -> Option<&Arc<dyn Provider>> {
        self.providers.iter().find(|provider| provider.name() == name)
    }

    /// The most host threads that share one region.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}

/// A device's name as plans write it, from a name as people write it.
pub(crate) fn standard_name(name: &str) -> String {
    match name.trim().to_lowercase() {
        name if name == "ort" => "ort:cpu".into(),
        name => name
            .strip_prefix("webgpu")
            .map_or(name.clone(), |rest| format!("wgpu{rest}")),
    }
}

/// Why a provider that placewise has is not in this engine.
pub(super) fn absence(name: &str) -> Option<Missing> {
    #[cfg(feature = "ort")]
    if name.starts_with("ort:") {
        return super::ort::absence(name);
    }
    let feature = ["wgpu", "ort"]
        .into_iter()
        .find(|feature| name.split(':').next() == Some(feature))?;
    Some(Missing {
        cause: format!("this build has no {feature} provider"),
        remedy: format!("build with the cargo feature `{feature}`"),
    })
}

pub(super) fn as_cuda(device: &dyn Device) -> Option<&CudaDevice> {
    (device as &dyn Any).downcast_ref()
}

#[cfg(feature = "wgpu-31")]
pub(super) fn as_wgpu(device: &dyn Device) -> Option<&wgpu::WgpuDevice> {
    (device as &dyn Any).downcast_ref()
}
