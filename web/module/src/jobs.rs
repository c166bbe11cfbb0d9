//! Runs the engine, which waits by blocking, in a browser, which must not block.
//!
//! JavaScript Promise Integration suspends the module's stack at a wait, and resumes it when a promise has settled. That
//! needs an export and an import with no JavaScript between them and the module, so both bypass wasm-bindgen. The
//! package runs one job at a time.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use wasm_bindgen::prelude::*;

use crate::failure::Result;

type Job = Box<dyn FnOnce() -> Result<JsValue>>;

thread_local! {
    static JOB: Cell<Option<Job>> = const { Cell::new(None) };
    static OUTCOME: Cell<Option<Result<JsValue>>> = const { Cell::new(None) };
}

#[link(wasm_import_module = "./suspension.js")]
unsafe extern "C" {
    /// Returns when [`wake`] has been called.
    safe fn suspend();
}

#[wasm_bindgen(raw_module = "./suspension.js")]
extern "C" {
    fn wake();
    #[wasm_bindgen(js_name = wakeSoon)]
    fn wake_soon(pauses: u32);
    #[wasm_bindgen(js_name = canSuspend)]
    pub fn can_suspend() -> bool;
}

#[wasm_bindgen(raw_module = "./errors.js")]
extern "C" {
    #[wasm_bindgen(js_name = notePanic)]
    fn note_panic(message: &str);
}

#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| note_panic(&panic.to_string())));
}

#[wasm_bindgen]
pub fn raw_exports() -> JsValue {
    wasm_bindgen::exports()
}

pub fn schedule(job: impl FnOnce() -> Result<JsValue> + 'static) {
    JOB.set(Some(Box::new(job)));
}

#[unsafe(no_mangle)]
pub extern "C" fn run_job() {
    OUTCOME.set(JOB.take().map(|job| job()));
}

#[wasm_bindgen]
pub fn take_outcome() -> Result<JsValue, JsValue> {
    OUTCOME
        .take()
        .unwrap_or(Ok(JsValue::UNDEFINED))
        .map_err(JsValue::from)
}

struct Resume;

impl Wake for Resume {
    fn wake(self: Arc<Self>) {
        wake();
    }
}

pub fn block_on(mut future: Pin<&mut dyn Future<Output = ()>>) {
    let waker = Waker::from(Arc::new(Resume));
    while future
        .as_mut()
        .poll(&mut Context::from_waker(&waker))
        .is_pending()
    {
        suspend();
    }
}

pub fn wait_for<T>(future: impl Future<Output = T>) -> T {
    let mut output = None;
    block_on(std::pin::pin!(async { output = Some(future.await) }));
    output.expect("the future has ended")
}

/// Lets the event loop take a turn, if the browser can suspend.
pub fn pause(pauses: u32) -> bool {
    if can_suspend() {
        wake_soon(pauses);
        suspend();
    }
    can_suspend()
}
