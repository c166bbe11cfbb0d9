//! WebAssembly's 128-bit SIMD, which has no fused multiply-add and no dot product of bytes.

use std::arch::wasm32::*;
use std::mem::transmute as bits;

use super::{Float, Isa, Lanes, Single, Vector};

const FUSES: bool = false;

pub(super) struct Simd128;

impl Isa for Simd128 {
    type F32 = F32x4;
    type F64 = F64x2;
    type I32 = I32x4;
    type I64 = Lanes<i64, 2>;
    type Dot16 = Dot16x4;
    type Dot8 = Lanes<i32, 4, 4>;
    type UnsignedDot8 = Self::Dot8;
    const TILE_VECTORS: usize = 2;

    primitives! {
        unsafe fn widen(from: *const u8, is_signed: bool) -> Dot16x4 =
            Dot16x4(if is_signed { i16x8_load_extend_i8x8(from.cast()) } else { i16x8_load_extend_u8x8(from) });
    }
}

primitives! {
    fn mul_add_f32(sum: v128, a: v128, b: v128) -> v128 = f32x4_add(f32x4_mul(a, b), sum);
    fn mul_add_f64(sum: v128, a: v128, b: v128) -> v128 = f64x2_add(f64x2_mul(a, b), sum);
    fn mul_add_i32(sum: v128, a: v128, b: v128) -> v128 = i32x4_add(i32x4_mul(a, b), sum);
    fn dot_halves(sum: v128, a: v128, b: v128) -> v128 = i32x4_add(i32x4_dot_i16x8(a, b), sum);

    fn and(a: v128, b: v128) -> v128 = v128_and(a, b);
    fn or(a: v128, b: v128) -> v128 = v128_or(a, b);
    fn xor(a: v128, b: v128) -> v128 = v128_xor(a, b);
    fn select(mask: v128, then: v128, otherwise: v128) -> v128 = v128_bitselect(then, otherwise, mask);
    fn all(mask: v128) -> bool = i32x4_all_true(mask);
    fn min_f32(a: F32x4, b: F32x4) -> F32x4 = F32x4(f32x4_pmin(b.0, a.0));
    fn max_f32(a: F32x4, b: F32x4) -> F32x4 = F32x4(f32x4_pmax(b.0, a.0));
    fn min_f64(a: F64x2, b: F64x2) -> F64x2 = F64x2(f64x2_pmin(b.0, a.0));
    fn max_f64(a: F64x2, b: F64x2) -> F64x2 = F64x2(f64x2_pmax(b.0, a.0));
}

vector!(F32x4(v128) of [f32; 4], f32x4_splat, f32x4_add, mul_add_f32);
vector!(F64x2(v128) of [f64; 2], f64x2_splat, f64x2_add, mul_add_f64);
vector!(I32x4(v128) of [i32; 4], i32x4_splat, i32x4_add, mul_add_i32);
vector!(Dot16x4(v128) of [i32; 4], i32x4_splat, i32x4_add, dot_halves);

float!(F32x4 as Lanes<f32, 4>: f32x4_sub f32x4_mul f32x4_div f32x4_sqrt f32x4_floor f32x4_ceil f32x4_nearest
    min_f32 max_f32 f32x4_lt f32x4_le f32x4_eq i32x4_add u32x4_shl u32x4_shr);
float!(F64x2 as Lanes<f64, 2>: f64x2_sub f64x2_mul f64x2_div f64x2_sqrt f64x2_floor f64x2_ceil f64x2_nearest
    min_f64 max_f64 f64x2_lt f64x2_le f64x2_eq i64x2_add u64x2_shl u64x2_shr);

impl Single for F32x4 {
    primitives! {
        fn sub_bits(self, other: Self) -> Self = Self(i32x4_sub(self.0, other.0));
        fn shift_right_signed(self, by: u32) -> Self = Self(i32x4_shr(self.0, by));
        fn integers_to_floats(self) -> Self = Self(f32x4_convert_i32x4(self.0));
        fn floats_to_integers(self) -> Self = Self(i32x4_trunc_sat_f32x4(self.0));
    }
    primitives! {
        unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self = {
            let bytes = v128_load32_zero(from.cast());
            let halves = if is_signed { i16x8_extend_low_i8x16(bytes) } else { i16x8_extend_low_u8x16(bytes) };
            Self(i32x4_extend_low_i16x8(halves))
        };
        unsafe fn store_bytes(self, to: *mut u8) = {
            let bytes = i8x16_shuffle::<0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0>(self.0, self.0);
            v128_store32_lane::<0>(bytes, to.cast())
        };
        unsafe fn load_u16(from: *const u16) -> Self = Self(u32x4_load_extend_u16x4(from));
        unsafe fn store_u16(self, to: *mut u16) =
            v128_store64_lane::<0>(i16x8_shuffle::<0, 2, 4, 6, 0, 2, 4, 6>(self.0, self.0), to.cast());
        unsafe fn load_f16(from: *const u16) -> Self = {
            // With its bits in a single's places, a half is 2^112 times too small, even if it is subnormal.
            let halves = Self::load_u16(from);
            let size = (halves & Self::of_integer(0x7fff)).shift_left(13) * Self::of_bits((127 + 112) << 23);
            let is_not_finite = Self::of(65536.0).at_most(size);
            size | (is_not_finite & Self::of(f64::INFINITY)) | halves.shift_left(16).sign()
        };
        unsafe fn store_f16(self, to: *mut u16) = bits::<_, Lanes<f32, 4>>(self).store_f16(to);
    }
}
