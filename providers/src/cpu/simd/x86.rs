//! AVX2 and AVX-512.

use std::arch::x86_64::*;
use std::mem::transmute as bits;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use super::{Float, Isa, Lanes, Routine, Single, Vector};

#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn with_avx2<R: Routine<A, B>, A, B>(first: &A, second: &B) {
    // SAFETY: the caller's promise.
    unsafe { R::run::<Avx2>(first, second) }
}

#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
pub(super) unsafe fn with_avx512<R: Routine<A, B>, A, B>(first: &A, second: &B) {
    // SAFETY: the caller's promise.
    unsafe { R::run::<Avx512>(first, second) }
}

#[target_feature(enable = "avx2,fma,f16c,avxvnni")]
pub(super) unsafe fn with_avx_vnni<R: Routine<A, B>, A, B>(first: &A, second: &B) {
    // SAFETY: the caller's promise.
    unsafe { R::run::<Avx2>(first, second) }
}

#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
pub(super) unsafe fn with_avx512_vnni<R: Routine<A, B>, A, B>(first: &A, second: &B) {
    // SAFETY: the caller's promise.
    unsafe { R::run::<Avx512>(first, second) }
}

pub(super) struct Avx2;
pub(super) struct Avx512;

impl Isa for Avx2 {
    type F32 = F32x8;
    type F64 = F64x4;
    type I32 = I32x8;
    type I64 = Lanes<i64, 4>;
    type Dot16 = Dot16x8;
    type Dot8 = Dot8x8;
    type UnsignedDot8 = Self::Dot8;
    const TILE_VECTORS: usize = 2;

    primitives! {
        unsafe fn widen(from: *const u8, is_signed: bool) -> Dot16x8 = {
            let bytes = _mm_loadu_si128(from.cast());
            Dot16x8(if is_signed { _mm256_cvtepi8_epi16(bytes) } else { _mm256_cvtepu8_epi16(bytes) })
        };
        unsafe fn transpose(from: *const u8, from_pitch: isize, to: *mut u8, to_pitch: isize) = {
            for half in 0..2 {
                // Loading rows i and i + 4 into one register leaves only shuffles within 128 bits.
                let mut rows = [_mm256_setzero_ps(); 4];
                for (row, register) in (0..).zip(&mut rows) {
                    let low = from.offset(row * from_pitch + 16 * half);
                    *register = _mm256_loadu2_m128(low.offset(4 * from_pitch).cast(), low.cast());
                }
                let [a, b, c, d] = rows;
                let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (next_low, next_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let to = to.offset(4 * half * to_pitch);
                _mm256_storeu_ps(to.cast(), _mm256_shuffle_ps::<0x44>(low, next_low));
                _mm256_storeu_ps(to.offset(to_pitch).cast(), _mm256_shuffle_ps::<0xEE>(low, next_low));
                _mm256_storeu_ps(to.offset(2 * to_pitch).cast(), _mm256_shuffle_ps::<0x44>(high, next_high));
                _mm256_storeu_ps(to.offset(3 * to_pitch).cast(), _mm256_shuffle_ps::<0xEE>(high, next_high));
            }
        };
    }
}

impl Isa for Avx512 {
    type F32 = F32x16;
    type F64 = F64x8;
    type I32 = I32x16;
    type I64 = Lanes<i64, 8>;
    type Dot16 = Dot16x16;
    type Dot8 = Dot8x16;
    type UnsignedDot8 = Self::Dot8;
    const TILE_VECTORS: usize = 4;

    primitives! {
        unsafe fn widen(from: *const u8, is_signed: bool) -> Dot16x16 = {
            let bytes = _mm256_loadu_si256(from.cast());
            Dot16x16(if is_signed { _mm512_cvtepi8_epi16(bytes) } else { _mm512_cvtepu8_epi16(bytes) })
        };
        unsafe fn transpose(from: *const u8, from_pitch: isize, to: *mut u8, to_pitch: isize) =
            Avx2::transpose(from, from_pitch, to, to_pitch);
    }
}

/// Whole registers seen as 32-bit words, which serves every element type.
trait Words: Copy {
    unsafe fn load_first(from: *const i32, words: usize, rest: Self) -> Self;
    unsafe fn store_first(self, to: *mut i32, words: usize);
    fn exchange(self, words: usize) -> Self;
}

const POSITIONS: [i32; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

primitives! {
    fn positions() -> __m256i = _mm256_loadu_si256(POSITIONS.as_ptr().cast());
    fn first_words(words: usize) -> __m256i = _mm256_cmpgt_epi32(_mm256_set1_epi32(words as i32), positions());
    fn count(bits: u32) -> __m128i = _mm_cvtsi32_si128(bits as i32);
}

impl Words for __m256i {
    primitives! {
        unsafe fn load_first(from: *const i32, words: usize, rest: Self) -> Self = {
            let mask = first_words(words);
            _mm256_or_si256(_mm256_maskload_epi32(from, mask), _mm256_andnot_si256(mask, rest))
        };
        unsafe fn store_first(self, to: *mut i32, words: usize) = _mm256_maskstore_epi32(to, first_words(words), self);
    }
    primitives! {
        fn exchange(self, words: usize) -> Self =
            _mm256_permutevar8x32_epi32(self, _mm256_xor_si256(positions(), _mm256_set1_epi32(words as i32)));
    }
}

impl Words for __m512i {
    primitives! {
        unsafe fn load_first(from: *const i32, words: usize, rest: Self) -> Self =
            _mm512_mask_loadu_epi32(rest, ((1u32 << words) - 1) as u16, from);
        unsafe fn store_first(self, to: *mut i32, words: usize) =
            _mm512_mask_storeu_epi32(to, ((1u32 << words) - 1) as u16, self);
    }
    primitives! {
        fn exchange(self, words: usize) -> Self =
            _mm512_permutexvar_epi32(_mm512_xor_si512(bits(POSITIONS), _mm512_set1_epi32(words as i32)), self);
    }
}

macro_rules! operators {
    ($name:ident: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl $operator for $name {
            type Output = Self;

            primitives! { fn $method(self, other: Self) -> Self = Self($intrinsic(self.0, other.0)); }
        }
    )*};
}

macro_rules! vector {
    ($name:ident($register:ty, $words:ty) of $element:ty, $splat:ident, $add:ident, $mul_add:ident) => {
        #[derive(Clone, Copy)]
        pub(super) struct $name($register);

        operators!($name: Add add $add);

        #[allow(clippy::useless_transmute)]
        impl Vector for $name {
            type Element = $element;
            const LANES: usize = size_of::<$register>() / size_of::<$element>();

            primitives! {
                fn splat(value: $element) -> Self = Self($splat(value));
                fn mul_add(self, factor: Self, addend: Self) -> Self = Self($mul_add(self.0, factor.0, addend.0));
            }
            primitives! {
                unsafe fn load(from: *const $element) -> Self = Self(from.cast::<$register>().read_unaligned());
                unsafe fn store(self, to: *mut $element) = to.cast::<$register>().write_unaligned(self.0);
                unsafe fn load_first(from: *const $element, count: usize, rest: Self) -> Self =
                    Self(bits(<$words>::load_first(from.cast(), count * size_of::<$element>() / 4, bits(rest.0))));
                unsafe fn store_first(self, to: *mut $element, count: usize) =
                    bits::<_, $words>(self.0).store_first(to.cast(), count * size_of::<$element>() / 4);
            }
        }
    };
}

macro_rules! float {
    ($name:ident($words:ty), $mask:ty:
     $sub:ident $mul:ident $div:ident $and:ident $or:ident $xor:ident $sqrt:ident $round:ident $min:ident $max:ident
     $compare:ident $add_bits:ident $left:ident $right:ident; $($masked:tt)*) => {
        operators!($name: Sub sub $sub, Mul mul $mul, Div div $div, BitAnd bitand $and, BitOr bitor $or, BitXor bitxor $xor);

        #[allow(clippy::useless_transmute)]
        impl Float for $name {
            type Mask = $mask;
            const FUSES: bool = true;

            primitives! {
                fn sqrt(self) -> Self = Self($sqrt(self.0));
                fn floor(self) -> Self = Self($round::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0));
                fn ceil(self) -> Self = Self($round::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0));
                fn round(self) -> Self = Self($round::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0));
                fn min_or(self, other: Self) -> Self = Self($min(self.0, other.0));
                fn max_or(self, other: Self) -> Self = Self($max(self.0, other.0));
                fn less(self, other: Self) -> $mask = bits($compare::<_CMP_LT_OQ>(self.0, other.0));
                fn at_most(self, other: Self) -> $mask = bits($compare::<_CMP_LE_OQ>(self.0, other.0));
                fn equals(self, other: Self) -> $mask = bits($compare::<_CMP_EQ_OQ>(self.0, other.0));
                fn add_bits(self, other: Self) -> Self = Self(bits($add_bits(bits(self.0), bits(other.0))));
                fn shift_left(self, by: u32) -> Self = Self(bits($left(bits(self.0), count(by))));
                fn shift_right(self, by: u32) -> Self = Self(bits($right(bits(self.0), count(by))));
                fn exchange(self, distance: usize) -> Self =
                    Self(bits(bits::<_, $words>(self.0).exchange(distance * size_of::<Self::Element>() / 4)));
            }
            $($masked)*
        }
    };
}

/// AVX2 keeps a mask in a vector.
macro_rules! vector_masks {
    ($blend:ident $signs:ident $load:ident) => {
        primitives! {
            fn select(mask: Self, then: Self, otherwise: Self) -> Self = Self($blend(otherwise.0, then.0, mask.0));
            fn all(mask: Self) -> bool = $signs(mask.0) == (1 << Self::LANES) - 1;
        }
        primitives! {
            unsafe fn load_where(from: *const Self::Element, mask: Self) -> Self = Self($load(from, bits(mask.0)));
        }
    };
}

/// AVX-512 keeps a bit for each lane.
macro_rules! bit_masks {
    ($blend:ident $load:ident) => {
        primitives! {
            fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self = Self($blend(mask, otherwise.0, then.0));
            fn all(mask: Self::Mask) -> bool = mask == !0;
        }
        primitives! {
            unsafe fn load_where(from: *const Self::Element, mask: Self::Mask) -> Self = Self($load(mask, from));
        }
    };
}

primitives! {
    fn mul_add_x8(a: __m256i, b: __m256i, sum: __m256i) -> __m256i = _mm256_add_epi32(_mm256_mullo_epi32(a, b), sum);
    fn mul_add_x16(a: __m512i, b: __m512i, sum: __m512i) -> __m512i = _mm512_add_epi32(_mm512_mullo_epi32(a, b), sum);
    fn dot16x8(a: __m256i, b: __m256i, sum: __m256i) -> __m256i = _mm256_add_epi32(_mm256_madd_epi16(a, b), sum);
    fn dot16x16(a: __m512i, b: __m512i, sum: __m512i) -> __m512i = _mm512_add_epi32(_mm512_madd_epi16(a, b), sum);
    fn dot8x8(a: __m256i, b: __m256i, sum: __m256i) -> __m256i = _mm256_dpbusd_avx_epi32(sum, a, b);
    fn dot8x16(a: __m512i, b: __m512i, sum: __m512i) -> __m512i = _mm512_dpbusd_epi32(sum, a, b);
}

vector!(F32x8(__m256, __m256i) of f32, _mm256_set1_ps, _mm256_add_ps, _mm256_fmadd_ps);
vector!(F64x4(__m256d, __m256i) of f64, _mm256_set1_pd, _mm256_add_pd, _mm256_fmadd_pd);
vector!(I32x8(__m256i, __m256i) of i32, _mm256_set1_epi32, _mm256_add_epi32, mul_add_x8);
vector!(Dot16x8(__m256i, __m256i) of i32, _mm256_set1_epi32, _mm256_add_epi32, dot16x8);
vector!(Dot8x8(__m256i, __m256i) of i32, _mm256_set1_epi32, _mm256_add_epi32, dot8x8);
vector!(F32x16(__m512, __m512i) of f32, _mm512_set1_ps, _mm512_add_ps, _mm512_fmadd_ps);
vector!(F64x8(__m512d, __m512i) of f64, _mm512_set1_pd, _mm512_add_pd, _mm512_fmadd_pd);
vector!(I32x16(__m512i, __m512i) of i32, _mm512_set1_epi32, _mm512_add_epi32, mul_add_x16);
vector!(Dot16x16(__m512i, __m512i) of i32, _mm512_set1_epi32, _mm512_add_epi32, dot16x16);
vector!(Dot8x16(__m512i, __m512i) of i32, _mm512_set1_epi32, _mm512_add_epi32, dot8x16);

float!(F32x8(__m256i), Self:
    _mm256_sub_ps _mm256_mul_ps _mm256_div_ps _mm256_and_ps _mm256_or_ps _mm256_xor_ps _mm256_sqrt_ps
    _mm256_round_ps _mm256_min_ps _mm256_max_ps _mm256_cmp_ps _mm256_add_epi32 _mm256_sll_epi32 _mm256_srl_epi32;
    vector_masks!(_mm256_blendv_ps _mm256_movemask_ps _mm256_maskload_ps);
);
float!(F64x4(__m256i), Self:
    _mm256_sub_pd _mm256_mul_pd _mm256_div_pd _mm256_and_pd _mm256_or_pd _mm256_xor_pd _mm256_sqrt_pd
    _mm256_round_pd _mm256_min_pd _mm256_max_pd _mm256_cmp_pd _mm256_add_epi64 _mm256_sll_epi64 _mm256_srl_epi64;
    vector_masks!(_mm256_blendv_pd _mm256_movemask_pd _mm256_maskload_pd);
);
float!(F32x16(__m512i), __mmask16:
    _mm512_sub_ps _mm512_mul_ps _mm512_div_ps _mm512_and_ps _mm512_or_ps _mm512_xor_ps _mm512_sqrt_ps
    _mm512_roundscale_ps _mm512_min_ps _mm512_max_ps _mm512_cmp_ps_mask _mm512_add_epi32 _mm512_sll_epi32
    _mm512_srl_epi32;
    bit_masks!(_mm512_mask_blend_ps _mm512_maskz_loadu_ps);
);
float!(F64x8(__m512i), __mmask8:
    _mm512_sub_pd _mm512_mul_pd _mm512_div_pd _mm512_and_pd _mm512_or_pd _mm512_xor_pd _mm512_sqrt_pd
    _mm512_roundscale_pd _mm512_min_pd _mm512_max_pd _mm512_cmp_pd_mask _mm512_add_epi64 _mm512_sll_epi64
    _mm512_srl_epi64;
    bit_masks!(_mm512_mask_blend_pd _mm512_maskz_loadu_pd);
);

primitives! {
    fn lower_halves(words: __m256i) -> __m128i = {
        let halves = _mm256_and_si256(words, _mm256_set1_epi32(0xFFFF));
        _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves))
    };
    fn extend_bytes(bytes: __m128i, is_signed: bool) -> F32x16 =
        F32x16(bits(if is_signed { _mm512_cvtepi8_epi32(bytes) } else { _mm512_cvtepu8_epi32(bytes) }));
}

impl Single for F32x8 {
    primitives! {
        fn sub_bits(self, other: Self) -> Self = Self(bits(_mm256_sub_epi32(bits(self.0), bits(other.0))));
        fn shift_right_signed(self, by: u32) -> Self = Self(bits(_mm256_sra_epi32(bits(self.0), count(by))));
        fn integers_to_floats(self) -> Self = Self(_mm256_cvtepi32_ps(bits(self.0)));
        fn floats_to_integers(self) -> Self = Self(bits(_mm256_cvttps_epi32(self.0)));
    }
    primitives! {
        unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self = {
            let bytes = _mm_loadu_si64(from);
            Self(bits(if is_signed { _mm256_cvtepi8_epi32(bytes) } else { _mm256_cvtepu8_epi32(bytes) }))
        };
        unsafe fn store_bytes(self, to: *mut u8) = {
            let halves = lower_halves(_mm256_and_si256(bits(self.0), _mm256_set1_epi32(0xFF)));
            _mm_storeu_si64(to, _mm_packus_epi16(halves, halves))
        };
        unsafe fn load_u16(from: *const u16) -> Self = Self(bits(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))));
        unsafe fn store_u16(self, to: *mut u16) = _mm_storeu_si128(to.cast(), lower_halves(bits(self.0)));
        unsafe fn load_f16(from: *const u16) -> Self = Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
        unsafe fn store_f16(self, to: *mut u16) =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
    }
}

impl Single for F32x16 {
    primitives! {
        fn sub_bits(self, other: Self) -> Self = Self(bits(_mm512_sub_epi32(bits(self.0), bits(other.0))));
        fn shift_right_signed(self, by: u32) -> Self = Self(bits(_mm512_sra_epi32(bits(self.0), count(by))));
        fn integers_to_floats(self) -> Self = Self(_mm512_cvtepi32_ps(bits(self.0)));
        fn floats_to_integers(self) -> Self = Self(bits(_mm512_cvttps_epi32(self.0)));
    }
    primitives! {
        unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self =
            extend_bytes(_mm_loadu_si128(from.cast()), is_signed);
        unsafe fn store_bytes(self, to: *mut u8) = _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(bits(self.0)));
        unsafe fn load_first_bytes(from: *const u8, count: usize, is_signed: bool) -> Self =
            extend_bytes(_mm_maskz_loadu_epi8(((1u32 << count) - 1) as u16, from.cast()), is_signed);
        unsafe fn store_first_bytes(self, to: *mut u8, count: usize) =
            _mm_mask_storeu_epi8(to.cast(), ((1u32 << count) - 1) as u16, _mm512_cvtepi32_epi8(bits(self.0)));
        unsafe fn load_u16(from: *const u16) -> Self =
            Self(bits(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))));
        unsafe fn store_u16(self, to: *mut u16) = _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(bits(self.0)));
        unsafe fn load_f16(from: *const u16) -> Self = Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())));
        unsafe fn store_f16(self, to: *mut u16) =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
    }
}
