//! CUDA source: hand-written templates around code that is generated from a fused kernel.
//!
//! It needs no header, and holds no size, stride or text of the user's.

mod emit;
mod keeping;
mod weight;

use std::fmt::Write;
use std::sync::Arc;

use placewise_program::graph::ReduceOp;
use placewise_program::region::Code;
use placewise_program::tensor::DType;
use smallvec::SmallVec;

pub use weight::Weight;

/// The threads in every block.
pub const THREADS: usize = 256;

/// The shared memory that every GPU from Volta on gives one block that asks for it.
pub const VOLTA_SHARED_BYTES: usize = 64 << 10;

/// The same, from Ampere on.
pub const AMPERE_SHARED_BYTES: usize = 99 << 10;

/// Everything that a kernel's text is made from, so that compiled code can be kept under it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub template: Template,
    pub defines: Vec<(&'static str, Define)>,
    pub generated: Option<Generated>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Template {
    Fused,
    MatMul,
    ByteMatMul,
    ImplicitMatMul,
    Direct,
    Channelwise,
    MmaMatMul,
    MmaConvolution,
    MatVec,
    QuantizedMatVec,
    Dequantize,
    Attention,
    MmaAttention,
    FmaAttention,
    DecodingAttention,
    Scan,
    SortKeys,
    Merge,
    Scatter,
}

/// The value of a template's macro.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Define {
    Number(usize),
    Type(DType),
    Fold(ReduceOp),
    Name(&'static str),
}

/// A fused kernel's code, with as much of its layout as the text depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Generated {
    pub code: Arc<Code>,
    pub packing: Packing,
    /// One for each access.
    pub steps: SmallVec<[Step; 16]>,
}

/// How a thread takes the elements along a kernel's last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// The neighbouring elements in a pack: 1, 4 or 8.
    pub width: usize,
    /// The packs that are loaded before any of them is used.
    pub unroll: usize,
    /// Whether the code may take for granted that every pack is whole and aligned.
    pub is_whole: bool,
}

impl Packing {
    /// One pack at a time, by code that serves any size and alignment.
    pub fn plain(width: usize) -> Self {
        Self {
            width,
            unroll: 1,
            is_whole: width == 1,
        }
    }
}

/// How an access moves along the last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Repeated,
    Consecutive,
    Strided,
    /// It is the accumulator, which the template holds in registers or shared memory.
    Held,
}

impl Template {
    /// Whether it uses the asynchronous copies and the larger shared memory that came with Ampere.
    pub fn needs_ampere(self) -> bool {
        matches!(
            self,
            Self::MmaMatMul
                | Self::MmaConvolution
                | Self::MmaAttention
                | Self::FmaAttention
                | Self::DecodingAttention
        )
    }

    /// The parts that follow the generated code.
    fn parts(self) -> &'static [&'static str] {
        const TILE: &str = include_str!("tile.cu");
        const WINDOW: &str = include_str!("window.cu");
        const MATMUL: &str = include_str!("matmul.cu");
        const PANEL: &str = include_str!("panel.cu");
        const MMA: &str = include_str!("mma.cu");
        const TMA: &str = include_str!("tma.cu");
        const MMA_MATMUL: &str = include_str!("mma_matmul.cu");
        const SOFTMAX: &str = include_str!("softmax.cu");
        const QUANTIZED: &str = include_str!("quantized.cu");
        match self {
            Self::Fused => &[include_str!("fused.cu")],
            Self::MatMul => &[TILE, MATMUL],
            Self::ByteMatMul => &[TILE, include_str!("bytes.cu"), MATMUL],
            Self::ImplicitMatMul => &[TILE, WINDOW, MATMUL],
            Self::Direct => &[WINDOW, include_str!("direct.cu")],
            Self::Attention => &[TILE, include_str!("attention.cu")],
            Self::Channelwise => &[WINDOW, include_str!("channelwise.cu")],
            Self::MmaMatMul => &[PANEL, MMA, TMA, MMA_MATMUL],
            Self::MmaConvolution => &[PANEL, MMA, TMA, WINDOW, MMA_MATMUL],
            Self::QuantizedMatVec => &[QUANTIZED, include_str!("quantized_matvec.cu")],
            Self::Dequantize => &[QUANTIZED, include_str!("dequantize.cu")],
            Self::MmaAttention => &[PANEL, MMA, SOFTMAX, include_str!("mma_attention.cu")],
            Self::FmaAttention => &[PANEL, SOFTMAX, include_str!("fma_attention.cu")],
            Self::DecodingAttention => &[PANEL, SOFTMAX, include_str!("decoding_attention.cu")],
            Self::MatVec => &[include_str!("matvec.cu")],
            Self::Scan => &[include_str!("scan.cu")],
            Self::SortKeys => &[include_str!("sort_keys.cu")],
            Self::Merge => &[include_str!("merge.cu")],
            Self::Scatter => &[include_str!("scatter.cu")],
        }
    }
}

impl Source {
    /// `words` is the number of arguments, which the text checks against its own declaration of them.
    pub fn text(&self, words: usize) -> String {
        let linkage = if self.weight().inlines_math() {
            "__forceinline__"
        } else {
            "__noinline__"
        };
        let mut text = format!("#define MATH {linkage}\n{}", include_str!("scalars.cu"));
        for (name, value) in &self.defines {
            let _ = match value {
                Define::Number(number) => writeln!(text, "#define {name} {number}"),
                Define::Type(dtype) => writeln!(text, "typedef {dtype} {name};"),
                Define::Name(value) => writeln!(text, "#define {name} {value}"),
                Define::Fold(op) => writeln!(text, "#define {name} Fold{op:?}"),
            };
        }
        text.push_str(include_str!("memory.cu"));
        if let Some(generated) = &self.generated {
            text.push_str(include_str!("space.cu"));
            text.push_str(&emit::function(generated));
        }
        text.extend(self.template.parts().iter().copied());
        let _ = writeln!(text, "static_assert(sizeof(Arguments) == 8 * {words});");
        text
    }

    /// The time to compile it, in milliseconds on a typical core.
    pub fn compile_work(&self) -> f64 {
        let template = match self.template {
            Template::MatMul | Template::ByteMatMul | Template::ImplicitMatMul => 250.0,
            Template::Channelwise | Template::MatVec | Template::QuantizedMatVec => 200.0,
            Template::MmaMatMul | Template::MmaConvolution => 350.0,
            Template::Attention | Template::DecodingAttention => 400.0,
            Template::MmaAttention | Template::FmaAttention => 900.0,
            _ => 50.0,
        };
        let packing = self.generated.as_ref().map(|generated| generated.packing);
        let copies = packing.map_or(1, |packing| packing.width * packing.unroll);
        template + 0.2 * self.weight().compiled() * copies as f64
    }

    fn weight(&self) -> Weight {
        self.generated
            .as_ref()
            .map(|generated| Weight::of(&generated.code))
            .unwrap_or_default()
    }
}
