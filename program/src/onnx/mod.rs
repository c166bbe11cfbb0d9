//! ONNX import.

mod applied;
mod attributes;
mod control;
mod error;
mod file;
mod foreign;
mod header;
mod import;
mod int4;
pub mod limits;
mod operators;
mod order;
mod pieces;
mod scan;
pub mod schema;
mod scope;
mod sequences;
mod tensors;
mod types;
mod weights;

use std::fs::File;
use std::path::Path;

pub use applied::Attribute;
pub(crate) use applied::apply;
pub use error::LoadError;
pub use foreign::{Binding, Foreign};
pub(crate) use operators::input_gradient;
pub use operators::{OperatorInfo, operators};

use crate::source::Program;

/// How a model is imported.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Keeps the operators that placewise lacks, for another runtime to run, instead of refusing the model.
    pub keep_foreign: bool,
    /// Maps large external weights, in place of reading them.
    pub map: Option<MapFile>,
}

/// Maps the bytes of a file at an offset, and of a length.
pub type MapFile = fn(&File, u64, usize) -> std::io::Result<Box<dyn AsRef<[u8]> + Send>>;

/// Where a model's external data is, and how it is read.
#[derive(Clone, Copy)]
struct Folder<'a> {
    path: &'a Path,
    /// The folder of the file itself, where the model's path is a link.
    target: &'a Path,
    map: Option<MapFile>,
}

impl Program {
    /// Loads a model, and any external data from its folder or from that of the file that it links to.
    pub fn from_onnx_path(path: &Path, options: &ImportOptions) -> Result<Self, LoadError> {
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let (model, weights) = file::read(path)?;
        let resolved = path.canonicalize().ok();
        import::model(
            model,
            weights,
            Some(Folder {
                path: folder,
                target: resolved.as_deref().and_then(Path::parent).unwrap_or(folder),
                map: options.map,
            }),
            options,
        )
    }

    /// Loads a model that holds all its weights.
    pub fn from_onnx_bytes(bytes: impl Into<Vec<u8>>, options: &ImportOptions) -> Result<Self, LoadError> {
        import::model(file::decode(bytes.into())?, Default::default(), None, options)
    }
}
