//! An engine for this machine, and the cache of its profiles and compiled kernels.

use std::path::{Path, PathBuf};

use placewise::{Engine, EngineBuilder, Profile};

use crate::arguments::MachineArguments;
use crate::failure::{Refuse, Result};
use crate::{files, terminal};

pub fn uncached_engine(machine: &MachineArguments) -> Result<EngineBuilder> {
    let mut builder = Engine::builder();
    if let Some(threads) = machine.threads {
        builder = builder.threads(threads.get());
    }
    if let Some(folder) = &machine.cuda_libraries {
        folder
            .read_dir()
            .or_refuse(folder)
            .map_err(|failure| failure.at("--cuda-libraries"))?;
        builder = builder.library_folder(folder);
    }
    #[cfg(feature = "ort")]
    if let Some(path) = &machine.ort_library {
        builder = builder.ort_library(path);
    }
    Ok(builder)
}

/// An engine that keeps its compiled kernels in the cache.
pub fn engine(machine: &MachineArguments) -> Result<EngineBuilder> {
    if machine.ort_library.is_some() && !cfg!(feature = "ort") {
        terminal::warn("--ort-library is ignored: this build lacks the cargo feature `ort`");
    }
    let builder = uncached_engine(machine)?;
    Ok(match cache_folder(machine) {
        Some(folder) => builder.cache_folder(folder.join("kernels")),
        None => builder,
    })
}

/// Where `calibrate` keeps the profile for this engine's processor and thread count.
pub fn profile_path(machine: &MachineArguments, engine: &Engine) -> Option<PathBuf> {
    Some(
        cache_folder(machine)?
            .join("profiles")
            .join(format!("{}.json", engine.profile_key())),
    )
}

/// A profile that cannot be read is passed over with a warning, since priors give the same results.
pub fn cached_profile(machine: &MachineArguments) -> Result<Option<Profile>> {
    let engine = uncached_engine(machine)?.build()?;
    let Some(path) = profile_path(machine, &engine).filter(|path| path.exists()) else {
        return Ok(None);
    };
    let warn = |failure| {
        terminal::warn(format!(
            "{failure}\n  using priors; `placewise calibrate` rebuilds the profile"
        ))
    };
    Ok(read_profile(&path).map_err(warn).ok())
}

pub fn read_profile(path: &Path) -> Result<Profile> {
    Profile::from_json(&files::read_json(path)?).or_refuse(path)
}

pub fn report_warnings(engine: &Engine) {
    engine.take_warnings().iter().for_each(terminal::warn);
}

fn cache_folder(machine: &MachineArguments) -> Option<PathBuf> {
    let folder = machine
        .cache
        .clone()
        .or_else(|| Some(dirs::cache_dir()?.join("placewise")));
    folder.filter(|_| !machine.no_cache)
}
