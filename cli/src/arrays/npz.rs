//! NumPy's `.npz` format: a ZIP archive of named `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Array, ArrayRef, npy};
use crate::failure::{Failure, Refuse, Result};
use crate::limits::MAX_UNPACKED_BYTES;
use crate::{files, text};

/// An open archive, whose arrays are read only when asked for.
pub struct Archive {
    path: PathBuf,
    zip: ZipArchive<BufReader<File>>,
    /// Each array's name, and its position among the members.
    members: Vec<(String, usize)>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).or_refuse(path)?;
        let zip = ZipArchive::new(BufReader::new(file)).map_err(|error| {
            let damaged = || Failure::refused(format!("it is not a .npz archive, or is cut short ({error})"));
            files::mistaken(path, "a .npz archive")
                .unwrap_or_else(damaged)
                .in_file(path)
        })?;
        if let Some(size) = zip
            .decompressed_size()
            .filter(|&size| size > MAX_UNPACKED_BYTES.into())
        {
            let [size, limit] = [size.try_into().unwrap_or(u64::MAX), MAX_UNPACKED_BYTES].map(text::bytes);
            return Err(format!("it unpacks to {size}, and the limit is {limit}")).or_refuse(path);
        }
        if zip.has_duplicate_names() {
            return Err("it holds two arrays of the same name").or_refuse(path);
        }
        let mut members = Vec::new();
        for (position, name) in zip.file_names().enumerate() {
            // Folders, and the notes that macOS adds to an archive, are not arrays.
            let name = name.or_refuse(path)?;
            if let Some(name) = name
                .strip_suffix(".npy")
                .filter(|name| !name.starts_with("__MACOSX/"))
            {
                members.push((name.to_owned(), position));
            }
        }
        if members.is_empty() && !zip.is_empty() {
            return Err("it is a ZIP archive with no .npy array in it: write one with numpy.savez")
                .or_refuse(path);
        }
        Ok(Self {
            path: path.into(),
            zip,
            members,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|(name, _)| name.as_str())
    }

    /// Reads the array at this position in [`names`](Self::names).
    pub fn read(&mut self, index: usize) -> Result<Array> {
        let (name, position) = &self.members[index];
        let array = self
            .zip
            .by_index(*position)
            .map_err(Failure::refused)
            .and_then(|mut member| {
                let size = member.size();
                npy::read(&mut member, Some(size))
            });
        array.map_err(|failure| {
            failure
                .at(format!("array {}", text::quoted(name)))
                .in_file(&self.path)
        })
    }
}

pub fn write(file: &mut File, arrays: &[(&str, ArrayRef<'_>)]) -> io::Result<()> {
    let mut output = UntilError { file, error: None };
    let written = write_members(&mut output, arrays);
    output.error.map_or(written, Err)
}

fn write_members(output: impl Write, arrays: &[(&str, ArrayRef<'_>)]) -> io::Result<()> {
    let mut zip = ZipWriter::new_stream(BufWriter::new(output));
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .large_file(true);
    for &(name, array) in arrays {
        zip.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut zip, array)?;
    }
    zip.finish()?.flush()
}

/// Keeps a failed write from the archive's writer, which would try again when dropped, and print that failure.
struct UntilError<'a> {
    file: &'a mut File,
    error: Option<io::Error>,
}

impl Write for UntilError<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.error.is_none() {
            self.error = self.file.write_all(bytes).err();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
