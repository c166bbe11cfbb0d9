//! Vectors as small arrays, which the compiler turns into the architecture's baseline, such as SSE2.

use std::array::from_fn;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use half::f16;

use super::{Float, Isa, Real, Single, Vector};

const FUSES: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

#[cfg_attr(
    target_feature = "simd128",
    expect(dead_code, reason = "a wasm module has one instruction set")
)]
pub(in crate::cpu) struct Portable;

impl Isa for Portable {
    type F32 = Lanes<f32, 4>;
    type F64 = Lanes<f64, 2>;
    type I32 = Lanes<i32, 4>;
    type I64 = Lanes<i64, 2>;
    type Dot16 = Lanes<i32, 4, 2>;
    type Dot8 = Lanes<i32, 4, 4>;
    type UnsignedDot8 = Self::Dot8;
    const TILE_VECTORS: usize = 2;

    primitives! {
        unsafe fn widen(from: *const u8, is_signed: bool) -> Self::Dot16 = {
            let (bytes, mut halves) = (from.cast::<[u8; 8]>().read(), [0i16; 8]);
            for index in 0..8 {
                halves[index] = if is_signed { bytes[index].cast_signed().into() } else { bytes[index].into() };
            }
            Lanes(std::mem::transmute(halves))
        };
    }
}

/// `FACTORS` is how many integers each lane of a factor holds: 2 for [`Isa::Dot16`], and 4 for [`Isa::Dot8`].
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Lanes<T, const N: usize, const FACTORS: usize = 1>([T; N]);

/// A vector whose every lane is `$body`, in which each name stands for that vector's lane.
macro_rules! each {
    ($($name:ident = $vector:expr),* => $body:expr) => {{
        let mut lanes = [Default::default(); N];
        for lane in 0..N {
            $(let $name = $vector.0[lane];)*
            lanes[lane] = $body;
        }
        Lanes(lanes)
    }};
}

macro_rules! operators {
    ($element:ty, $factors:literal: $($operator:ident $method:ident |$a:ident, $b:ident| $body:expr),*) => {$(
        impl<const N: usize> $operator for Lanes<$element, N, $factors> {
            type Output = Self;

            primitives! { fn $method(self, other: Self) -> Self = each!($a = self, $b = other => $body); }
        }
    )*};
}

macro_rules! vector {
    ($element:ty, $factors:literal, |$a:ident, $b:ident, $c:ident| $mul_add:expr) => {
        impl<const N: usize> Vector for Lanes<$element, N, $factors> {
            type Element = $element;
            const LANES: usize = N;

            primitives! {
                fn splat(value: $element) -> Self = Lanes([value; N]);
                fn mul_add(self, b: Self, c: Self) -> Self = each!($a = self, $b = b, $c = c => $mul_add);
            }
            primitives! {
                unsafe fn load(from: *const $element) -> Self = Lanes(from.cast::<[$element; N]>().read());
                unsafe fn store(self, to: *mut $element) = to.cast::<[$element; N]>().write(self.0);
                unsafe fn load_first(from: *const $element, count: usize, rest: Self) -> Self =
                    Lanes(from_fn(|lane| if lane < count { from.add(lane).read() } else { rest.0[lane] }));
                unsafe fn store_first(self, to: *mut $element, count: usize) =
                    (0..N).filter(|&lane| lane < count).for_each(|lane| to.add(lane).write(self.0[lane]));
            }
        }
    };
}

macro_rules! float {
    ($float:ty, $bits:ty) => {
        vector!($float, 1, |a, b, c| if FUSES { a.mul_add(b, c) } else { a * b + c });
        operators!($float, 1:
            Add add |a, b| a + b, Sub sub |a, b| a - b, Mul mul |a, b| a * b, Div div |a, b| a / b,
            BitAnd bitand |a, b| <$float>::with_bits(a.bits() & b.bits()),
            BitOr bitor |a, b| <$float>::with_bits(a.bits() | b.bits()),
            BitXor bitxor |a, b| <$float>::with_bits(a.bits() ^ b.bits())
        );
        operators!($bits, 1: BitAnd bitand |a, b| a & b);

        impl<const N: usize> Float for Lanes<$float, N> {
            type Mask = Lanes<$bits, N>;
            const FUSES: bool = FUSES;

            primitives! {
                fn sqrt(self) -> Self = each!(a = self => a.sqrt());
                fn floor(self) -> Self = each!(a = self => a.floor());
                fn ceil(self) -> Self = each!(a = self => a.ceil());
                fn round(self) -> Self = each!(a = self => a.round_ties_even());
                fn min_or(self, b: Self) -> Self = each!(a = self, b = b => if a < b { a } else { b });
                fn max_or(self, b: Self) -> Self = each!(a = self, b = b => if a > b { a } else { b });
                fn less(self, b: Self) -> Self::Mask = each!(a = self, b = b => if a < b { !0 } else { 0 });
                fn at_most(self, b: Self) -> Self::Mask = each!(a = self, b = b => if a <= b { !0 } else { 0 });
                fn equals(self, b: Self) -> Self::Mask = each!(a = self, b = b => if a == b { !0 } else { 0 });
                fn select(mask: Self::Mask, a: Self, b: Self) -> Self =
                    each!(mask = mask, a = a, b = b => if mask != 0 { a } else { b });
                fn all(mask: Self::Mask) -> bool = mask.0.into_iter().fold(!0, BitAnd::bitand) != 0;
                fn add_bits(self, b: Self) -> Self =
                    each!(a = self, b = b => <$float>::from_bits(a.to_bits().wrapping_add(b.to_bits())));
                fn shift_left(self, bits: u32) -> Self = each!(a = self => <$float>::from_bits(a.to_bits() << bits));
                fn shift_right(self, bits: u32) -> Self = each!(a = self => <$float>::from_bits(a.to_bits() >> bits));
                fn exchange(self, distance: usize) -> Self = Lanes(from_fn(|lane| self.0[(lane ^ distance) % N]));
            }
            primitives! {
                unsafe fn load_where(from: *const $float, mask: Self::Mask) -> Self =
                    Lanes(from_fn(|lane| if mask.0[lane] != 0 { from.wrapping_add(lane).read() } else { 0.0 }));
            }
        }
    };
}

float!(f32, u32);
float!(f64, u64);

vector!(i32, 1, |a, b, c| a.wrapping_mul(b).wrapping_add(c));
vector!(i64, 1, |a, b, c| a.wrapping_mul(b).wrapping_add(c));
vector!(i32, 2, |a, b, c| c.wrapping_add(
    (a >> 16) * (b >> 16) + (a << 16 >> 16) * (b << 16 >> 16)
));
operators!(i32, 1: Add add |a, b| a.wrapping_add(b));
operators!(i64, 1: Add add |a, b| a.wrapping_add(b));
operators!(i32, 2: Add add |a, b| a.wrapping_add(b));
vector!(i32, 4, |a, b, c| c.wrapping_add(dot_bytes(a, b)));
operators!(i32, 4: Add add |a, b| a.wrapping_add(b));

#[inline(always)]
fn dot_bytes(unsigned: i32, signed: i32) -> i32 {
    (unsigned & 255) * (signed << 24 >> 24)
        + (unsigned >> 8 & 255) * (signed << 16 >> 24)
        + (unsigned >> 16 & 255) * (signed << 8 >> 24)
        + (unsigned >> 24 & 255) * (signed >> 24)
}

impl<const N: usize> Single for Lanes<f32, N> {
    primitives! {
        fn sub_bits(self, b: Self) -> Self =
            each!(a = self, b = b => f32::from_bits(a.to_bits().wrapping_sub(b.to_bits())));
        fn shift_right_signed(self, bits: u32) -> Self =
            each!(a = self => f32::from_bits((a.to_bits().cast_signed() >> bits).cast_unsigned()));
        fn integers_to_floats(self) -> Self = each!(a = self => a.to_bits().cast_signed() as f32);
        fn floats_to_integers(self) -> Self = each!(a = self => f32::from_bits((a as i32).cast_unsigned()));
    }
    primitives! {
        unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self = {
            let bytes = Lanes::<u8, N>(from.cast::<[u8; N]>().read());
            each!(a = bytes => f32::from_bits(if is_signed { a.cast_signed() as u32 } else { a.into() }))
        };
        unsafe fn store_bytes(self, to: *mut u8) = to.cast::<[u8; N]>().write(self.0.map(|a| a.to_bits() as u8));
        unsafe fn load_u16(from: *const u16) -> Self =
            Lanes(from.cast::<[u16; N]>().read().map(|a| f32::from_bits(a.into())));
        unsafe fn store_u16(self, to: *mut u16) = to.cast::<[u16; N]>().write(self.0.map(|a| a.to_bits() as u16));
        unsafe fn load_f16(from: *const u16) -> Self = Lanes(from.cast::<[f16; N]>().read().map(f16::to_f32));
        unsafe fn store_f16(self, to: *mut u16) = to.cast::<[f16; N]>().write(self.0.map(f16::from_f32));
    }
}
