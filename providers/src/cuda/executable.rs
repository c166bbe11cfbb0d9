//! A recipe with its kernels loaded and its library calls described.

use std::sync::Arc;

use super::api::Operands;
use super::api::cublaslt::PreparedGemm;
use super::api::cudnn::PreparedConvolution;
use super::context::DeviceMemory;
use super::device::Started;
use super::kernels::{Function, Kernels};
use super::queue::CudaQueue;
use super::recipe::{Buffer, Launch, Place, Recipe, Step};
use crate::contract::{Allocation, Buffers, Executable, Fault, Queue, own_queue};

/// Clones share the steps, so that a graph can keep alive what it has recorded.
#[derive(Clone)]
pub struct Steps {
    pub bound: Arc<[Bound]>,
    weights: Arc<[Arc<DeviceMemory>]>,
    /// The libraries that the steps call live here.
    _started: Arc<Started>,
}

pub enum Bound {
    Launch(Arc<Function>, Launch),
    Gemm(Arc<PreparedGemm>, Operands<Place>),
    Convolution(PreparedConvolution, Operands<Place>),
}

impl Steps {
    pub fn new(started: &Arc<Started>, kernels: &Kernels, recipe: &mut Recipe) -> Result<Self, Fault> {
        let bind = |step| {
            Ok(match step {
                Step::Launch(launch) => Bound::Launch(kernels.function(&started.context, &launch)?, launch),
                Step::Gemm(gemm, places) => Bound::Gemm(started.cublaslt()?.prepare(&gemm)?, places),
                Step::Convolution(convolution, places) => {
                    Bound::Convolution(started.cudnn()?.prepare(&convolution)?, places)
                }
            })
        };
        let pack = |weight| started.weights.get(&started.context, weight);
        Ok(Self {
            bound: recipe.steps.drain(..).map(bind).collect::<Result<_, Fault>>()?,
            weights: recipe.weights.iter().map(pack).collect::<Result<_, Fault>>()?,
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
                Self::Gemm(gemm, places) => queue.started.cublaslt()?.run(gemm, places.map(at), stream),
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
        let address = |buffer| match buffer {
            Buffer::Packed(position) => self.weights[position as usize].span().address(),
            _ => addresses.span(buffer).address(),
        };
        for step in self.bound.iter() {
            // SAFETY: the caller's promise, and a packed weight is not freed before the stream is idle.
            unsafe { step.run(queue, address)? };
        }
        Ok(())
    }
}
