//! Errors, as the package's `PlacewiseError`.

use placewise::ErrorKind;
use wasm_bindgen::prelude::*;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub struct Failure {
    kind: ErrorKind,
    message: String,
}

#[wasm_bindgen(raw_module = "./errors.js")]
extern "C" {
    type PlacewiseError;
    #[wasm_bindgen(constructor)]
    fn new(kind: &str, message: &str) -> PlacewiseError;
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }
}

impl From<placewise::Error> for Failure {
    fn from(error: placewise::Error) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}

impl From<Failure> for JsValue {
    fn from(Failure { kind, message }: Failure) -> Self {
        PlacewiseError::new(&format!("{kind:?}"), &message).into()
    }
}
