//! Finds and loads ONNX Runtime. A process holds one copy of it, until it ends.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::logging::LogLevel;

use super::ExecutionProvider;

pub(super) struct Library {
    pub path: PathBuf,
    pub version: String,
    pub environment: Environment,
    /// The size of the pool that sessions may share.
    pub shared_threads: usize,
}

/// Loads the library at or under `path`, or says why not and what to do.
pub(super) fn load(path: &Path, threads: usize) -> Result<&'static Library, String> {
    static LOADED: OnceLock<Library> = OnceLock::new();
    static LOADING: Mutex<()> = Mutex::new(());
    let with_remedy = |cause| format!("{cause}; {}", ExecutionProvider::Cpu.how_to_get());
    let file = locate(path).map_err(with_remedy)?;
    let _alone = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
    match LOADED.get() {
        Some(library) if library.path == file => Ok(library),
        Some(library) => Err(format!(
            "this process has loaded ONNX Runtime from {}, and cannot load {} too",
            library.path.display(),
            file.display()
        )),
        None => open(file, threads)
            .map(|library| LOADED.get_or_init(|| library))
            .map_err(with_remedy),
    }
}

/// A folder stands for the library in it, whose name may carry a version.
fn locate(path: &Path) -> Result<PathBuf, String> {
    let unreadable = |error| {
        format!(
            "the ONNX Runtime library {} cannot be read: {error}",
            path.display()
        )
    };
    let file = if path.is_dir() {
        let stem = format!("{DLL_PREFIX}onnxruntime.");
        let is_library = |name: &str| name.starts_with(&stem) && name.contains(DLL_SUFFIX);
        let entries = path.read_dir().map_err(unreadable)?.flatten();
        let found = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_library));
        found
            .map(|entry| entry.path())
            .min()
            .ok_or_else(|| format!("{} holds no ONNX Runtime library", path.display()))?
    } else {
        path.to_owned()
    };
    file.canonicalize().map_err(unreadable)
}

fn open(path: PathBuf, threads: usize) -> Result<Library, String> {
    let builder = ort::init_from(&path).map_err(|error| match error {
        ort::LoadDynamicError::Dlopen { error, .. } => {
            let cause =
                std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            format!("ONNX Runtime could not be loaded: {cause}")
        }
        ort::LoadDynamicError::BadVersion { version_str, .. } => {
            format!(
                "{} is ONNX Runtime {version_str}, and 1.{} is the oldest that works",
                path.display(),
                ort::MINOR_VERSION
            )
        }
        _ => format!("{} is not ONNX Runtime", path.display()),
    })?;
    let start = || {
        // Threads that spin between runs would take the cores from the steps that follow.
        let pool = GlobalThreadPoolOptions::default()
            .with_intra_threads(threads)?
            .with_inter_threads(1)?;
        builder
            .with_name("placewise")
            .with_telemetry(false)
            .with_logger(Arc::new(|_, _, _, _, message| {
                tracing::debug!("ONNX Runtime: {message}")
            }))
            .with_global_thread_pool(pool.with_spin_control(false)?)
            .build()
    };
    let environment = start().map_err(|error| format!("ONNX Runtime could not be started: {error}"))?;
    environment.set_log_level(LogLevel::Warning);
    Ok(Library {
        version: version(&path).unwrap_or_default(),
        path,
        environment,
        shared_threads: threads,
    })
}

/// The `ort` crate reads the version, but does not pass it on.
fn version(path: &Path) -> Option<String> {
    // SAFETY: the library is loaded already and stays so, and `init_from` has made these same calls.
    unsafe {
        let library = libloading::Library::new(path).ok()?;
        let base = library
            .get::<unsafe extern "system" fn() -> *const ort::sys::OrtApiBase>(b"OrtGetApiBase")
            .ok()?;
        Some(
            CStr::from_ptr(((*base()).GetVersionString)())
                .to_string_lossy()
                .into_owned(),
        )
    }
}
