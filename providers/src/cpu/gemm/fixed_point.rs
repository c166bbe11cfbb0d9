//! One `f32` row times 4-bit weights, in AVX2's integer instructions, which take half the work of expanding to `f32`.
//!
//! Each 32 elements of the row become integers of 23 bits with one exponent, so each is rounded by at most 2⁻²² of the
//! largest. An integer is split into three signed bytes, and each byte's products with the levels are summed exactly.

use std::arch::x86_64::*;
use std::ops::Range;

use crate::cpu::grid::Grid;
use crate::cpu::simd::prefetch;

/// The elements that share an exponent. A group of the weight is a multiple of it.
pub(super) const BLOCK: usize = 32;
/// The levels in one vector.
pub(super) const CHUNK: usize = 2 * BLOCK;
/// What each of an integer's bytes is multiplied by. The last is negative, since 32,768 is no `i16`.
const PLACES: [i16; 3] = [1, 256, i16::MIN];
/// The biased exponents of a block's largest element for which scaling neither overflows nor underflows.
const EXPONENTS: Range<u32> = 40..240;

/// A weight's columns, each a line.
pub(super) struct Columns {
    pub levels: Grid,
    /// `f32`.
    pub scales: Grid,
    /// `u8`.
    pub zero_points: Option<Grid>,
    /// The base-2 logarithm of the blocks in a group.
    pub group_shift: u32,
}

/// Two blocks of the row, one in each half of the vectors.
struct Chunk {
    /// For each place, the bytes of the even elements and of the odd ones, as levels lie in low and high nibbles.
    bytes: [[__m256i; 2]; 3],
    /// What [`Chunk::dot`] gives if every level is the zero point 8, or, for a weight with zero points, 1.
    offset: __m256i,
    /// The value of an integer's unit.
    unit: __m256,
}

pub(super) fn workspace_bytes(k: usize) -> usize {
    k / CHUNK * size_of::<Chunk>()
}

/// Writes the products with `count` columns. It gives `false`, and writes nothing, for a row with elements that are
/// not finite or near the ends of the range.
///
/// # Safety
///
/// The processor has AVX2 and FMA. The row's length is a multiple of [`CHUNK`], and that of each column. The workspace
/// is aligned as a vector, and has [`workspace_bytes`].
#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn multiply(
    row: &[f32],
    columns: &Columns,
    result: *mut f32,
    count: usize,
    workspace: *mut u8,
) -> bool {
    let level = if columns.zero_points.is_some() { 0x11 } else { 0x88 };
    let (elements, _) = row.as_chunks::<CHUNK>();
    let room = workspace.cast::<Chunk>();
    // SAFETY: the caller's promise. Every chunk is written before the slice is made.
    unsafe {
        for (index, elements) in elements.iter().enumerate() {
            let Some(chunk) = Chunk::new(elements, level) else {
                return false;
            };
            room.add(index).write(chunk);
        }
        let chunks = std::slice::from_raw_parts(room, elements.len());
        for first in (0..count).step_by(2) {
            let pair = [first, (first + 1).min(count - 1)];
            let sums = match columns.zero_points {
                None => dot_pair(chunks, columns, pair, |chunk, _, _| chunk.offset),
                Some(table) => dot_pair(chunks, columns, pair, |chunk, column, groups| {
                    let [low, high] =
                        groups.map(|group| _mm256_set1_epi32(table.at::<u8>(column, group).read().into()));
                    _mm256_mullo_epi32(chunk.offset, _mm256_blend_epi32::<0xf0>(low, high))
                }),
            };
            result.add(pair[0]).write(sums[0]);
            result.add(pair[1]).write(sums[1]);
        }
    }
    true
}

/// Two columns at a time share the loads of the row. `offset` gives the zero points' share of a chunk's sums.
#[target_feature(enable = "avx2,fma")]
#[inline]
unsafe fn dot_pair(
    chunks: &[Chunk],
    columns: &Columns,
    pair: [usize; 2],
    offset: impl Fn(&Chunk, usize, [usize; 2]) -> __m256i,
) -> [f32; 2] {
    const BYTES_AHEAD: usize = 2048;
    let mut totals = [_mm256_setzero_ps(); 2];
    let ahead = columns.levels.at::<u8>(pair[0], 0).wrapping_add(BYTES_AHEAD);
    for (index, chunk) in chunks.iter().enumerate() {
        let groups = [
            (2 * index) >> columns.group_shift,
            (2 * index + 1) >> columns.group_shift,
        ];
        prefetch(ahead.wrapping_add(index * CHUNK));
        for (total, column) in totals.iter_mut().zip(pair) {
            // SAFETY: the caller promises each column's levels and scales.
            unsafe {
                let levels = columns
                    .levels
                    .at::<__m256i>(column, 0)
                    .add(index)
                    .read_unaligned();
                let sums = _mm256_sub_epi32(chunk.dot(levels), offset(chunk, column, groups));
                let scale_of = |group| _mm256_set1_ps(columns.scales.at::<f32>(column, 0).add(group).read());
                let scales = _mm256_blend_ps::<0xf0>(scale_of(groups[0]), scale_of(groups[1]));
                *total = _mm256_fmadd_ps(
                    _mm256_mul_ps(_mm256_cvtepi32_ps(sums), chunk.unit),
                    scales,
                    *total,
                );
            }
        }
    }
    let both = _mm256_hadd_ps(totals[0], totals[1]);
    let both = _mm_add_ps(_mm256_castps256_ps128(both), _mm256_extractf128_ps::<1>(both));
    let both = _mm_hadd_ps(both, both);
    [_mm_cvtss_f32(both), _mm_cvtss_f32(_mm_movehdup_ps(both))]
}

impl Chunk {
    /// `levels` is the byte from which [`Chunk::offset`] is worked out.
    #[target_feature(enable = "avx2,fma")]
    fn new(elements: &[f32; CHUNK], levels: u8) -> Option<Self> {
        let (blocks, _) = elements.as_chunks::<BLOCK>();
        let ((low, low_unit), (high, high_unit)) = (split(&blocks[0])?, split(&blocks[1])?);
        let mut chunk = Self {
            bytes: std::array::from_fn(|place| {
                let (low, high) = (low[place], high[place]);
                [
                    _mm256_permute2x128_si256::<0x20>(low, high),
                    _mm256_permute2x128_si256::<0x31>(low, high),
                ]
            }),
            offset: _mm256_setzero_si256(),
            unit: _mm256_set_m128(_mm_set1_ps(high_unit), _mm_set1_ps(low_unit)),
        };
        chunk.offset = chunk.dot(_mm256_set1_epi8(levels as i8));
        Some(chunk)
    }

    /// Sums of eight products each. Nothing saturates, since a level has only four bits.
    #[target_feature(enable = "avx2")]
    #[inline]
    fn dot(&self, levels: __m256i) -> __m256i {
        let nibble = _mm256_set1_epi8(0x0f);
        let (even, odd) = (
            _mm256_and_si256(levels, nibble),
            _mm256_and_si256(_mm256_srli_epi16::<4>(levels), nibble),
        );
        let mut total = _mm256_setzero_si256();
        for (bytes, place) in self.bytes.iter().zip(PLACES) {
            let sums = _mm256_add_epi16(
                _mm256_maddubs_epi16(even, bytes[0]),
                _mm256_maddubs_epi16(odd, bytes[1]),
            );
            total = _mm256_add_epi32(total, _mm256_madd_epi16(sums, _mm256_set1_epi16(place)));
        }
        total
    }
}

/// A block's bytes for each place, the even elements' in the lower half, and the value of its unit.
#[target_feature(enable = "avx2,fma")]
#[inline]
fn split(block: &[f32; BLOCK]) -> Option<([__m256i; 3], f32)> {
    /// Keeps the highest byte clear of its limit.
    const HEADROOM: u32 = 1 << 18;
    let largest = block
        .iter()
        .fold(0, |largest, element| element.abs().to_bits().max(largest));
    let exponent = if largest == 0 {
        EXPONENTS.start
    } else {
        (largest + HEADROOM) >> 23
    };
    if !EXPONENTS.contains(&exponent) {
        return None;
    }
    let unit = f32::from_bits((exponent - 21) << 23);
    let mut bytes = [[_mm256_setzero_si256(); 4]; 3];
    for (index, elements) in block.as_chunks::<8>().0.iter().enumerate() {
        // SAFETY: they are eight elements.
        let elements = unsafe { _mm256_loadu_ps(elements.as_ptr()) };
        let whole = _mm256_cvtps_epi32(_mm256_mul_ps(elements, _mm256_set1_ps(unit.recip())));
        let low = _mm256_srai_epi32::<24>(_mm256_slli_epi32::<24>(whole));
        let rest = _mm256_srai_epi32::<8>(_mm256_sub_epi32(whole, low));
        let middle = _mm256_srai_epi32::<25>(_mm256_slli_epi32::<25>(rest));
        let high = _mm256_srai_epi32::<7>(_mm256_sub_epi32(middle, rest));
        (bytes[0][index], bytes[1][index], bytes[2][index]) = (low, middle, high);
    }
    let narrowed = |[a, b, c, d]: [__m256i; 4]| {
        let packed = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let in_order = _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        let evens_first = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
        _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(
            in_order,
            _mm256_broadcastsi128_si256(evens_first),
        ))
    };
    Some(([narrowed(bytes[0]), narrowed(bytes[1]), narrowed(bytes[2])], unit))
}
