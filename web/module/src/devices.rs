//! An engine with the browser's devices.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use js_sys::{Function, Promise};
use placewise::provider::Fault;
use placewise::{DeviceStatus, Engine, EngineBuilder};
use placewise_webgl::WebglProvider;
use placewise_wgpu::{Handles, WgpuOptions, WgpuProvider, api};
use serde_json::json;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::failure::Result;
use crate::jobs;

#[wasm_bindgen(raw_module = "./gpu.js")]
extern "C" {
    /// Gives the lent device, or else the package's own.
    #[wasm_bindgen(js_name = openGpu)]
    fn open_gpu(lent: &JsValue) -> Promise;
    /// Makes `navigator.gpu` lead to this device, until the result is called.
    #[wasm_bindgen(js_name = standInForGpu)]
    fn stand_in_for_gpu(device: &JsValue) -> Function;
}

#[wasm_bindgen(raw_module = "./clock.js")]
extern "C" {
    #[wasm_bindgen(js_name = clockResolutionMs)]
    fn clock_resolution_ms() -> f64;
}

thread_local! {
    /// A page may have only a few WebGL contexts, so all its engines share one.
    static WEBGL: RefCell<Option<Arc<WebglProvider>>> = const { RefCell::new(None) };
}

/// `lent` is the page's `GPUDevice`, or undefined.
pub fn engine(lent: JsValue) -> EngineBuilder {
    let options = WgpuOptions {
        is_open: !lent.is_undefined(),
        open: Arc::new(move || open_webgpu(&lent)),
        block_on: jobs::block_on,
    };
    let webgl = WEBGL.with_borrow_mut(|shared| {
        shared.take_if(|provider| provider.is_lost());
        shared
            .get_or_insert_with(|| Arc::new(WebglProvider::new(jobs::pause)))
            .clone()
    });
    Engine::builder()
        .device_provider(Arc::new(WgpuProvider::new(options)))
        .device_provider(webgl)
        .threads(1)
        .tiering(false)
        .allow_fallback(true)
        .clock_resolution(Duration::from_secs_f64(clock_resolution_ms() / 1e3))
}

fn open_webgpu(lent: &JsValue) -> Result<Handles, Fault> {
    let unavailable = |cause: String| Fault::Unavailable {
        setup: None,
        cause,
        remedy: "use the device `webgl` or `cpu`, or a browser with WebGPU on a page served over HTTPS"
            .into(),
    };
    if !jobs::can_suspend() {
        return Err(unavailable(
            "this browser lacks WebAssembly's JavaScript Promise Integration".into(),
        ));
    }
    let device = jobs::wait_for(JsFuture::from(open_gpu(lent)));
    let device =
        device.map_err(|error| unavailable(error.unchecked_into::<js_sys::Error>().message().into()))?;
    // wgpu cannot adopt a `GPUDevice`. It reads `navigator.gpu` once, here, so no other code sees the stand-in.
    let restore = stand_in_for_gpu(&device);
    let instance = api::Instance::new(api::InstanceDescriptor::new_without_display_handle());
    _ = restore.call0(&JsValue::UNDEFINED);
    let adapter = jobs::wait_for(instance.request_adapter(&api::RequestAdapterOptions::default()));
    let adapter = adapter.map_err(|error| unavailable(error.to_string()))?;
    jobs::wait_for(adapter.request_device(&api::DeviceDescriptor::default()))
        .map_err(|error| unavailable(error.to_string()))
}

/// The package's name for one of the engine's devices, such as `webgpu` for `wgpu:0`.
pub fn public_name(name: &str) -> &str {
    match name.trim_end_matches(":0") {
        "wgpu" => "webgpu",
        other => other,
    }
}

/// As JSON.
pub fn list() -> Result<JsValue> {
    let statuses = engine(JsValue::UNDEFINED).build()?.devices();
    let described = |DeviceStatus {
                         name, info, missing, ..
                     }: &DeviceStatus| {
        json!({
            "name": public_name(name),
            "available": info.is_some(),
            "hardware": info.as_ref().map(|info| &info.hardware),
            "software": info.as_ref().is_some_and(|info| info.is_software),
            "cause": missing.first().filter(|_| info.is_none()).map(|missing| &missing.cause),
        })
    };
    let own = statuses.iter().filter(|status| !status.name.starts_with("ort"));
    Ok(json!(own.map(described).collect::<Vec<_>>()).to_string().into())
}
