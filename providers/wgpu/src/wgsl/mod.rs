//! Turns a region into WGSL dispatches. Nothing here touches a device.

mod attention;
mod convolution;
mod kernel;
pub mod library;
mod matmul;
mod matrix;
mod memory;
mod ordered;
mod quantized;
mod rows;
mod shader;
mod tiles;
mod values;

use placewise_contract::{Access, Body, DType, Kernel, Region, Slot, Span, Unsupported, View, Work};

pub use shader::{Binding, GROUPS_PER_ROW, Launch, THREADS};

use shader::Shader;

/// How a region is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Algorithm {
    /// Matmuls in tiles that share their operands, for large results with 32-bit accumulators.
    Tiled,
    /// Each element of the result on its own.
    Direct,
    /// Attention with an online softmax, which stores no scores.
    Online,
}

/// One candidate for a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    algorithm: Algorithm,
    /// Whether `F16` values are loaded and stored as WGSL's `f16`, which some adapters lack.
    has_f16: bool,
}

impl Variant {
    pub fn all_for(region: &Region, body: &Body) -> Vec<Self> {
        use Algorithm::{Direct, Online, Tiled};
        let algorithms: &[Algorithm] = match body {
            Body::MatMul { .. } | Body::QuantizedMatMul { .. } | Body::Conv { .. } | Body::Attention(_) => {
                &[Tiled, Direct]
            }
            Body::SoftmaxAttention(_) => &[Tiled, Direct, Online],
            _ => &[Direct],
        };
        let mut values = region.inputs().chain(region.outputs());
        let moves_f16 = values.any(|value| value.dtype == DType::F16);
        let mut variants = Vec::new();
        for &algorithm in algorithms {
            variants.push(Self {
                algorithm,
                has_f16: false,
            });
            if moves_f16 {
                variants.push(Self {
                    algorithm,
                    has_f16: true,
                });
            }
        }
        variants
    }

    /// The name of its offer.
    pub fn name(self) -> &'static str {
        match (self.algorithm, self.has_f16) {
            (Algorithm::Tiled, false) => "tiled",
            (Algorithm::Tiled, true) => "tiled-f16",
            (Algorithm::Direct, false) => "direct",
            (Algorithm::Direct, true) => "direct-f16",
            (Algorithm::Online, false) => "online-softmax",
            (Algorithm::Online, true) => "online-softmax-f16",
        }
    }
}

/// The dispatches that run a region, in order.
#[derive(Debug)]
pub struct Recipe {
    pub launches: Vec<Launch>,
    pub scratch_bytes: usize,
    /// See [`Offer::is_in_place`](placewise_contract::Offer::is_in_place).
    pub is_in_place: bool,
    variant: Variant,
    /// The part of the scratch that holds [`Slot::Accumulator`], if it is stored at all.
    accumulator: Binding,
}

impl Recipe {
    pub fn new(region: &Region, body: &Body, variant: Variant) -> Result<Self, Unsupported> {
        let mut recipe = Self::empty(variant);
        match body {
            Body::Fused(kernel) => recipe.kernel(kernel),
            Body::Concat(copies) => copies.iter().try_for_each(|copy| recipe.kernel(copy)),
            Body::MatMul { matmul, epilogue } => recipe.matmul(matmul, epilogue.as_ref()),
            Body::QuantizedMatMul { matmul, epilogue } => recipe.quantized_matmul(matmul, epilogue.as_ref()),
            Body::Conv { conv, epilogue } => recipe.convolution(conv, epilogue.as_ref()),
            Body::Attention(attention) => recipe.attention(attention),
            Body::SoftmaxAttention(attention) => recipe.softmax_attention(attention),
            Body::Scan(input) => recipe.scan(input),
            Body::Pool(pool) => recipe.pool(pool.op, &pool.input, &pool.window, pool.layout),
            Body::Sort(sort) => recipe.sort(&sort.input, sort.count, sort.descending),
            Body::Scatter(scatter) => recipe.scatter(scatter, region),
            _ => Err(Unsupported("only its owner can run an opaque operator".into())),
        }?;
        Ok(recipe)
    }

    fn empty(variant: Variant) -> Self {
        Self {
            launches: Vec::new(),
            scratch_bytes: 0,
            is_in_place: false,
            variant,
            accumulator: Binding::Scratch { offset: 0, bytes: 0 },
        }
    }

    fn shader(&self) -> Shader {
        Shader::new(self.accumulator, self.variant.has_f16)
    }

    fn scratch(&mut self, bytes: usize) -> Binding {
        let offset = self.scratch_bytes.next_multiple_of(Span::ALIGNMENT);
        self.scratch_bytes = offset + bytes;
        Binding::Scratch { offset, bytes }
    }

    /// Adds a shader whose threads each run through its text about `repeats` times.
    fn add(&mut self, shader: Shader, repeats: usize, bytes: usize) -> Result<(), Unsupported> {
        let work = shader.work(repeats, bytes);
        self.push(shader, repeats, work)
    }

    fn push(&mut self, shader: Shader, iterations: usize, work: Work) -> Result<(), Unsupported> {
        self.launches.push(shader.finish(iterations, work)?);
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
    let copy = Kernel::copy(
        &access(Slot::Input(0), from_start),
        &access(Slot::Output(0), to_start),
    );
    let mut recipe = Recipe::empty(Variant {
        algorithm: Algorithm::Direct,
        has_f16: false,
    });
    recipe.kernel(&copy)?;
    Ok(recipe.launches.remove(0))
}
