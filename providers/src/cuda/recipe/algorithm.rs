//! The algorithms to run a region, and the offer that each one's recipe comes to.

use placewise_cost_model::Work;
use placewise_placement::CandidateKind;
use placewise_program::region::{Body, Parts, Region};

use super::{Builder, Choice, Multiplier, Outcome, Recipe, Step, unsupported};
use crate::contract::{Assumption, MemorySpace, Offer, Precision, Setup, SetupKey, Span};
use crate::cuda::api::Optional;
use crate::cuda::prior::{COMPILE, ampere_setup, library_setup, packing_setup};

/// Past this many primitives, a launch for each costs more than compiling the region soon would.
const MOST_OPERATIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Generated kernels, fused as far as they can be. It runs every region but an opaque one.
    Kernel,
    /// The generated tensor-core kernel.
    Mma,
    Depthwise,
    MatVec,
    QuantizedMatVec,
    FlashAttention,
    /// Attention with a block for each query, as in a decoder's step.
    FlashDecoding,
    /// One kernel that holds whole rows of scores in shared memory.
    Attention,
    Operations,
    CublasLt,
    Cudnn,
    Mapped,
    Pipelined,
}

impl Algorithm {
    /// Those that are worth trying besides [`Algorithm::Kernel`].
    pub fn others(region: &Region) -> impl Iterator<Item = Self> {
        let special: &[Self] = match &region.body {
            Body::Fused(_) => &[Self::Mapped, Self::Pipelined],
            Body::MatMul { .. } => &[Self::MatVec, Self::Mma, Self::CublasLt],
            Body::Conv { .. } => &[Self::Mma, Self::Depthwise, Self::CublasLt, Self::Cudnn],
            Body::QuantizedMatMul { .. } => &[Self::QuantizedMatVec, Self::Mma, Self::CublasLt],
            Body::Attention(_) => &[Self::Attention, Self::CublasLt],
            Body::SoftmaxAttention(_) => &[
                Self::FlashAttention,
                Self::FlashDecoding,
                Self::Attention,
                Self::CublasLt,
            ],
            Body::Concat(_) | Body::Single { .. } => &[],
        };
        let operations = (2..=MOST_OPERATIONS)
            .contains(&region.nodes.len())
            .then_some(Self::Operations);
        special.iter().copied().chain(operations)
    }

    pub fn name(self, tf32: bool) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Mma => "mma",
            Self::Depthwise => "depthwise",
            Self::MatVec => "matvec",
            Self::FlashDecoding => "flash-decoding",
            Self::QuantizedMatVec => "quantized-matvec",
            Self::FlashAttention => "flash-attention",
            Self::Attention => "attention",
            Self::Operations => "operations",
            Self::CublasLt if tf32 => "cublaslt-tf32",
            Self::CublasLt => "cublaslt",
            Self::Cudnn if tf32 => "cudnn-tf32",
            Self::Cudnn => "cudnn",
            Self::Mapped => "mapped",
            Self::Pipelined => "pipelined",
        }
    }

    /// A region whose types or layout the algorithm lacks may still run as plain parts, which convert them.
    pub fn recipe(self, region: &Region, choice: Choice, tf32: bool) -> Outcome<Recipe> {
        let mut builder = Builder::new(region, choice, tf32);
        let Err(reason) = self.add_steps(&mut builder, region) else {
            return Ok(builder.recipe);
        };
        let may_run_in_parts = match self {
            Self::Kernel | Self::Attention => true,
            Self::CublasLt => matches!(region.body, Body::SoftmaxAttention(_)),
            _ => false,
        };
        let parts = may_run_in_parts.then(|| Parts::of(region, Span::ALIGNMENT));
        let mut builder = Builder::new(region, choice, tf32);
        builder.parts(&parts.flatten().ok_or(reason)?, self)?;
        Ok(builder.recipe)
    }

    pub(super) fn add_steps(self, builder: &mut Builder, region: &Region) -> Outcome {
        builder.multiplier = match self {
            Self::Mma => Multiplier::Mma,
            Self::CublasLt => Multiplier::CublasLt,
            _ => Multiplier::Tiled,
        };
        match (self, &region.body) {
            (Self::Kernel | Self::Mma | Self::CublasLt, _) => builder.body(region),
            (Self::Operations, _) => builder.operations(region),
            (Self::Depthwise, Body::Conv { conv, epilogue }) => builder.depthwise(conv, epilogue.as_ref()),
            (Self::QuantizedMatVec, Body::QuantizedMatMul { matmul, epilogue }) => {
                builder.quantized_matvec(matmul, epilogue.as_ref())
            }
            (Self::FlashAttention, Body::SoftmaxAttention(attention)) => builder.flash_attention(attention),
            (Self::FlashDecoding, Body::SoftmaxAttention(attention)) => builder.flash_decoding(attention),
            (Self::MatVec, Body::MatMul { matmul, epilogue }) => {
                builder.dense_matvec(matmul, epilogue.as_ref())
            }
            (Self::Attention, Body::Attention(attention)) => builder.attention(attention),
            (Self::Cudnn, Body::Conv { conv, epilogue }) => builder.cudnn(conv, epilogue.as_ref()),
            (Self::Mapped | Self::Pipelined, Body::Fused(kernel)) => {
                builder.streaming(region, kernel, self == Self::Pipelined)
            }
            _ => unsupported("the region is of another kind"),
        }
    }

    pub fn offer(self, region: &Region, choice: Choice, tf32: bool) -> Outcome<Offer> {
        let recipe = self.recipe(region, choice, tf32)?;
        let kind = match self {
            Self::CublasLt | Self::Cudnn => CandidateKind::ProviderLibrary,
            Self::Operations => CandidateKind::ProviderOperation,
            Self::Kernel if region.nodes.len() == 1 => CandidateKind::ProviderOperation,
            _ => CandidateKind::ProviderFusion,
        };
        let memory = if recipe.streaming.is_some() {
            MemorySpace::Host
        } else {
            MemorySpace::Device
        };
        let mut offer = Offer::new(self.name(tf32), kind, memory, recipe.work);
        (offer.scratch_bytes, offer.is_capturable) = (recipe.scratch_bytes, memory == MemorySpace::Device);
        offer.is_in_place = recipe.is_in_place;
        for step in &recipe.steps {
            add_needs(&mut offer, step);
        }
        offer.setups.extend(recipe.weights.iter().map(packing_setup));
        if tf32 && kind == CandidateKind::ProviderLibrary {
            offer.precision = Precision::Tf32;
        }
        Ok(offer)
    }
}

fn add_needs(offer: &mut Offer, step: &Step) {
    let is_new = |offer: &Offer, key| offer.setups.iter().all(|setup| setup.key != key);
    let (library, capability) = match step {
        Step::Launch(_) => (Optional::Nvrtc, "nvrtc"),
        Step::Gemm(..) => (Optional::CublasLt, "cublaslt"),
        Step::Convolution(..) => (Optional::Cudnn, "cudnn"),
    };
    if is_new(offer, library.key()) {
        offer.setups.push(library_setup(library));
        offer.assumptions.push(Assumption::Capability(capability));
    }
    if let Step::Launch(launch) = step
        && launch.source.template.needs_ampere()
        && is_new(offer, ampere_setup().key)
    {
        offer.setups.push(ampere_setup());
        offer.assumptions.push(Assumption::Capability("sm_80"));
    }
    if let Step::Launch(launch) = step
        && let key = SetupKey::of(&launch.source)
        && is_new(offer, key)
    {
        let work = Work::new(COMPILE, launch.source.compile_work(), 0);
        offer.setups.push(Setup {
            key,
            label: "compile kernel",
            work,
            resident_bytes: 0,
        });
    }
}
