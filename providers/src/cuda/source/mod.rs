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
    Attention,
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
}

/// A fused kernel's code, with as much of its layout as the text depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Generated {
    pub code: Arc<Code>,
    /// The elements that a thread takes at a time: 1 or 4.
    pub width: usize,
    /// One for each access.
    pub steps: SmallVec<[Step; 16]>,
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
    /// The parts that follow the generated code.
    fn parts(self) -> &'static [&'static str] {
        const TILE: &str = include_str!("tile.cu");
        const WINDOW: &str = include_str!("window.cu");
        const MATMUL: &str = include_str!("matmul.cu");
        match self {
            Self::Fused => &[include_str!("fused.cu")],
            Self::MatMul => &[TILE, MATMUL],
            Self::ByteMatMul => &[TILE, include_str!("bytes.cu"), MATMUL],
            Self::ImplicitMatMul => &[TILE, WINDOW, MATMUL],
            Self::Direct => &[WINDOW, include_str!("direct.cu")],
            Self::Attention => &[TILE, include_str!("attention.cu")],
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
            Template::Attention => 400.0,
            _ => 50.0,
        };
        let width = self.generated.as_ref().map_or(1, |generated| generated.width);
        template + 0.2 * self.weight().compiled() * width as f64
    }

    fn weight(&self) -> Weight {
        self.generated
            .as_ref()
            .map(|generated| Weight::of(&generated.code))
            .unwrap_or_default()
    }
}
