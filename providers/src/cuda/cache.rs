//! Compiled kernels on disk.
//!
//! A file holds the whole source beside its cubin, so a kernel is never taken for another, and ends in a checksum.
//! It is written under another name and then renamed, so processes can share the folder.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::contract::SetupKey;

#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
    warnings: Mutex<BTreeSet<String>>,
}

impl Cache {
    /// For one architecture and one version of NVRTC, on drivers of one major version of CUDA. With no NVRTC, it has
    /// the kernels of the newest one that was ever there.
    pub fn new(folder: &Path, cuda: u32, architecture: u32, nvrtc: Option<u64>) -> Self {
        let folder = folder.join(format!(
            "{}-cuda{cuda}-sm{architecture}",
            env!("CARGO_PKG_VERSION")
        ));
        let newest = || {
            let entries = fs::read_dir(&folder).ok()?.flatten();
            let version =
                |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("nvrtc")?.parse().ok();
            entries.filter_map(version).max()
        };
        Self {
            folder: folder.join(format!("nvrtc{}", nvrtc.or_else(newest).unwrap_or(0))),
            warnings: Mutex::default(),
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.lock().map_or_else(
            |_| Vec::new(),
            |mut all| std::mem::take(&mut *all).into_iter().collect(),
        )
    }

    fn warn(&self, message: String) {
        drop(self.warnings.lock().map(|mut all| all.insert(message)));
    }

    /// The kernels that seem to be there.
    pub fn keys(&self) -> impl Iterator<Item = SetupKey> {
        fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .filter_map(|entry| {
                let name = entry.ok()?.file_name();
                u64::from_str_radix(name.to_str()?.strip_suffix(".kernel")?, 16)
                    .ok()
                    .map(SetupKey)
            })
    }

    pub fn read(&self, key: SetupKey, source: &str) -> Option<Vec<u8>> {
        let path = self.path(key);
        let file = fs::read(&path).ok()?;
        let whole = file
            .split_last_chunk()
            .filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
        let Some((body, _)) = whole else {
            self.warn(format!(
                "the cached kernel {} was damaged, so it was compiled again",
                path.display()
            ));
            return None;
        };
        body.strip_prefix(source.as_bytes())?
            .strip_prefix(b"\0")
            .map(<[u8]>::to_vec)
    }

    /// A kernel that cannot be kept still runs, so this only warns.
    pub fn write(&self, key: SetupKey, source: &str, cubin: &[u8]) {
        let mut contents = [source.as_bytes(), b"\0", cubin].concat();
        contents.extend(crc32fast::hash(&contents).to_le_bytes());
        if let Err(error) = self.replace(&self.path(key), &contents) {
            self.warn(format!(
                "compiled kernels cannot be kept in {}: {}",
                self.folder.display(),
                error.kind()
            ));
        }
    }

    fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(contents)?;
        file.persist(path)?;
        Ok(())
    }

    fn path(&self, key: SetupKey) -> PathBuf {
        self.folder.join(format!("{:016x}.kernel", key.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: SetupKey = SetupKey(0xabc);
    const NVRTC: Option<u64> = Some(13_000);

    #[test]
    fn a_kernel_is_found_only_for_its_source_and_device() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path(), 13, 90, NVRTC);
        assert_eq!(cache.read(KEY, "source"), None);
        cache.write(KEY, "source", b"cubin");
        assert_eq!(cache.read(KEY, "source").as_deref(), Some(&b"cubin"[..]));
        assert_eq!(cache.keys().collect::<Vec<_>>(), [KEY]);
        assert_eq!(cache.read(KEY, "sour"), None);
        assert_eq!(Cache::new(folder.path(), 12, 90, NVRTC).read(KEY, "source"), None);
        assert_eq!(Cache::new(folder.path(), 13, 80, NVRTC).read(KEY, "source"), None);
        assert_eq!(
            Cache::new(folder.path(), 13, 90, Some(13_010)).read(KEY, "source"),
            None
        );
        assert!(
            Cache::new(folder.path(), 13, 90, None)
                .read(KEY, "source")
                .is_some()
        );
    }

    #[test]
    fn a_damaged_file_is_passed_over_and_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path(), 13, 90, NVRTC);
        cache.write(KEY, "source", b"cubin");
        let whole = fs::read(cache.path(KEY)).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&whole[..at], &flipped] {
                fs::write(cache.path(KEY), damaged).unwrap();
                assert_eq!(cache.read(KEY, "source"), None);
            }
        }
        assert!(matches!(&cache.take_warnings()[..], [warning] if warning.contains("damaged")));
        cache.write(KEY, "source", b"cubin");
        assert!(cache.read(KEY, "source").is_some());
    }
}
