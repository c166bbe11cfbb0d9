//! Copies that convert their elements on the way, to give a kernel its operands in the type that it computes in.

use std::marker::PhantomData;

use half::bf16;
use placewise_program::tensor::DType;

use super::grid::{Transfer, copier};
use super::simd::{Compiled, Float, Isa, MOST_LANES, Processor, Routine, Single, Vector};

/// A copy between two blocks with any strides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Conversion {
    routine: Converter,
    from_size: usize,
    to_size: usize,
}

#[derive(Clone, Copy, Debug)]
enum Converter {
    Copy(Compiled<Transfer>),
    Convert {
        run: Compiled<Transfer, i32>,
        shift: i32,
    },
}

impl Conversion {
    /// Converts between `f32` and `f16` or `bf16`, or 8-bit integers to `f32`, `i16` or 8 bits. Any other type is only copied.
    /// `shift` is added to 8-bit integers, and wraps if the target has 8 bits too.
    pub fn new(processor: Processor, from: DType, to: DType, shift: i32) -> Self {
        fn convert<C: Chunk>(processor: Processor, shift: i32) -> Converter {
            let run = processor.compile::<Convert<C>, _, _>();
            Converter::Convert { run, shift }
        }
        let routine = match (from, to) {
            (DType::F16, DType::F32) => convert::<F16ToF32>(processor, 0),
            (DType::BF16, DType::F32) => convert::<Bf16ToF32>(processor, 0),
            (DType::F32, DType::F16) => convert::<F32ToF16>(processor, 0),
            (DType::F32, DType::BF16) => convert::<F32ToBf16>(processor, 0),
            (DType::U8, DType::F32) => convert::<ByteToF32<false>>(processor, shift),
            (DType::I8, DType::F32) => convert::<ByteToF32<true>>(processor, shift),
            (DType::U8, DType::I16) => convert::<ByteToI16<false>>(processor, shift),
            (DType::I8, DType::I16) => convert::<ByteToI16<true>>(processor, shift),
            (DType::U8 | DType::I8, _) => convert::<ByteToByte>(processor, shift),
            _ => Converter::Copy(copier(processor, from.size())),
        };
        Self {
            routine,
            from_size: from.size(),
            to_size: to.size(),
        }
    }

    /// # Safety
    ///
    /// Both blocks are valid for the transfer's size, and they do not overlap.
    pub unsafe fn run(&self, mut transfer: Transfer) {
        let Transfer {
            to,
            from,
            lines,
            width,
        } = transfer;
        let (from_size, to_size) = (self.from_size as isize, self.to_size as isize);
        let is_contiguous = from.column == from_size && to.column == to_size;
        if is_contiguous && from.line == from_size * width as isize && to.line == to_size * width as isize {
            (transfer.lines, transfer.width) = (1, lines * width);
        } else if !is_contiguous && from.line == from_size && lines > 1 {
            transfer = transfer.transposed();
        }
        // SAFETY: the caller's promise. The transfer still covers the same elements.
        unsafe {
            match self.routine {
                Converter::Copy(run) => run(&transfer, &()),
                Converter::Convert { run, shift } => run(&transfer, &shift),
            }
        }
    }
}

/// Converts a fixed number of contiguous elements.
trait Chunk {
    type From: Copy + Default;
    type To: Copy + Default;

    /// At most [`MOST_LANES`].
    #[inline(always)]
    fn len<I: Isa>() -> usize {
        I::F32::LANES
    }

    unsafe fn convert<I: Isa>(from: *const Self::From, to: *mut Self::To, shift: i32);
}

struct F16ToF32;
struct Bf16ToF32;
struct F32ToF16;
struct F32ToBf16;
struct ByteToF32<const IS_SIGNED: bool>;
struct ByteToI16<const IS_SIGNED: bool>;
struct ByteToByte;

/// A chunk of bytes is a plain loop, which the compiler vectorises.
const BYTES: usize = 32;

impl Chunk for F16ToF32 {
    type From = u16;
    type To = f32;

    #[inline(always)]
    unsafe fn convert<I: Isa>(from: *const u16, to: *mut f32, _: i32) {
        // SAFETY: the caller promises a chunk at each.
        unsafe { I::F32::load_f16(from).store(to) }
    }
}

impl Chunk for Bf16ToF32 {
    type From = u16;
    type To = f32;

    #[inline(always)]
    unsafe fn convert<I: Isa>(from: *const u16, to: *mut f32, _: i32) {
        // SAFETY: the caller promises a chunk at each.
        unsafe { I::F32::load_bf16(from).store(to) }
    }
}

impl Chunk for F32ToF16 {
    type From = f32;
    type To = u16;

    #[inline(always)]
    unsafe fn convert<I: Isa>(from: *const f32, to: *mut u16, _: i32) {
        // SAFETY: the caller promises a chunk at each.
        unsafe { I::F32::load(from).store_f16(to) }
    }
}

impl Chunk for F32ToBf16 {
    type From = f32;
    type To = bf16;

    #[inline(always)]
    unsafe fn convert<I: Isa>(from: *const f32, to: *mut bf16, _: i32) {
        for index in 0..I::F32::LANES {
            // SAFETY: the caller promises a chunk at each.
            unsafe { to.add(index).write(bf16::from_f32(from.add(index).read())) };
        }
    }
}

impl<const IS_SIGNED: bool> Chunk for ByteToF32<IS_SIGNED> {
    type From = u8;
    type To = f32;

    #[inline(always)]
    unsafe fn convert<I: Isa>(from: *const u8, to: *mut f32, shift: i32) {
        // SAFETY: the caller promises a chunk at each.
        unsafe {
            let integers = I::F32::load_bytes(from, IS_SIGNED).add_bits(I::F32::of_integer(shift));
            integers.integers_to_floats().store(to);
        }
    }
}

impl<const IS_SIGNED: bool> Chunk for ByteToI16<IS_SIGNED> {
    type From = u8;
    type To = i16;

    #[inline(always)]
    fn len<I: Isa>() -> usize {
        BYTES
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn convert<I: Isa>(from: *const u8, to: *mut i16, shift: i32) {
        // SAFETY: the caller promises a chunk at each.
        unsafe {
            let bytes = from.cast::<[u8; BYTES]>().read();
            for index in 0..BYTES {
                let wide = if IS_SIGNED {
                    i16::from(bytes[index].cast_signed())
                } else {
                    i16::from(bytes[index])
                };
                to.add(index).write(wide.wrapping_add(shift as i16));
            }
        }
    }
}

impl Chunk for ByteToByte {
    type From = u8;
    type To = u8;

    #[inline(always)]
    fn len<I: Isa>() -> usize {
        BYTES
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn convert<I: Isa>(from: *const u8, to: *mut u8, shift: i32) {
        // SAFETY: the caller promises a chunk at each.
        unsafe {
            let bytes = from.cast::<[u8; BYTES]>().read();
            for index in 0..BYTES {
                to.add(index).write(bytes[index].wrapping_add(shift as u8));
            }
        }
    }
}

struct Convert<C>(PhantomData<C>);

impl<C: Chunk> Routine<Transfer, i32> for Convert<C> {
    #[inline(always)]
    unsafe fn run<I: Isa>(
        &Transfer {
            to,
            from,
            lines,
            width,
        }: &Transfer,
        &shift: &i32,
    ) {
        let len = C::len::<I>();
        let reads_in_place = from.column == size_of::<C::From>() as isize && width >= len;
        let writes_in_place = to.column == size_of::<C::To>() as isize && width >= len;
        let (mut gathered, mut converted) =
            ([C::From::default(); MOST_LANES], [C::To::default(); MOST_LANES]);
        // SAFETY: the caller promises both blocks. A line's last chunk is moved back to end where the line does.
        unsafe {
            // A whole chunk's `count` is a constant, so its loops are unrolled.
            macro_rules! through_buffers {
                ($line:expr, $first:expr, $count:expr) => {{
                    let (from, to) = (from.from($line, $first), to.from($line, $first));
                    let mut source = from.at::<C::From>(0, 0);
                    if !reads_in_place {
                        source = gathered.as_mut_ptr();
                        for index in 0..$count {
                            source.add(index).write(from.at::<C::From>(0, index).read());
                        }
                    }
                    C::convert::<I>(source, converted.as_mut_ptr(), shift);
                    for index in 0..$count {
                        to.at::<C::To>(0, index)
                            .write(converted.as_ptr().add(index).read());
                    }
                }};
            }
            for line in 0..lines {
                if reads_in_place && writes_in_place {
                    let (mut from, mut to) = (from.at::<C::From>(line, 0), to.at::<C::To>(line, 0));
                    let (last_from, last_to) = (from.add(width - len), to.add(width - len));
                    while from < last_from {
                        C::convert::<I>(from, to, shift);
                        (from, to) = (from.add(len), to.add(len));
                    }
                    C::convert::<I>(last_from, last_to, shift);
                } else if width < len {
                    through_buffers!(line, 0, width);
                } else {
                    for chunk in 0..width.div_ceil(len) {
                        through_buffers!(line, (chunk * len).min(width - len), len);
                    }
                }
            }
        }
    }
}
