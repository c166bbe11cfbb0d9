//! Reading files within a limit, and writing them whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::failure::{Failure, Refuse, Result};
use crate::limits::MAX_JSON_BYTES;

/// The bytes of a JSON document, which may come from a pipe.
pub fn read_json(path: &Path) -> Result<Vec<u8>> {
    let too_large = || Err("it is larger than 1 GiB, the limit for a JSON file").or_refuse(path);
    let file = File::open(path).or_refuse(path)?;
    let size = file.metadata().or_refuse(path)?.len();
    if size > MAX_JSON_BYTES {
        return too_large();
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(MAX_JSON_BYTES + 1)
        .read_to_end(&mut bytes)
        .or_refuse(path)?;
    if bytes.len() as u64 > MAX_JSON_BYTES {
        too_large()
    } else {
        Ok(bytes)
    }
}

/// Says what a file that could not be read as `expected` is instead, if its first bytes tell.
pub fn mistaken(path: &Path, expected: &str) -> Option<Failure> {
    const SIGNATURES: [(&[u8], &str, &str); 4] = [
        (b"\x93NUMPY", "a .npy array", "give it as --input NAME=FILE"),
        (b"PK\x03\x04", "a .npz archive", "give it as --inputs FILE"),
        (
            b"version https://git-lfs",
            "a Git LFS pointer",
            "fetch the file with `git lfs pull`",
        ),
        (b"\x1f\x8b", "a gzip file", "unpack it first"),
    ];
    let mut start = Vec::new();
    path.is_file()
        .then(|| File::open(path)?.take(32).read_to_end(&mut start))?
        .ok()?;
    if start.is_empty() {
        return Some(Failure::refused(format!("it is empty, not {expected}")));
    }
    let (_, found, remedy) = SIGNATURES
        .iter()
        .find(|(signature, ..)| start.starts_with(signature))?;
    (*found != expected).then(|| Failure::refused(format!("it is {found}, not {expected}: {remedy}")))
}

/// Refuses, before any work is done, a destination that cannot be written or would replace another file of
/// the same command.
pub fn check_destinations(sources: &[&Path], destinations: &[Option<&Path>]) -> Result<()> {
    let mut taken: Vec<PathBuf> = sources.iter().map(|source| resolved(source)).collect();
    for &path in destinations.iter().flatten().filter(|path| !is_stream(path)) {
        let target = resolved(path);
        let cause = if target.is_dir() {
            "it is a folder"
        } else if !folder_of(&target).is_dir() {
            "its folder does not exist"
        } else if fs::metadata(&target).is_ok_and(|metadata| metadata.permissions().readonly()) {
            "it is read-only"
        } else if taken.contains(&target) {
            "this command already reads or writes that file"
        } else {
            taken.push(target);
            continue;
        };
        return Err(Failure::refused(format!(
            "cannot write {}: {cause}",
            path.display()
        )));
    }
    Ok(())
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    write(path, &|file| file.write_all(text.as_bytes()))
}

/// Fills a new file beside `path` and renames it, so that readers see the old contents or the new.
pub fn write(path: &Path, fill: &dyn Fn(&mut File) -> io::Result<()>) -> Result<()> {
    let written = if is_stream(path) {
        File::options()
            .write(true)
            .open(path)
            .and_then(|mut stream| fill(&mut stream))
    } else {
        replace(&resolved(path), fill)
    };
    written.map_err(|error| Failure::failed(format!("cannot write {}: {error}", path.display())))
}

fn replace(target: &Path, fill: &dyn Fn(&mut File) -> io::Result<()>) -> io::Result<()> {
    // On Linux the draft has no name until it is whole, so a process that is killed leaves nothing behind.
    let mut draft = AtomicWriteFile::open(target)?;
    fill(draft.as_file_mut())?;
    draft.commit()
}

/// A pipe or a device, which must be written to and never replaced.
fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// The path with its links followed, whether or not the file exists yet.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize()
        .ok()
        .or_else(in_folder)
        .unwrap_or_else(|| path.into())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.json");
        write_text(&path, "old").unwrap();
        let failed = write(&path, &|file| {
            file.write_all(b"half").and(Err(io::Error::other("disk full")))
        });
        assert!(matches!(failed, Err(Failure::Failed(message)) if message.ends_with("disk full")));
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
