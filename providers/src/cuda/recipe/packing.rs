//! How many elements a thread of generated code takes at a time.

use placewise_program::region::{Access, Instruction, Kernel, Level, Op};

use crate::cuda::source::{Packing, Weight};

/// Longer code gains nothing from wide loads, and would take four times as long to compile.
const HEAVIEST_PACKED: f64 = 250.0;

/// The instructions to which packing and unrolling may grow a kernel's loop.
const LONGEST_LOOP: f64 = 640.0;

/// The bytes of registers that a thread's loads in flight may take.
const MOST_LOADED_BYTES: usize = 320;

const MOST_UNROLLED: usize = 4;

/// Packs of four elements if the code is short enough, whether or not the accesses are aligned for them.
pub(super) fn pack_width(weight: Weight) -> usize {
    if weight.instructions <= HEAVIEST_PACKED {
        4
    } else {
        1
    }
}

/// Whether every pack of an access's consecutive elements starts aligned.
pub(super) fn is_aligned(access: &Access, width: usize) -> bool {
    let mut axes = access.view.axes();
    let is_consecutive = axes
        .next_back()
        .is_some_and(|(size, stride)| stride == 1 || size == 1);
    !is_consecutive
        || access.view.offset.is_multiple_of(width)
            && axes.all(|(size, stride)| size == 1 || stride % width as isize == 0)
}

/// Whether all of a kernel's packs are whole and aligned.
pub(super) fn has_whole_packs(kernel: &Kernel, width: usize) -> bool {
    kernel.shape[kernel.shape.len() - 1].is_multiple_of(width)
        && kernel.accesses.iter().all(|access| is_aligned(access, width))
}

fn element_instructions(kernel: &Kernel) -> impl Iterator<Item = &Instruction> + Clone {
    let instructions = kernel.code.instructions.iter();
    instructions.filter(|instruction| instruction.level == Level::Element)
}

/// Whether packs of eight pay: the kernel moves narrow elements, and stores no others, which would take two
/// instructions that each write half of every sector.
pub(super) fn suits_packs_of_eight(kernel: &Kernel) -> bool {
    let mut moves_narrow_elements = false;
    for instruction in element_instructions(kernel) {
        let is_narrow = instruction.dtype.size() <= 2;
        match instruction.op {
            Op::Store(_) if !is_narrow => return false,
            Op::Store(_) | Op::Load(_) => moves_narrow_elements |= is_narrow,
            _ => {}
        }
    }
    moves_narrow_elements
        && 8.0 * Weight::of(&kernel.code).instructions <= LONGEST_LOOP
        && has_whole_packs(kernel, 8)
}

/// The most packs whose loads a thread can have in flight together.
pub(super) fn most_unrolled(kernel: &Kernel, width: usize) -> usize {
    let loads = element_instructions(kernel).filter(|instruction| matches!(instruction.op, Op::Load(_)));
    let loaded_bytes: usize = loads.map(|load| width * load.dtype.size()).sum();
    let by_length = LONGEST_LOOP / (width as f64 * Weight::of(&kernel.code).instructions + 20.0);
    (MOST_LOADED_BYTES / loaded_bytes.max(1))
        .min(by_length as usize)
        .clamp(1, MOST_UNROLLED)
}

/// For a template that holds the accumulator in runs whose length is a multiple of `run`.
pub(super) fn for_epilogue(epilogue: &Kernel, run: usize) -> Packing {
    let divides = |width: usize| {
        run.is_multiple_of(width) && epilogue.shape[epilogue.shape.len() - 1].is_multiple_of(width)
    };
    let width = if divides(8) && suits_packs_of_eight(epilogue) {
        8
    } else if divides(4) {
        pack_width(Weight::of(&epilogue.code))
    } else {
        1
    };
    let is_whole = has_whole_packs(epilogue, width);
    Packing {
        width,
        unroll: if is_whole {
            1 << most_unrolled(epilogue, width).ilog2()
        } else {
            1
        },
        is_whole,
    }
}
