//! `placewise._native`: what the Python package needs of the engine. The package's own API is in `placewise/`.

mod arrays;
mod call;
mod dlpack;
mod engine;
mod errors;
mod fork;
mod placement;
mod program;
mod signals;
mod storage;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        call::{Cancellation, Function, Report},
        dlpack::import_dlpack,
        engine::Engine,
        fork::after_fork,
        placement::{Plan, Session, solve},
        program::Program,
        tensor::Tensor,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line, and returns its exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| placewise_cli::run(arguments))
    }

    /// The bytes in a size such as `4GB`, as the command line reads it.
    #[pyfunction]
    fn byte_size(text: &str) -> Option<u64> {
        placewise_cli::byte_size(text)
    }
}

/// Runs engine code with the GIL released, and raises its error.
fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> placewise::Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(errors::raise)
}
