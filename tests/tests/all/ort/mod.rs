//! ONNX Runtime. The tests that need it are ignored unless asked for:
//!
//! `PLACEWISE_ORT_LIBRARY=PATH cargo test -p placewise-tests --features ort ort:: -- --include-ignored --skip openvino`

mod engine;
mod foreign;
mod models;
mod suite;

use std::path::PathBuf;

use placewise::{Engine, EngineBuilder};
use placewise_providers::ort::{ExecutionProvider, Optimization, OrtOptions, OrtProvider};

fn library() -> PathBuf {
    std::env::var_os("PLACEWISE_ORT_LIBRARY")
        .expect("PLACEWISE_ORT_LIBRARY names ONNX Runtime")
        .into()
}

fn provider(target: ExecutionProvider) -> OrtProvider {
    OrtProvider::new(
        target,
        OrtOptions {
            shares_threads: true,
            library: library(),
            threads: 2,
            optimization: Optimization::Full,
        },
    )
}

fn engine(devices: &str) -> EngineBuilder {
    Engine::builder()
        .ort_library(library())
        .devices(devices)
        .threads(2)
}
