//! Compiled kernels on disk.
//!
//! A file holds the whole source beside its cubin, so a kernel is never taken for another, and ends in a checksum.
//! It is written under another name and then renamed, so processes can share the folder.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use crate::contract::SetupKey;

/// What the kernels of one device and compiler may take. Past it, the least recently used go.
const MOST_BYTES: u64 = 256 << 20;
/// Listing the folder costs more than a write, so it is trimmed on the first and then once in this many.
const WRITES_BETWEEN_TRIMS: usize = 64;

#[derive(Debug)]
pub struct Cache {
    folder: PathBuf,
    writes: AtomicUsize,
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
            writes: AtomicUsize::new(0),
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
        // The time orders the kernels for `trim`. A folder that is read-only needs no order.
        _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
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
        if self
            .writes
            .fetch_add(1, Relaxed)
            .is_multiple_of(WRITES_BETWEEN_TRIMS)
        {
            self.trim(MOST_BYTES);
        }
    }

    /// Keeps the most recently used kernels that fit. Another process may be removing the same files.
    fn trim(&self, most_bytes: u64) {
        let described = |key| {
            let metadata = fs::metadata(self.path(key)).ok()?;
            Some((metadata.modified().ok()?, metadata.len(), key))
        };
        let mut kernels: Vec<_> = self.keys().filter_map(described).collect();
        kernels.sort_by_key(|&(used, ..)| std::cmp::Reverse(used));
        let mut total = 0;
        for (_, bytes, key) in kernels {
            total += bytes;
            if total > most_bytes {
                _ = fs::remove_file(self.path(key));
            }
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
    fn trimming_keeps_the_kernels_that_were_used_last() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path(), 13, 90, NVRTC);
        for number in 0..4 {
            let key = SetupKey(number);
            cache.write(key, "source", &[0; 1000]);
            let written = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(number);
            fs::File::open(cache.path(key))
                .unwrap()
                .set_modified(written)
                .unwrap();
        }
        cache.read(SetupKey(0), "source").unwrap();
        cache.trim(2500);
        assert_eq!(
            cache.keys().map(|key| key.0).collect::<BTreeSet<_>>(),
            [0, 3].into()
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
