//! Registers ONNX Runtime's execution providers.

use std::sync::Arc;

use placewise_providers::contract::Provider;
use placewise_providers::ort::{self, ExecutionProvider, OrtOptions, OrtProvider};

use super::Missing;
use super::registry::ProviderOptions;
use crate::optimization::Optimization;

/// One provider for each execution provider that this system may have, `ort:cpu` first. Without a library, none.
pub(super) fn providers(
    options: &ProviderOptions,
    level: Optimization,
    threads: usize,
) -> Vec<Arc<dyn Provider>> {
    let Some(library) = &options.ort_library else {
        return Vec::new();
    };
    let optimization = match level {
        Optimization::None => ort::Optimization::None,
        Optimization::Basic => ort::Optimization::Basic,
        Optimization::Full => ort::Optimization::Full,
    };
    let options = OrtOptions {
        library: library.clone(),
        threads,
        shares_threads: !options.ort_is_fallback,
        optimization,
    };
    let targets = ExecutionProvider::ALL
        .into_iter()
        .filter(|target| target.exists_on_this_system());
    targets
        .map(|target| Arc::new(OrtProvider::new(target, options.clone())) as _)
        .collect()
}

/// Why an execution provider of this name is not registered.
pub(super) fn absence(name: &str) -> Option<Missing> {
    let target = ExecutionProvider::ALL
        .into_iter()
        .find(|target| target.device_name() == name)?;
    Some(if target.exists_on_this_system() {
        Missing {
            cause: "no ONNX Runtime library is named".into(),
            remedy: target.how_to_get(),
        }
    } else {
        Missing {
            cause: format!("ONNX Runtime has none on {}", std::env::consts::OS),
            remedy: String::new(),
        }
    })
}
