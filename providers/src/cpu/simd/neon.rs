//! NEON, and its dot product of bytes.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute as bits;

use super::{Float, Isa, Lanes, Single, Vector};

const FUSES: bool = true;

pub(super) struct Neon;

impl Isa for Neon {
    type F32 = F32x4;
    type F64 = F64x2;
    type I32 = I32x4;
    type I64 = Lanes<i64, 2>;
    type Dot16 = Dot16x4;
    type Dot8 = SignedDot8x4;
    type UnsignedDot8 = UnsignedDot8x4;
    const TILE_VECTORS: usize = 4;

    primitives! {
        unsafe fn widen(from: *const u8, is_signed: bool) -> Dot16x4 = Dot16x4(bits(extend(vld1_u8(from), is_signed)));
    }
}

/// Rust has no stable intrinsics for these instructions. The directive lets any function hold one, and
/// [`Processor::compile_dot8`](super::Processor::compile_dot8) sees that the processor has it.
macro_rules! dot_bytes {
    ($instruction:literal, $sum:ident, $a:ident, $b:ident) => {{
        let mut sum = $sum;
        asm!(
            ".arch_extension dotprod",
            concat!($instruction, " {0:v}.4s, {1:v}.16b, {2:v}.16b"),
            inout(vreg) sum, in(vreg) $a, in(vreg) $b,
            options(pure, nomem, nostack, preserves_flags),
        );
        sum
    }};
}

primitives! {
    fn signed_dot(sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t = dot_bytes!("sdot", sum, a, b);
    fn unsigned_dot(sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t = dot_bytes!("udot", sum, a, b);
    fn dot_halves(sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t = {
        let (a, b) = (vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b));
        vaddq_s32(sum, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
    };
    fn extend(bytes: uint8x8_t, is_signed: bool) -> int16x8_t =
        if is_signed { vmovl_s8(bits(bytes)) } else { bits(vmovl_u8(bytes)) };

    fn and(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vandq_u32(a, b);
    fn or(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = vorrq_u32(a, b);
    fn xor(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t = veorq_u32(a, b);
    fn select(mask: uint32x4_t, then: uint32x4_t, otherwise: uint32x4_t) -> uint32x4_t = vbslq_u32(mask, then, otherwise);
    fn all(mask: uint32x4_t) -> bool = vminvq_u32(mask) != 0;
    fn left_32(words: uint32x4_t, by: u32) -> uint32x4_t = vshlq_u32(words, vdupq_n_s32(by as i32));
    fn right_32(words: uint32x4_t, by: u32) -> uint32x4_t = vshlq_u32(words, vdupq_n_s32(-(by as i32)));
    fn left_64(words: uint64x2_t, by: u32) -> uint64x2_t = vshlq_u64(words, vdupq_n_s64(by.into()));
    fn right_64(words: uint64x2_t, by: u32) -> uint64x2_t = vshlq_u64(words, vdupq_n_s64(-i64::from(by)));
}

/// NEON's own minimum gives NaN if either is, or neither if one is.
#[inline(always)]
fn min_or<V: Float>(a: V, b: V) -> V {
    V::select(a.less(b), a, b)
}

#[inline(always)]
fn max_or<V: Float>(a: V, b: V) -> V {
    V::select(b.less(a), a, b)
}

vector!(F32x4(float32x4_t) of [f32; 4], vdupq_n_f32, vaddq_f32, vfmaq_f32);
vector!(F64x2(float64x2_t) of [f64; 2], vdupq_n_f64, vaddq_f64, vfmaq_f64);
vector!(I32x4(int32x4_t) of [i32; 4], vdupq_n_s32, vaddq_s32, vmlaq_s32);
vector!(Dot16x4(int32x4_t) of [i32; 4], vdupq_n_s32, vaddq_s32, dot_halves);
vector!(SignedDot8x4(int32x4_t) of [i32; 4], vdupq_n_s32, vaddq_s32, signed_dot);
vector!(UnsignedDot8x4(int32x4_t) of [i32; 4], vdupq_n_s32, vaddq_s32, unsigned_dot);

float!(F32x4 as Lanes<f32, 4>: vsubq_f32 vmulq_f32 vdivq_f32 vsqrtq_f32 vrndmq_f32 vrndpq_f32 vrndnq_f32
    min_or max_or vcltq_f32 vcleq_f32 vceqq_f32 vaddq_u32 left_32 right_32);
float!(F64x2 as Lanes<f64, 2>: vsubq_f64 vmulq_f64 vdivq_f64 vsqrtq_f64 vrndmq_f64 vrndpq_f64 vrndnq_f64
    min_or max_or vcltq_f64 vcleq_f64 vceqq_f64 vaddq_u64 left_64 right_64);

impl Single for F32x4 {
    primitives! {
        fn sub_bits(self, other: Self) -> Self = bits(vsubq_u32(bits(self), bits(other)));
        fn shift_right_signed(self, by: u32) -> Self = bits(vshlq_s32(bits(self), vdupq_n_s32(-(by as i32))));
        fn integers_to_floats(self) -> Self = Self(vcvtq_f32_s32(bits(self)));
        fn floats_to_integers(self) -> Self = bits(vcvtq_s32_f32(self.0));
    }
    primitives! {
        unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self = {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            bits(vmovl_s16(vget_low_s16(extend(bytes, is_signed))))
        };
        unsafe fn store_bytes(self, to: *mut u8) = {
            let halves = vmovn_u32(bits(self));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(bits(vmovn_u16(vcombine_u16(halves, halves)))))
        };
        unsafe fn load_u16(from: *const u16) -> Self = bits(vmovl_u16(vld1_u16(from)));
        unsafe fn store_u16(self, to: *mut u16) = vst1_u16(to, vmovn_u32(bits(self)));
        unsafe fn load_f16(from: *const u16) -> Self = Self(vcvt_f32_f16(bits(vld1_u16(from))));
        unsafe fn store_f16(self, to: *mut u16) = vst1_u16(to, bits(vcvt_f16_f32(self.0)));
    }
}
