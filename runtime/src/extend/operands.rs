//! What an operator's own code is given.

use std::ops::Deref;

use placewise_program::region::{Body, Region, Slot};
use placewise_program::tensor::Shape;
use placewise_providers::contract::{Buffers, Span};

use crate::tensor::{elements, elements_mut};
use crate::{DType, Element, Result};

/// The types and shapes of one use of an [`Operator`](crate::Operator). All are dense and row-major.
///
/// Methods that take a position panic if there is no such input or output.
#[derive(Clone, Debug)]
pub struct Operands {
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
}

#[derive(Clone, Debug)]
struct Operand {
    dtype: DType,
    shape: Shape,
    /// Its position among the region's inputs or outputs. An operator may be given one value twice.
    buffer: usize,
}

impl Operands {
    pub(super) fn of(region: &Region) -> Self {
        let mut inputs = Vec::new();
        if let Body::Single { operands, .. } = &region.body {
            for access in operands {
                if let Slot::Input(position) = access.slot {
                    let shape = access.view.shape.clone();
                    inputs.push(Operand {
                        dtype: access.dtype,
                        shape,
                        buffer: position as usize,
                    });
                }
            }
        }
        let outputs = region.outputs.iter().enumerate().map(|(buffer, &output)| {
            let value = &region.graph[output];
            Operand {
                dtype: value.dtype,
                shape: value.shape.clone(),
                buffer,
            }
        });
        Self {
            inputs,
            outputs: outputs.collect(),
        }
    }

    /// The number of inputs.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The number of outputs.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// The type of an input's elements.
    pub fn input_dtype(&self, position: usize) -> DType {
        self.inputs[position].dtype
    }

    /// An input's size along each axis.
    pub fn input_shape(&self, position: usize) -> &[usize] {
        &self.inputs[position].shape
    }

    /// The type of an output's elements.
    pub fn output_dtype(&self, position: usize) -> DType {
        self.outputs[position].dtype
    }

    /// An output's size along each axis.
    pub fn output_shape(&self, position: usize) -> &[usize] {
        &self.outputs[position].shape
    }

    fn input_span(&self, buffers: &Buffers<'_>, position: usize) -> Span {
        buffers.inputs[self.inputs[position].buffer]
    }
}

/// [`Operands`] with their elements, in the host's memory. The outputs are zeros at first.
#[derive(Debug)]
pub struct HostOperands<'a> {
    shapes: &'a Operands,
    buffers: Buffers<'a>,
}

impl<'a> HostOperands<'a> {
    /// # Safety
    ///
    /// The buffers are the region's, in host memory that is valid for `'a`, and nothing else touches the outputs.
    pub(super) unsafe fn new(shapes: &'a Operands, buffers: Buffers<'a>) -> Self {
        for output in buffers.outputs.iter().filter(|output| output.bytes > 0) {
            // SAFETY: the caller's promise. Safe code must not be shown memory that was never written.
            unsafe { output.pointer().write_bytes(0, output.bytes) };
        }
        Self { shapes, buffers }
    }

    /// An input's elements, which must have the type `T`.
    pub fn input<T: Element>(&self, position: usize) -> Result<&'a [T]> {
        elements(self.input_dtype(position), self.input_bytes(position))
    }

    /// An input's bytes.
    pub fn input_bytes(&self, position: usize) -> &'a [u8] {
        // SAFETY: the promise made to `new`, and nothing writes an input while its region runs.
        unsafe { self.input_span(&self.buffers, position).as_slice() }
    }

    /// An output's elements, which must have the type `T`.
    pub fn output<T: Element>(&mut self, position: usize) -> Result<&mut [T]> {
        let dtype = self.output_dtype(position);
        // SAFETY: the promise made to `new`, and `self` is borrowed exclusively.
        elements_mut(dtype, unsafe { self.buffers.outputs[position].as_mut_slice() })
    }

    /// The bytes of an output of any type but `bool`.
    pub fn output_bytes(&mut self, position: usize) -> Result<&mut [u8]> {
        if self.output_dtype(position) == DType::Bool {
            return Err(crate::Error::input(
                "a bool output is written as bools, not as bytes",
            ));
        }
        // SAFETY: as for `output`.
        Ok(unsafe { self.buffers.outputs[position].as_mut_slice() })
    }
}

impl Deref for HostOperands<'_> {
    type Target = Operands;

    fn deref(&self) -> &Operands {
        self.shapes
    }
}

/// [`Operands`] with their addresses in a device's memory: for CUDA, each a `CUdeviceptr`.
///
/// Queue the work on the engine's [stream](crate::Cuda::stream), and write every byte of the outputs.
#[derive(Debug)]
pub struct DeviceOperands<'a> {
    pub(super) shapes: &'a Operands,
    pub(super) buffers: Buffers<'a>,
}

impl DeviceOperands<'_> {
    /// Where an input lies.
    pub fn input_address(&self, position: usize) -> u64 {
        self.input_span(&self.buffers, position).address() as u64
    }

    /// Where an output goes.
    pub fn output_address(&self, position: usize) -> u64 {
        self.buffers.outputs[position].address() as u64
    }
}

impl Deref for DeviceOperands<'_> {
    type Target = Operands;

    fn deref(&self) -> &Operands {
        self.shapes
    }
}
