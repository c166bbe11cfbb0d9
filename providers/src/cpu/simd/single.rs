//! Conversions between `f32` vectors and narrower types.

use super::{Float, MOST_LANES};

/// A vector of `f32`. Its lanes may hold `i32` instead, which [`Float::add_bits`] and the methods here work on.
pub(in crate::cpu) trait Single: Float<Element = f32> {
    /// Subtracts the lanes as integers.
    fn sub_bits(self, other: Self) -> Self;
    /// Shifts copies of the sign bit in.
    fn shift_right_signed(self, bits: u32) -> Self;
    fn integers_to_floats(self) -> Self;
    /// Rounds toward zero. Every lane must be in the range of `i32`.
    fn floats_to_integers(self) -> Self;
    /// Loads one byte for each lane, as an integer.
    unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self;
    /// Stores the lowest byte of each lane.
    unsafe fn store_bytes(self, to: *mut u8);
    /// Loads 16 bits for each lane, as an unsigned integer.
    unsafe fn load_u16(from: *const u16) -> Self;
    /// Stores the lower half of each lane.
    unsafe fn store_u16(self, to: *mut u16);
    unsafe fn load_f16(from: *const u16) -> Self;
    /// Rounds to nearest.
    unsafe fn store_f16(self, to: *mut u16);

    #[inline(always)]
    fn of_integer(value: i32) -> Self {
        Self::splat(f32::from_bits(value.cast_unsigned()))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        // SAFETY: the caller promises a value for each lane.
        unsafe { Self::load_u16(from).shift_left(16) }
    }

    /// Touches only `count` bytes, at most `LANES`, and gives zero in the other lanes.
    #[inline(always)]
    unsafe fn load_first_bytes(from: *const u8, count: usize, is_signed: bool) -> Self {
        let mut bytes = [0; MOST_LANES];
        // SAFETY: the caller promises `count` bytes, and no vector has more than `MOST_LANES` lanes.
        unsafe {
            from.copy_to_nonoverlapping(bytes.as_mut_ptr(), count);
            Self::load_bytes(bytes.as_ptr(), is_signed)
        }
    }

    /// Touches only `count` bytes, at most `LANES`.
    #[inline(always)]
    unsafe fn store_first_bytes(self, to: *mut u8, count: usize) {
        let mut bytes = [0; MOST_LANES];
        // SAFETY: as for `load_first_bytes`.
        unsafe {
            self.store_bytes(bytes.as_mut_ptr());
            to.copy_from_nonoverlapping(bytes.as_ptr(), count);
        }
    }
}
