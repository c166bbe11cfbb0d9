//! The folder that keeps this machine's profiles and compiled kernels.

use std::fs;
use std::path::PathBuf;

use atomic_write_file::AtomicWriteFile;
use placewise::{Engine, Profile};

use crate::{files, machine};

pub struct Cache(PathBuf);

impl Cache {
    /// The folder that is named, or else `placewise` in the user's cache folder, if there is one.
    pub fn find(named: Option<PathBuf>) -> Option<Self> {
        named
            .or_else(|| Some(dirs::cache_dir()?.join("placewise")))
            .map(Self)
    }

    pub fn kernels(&self) -> PathBuf {
        self.0.join("kernels")
    }

    /// The profile for this engine's processor and thread count. An error is only worth a warning, since priors give
    /// the same results.
    pub fn profile_for(&self, engine: &Engine) -> Result<Option<Profile>, String> {
        let path = self.profile_path(engine);
        let profile = path.exists().then(|| machine::read_profile(&path)).transpose();
        profile.map_err(|failure| {
            format!("{failure}\n  using priors; `placewise calibrate` rebuilds the profile")
        })
    }

    /// Finds out whether a profile could be kept, before time is spent on measuring.
    pub fn check_is_writable(&self, engine: &Engine) -> Result<(), String> {
        let path = self.profile_path(engine);
        let opened = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| AtomicWriteFile::open(&path)?.discard());
        opened.map_err(|error| format!("cannot write {}: {error}", path.display()))
    }

    /// Keeps a new profile, with the devices that only the old one has, and says where.
    pub fn keep_profile(&self, engine: &Engine, profile: &Profile) -> Result<PathBuf, String> {
        let path = self.profile_path(engine);
        // If the folder cannot be made, the write says so.
        _ = path.parent().map(fs::create_dir_all);
        // A profile that is missing or damaged has nothing to keep.
        let whole =
            machine::read_profile(&path).map_or(profile.clone(), |earlier| profile.completed_from(&earlier));
        files::write_text(&path, &whole.to_json()).map_err(|failure| failure.to_string())?;
        Ok(path)
    }

    fn profile_path(&self, engine: &Engine) -> PathBuf {
        self.0
            .join("profiles")
            .join(format!("{}.json", engine.profile_key()))
    }
}
