//! A model that ONNX Runtime has loaded. Many threads may run it at once, on buffers that are not copied.

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use ort::memory::MemoryInfo;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use ort::{AsPointer, ortsys};
use placewise_program::tensor::{DType, Tensor};
use smallvec::SmallVec;

use super::export::Term;
use super::library::Library;
use super::value::Value;
use super::{ExecutionProvider, Optimization};
use crate::contract::Span;

/// What every session of one device is made with.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub library: &'static Library,
    pub target: ExecutionProvider,
    pub threads: usize,
    pub optimization: Optimization,
}

/// Whose threads a session works with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pool {
    /// The library's, if they are as many as was asked. They sleep between operators.
    Shared,
    /// Its own, which spin between operators and sleep between runs.
    Own,
}

pub(super) struct Session {
    pub inner: ort::session::Session,
    inputs: Vec<CString>,
    outputs: Vec<CString>,
    host: MemoryInfo<'static>,
    /// For an execution provider that cannot run one session on two threads.
    turn: Option<Mutex<()>>,
    /// The session may point into these, so they are dropped after it.
    _weights: Vec<(Value, Tensor)>,
}

impl Session {
    /// Fails, and does not fall back to ONNX Runtime's CPU kernels, if the execution provider cannot take all of it.
    pub fn load(
        settings: Settings,
        pool: Pool,
        model: &[u8],
        weights: &[(Term, Tensor)],
    ) -> ort::Result<Self> {
        let host = MemoryInfo::default();
        let mut lent = Vec::with_capacity(weights.len());
        let mut builder = settings.builder(pool)?;
        for (term, tensor) in weights {
            // SAFETY: the tensor is kept beside the value, and never changes.
            let value = unsafe { Value::over(&host, Span::of(tensor.bytes()), term.dtype, &term.shape) }?;
            let name = CString::new(term.name())?;
            ortsys![unsafe AddExternalInitializers(builder.ptr_mut(), &name.as_ptr(), &value.pointer(), 1)?];
            lent.push((value, tensor.clone()));
        }
        let inner = builder.commit_from_memory(model)?;
        let names = |outlets: &[ort::value::Outlet]| -> Result<_, std::ffi::NulError> {
            outlets.iter().map(|outlet| CString::new(outlet.name())).collect()
        };
        let (inputs, outputs) = (names(inner.inputs())?, names(inner.outputs())?);
        let turn = (settings.target != ExecutionProvider::Cpu).then(Mutex::default);
        Ok(Self {
            inner,
            inputs,
            outputs,
            host,
            turn,
            _weights: lent,
        })
    }

    /// # Safety
    ///
    /// As for [`Value::over`].
    pub unsafe fn lend(&self, span: Span, dtype: DType, shape: &[usize]) -> ort::Result<Option<Value>> {
        // SAFETY: the caller's promise.
        unsafe { Value::over(&self.host, span, dtype, shape) }.map(Some)
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// Takes values in the model's order. An output that is `None` is allocated by ONNX Runtime.
    pub fn run(&self, inputs: &[Option<Value>], outputs: &mut [Option<Value>]) -> ort::Result<()> {
        if (inputs.len(), outputs.len()) != (self.inputs.len(), self.outputs.len()) {
            return Err(ort::Error::new(
                "the values are not those that the model declares",
            ));
        }
        let pointers = |names: &[CString]| -> SmallVec<[*const c_char; 8]> {
            names.iter().map(|name| name.as_ptr()).collect()
        };
        let _turn = self
            .turn
            .as_ref()
            .map(|turn| turn.lock().unwrap_or_else(PoisonError::into_inner));
        // The `ort` crate's own call wants the session to itself, and allocates for each value.
        ortsys![unsafe Run(
            self.inner.ptr().cast_mut(),
            ptr::null(),
            pointers(&self.inputs).as_ptr(),
            inputs.as_ptr().cast(),
            inputs.len(),
            pointers(&self.outputs).as_ptr(),
            outputs.len(),
            outputs.as_mut_ptr().cast(),
        )?];
        Ok(())
    }
}

impl Settings {
    fn builder(self, pool: Pool) -> ort::Result<SessionBuilder> {
        let level = match self.optimization {
            // OpenVINO does better on the operators as they were written than on ONNX Runtime's fusions of them.
            _ if self.target == ExecutionProvider::OpenVino => GraphOptimizationLevel::Disable,
            Optimization::None => GraphOptimizationLevel::Disable,
            Optimization::Basic => GraphOptimizationLevel::Level1,
            Optimization::Full => GraphOptimizationLevel::All,
        };
        let mut builder = SessionBuilder::new(&self.library.environment)?.with_optimization_level(level)?;
        if self.target != ExecutionProvider::Cpu {
            builder = builder.with_disable_cpu_fallback()?.with_memory_pattern(false)?;
        } else if pool == Pool::Own || self.threads != self.library.shared_threads {
            builder = builder
                .with_independent_thread_pool()?
                .with_intra_threads(self.threads)?
                .with_config_entry("session.force_spinning_stop", "1")?;
        }
        self.target.register(&mut builder, self.threads)?;
        Ok(builder)
    }
}

/// ONNX Runtime's message on one line.
pub(super) fn describe(error: &ort::Error) -> String {
    error.message().split_whitespace().collect::<Vec<_>>().join(" ")
}
