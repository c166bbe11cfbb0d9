//! Recipes: the launches and library calls that run a region. Making one needs no driver, and both an offer and its
//! executable come from it, so they cannot disagree.

mod algorithm;
mod attention;
mod channelwise;
mod convolution;
mod cublaslt;
mod cudnn;
mod epilogue;
mod flash;
mod fused;
mod launch;
mod matmul;
mod matvec;
mod mma;
mod mma_tiling;
mod ordering;
mod packing;
mod panel;
mod quantized;
mod streaming;
mod tiling;
mod tma;
mod variant;
mod weights;

use placewise_cost_model::Work;
use placewise_program::graph::{Layout, Primitive, ValueId};
use placewise_program::region::{Access, Body, Location, Parts, Region, Slot};
use placewise_program::tensor::{DType, Tensor, View};
use smallvec::SmallVec;

pub use algorithm::Algorithm;
pub use launch::{Launch, MOST_WORDS};
pub use streaming::{CHUNK_BYTES, MAPPED_BYTES, Streamed, Streaming};
pub use tiling::MOST_SPLIT_TILES;
pub use variant::{Choice, Variant};

use super::api::Operands;
use super::api::cublaslt::Gemm;
use super::api::cudnn::Convolution;
use super::weights::PackedWeight;
use crate::contract::{Span, Unsupported};

type Outcome<T = ()> = Result<T, Unsupported>;

#[derive(Debug, Default)]
pub struct Recipe {
    pub steps: Vec<Step>,
    /// One for each step.
    pub work: SmallVec<[Work; 2]>,
    pub scratch_bytes: usize,
    /// What each [`Buffer::Packed`] holds.
    pub weights: Vec<PackedWeight>,
    /// Set if it reads and writes the host's memory.
    pub streaming: Option<Streaming>,
    /// See [`Offer::is_in_place`](crate::contract::Offer::is_in_place).
    pub is_in_place: bool,
}

#[derive(Debug)]
pub enum Step {
    Launch(Launch),
    Gemm(Gemm, Operands<Place>),
    Convolution(Box<Convolution>, Operands<Place>),
}

/// Memory whose address is known only when the region runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    Input(u32),
    Output(u32),
    Scratch,
    /// This position of [`Recipe::weights`].
    Packed(u32),
    /// The word that the first index out of range claims.
    Claim,
    /// Where that index is then recorded.
    Record,
    /// The device's counters of blocks that have finished their part of a tile. They are zero between kernels.
    Arrivals,
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub buffer: Buffer,
    /// In bytes.
    pub offset: usize,
}

impl From<Buffer> for Place {
    fn from(buffer: Buffer) -> Self {
        Self { buffer, offset: 0 }
    }
}

/// Adds steps to a recipe. Each sibling module adds the methods for one kind of work.
#[derive(Default)]
struct Builder {
    recipe: Recipe,
    /// What each [`Slot::Input`] is. Temporaries follow the region's own inputs.
    inputs: SmallVec<[Place; 8]>,
    outputs: SmallVec<[Place; 2]>,
    /// Where [`Slot::Accumulator`] is, once it has been written to memory.
    accumulator: Option<Place>,
    /// The contents of each of the region's inputs that is a constant.
    constants: SmallVec<[Option<Tensor>; 4]>,
    multiplier: Multiplier,
    choice: Choice,
    tf32: bool,
}

/// What runs a recipe's matmuls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Multiplier {
    /// The generated kernel that uses multiply-adds.
    #[default]
    Tiled,
    /// The generated kernel that uses tensor cores.
    Mma,
    CublasLt,
}

fn unsupported<T>(reason: &'static str) -> Outcome<T> {
    Err(Unsupported(reason.into()))
}

impl Builder {
    fn new(region: &Region, choice: Choice, tf32: bool) -> Self {
        let inputs = (0..region.inputs.len() as u32)
            .map(|at| Buffer::Input(at).into())
            .collect();
        let outputs = (0..region.outputs.len() as u32)
            .map(|at| Buffer::Output(at).into())
            .collect();
        Self {
            inputs,
            outputs,
            constants: region
                .inputs
                .iter()
                .map(|&input| region.graph[input].constant().cloned())
                .collect(),
            choice,
            tf32,
            ..Self::default()
        }
    }

    fn push(&mut self, step: Step, work: Work) {
        self.recipe.steps.push(step);
        self.recipe.work.push(work);
    }

    fn scratch(&mut self, bytes: usize) -> Place {
        let offset = self.recipe.scratch_bytes;
        let end = offset
            .saturating_add(bytes)
            .checked_next_multiple_of(Span::ALIGNMENT);
        self.recipe.scratch_bytes = end.unwrap_or(usize::MAX);
        Place {
            buffer: Buffer::Scratch,
            offset,
        }
    }

    /// A dense tensor in the scratch.
    fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Access {
        let view = View::dense(shape);
        let place = self.scratch(view.len() * dtype.size());
        self.inputs.push(place);
        Access {
            slot: Slot::Input(self.inputs.len() as u32 - 1),
            dtype,
            view,
        }
    }

    /// Of an access's first element.
    fn place(&self, access: &Access) -> Place {
        let start = match access.slot {
            Slot::Input(position) => self.inputs[position as usize],
            Slot::Output(position) => self.outputs[position as usize],
            // An accumulator that a template holds is never addressed.
            Slot::Accumulator => self.accumulator.unwrap_or(Buffer::Scratch.into()),
        };
        Place {
            offset: start.offset + access.view.offset * access.dtype.size(),
            ..start
        }
    }

    /// Whether an access is of a weight, which no earlier kernel writes.
    fn is_weight(&self, access: &Access) -> bool {
        matches!(self.place(access).buffer, Buffer::Input(position) if self.constants[position as usize].is_some())
    }

    fn body(&mut self, region: &Region) -> Outcome {
        match &region.body {
            Body::Fused(kernel) => self.fused(kernel),
            Body::Concat(copies) => copies.iter().try_for_each(|copy| self.fused(copy)),
            Body::MatMul { matmul, epilogue } => self.matmul(matmul, epilogue.as_ref()),
            Body::Conv { conv, epilogue } => self.convolution(conv, epilogue.as_ref()),
            Body::Attention(attention) => self.attention_in_parts(attention),
            Body::QuantizedMatMul { matmul, epilogue } => {
                let matmul = self.dequantized(matmul)?;
                self.matmul(&matmul, epilogue.as_ref())
            }
            Body::SoftmaxAttention(_) => unsupported("it runs only in parts"),
            Body::Single { primitive, operands } => match primitive {
                Primitive::Scan => self.scan(&operands[0]),
                Primitive::Pool {
                    window,
                    op,
                    layout: Layout::ChannelsLast,
                } => self.pool_channels_last(&operands[0], window, *op),
                Primitive::Pool { window, op, .. } => self.pool(&operands[0], window, *op),
                Primitive::ArgSort { count, descending } => self.arg_sort(&operands[0], *count, *descending),
                Primitive::Scatter { base, axes, combine } => {
                    self.recipe.is_in_place = region.is_in_place;
                    self.scatter(
                        operands,
                        base,
                        axes,
                        *combine,
                        region.graph[region.nodes[0]].source,
                    )
                }
                _ => unsupported("only its owner can run an opaque operator"),
            },
        }
    }

    /// Runs plain parts in turn: the main one by `algorithm`, and the others by generated kernels.
    fn parts(&mut self, parts: &Parts, algorithm: Algorithm) -> Outcome {
        let between = self.scratch(parts.scratch_bytes);
        let place = |location: &Location| match *location {
            Location::Input(position) => Buffer::Input(position).into(),
            Location::Output(position) => Buffer::Output(position).into(),
            Location::Scratch { offset, .. } => Place {
                offset: between.offset + offset,
                ..between
            },
        };
        let main = parts.main();
        for (position, part) in parts.parts.iter().enumerate() {
            self.inputs = part.inputs.iter().map(place).collect();
            self.outputs = part.outputs.iter().map(place).collect();
            let algorithm = if position == main {
                algorithm
            } else {
                Algorithm::Kernel
            };
            algorithm.add_steps(self, &part.region)?;
        }
        Ok(())
    }

    /// One kernel for each primitive, with the values between them in the scratch.
    fn operations(&mut self, region: &Region) -> Outcome {
        let inputs = region.inputs.iter().copied().zip(self.inputs.iter().copied());
        let outputs = region.outputs.iter().copied().zip(self.outputs.iter().copied());
        let mut places: Vec<(ValueId, Place)> = inputs.chain(outputs).collect();
        let find = |places: &[(ValueId, Place)], value| {
            places
                .iter()
                .find_map(|&(known, place)| (known == value).then_some(place))
        };
        for operation in region.operations() {
            let inputs: Option<_> = operation
                .inputs
                .iter()
                .map(|&value| find(&places, value))
                .collect();
            self.inputs = inputs.map_or_else(|| unsupported("an operand exists only in fused code"), Ok)?;
            self.outputs.clear();
            for &value in &operation.outputs {
                let place = find(&places, value).unwrap_or_else(|| self.scratch(region.graph[value].bytes()));
                places.push((value, place));
                self.outputs.push(place);
            }
            self.body(&operation)?;
        }
        Ok(())
    }
}

/// All of output 0.
fn output(dtype: DType, shape: &[usize]) -> Access {
    Access {
        slot: Slot::Output(0),
        dtype,
        view: View::dense(shape),
    }
}

fn distinct_bytes(access: &Access) -> usize {
    access.view.distinct_len() * access.dtype.size()
}
