//! A recipe with its kernels loaded and its library calls described.

use std::sync::Arc;

use super::api::cublaslt::{GemmAddresses, PreparedGemm};
use super::api::cudnn::PreparedConvolution;
use super::device::Started;
use super::kernels::{Function, Kernels};
use super::queue::CudaQueue;
use super::recipe::{Buffer, GemmPlaces, Launch, Place, Step};
use crate::contract::{Buffers, Executable, Fault, Queue, own_queue};

/// Clones share the steps, so that a graph can keep alive what it has recorded.
#[derive(Clone)]
pub struct Steps {
    pub bound: Arc<[Bound]>,
    /// The libraries that the steps call live here.
    _started: Arc<Started>,
}

pub enum Bound {
    Launch(Arc<Function>, Launch),
    Gemm(Arc<PreparedGemm>, GemmPlaces),
    Convolution(PreparedConvolution, [Place; 4]),
}

impl Steps {
    pub fn new(started: &Arc<Started>, kernels: &Kernels, steps: Vec<Step>) -> Result<Self, Fault> {
        let bind = |step| {
            Ok(match step {
                Step::Launch(launch) => Bound::Launch(kernels.function(&started.context, &launch)?, launch),
                Step::Gemm(gemm, places) => Bound::Gemm(started.cublaslt()?.prepare(&gemm)?, places),
                Step::Convolution(convolution, places) => {
                    Bound::Convolution(started.cudnn()?.prepare(&convolution)?, places)
                }
            })
        };
        Ok(Self {
            bound: steps.into_iter().map(bind).collect::<Result<_, Fault>>()?,
            _started: started.clone(),
        })
    }
}

impl Bound {
    /// # Safety
    ///
    /// The context is current, and each buffer's address is one that the device can use until the queue's wait.
    pub unsafe fn run(&self, queue: &CudaQueue, address: impl Fn(Buffer) -> usize) -> Result<(), Fault> {
        let (stream, at) = (queue.stream(), |place: Place| {
            address(place.buffer) + place.offset
        });
        // SAFETY: the caller's promise, and the recipe keeps each step inside its buffers.
        unsafe {
            match self {
                Self::Launch(function, launch) => function.launch(launch, 0..launch.blocks, &address, stream),
                Self::Gemm(gemm, places) => {
                    let addresses = GemmAddresses {
                        left: at(places.left),
                        right: at(places.right),
                        bias: places.bias.map(at),
                        addend: places.addend.map(at),
                        result: at(places.result),
                        workspace: at(places.workspace),
                    };
                    queue.started.cublaslt()?.run(gemm, addresses, stream)
                }
                Self::Convolution(convolution, places) => {
                    queue.started.cudnn()?.run(convolution, places.map(at), stream)
                }
            }
        }
    }
}

// SAFETY: it touches only the buffers that it is given, and writes every byte of its outputs.
unsafe impl Executable for Steps {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let queue = own_queue::<CudaQueue>(queue)?;
        queue.started.context.enter()?;
        queue.keep_if_recording(self);
        let addresses = queue.addresses(buffers);
        // SAFETY: the caller's promise.
        self.bound
            .iter()
            .try_for_each(|step| unsafe { step.run(queue, |buffer| addresses.span(buffer).address()) })
    }
}
