//! Choosing an instruction set when the program runs.

#[cfg(not(target_feature = "simd128"))]
use super::lanes::Portable as Baseline;
#[cfg(target_arch = "aarch64")]
use super::neon::Neon;
// A wasm module cannot ask what its engine has, so it holds only the set that it was built for.
#[cfg(target_feature = "simd128")]
use super::wasm::Simd128 as Baseline;
#[cfg(target_arch = "x86_64")]
use super::x86;
use super::{Float, Single, Vector};

/// The vector instructions that CPU kernels use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// What every processor of the architecture has.
    Portable,
    /// 64-bit Arm.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// WebAssembly's.
    Simd128,
}

impl InstructionSet {
    /// Those that this processor has, best first. There is always one.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            Self::Avx512,
            Self::Avx2,
            Self::Neon,
            Self::Simd128,
            Self::Portable,
        ]
        .into_iter()
        .filter(|set| set.is_available())
    }

    /// Such as `avx2`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Simd128 => "simd128",
        }
    }

    fn is_available(self) -> bool {
        match self {
            Self::Portable => !cfg!(target_feature = "simd128"),
            Self::Simd128 => cfg!(target_feature = "simd128"),
            Self::Neon => cfg!(target_arch = "aarch64"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => {
                is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("fma")
                    && is_x86_feature_detected!("f16c")
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                Self::Avx2.is_available()
                    && is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512dq")
                    && is_x86_feature_detected!("avx512vl")
            }
            #[cfg(not(target_arch = "x86_64"))]
            Self::Avx2 | Self::Avx512 => false,
        }
    }
}

/// An instruction set's types.
pub(in crate::cpu) trait Isa {
    type F32: Single;
    type F64: Float<Element = f64>;
    type I32: Vector<Element = i32>;
    type I64: Vector<Element = i64>;
    /// `i32` sums, whose factors each hold two `i16`: a multiply-add adds both products.
    type Dot16: Vector<Element = i32>;
    /// `i32` sums, whose factors each hold four bytes, `i8` in the second. Those of the first are `u8` if the processor
    /// [mixes signs](Processor::mixes_signs), and otherwise `i8`. Only a routine from [`Processor::compile_dot8`] may
    /// multiply them.
    type Dot8: Vector<Element = i32>;
    /// The same with `u8` in the first factor. Those of the second are `i8` if the processor mixes signs.
    type UnsignedDot8: Vector<Element = i32>;
    /// The vectors across one tile of a matmul, which has as many as the registers allow.
    const TILE_VECTORS: usize;

    /// Loads two bytes for each lane, as its two `i16`.
    unsafe fn widen(from: *const u8, is_signed: bool) -> Self::Dot16;

    /// Transposes 8 × 8 elements of 4 bytes. Each pitch is the bytes from one row to the next.
    #[inline(always)]
    unsafe fn transpose(from: *const u8, from_pitch: isize, to: *mut u8, to_pitch: isize) {
        for row in 0..8 {
            for column in 0..8 {
                // SAFETY: the caller promises both blocks.
                unsafe {
                    let element = from.offset(column * from_pitch).cast::<u32>().offset(row).read();
                    to.offset(row * to_pitch)
                        .cast::<u32>()
                        .offset(column)
                        .write(element);
                }
            }
        }
    }
}

/// Code to be compiled for each instruction set. `run`, and all that it calls on vectors, is `#[inline(always)]`,
/// as only inlined code gets the instructions.
pub(in crate::cpu) trait Routine<A, B = ()> {
    unsafe fn run<I: Isa>(first: &A, second: &B);
}

/// A routine for one instruction set. It is as safe to call as [`Routine::run`].
pub(in crate::cpu) type Compiled<A, B = ()> = unsafe fn(&A, &B);

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::cpu) struct Processor(InstructionSet);

impl Processor {
    /// The wanted set if the processor has it, and otherwise its best.
    pub fn new(wanted: Option<InstructionSet>) -> Self {
        let best = || {
            InstructionSet::available()
                .next()
                .unwrap_or(InstructionSet::Portable)
        };
        Self(wanted.filter(|set| set.is_available()).unwrap_or_else(best))
    }

    pub fn instruction_set(self) -> InstructionSet {
        self.0
    }

    pub fn vector_bytes(self) -> usize {
        match self.0 {
            InstructionSet::Avx512 => 64,
            InstructionSet::Avx2 => 32,
            InstructionSet::Neon | InstructionSet::Simd128 | InstructionSet::Portable => 16,
        }
    }

    /// [`Isa::TILE_VECTORS`].
    pub fn tile_vectors(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => x86::Avx512::TILE_VECTORS,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => x86::Avx2::TILE_VECTORS,
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => Neon::TILE_VECTORS,
            _ => Baseline::TILE_VECTORS,
        }
    }

    /// Whether the processor multiplies and adds groups of four bytes in one instruction, at this set's width.
    pub fn has_byte_dot(self) -> bool {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => std::arch::is_aarch64_feature_detected!("dotprod"),
            _ => false,
        }
    }

    /// Whether its dot product multiplies unsigned bytes by signed ones. Arm's takes two of a kind.
    pub fn mixes_signs(self) -> bool {
        self.0 != InstructionSet::Neon
    }

    /// Whether [`Isa::Dot8`] is the way to multiply bytes. The portable set uses it so that every machine tests the
    /// layouts that VNNI needs.
    pub fn has_dot8(self) -> bool {
        !cfg!(target_feature = "simd128") && (self.0 == InstructionSet::Portable || self.has_byte_dot())
    }

    /// Compiles a routine that multiplies [`Isa::Dot8`] vectors, for a processor that [`Self::has_dot8`].
    pub fn compile_dot8<R: Routine<A, B>, A, B>(self) -> Compiled<A, B> {
        assert!(self.has_dot8(), "this processor has no 8-bit dot product");
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => x86::with_avx512_vnni::<R, A, B>,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => x86::with_avx_vnni::<R, A, B>,
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => R::run::<Neon>,
            _ => R::run::<Baseline>,
        }
    }

    pub fn compile<R: Routine<A, B>, A, B>(self) -> Compiled<A, B> {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => x86::with_avx512::<R, A, B>,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => x86::with_avx2::<R, A, B>,
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => R::run::<Neon>,
            _ => R::run::<Baseline>,
        }
    }
}
