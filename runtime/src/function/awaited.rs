//! Calls and reads that can be awaited, on any executor. Each waits for its device on a thread of its own.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread;

use super::{Call, Function, Outputs};
use crate::error::{Error, ErrorKind, Result};
use crate::execute::Cancellation;
use crate::sync::lock;
use crate::tensor::Tensor;

/// Work that has started, as a future of its result. Dropping it cancels a call at its next step.
#[must_use = "dropping it cancels the call"]
pub struct Pending<T> {
    slot: Arc<Mutex<Slot<T>>>,
    cancellation: Cancellation,
}

struct Slot<T> {
    /// A panic in an embedder's closure is passed on to whoever awaits it.
    outcome: Option<thread::Result<Result<T>>>,
    waker: Option<Waker>,
}

impl<T: Send + 'static> Pending<T> {
    fn start(work: impl FnOnce(&Cancellation) -> Result<T> + Send + 'static) -> Self {
        let slot = Arc::new(Mutex::new(Slot {
            outcome: None,
            waker: None,
        }));
        let pending = Self {
            slot: slot.clone(),
            cancellation: Cancellation::new(),
        };
        let cancellation = pending.cancellation.clone();
        let started = thread::Builder::new()
            .name("placewise-call".into())
            .spawn(move || {
                let outcome = catch_unwind(AssertUnwindSafe(|| work(&cancellation)));
                let waker = {
                    let mut slot = lock(&slot);
                    slot.outcome = Some(outcome);
                    slot.waker.take()
                };
                if let Some(waker) = waker {
                    waker.wake();
                }
            });
        if let Err(cause) = started {
            let error = Error::new(
                ErrorKind::OutOfMemory,
                format_args!("no thread could be started: {cause}"),
            );
            lock(&pending.slot).outcome = Some(Ok(Err(error)));
        }
        pending
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let mut slot = lock(&self.slot);
        let Some(outcome) = slot.outcome.take() else {
            slot.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pending").finish_non_exhaustive()
    }
}

impl Function {
    /// Starts [`run`](Self::run) and returns at once. The inputs are shared, since the call may outlive its caller.
    pub fn run_async(&self, inputs: impl IntoIterator<Item = impl Into<Arc<Tensor>>>) -> Pending<Outputs> {
        self.run_async_with(inputs, |call| call)
    }

    /// The same with options, such as `|call| call.keep("y")`.
    pub fn run_async_with(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Arc<Tensor>>>,
        options: impl FnOnce(Call<'_>) -> Call<'_> + Send + 'static,
    ) -> Pending<Outputs> {
        let function = self.clone();
        let inputs: Vec<Arc<Tensor>> = inputs.into_iter().map(Into::into).collect();
        Pending::start(move |cancellation| {
            let mut call = function.call().cancellation(cancellation);
            for (position, input) in inputs.iter().enumerate() {
                call = call.input(position, &**input);
            }
            options(call).run()
        })
    }
}

impl Tensor {
    /// Starts to fetch its elements from a device, and returns at once. Reading them afterwards does not block.
    pub fn read_back(self: &Arc<Self>) -> Pending<()> {
        let tensor = self.clone();
        Pending::start(move |_| tensor.as_bytes().map(drop))
    }
}
