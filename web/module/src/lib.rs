//! The wasm module of the npm package, which `../src/runtime.ts` drives. It is empty on other targets.
//!
//! Each function here only schedules a [job](jobs). Models go by numbers, so that none is freed in the middle of one.

#![cfg(target_family = "wasm")]

mod devices;
mod failure;
mod jobs;
mod model;
mod tensors;

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

use model::{LoadOptions, Model};
use tensors::NamedTensor;

#[wasm_bindgen]
pub fn load(id: u32, bytes: Uint8Array, options: LoadOptions) {
    jobs::schedule(move || Model::load(id, &bytes, &options));
}

#[wasm_bindgen]
pub fn run(id: u32, inputs: Vec<NamedTensor>, verifies: bool) {
    jobs::schedule(move || Model::with(id, |model| model.run(&inputs, verifies)));
}

#[wasm_bindgen]
pub fn plan(id: u32, inputs: Vec<NamedTensor>) {
    jobs::schedule(move || Model::with(id, |model| Ok(model.plan(&inputs, false)?.to_json().into())));
}

#[wasm_bindgen]
pub fn explain(id: u32, inputs: Vec<NamedTensor>, measures: bool, title: String) {
    jobs::schedule(move || Model::with(id, |model| model.explain(&inputs, measures, &title)));
}

#[wasm_bindgen]
pub fn set_parameter(id: u32, parameter: NamedTensor) {
    jobs::schedule(move || Model::with(id, |model| model.set_parameter(&parameter)));
}

#[wasm_bindgen]
pub fn read_state(id: u32, name: String) {
    jobs::schedule(move || Model::with(id, |model| model.read_state(&name)));
}

#[wasm_bindgen]
pub fn dispose(id: u32) {
    jobs::schedule(move || {
        Model::dispose(id);
        Ok(JsValue::UNDEFINED)
    });
}

#[wasm_bindgen]
pub fn list_devices() {
    jobs::schedule(devices::list);
}
