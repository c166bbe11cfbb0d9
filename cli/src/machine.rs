//! An engine for this machine.

use std::path::Path;

use placewise::{Engine, EngineBuilder, Profile};

use crate::arguments::{MachineArguments, named};
use crate::failure::{Refuse, Result};
use crate::{Cache, files, terminal};

pub fn uncached_engine(machine: &MachineArguments) -> Result<EngineBuilder> {
    let mut builder = Engine::builder();
    if let Some(threads) = machine.threads {
        builder = builder.threads(threads.get());
    }
    if let Some(folder) = named(&machine.cuda_libraries) {
        folder
            .read_dir()
            .or_refuse(folder)
            .map_err(|failure| failure.at("--cuda-libraries"))?;
        builder = builder.library_folder(folder);
    }
    #[cfg(feature = "ort")]
    if let Some(path) = named(&machine.ort_library) {
        builder = builder.ort_library(path);
    } else if let Some(path) = named(&machine.ort_fallback) {
        builder = builder.ort_fallback(path);
    }
    Ok(builder)
}

/// An engine that keeps its compiled kernels in the cache.
pub fn engine(machine: &MachineArguments) -> Result<EngineBuilder> {
    for (option, path) in [
        ("--ort-library", &machine.ort_library),
        ("--ort-fallback", &machine.ort_fallback),
    ] {
        if named(path).is_some() && !cfg!(feature = "ort") {
            terminal::warn(format!(
                "{option} is ignored: this build lacks the cargo feature `ort`"
            ));
        }
    }
    let builder = uncached_engine(machine)?;
    Ok(match cache(machine) {
        Some(cache) => builder.cache_folder(cache.kernels()),
        None => builder,
    })
}

pub fn cached_profile(machine: &MachineArguments) -> Result<Option<Profile>> {
    let Some(cache) = cache(machine) else {
        return Ok(None);
    };
    let profile = cache.profile_for(&uncached_engine(machine)?.build()?);
    Ok(profile.map_err(terminal::warn).ok().flatten())
}

pub fn read_profile(path: &Path) -> Result<Profile> {
    Profile::from_json(&files::read_json(path)?).or_refuse(path)
}

pub fn report_warnings(engine: &Engine) {
    engine.take_warnings().iter().for_each(terminal::warn);
}

pub fn cache(machine: &MachineArguments) -> Option<Cache> {
    Cache::find(named(&machine.cache).map(Path::to_path_buf)).filter(|_| !machine.no_cache)
}
