//! Reads ONNX models, keeping the operators that placewise lacks where an engine can run them.

use std::path::Path;

use placewise_program::onnx::{ImportOptions, LoadError};
use placewise_program::source;

use crate::engine::Shared;
use crate::{Engine, Error, ErrorKind, Program, Result};

type Loaded = Result<source::Program, LoadError>;

impl Engine {
    /// As [`Program::load`]. If the engine has ONNX Runtime, operators that placewise lacks are left to it, and the
    /// rest of the model is planned as usual.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Program> {
        from_path(Some(&self.0), path.as_ref())
    }

    /// The same for a model that holds all its weights.
    pub fn load_bytes(&self, bytes: &[u8]) -> Result<Program> {
        load(Some(&self.0), None, &mut |options| {
            source::Program::from_onnx_bytes(bytes, options)
        })
    }
}

pub(super) fn from_path(engine: Option<&Shared>, path: &Path) -> Result<Program> {
    load(engine, Some(path), &mut |options| {
        source::Program::from_onnx_path(path, options)
    })
}

pub(super) fn from_bytes(bytes: Vec<u8>) -> Result<Program> {
    let loaded = source::Program::from_onnx_bytes(bytes, &ImportOptions::default());
    loaded
        .map(Program::plain)
        .map_err(|error| refusal(None, &error, &way_out()))
}

/// ONNX Runtime is loaded only for a model that needs it.
fn load(
    engine: Option<&Shared>,
    path: Option<&Path>,
    import: &mut dyn FnMut(&ImportOptions) -> Loaded,
) -> Result<Program> {
    let error = match import(&ImportOptions::default()) {
        Ok(program) => return Ok(Program::plain(program)),
        Err(error) => error,
    };
    let engine = engine.filter(|_| matches!(error, LoadError::Unsupported { .. }));
    let starts = engine
        .into_iter()
        .flat_map(|engine| engine.foreign_sites().map(|site| engine.start(site).map(drop)));
    let mut first_fault = None;
    for start in starts {
        if let Err(fault) = start {
            first_fault.get_or_insert(fault);
            continue;
        }
        let loaded = import(&ImportOptions { keep_foreign: true });
        let advice = "ONNX Runtime can take over only where a model's inputs and outputs have types that placewise has";
        return loaded
            .map(Program::plain)
            .map_err(|error| refusal(path, &error, advice));
    }
    let advice = first_fault.map_or_else(way_out, |fault| {
        format!("ONNX Runtime could run these, but {fault}")
    });
    Err(refusal(path, &error, &advice))
}

fn way_out() -> String {
    let build = if cfg!(feature = "ort") {
        ""
    } else {
        "build with the cargo feature `ort`, "
    };
    format!(
        "ONNX Runtime can run these in their place: {build}name its library (--ort-library, or \
         `EngineBuilder::ort_library` with `Engine::load`), and allow the device `ort`"
    )
}

fn refusal(path: Option<&Path>, error: &LoadError, advice: &str) -> Error {
    let path = path.filter(|_| !matches!(error, LoadError::Io { .. }));
    let place = path
        .map(|path| format!("{}: ", path.display()))
        .unwrap_or_default();
    match error {
        LoadError::Unsupported { .. } => {
            Error::new(ErrorKind::Program, format_args!("{place}{error}\n{advice}"))
        }
        _ => Error::new(ErrorKind::Program, format_args!("{place}{error}")),
    }
}
