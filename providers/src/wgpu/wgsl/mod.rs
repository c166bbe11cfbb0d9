//! Turns a region into WGSL dispatches. Nothing here touches a device.

mod kernel;
pub mod library;
mod matmul;
mod ordered;
mod rows;
mod shader;
mod tiles;
mod values;
mod windows;

use placewise_cost_model::Work;
use placewise_program::graph::Primitive;
use placewise_program::region::{Access, Body, Location, Parts, Region, Slot};
use placewise_program::tensor::{DType, View};

pub use shader::{GROUPS_IN_A_ROW, Launch, Place, THREADS};

use crate::contract::{Span, Unsupported};
use crate::gpu::copy_kernel;
use ordered::Scatter;
use shader::{Shader, Slots};

/// How a region's matmuls are worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// In tiles that share their factors: for large matmuls of 32-bit types.
    Tiled,
    /// Each element of the result on its own.
    Direct,
}

impl Method {
    pub fn all_for(body: &Body) -> &'static [Self] {
        match body {
            Body::Fused(_) | Body::Concat(_) | Body::Single { .. } => &[Self::Direct],
            _ => &[Self::Tiled, Self::Direct],
        }
    }

    /// The name of its offer.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tiled => "tiled",
            Self::Direct => "direct",
        }
    }
}

/// The dispatches that run a region, in order.
#[derive(Debug)]
pub struct Recipe {
    pub launches: Vec<Launch>,
    pub scratch_bytes: usize,
    method: Method,
    slots: Slots,
}

impl Recipe {
    pub fn new(region: &Region, method: Method) -> Result<Self, Unsupported> {
        let mut recipe = Self::empty(method, region.inputs.len(), region.outputs.len());
        let Some(parts) = Parts::of(region, Span::ALIGNMENT) else {
            recipe.body(region)?;
            return Ok(recipe);
        };
        recipe.scratch_bytes = parts.scratch_bytes;
        let place = |location: &Location| match *location {
            Location::Input(position) => Place::Input(position),
            Location::Output(position) => Place::Output(position),
            Location::Scratch { offset, bytes } => Place::Scratch { offset, bytes },
        };
        for part in &parts.parts {
            recipe.slots.inputs = part.inputs.iter().map(place).collect();
            recipe.slots.outputs = part.outputs.iter().map(place).collect();
            let has_method = Method::all_for(&part.region.body).contains(&method);
            recipe.method = if has_method { method } else { Method::Direct };
            recipe.body(&part.region)?;
        }
        Ok(recipe)
    }

    fn empty(method: Method, inputs: usize, outputs: usize) -> Self {
        Self {
            launches: Vec::new(),
            scratch_bytes: 0,
            method,
            slots: Slots {
                inputs: (0..inputs as u32).map(Place::Input).collect(),
                outputs: (0..outputs as u32).map(Place::Output).collect(),
                accumulator: Place::Scratch { offset: 0, bytes: 0 },
            },
        }
    }

    /// For a region of plain primitives.
    fn body(&mut self, region: &Region) -> Result<(), Unsupported> {
        match &region.body {
            Body::Fused(kernel) => self.kernel(kernel),
            Body::Concat(copies) => copies.iter().try_for_each(|copy| self.kernel(copy)),
            Body::MatMul { matmul, epilogue } => self.matmul(matmul, epilogue.as_ref()),
            Body::Conv { conv, epilogue } => self.convolution(conv, epilogue.as_ref()),
            Body::Attention(attention) => self.attention(attention),
            Body::QuantizedMatMul { .. } | Body::SoftmaxAttention(_) => {
                Err(Unsupported("it runs only in parts".into()))
            }
            Body::Single { primitive, operands } => self.single(region, primitive, operands),
        }
    }

    fn single(
        &mut self,
        region: &Region,
        primitive: &Primitive,
        operands: &[Access],
    ) -> Result<(), Unsupported> {
        match primitive {
            Primitive::Scan => self.scan(&operands[0]),
            Primitive::Pool { window, op, .. } => self.pool(*op, &operands[0], window),
            Primitive::ArgSort { count, descending } => self.sort(&operands[0], *count, *descending),
            Primitive::Scatter { base, axes, combine } => self.scatter(&Scatter {
                operands,
                base,
                axes,
                combine: *combine,
                blamed: region.sources()[0],
            }),
            _ => Err(Unsupported("only its owner can run an opaque operator".into())),
        }
    }

    fn shader(&self) -> Shader {
        Shader::new(self.slots.clone())
    }

    fn scratch(&mut self, bytes: usize) -> Place {
        let offset = self.scratch_bytes.next_multiple_of(Span::ALIGNMENT);
        self.scratch_bytes = offset + bytes;
        Place::Scratch { offset, bytes }
    }

    /// Adds a shader whose threads each run through its text about `repeats` times.
    fn add(&mut self, shader: Shader, repeats: usize, bytes: usize) -> Result<(), Unsupported> {
        let work = shader.work(repeats, bytes);
        self.push(shader, repeats, work)
    }

    fn push(&mut self, shader: Shader, trips: usize, work: Work) -> Result<(), Unsupported> {
        self.launches.push(shader.finish(trips, work)?);
        Ok(())
    }
}

/// Copies bytes from input 0 to output 0, each from its own start.
pub fn byte_copy(from_start: usize, to_start: usize, bytes: usize) -> Result<Launch, Unsupported> {
    let access = |slot, start| Access {
        slot,
        dtype: DType::U8,
        view: View::from_axes(start, [(bytes, 1)]),
    };
    let copy = copy_kernel(
        &access(Slot::Input(0), from_start),
        &access(Slot::Output(0), to_start),
    );
    let mut recipe = Recipe::empty(Method::Direct, 1, 1);
    recipe.kernel(&copy)?;
    Ok(recipe.launches.remove(0))
}
