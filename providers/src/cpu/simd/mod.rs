//! Vectors, so that each kernel is written once and compiled for every instruction set.
//!
//! A vector type's methods are safe to call because the type is only ever named by [`Routine::run`], which is only
//! reached through a [`Processor`] that has its instructions.

/// Methods that are a few instructions each. Unoptimised builds do not inline them, which keeps those builds small.
macro_rules! primitives {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[allow(unused_unsafe, clippy::missing_transmute_annotations)]
        fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: the processor has the instructions (see the module's docs), and transmutes are between
            // registers of one size.
            unsafe { $body }
        }
    )*};
    ($(unsafe fn $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[cfg_attr(not(debug_assertions), inline(always))]
        #[allow(clippy::missing_transmute_annotations)]
        unsafe fn $name($($parameters)*) $(-> $result)? {
            // SAFETY: as above, and the caller promises that the lanes touched are valid memory.
            unsafe { $body }
        }
    )*};
}

#[cfg(any(target_arch = "aarch64", target_feature = "simd128"))]
#[macro_use]
mod vector128;

mod dispatch;
mod lanes;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pair;
mod single;
#[cfg(target_feature = "simd128")]
mod wasm;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

pub use dispatch::InstructionSet;
pub(super) use dispatch::{Compiled, Isa, Processor, Routine};
use lanes::Lanes;
pub(super) use pair::Pair;
pub(super) use single::Single;

/// Four registers worked on side by side, so that one's latency is hidden behind the others.
pub(super) type Quad<V> = Pair<Pair<V>>;

/// The most lanes of any vector, a [`Quad`] included.
pub(super) const MOST_LANES: usize = 64;

/// What a matmul needs. Pointers need only the alignment of an element.
pub(super) trait Vector: Copy + Add<Output = Self> {
    type Element: Copy + Default;
    const LANES: usize;

    fn splat(value: Self::Element) -> Self;
    /// `self × factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    unsafe fn load(from: *const Self::Element) -> Self;
    unsafe fn store(self, to: *mut Self::Element);
    /// Touches only `count` elements, at most `LANES`, and takes the other lanes from `rest`.
    unsafe fn load_first(from: *const Self::Element, count: usize, rest: Self) -> Self;
    /// Touches only `count` elements, at most `LANES`.
    unsafe fn store_first(self, to: *mut Self::Element, count: usize);
}

/// Floats. The bitwise operators work on their representation.
pub(super) trait Float:
    Vector<Element: Real>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    type Mask: Copy + BitAnd<Output = Self::Mask>;
    /// Whether [`Vector::mul_add`] rounds once.
    const FUSES: bool;

    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    /// With ties to even.
    fn round(self) -> Self;
    /// `other` if either is NaN.
    fn min_or(self, other: Self) -> Self;
    /// `other` if either is NaN.
    fn max_or(self, other: Self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn at_most(self, other: Self) -> Self::Mask;
    fn equals(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self;
    fn all(mask: Self::Mask) -> bool;
    /// Adds the representations as integers.
    fn add_bits(self, other: Self) -> Self;
    fn shift_left(self, bits: u32) -> Self;
    /// Shifts zeros in.
    fn shift_right(self, bits: u32) -> Self;
    /// Lane `i` of the result is lane `i ^ distance`. `distance` is a power of two below `LANES`.
    fn exchange(self, distance: usize) -> Self;
    /// Touches only the lanes of the mask, and gives zero in the others.
    unsafe fn load_where(from: *const Self::Element, mask: Self::Mask) -> Self;

    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::splat(Self::Element::from_f64(value))
    }

    #[inline(always)]
    fn of_bits(bits: u64) -> Self {
        Self::splat(Self::Element::with_bits(bits))
    }

    #[inline(always)]
    fn negated(self) -> Self {
        self ^ Self::of(-0.0)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self & Self::of_bits(u64::MAX >> (65 - Self::Element::BITS))
    }

    /// The sign bit alone.
    #[inline(always)]
    fn sign(self) -> Self {
        self & Self::of(-0.0)
    }

    #[inline(always)]
    fn first(self) -> Self::Element {
        let mut lanes = [Self::Element::default(); MOST_LANES];
        // SAFETY: no vector has more than `MOST_LANES` lanes.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes[0]
    }
}

/// `f32` or `f64`.
pub(super) trait Real: Copy + Default + PartialOrd + Into<f64> + 'static {
    const BITS: u32;
    /// The stored bits of the significand.
    const FRACTION: u32;
    const IS_DOUBLE: bool = Self::BITS == 64;
    type In<I: Isa>: Float<Element = Self>;

    fn from_f64(value: f64) -> Self;
    fn with_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! real {
    ($float:ty, $bits:ty, $vector:ident) => {
        impl Real for $float {
            const BITS: u32 = <$bits>::BITS;
            const FRACTION: u32 = <$float>::MANTISSA_DIGITS - 1;
            type In<I: Isa> = I::$vector;

            primitives! {
                fn from_f64(value: f64) -> Self = value as Self;
                fn with_bits(bits: u64) -> Self = Self::from_bits(bits as $bits);
                fn bits(self) -> u64 = self.to_bits().into();
            }
        }
    };
}

real!(f32, u32, F32);
real!(f64, u64, F64);

/// Asks for a cache line that will soon be read. Any address will do.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes nothing that the program sees.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}
