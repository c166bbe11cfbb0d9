//! The one place that names the built-in providers.

use std::path::PathBuf;
use std::sync::Arc;

use placewise_providers::contract::Provider;
use placewise_providers::cpu::{CpuOptions, CpuProvider};
#[cfg(not(target_family = "wasm"))]
use placewise_providers::cuda::{CudaDevice, CudaOptions, CudaProvider};
use placewise_providers::threads::ThreadPool;
#[cfg(feature = "wgpu")]
use placewise_wgpu as wgpu;

use super::{DeviceStatus, Missing};
use crate::error::{Error, Result};
use crate::optimization::Optimization;

/// The providers that `gpu` may mean, best first.
pub(super) const GPUS: [&str; 2] = ["cuda", "wgpu"];

/// What the builder passes on to the providers.
#[derive(Clone, Default)]
pub(crate) struct ProviderOptions {
    pub threads: Option<usize>,
    pub rayon_pool: Option<Arc<rayon::ThreadPool>>,
    /// Another engine's.
    pub shared_pool: Option<ThreadPool>,
    pub tf32: bool,
    pub cache_folder: Option<PathBuf>,
    pub library_folders: Vec<PathBuf>,
    #[cfg(feature = "ort")]
    pub ort_library: Option<PathBuf>,
    /// Whether ONNX Runtime runs the operators that placewise lacks without being among the engine's devices.
    pub ort_is_fallback: bool,
    #[cfg(feature = "wgpu")]
    pub wgpu: wgpu::WgpuOptions,
    /// The embedder's own providers.
    pub custom: Vec<Arc<dyn Provider>>,
}

/// Every provider of an engine. Making them loads nothing.
pub(super) struct Registry {
    /// The CPU first.
    pub providers: Vec<Arc<dyn Provider>>,
    pub thread_pool: ThreadPool,
}

impl Registry {
    #[cfg_attr(
        not(feature = "ort"),
        expect(unused_variables, reason = "only ONNX Runtime optimises by itself")
    )]
    pub fn new(options: &ProviderOptions, optimization: Optimization) -> Result<Self> {
        let thread_pool = match &options.shared_pool {
            Some(pool) => pool.shared(options.threads),
            None => ThreadPool::new(options.threads, options.rayon_pool.clone()),
        };
        let cpu = CpuProvider::new(CpuOptions {
            pool: thread_pool.clone(),
            ..CpuOptions::default()
        });
        #[cfg(not(target_family = "wasm"))]
        let cuda = CudaProvider::new(CudaOptions {
            pool: thread_pool.clone(),
            tf32: options.tf32,
            cache_folder: options.cache_folder.clone(),
            library_folders: options.library_folders.clone(),
        });
        let providers: Vec<Arc<dyn Provider>> = vec![
            Arc::new(cpu),
            #[cfg(not(target_family = "wasm"))]
            Arc::new(cuda),
            #[cfg(feature = "wgpu")]
            Arc::new(wgpu::WgpuProvider::new(options.wgpu.clone())),
        ];
        let mut registry = Self {
            providers,
            thread_pool,
        };
        #[cfg(feature = "ort")]
        registry.providers.extend(super::ort::providers(
            options,
            optimization,
            registry.thread_pool.threads(),
        ));
        for provider in &options.custom {
            registry.check_name(provider.name())?;
            registry.providers.push(provider.clone());
        }
        Ok(registry)
    }

    fn check_name(&self, name: &str) -> Result<()> {
        let is_plain =
            |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "_-:".contains(letter);
        if name.is_empty() || name.len() > 32 || !name.chars().all(is_plain) {
            return Err(Error::options(format_args!(
                "a provider's name is 1 to 32 of a-z, 0-9, _ and -, not {name:?}"
            )));
        }
        if ["auto", "gpu"].contains(&name) || standard_name(name) != name || self.find(name).is_some() {
            return Err(Error::options(format_args!(
                "the provider name {name:?} is taken"
            )));
        }
        Ok(())
    }

    /// The optional providers that this engine lacks, each with the reason.
    pub fn absent(&self) -> impl Iterator<Item = DeviceStatus> {
        let lacking = ["wgpu", "ort:cpu"]
            .into_iter()
            .filter(|name| self.find(name).is_none());
        lacking.filter_map(|name| Some(DeviceStatus::absent(name, absence(name)?)))
    }

    pub fn find(&self, name: &str) -> Option<&Arc<dyn Provider>> {
        self.providers.iter().find(|provider| provider.name() == name)
    }
}

/// A device's name as plans write it, from a name as people write it.
pub(crate) fn standard_name(name: &str) -> String {
    let name = name.trim().to_lowercase();
    match name.strip_prefix("webgpu") {
        Some(rest) => format!("wgpu{rest}"),
        None if name == "ort" => "ort:cpu".into(),
        None => name,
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

#[cfg(not(target_family = "wasm"))]
pub(crate) fn as_cuda(device: &dyn placewise_contract::Device) -> Option<&CudaDevice> {
    (device as &dyn std::any::Any).downcast_ref()
}

#[cfg(feature = "wgpu-31")]
pub(crate) fn as_wgpu(device: &dyn placewise_contract::Device) -> Option<&wgpu::WgpuDevice> {
    (device as &dyn std::any::Any).downcast_ref()
}
