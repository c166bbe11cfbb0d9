//! A run of cheap operations applied to a few vectors that stay in registers from the first to the last.
//!
//! Quantising, dequantising and clamping are each several primitives of about one instruction. As steps of their own
//! they would spend most of their time loading and storing.

use placewise_program::graph::{BinaryOp, MapOp, UnaryOp};
use placewise_program::region::{Code, Instruction, Op};
use placewise_program::tensor::DType;

use crate::cpu::fused::step::{Detail, Frame, Place, Run, Step};
use crate::cpu::grid::Grid;
use crate::cpu::simd::{Isa, Processor, Routine, Single, Vector};

/// The vectors that go through the stages together. Tiles do best with a multiple of this many lines.
pub(in crate::cpu::fused) const GROUP: usize = 8;

/// What a stage does to the running value. Integers of any width are held as `i32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::cpu::fused) enum Action {
    Add,
    Sub,
    Mul,
    Div,
    /// The operand of these two is not NaN.
    Min,
    Max,
    Round,
    AddInteger,
    SubInteger,
    ToFloat,
    /// These two saturate.
    ToU8,
    ToI8,
    /// A cast from 8 bits to `i32`.
    Keep,
    /// The rest each do the work of two or three stages, with one dispatch. This one is `ToFloat` and `Mul`.
    Scale,
    /// `Max` and `Min`.
    Clamp {
        lowest: f32,
        highest: f32,
    },
    /// `Round`, `Add` of a zero point, and `ToU8` or `ToI8`.
    Quantize {
        zero_point: f32,
        is_signed: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(in crate::cpu::fused) enum Operand {
    /// The bits of a number that is known when compiling. A stage with no operand has one too.
    Constant(u32),
    Memory(Place),
}

#[derive(Clone, Copy, Debug)]
pub(in crate::cpu::fused) struct Stage {
    pub action: Action,
    pub operand: Operand,
}

/// Reads a step's first source, and writes its target.
#[derive(Clone, Debug)]
pub(in crate::cpu::fused) struct Pipeline {
    pub from: DType,
    pub to: DType,
    pub stages: Vec<Stage>,
}

impl Pipeline {
    /// Adds a stage, and merges it with those before it where one action does their work.
    pub fn push(&mut self, stage: Stage) {
        use Action::{Add, Max, Min, Mul, Round, ToFloat, ToI8, ToU8};
        let constant = |stage: &Stage| match stage.operand {
            Operand::Constant(bits) => f32::from_bits(bits),
            Operand::Memory(_) => f32::NAN,
        };
        let is_level = |number: f32| number.fract() == 0.0 && number.abs() < 256.0;
        let quantize = |zero_point| Action::Quantize {
            zero_point,
            is_signed: stage.action == ToI8,
        };
        let (replaced, action) = match (&self.stages[..], stage.action) {
            (_, Action::Keep) => return,
            ([.., last], Mul) if last.action == ToFloat => (1, Action::Scale),
            ([.., last], Min) if last.action == Max => (
                1,
                Action::Clamp {
                    lowest: constant(last),
                    highest: constant(&stage),
                },
            ),
            ([.., last], ToU8 | ToI8) if last.action == Round => (1, quantize(0.0)),
            ([.., round, add], ToU8 | ToI8)
                if (round.action, add.action) == (Round, Add) && is_level(constant(add)) =>
            {
                (2, quantize(constant(add)))
            }
            _ => (0, stage.action),
        };
        self.stages.truncate(self.stages.len() - replaced);
        self.stages.push(Stage { action, ..stage });
    }
}

impl Action {
    /// The stage for an instruction whose argument at `position` is the running value, if there is one.
    pub fn of(code: &Code, instruction: &Instruction, position: usize) -> Option<Self> {
        use DType::{F32, I8, I32, U8};
        let Op::Map(op) = instruction.op else { return None };
        let from = code[*instruction.arguments.get(position)?].dtype;
        let other = instruction
            .arguments
            .get(position ^ 1)
            .map(|&other| code[other].op);
        let is_bounded = matches!(other, Some(Op::Literal(bound)) if !bound.to_f64().is_nan());
        Some(match (op, from, instruction.dtype) {
            (MapOp::Binary(BinaryOp::Add), F32, F32) => Self::Add,
            (MapOp::Binary(BinaryOp::Sub), F32, F32) if position == 0 => Self::Sub,
            (MapOp::Binary(BinaryOp::Mul), F32, F32) => Self::Mul,
            (MapOp::Binary(BinaryOp::Div), F32, F32) if position == 0 => Self::Div,
            (MapOp::Binary(BinaryOp::Min), F32, F32) if is_bounded => Self::Min,
            (MapOp::Binary(BinaryOp::Max), F32, F32) if is_bounded => Self::Max,
            (MapOp::Unary(UnaryOp::Round), F32, F32) => Self::Round,
            (MapOp::Binary(BinaryOp::Add), I32, I32) => Self::AddInteger,
            (MapOp::Binary(BinaryOp::Sub), I32, I32) if position == 0 => Self::SubInteger,
            (MapOp::Cast, I32 | U8 | I8, F32) => Self::ToFloat,
            (MapOp::Cast, F32, U8) => Self::ToU8,
            (MapOp::Cast, F32, I8) => Self::ToI8,
            (MapOp::Cast, U8 | I8, I32) => Self::Keep,
            _ => return None,
        })
    }

    /// Whether it is plain float arithmetic, which has quicker loops for one or two operations.
    pub fn is_arithmetic(self) -> bool {
        matches!(self, Self::Add | Self::Sub | Self::Mul | Self::Div)
    }
}

pub(in crate::cpu::fused) fn routine(processor: Processor) -> Run {
    processor.compile::<Sweep, _, _>()
}

/// Where a group of vectors is in a tile.
#[derive(Clone, Copy)]
struct Position {
    line: usize,
    column: usize,
    /// Whether the vectors are on consecutive lines, rather than side by side on one.
    is_vertical: bool,
    /// The lanes in use. Only a `PARTIAL` group has fewer than all.
    lanes: usize,
}

impl Position {
    /// The bytes from one vector's elements in a grid to the next's.
    #[inline(always)]
    fn stride<V: Vector>(self, grid: Grid) -> isize {
        if self.is_vertical {
            grid.line
        } else {
            grid.column * V::LANES as isize
        }
    }
}

struct Sweep;

/// One step on one tile.
struct Tile<'a> {
    pipeline: &'a Pipeline,
    frame: &'a Frame,
    from: Grid,
    to: Grid,
}

impl Routine<Step, Frame> for Sweep {
    #[inline(always)]
    unsafe fn run<I: Isa>(step: &Step, frame: &Frame) {
        let Detail::Pipeline(pipeline) = &step.detail else {
            return;
        };
        let ((lines, width), lanes) = (frame.size(step), I::F32::LANES);
        // Vertical groups fetch an operand that is the same on every line only once, so they come first.
        let vertical_lines = lines / GROUP * GROUP;
        let horizontal_width = width / (GROUP * lanes) * (GROUP * lanes);
        // SAFETY: the step's places hold its extent, and every group lies within that.
        unsafe {
            let tile = Tile {
                pipeline,
                frame,
                from: frame.grid(&step.from[0]),
                to: frame.grid(&step.to),
            };
            let (mut line, mut column) = (0, 0);
            while line < vertical_lines || line < lines && horizontal_width > 0 {
                let is_vertical = line < vertical_lines;
                let at = Position {
                    line,
                    column,
                    is_vertical,
                    lanes: lanes.min(width - column),
                };
                if at.lanes == lanes {
                    tile.group::<I::F32, GROUP, false>(at);
                } else {
                    tile.group::<I::F32, GROUP, true>(at);
                }
                let (across, down, end) = if is_vertical {
                    (lanes, GROUP, width)
                } else {
                    (GROUP * lanes, 1, horizontal_width)
                };
                column += across;
                if column >= end {
                    (line, column) = (line + down, 0);
                }
            }
            // What is left is the corner, in fewer than a group's lines and a group's columns.
            for column in (horizontal_width..width).step_by(lanes) {
                let mut at = Position {
                    line: vertical_lines,
                    column,
                    is_vertical: true,
                    lanes: lanes.min(width - column),
                };
                while at.line + 3 <= lines {
                    tile.group::<I::F32, 3, true>(at);
                    at.line += 3;
                }
                while at.line < lines {
                    tile.group::<I::F32, 1, true>(at);
                    at.line += 1;
                }
            }
        }
    }
}

// Iterators would do as well when optimised, but are many times slower when not.
#[allow(clippy::needless_range_loop)]
impl Tile<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn group<V: Single, const N: usize, const PARTIAL: bool>(&self, at: Position) {
        let one = V::of(1.0);
        let mut values = [one; N];
        macro_rules! each {
            (|$value:ident, $index:pat_param| $body:expr) => {
                for index in 0..N {
                    let ($value, $index) = (values[index], index as isize);
                    values[index] = $body;
                }
            };
        }
        // SAFETY: the caller promises the group in every place, and a partial one touches only its lanes.
        unsafe {
            macro_rules! load {
                ($from:expr) => {
                    if PARTIAL {
                        V::load_first($from.cast(), at.lanes, one)
                    } else {
                        V::load($from.cast())
                    }
                };
            }
            macro_rules! load_bytes {
                ($from:expr, $is_signed:expr) => {
                    if PARTIAL {
                        V::load_first_bytes($from, at.lanes, $is_signed)
                    } else {
                        V::load_bytes($from, $is_signed)
                    }
                };
            }
            let (from, stride) = (self.from.at::<u8>(at.line, at.column), at.stride::<V>(self.from));
            match self.pipeline.from {
                DType::U8 => each!(|_value, index| load_bytes!(from.offset(index * stride), false)),
                DType::I8 => each!(|_value, index| load_bytes!(from.offset(index * stride), true)),
                _ => each!(|_value, index| load!(from.offset(index * stride))),
            }
            for stage in &self.pipeline.stages {
                macro_rules! with_operand {
                    (|$value:ident, $operand:ident| $body:expr) => {
                        match &stage.operand {
                            Operand::Constant(bits) => {
                                let $operand = V::splat(f32::from_bits(*bits));
                                each!(|$value, _| $body)
                            }
                            Operand::Memory(place) => {
                                let grid = self.frame.grid(place);
                                let (start, stride) =
                                    (grid.at::<f32>(at.line, at.column), at.stride::<V>(grid));
                                if stride == 0 {
                                    let $operand = if grid.column == 0 {
                                        V::splat(start.read())
                                    } else {
                                        load!(start)
                                    };
                                    each!(|$value, _| $body)
                                } else if grid.column == 0 {
                                    each!(|$value, index| {
                                        let $operand = V::splat(start.byte_offset(index * stride).read());
                                        $body
                                    })
                                } else {
                                    each!(|$value, index| {
                                        let $operand = load!(start.byte_offset(index * stride));
                                        $body
                                    })
                                }
                            }
                        }
                    };
                }
                match stage.action {
                    Action::Add => with_operand!(|value, operand| value + operand),
                    Action::Sub => with_operand!(|value, operand| value - operand),
                    Action::Mul => with_operand!(|value, operand| value * operand),
                    Action::Div => with_operand!(|value, operand| value / operand),
                    Action::Min => with_operand!(|value, operand| operand.min_or(value)),
                    Action::Max => with_operand!(|value, operand| operand.max_or(value)),
                    Action::AddInteger => with_operand!(|value, operand| value.add_bits(operand)),
                    Action::SubInteger => with_operand!(|value, operand| value.sub_bits(operand)),
                    Action::Round => each!(|value, _| value.round()),
                    Action::ToFloat => each!(|value, _| value.integers_to_floats()),
                    Action::ToU8 => {
                        each!(|value, _| value.max_or(V::of(0.0)).min_or(V::of(255.0)).floats_to_integers())
                    }
                    Action::ToI8 => each!(|value, _| {
                        let bounded = value.max_or(V::of(-128.0)).min_or(V::of(127.0));
                        V::select(value.equals(value), bounded, V::of(0.0)).floats_to_integers()
                    }),
                    Action::Keep => {}
                    Action::Scale => with_operand!(|value, operand| value.integers_to_floats() * operand),
                    Action::Clamp { lowest, highest } => {
                        each!(|value, _| V::splat(highest).min_or(V::splat(lowest).max_or(value)))
                    }
                    Action::Quantize {
                        zero_point,
                        is_signed,
                    } => {
                        // Adding this rounds a small number, and leaves the integer in the lowest bits.
                        let rounder = V::splat(12_582_912.0);
                        let offset = V::splat(12_582_912.0 - zero_point);
                        let lowest = if is_signed { -128.0 } else { 0.0 } - zero_point;
                        let (lowest, highest) = (V::splat(lowest), V::splat(lowest + 255.0));
                        // NaN gives level 0, which for `u8` is the lowest.
                        if is_signed {
                            each!(|value, _| V::select(value.equals(value), value, V::splat(-zero_point)));
                        }
                        each!(|value, _| (value.max_or(lowest).min_or(highest) + rounder).sub_bits(offset));
                    }
                }
            }
            let (to, stride) = (self.to.at::<u8>(at.line, at.column), at.stride::<V>(self.to));
            let is_bytes = matches!(self.pipeline.to, DType::U8 | DType::I8);
            for index in 0..N {
                let (value, to) = (values[index], to.offset(index as isize * stride));
                match (is_bytes, PARTIAL) {
                    (true, true) => value.store_first_bytes(to, at.lanes),
                    (true, false) => value.store_bytes(to),
                    (false, true) => value.store_first(to.cast(), at.lanes),
                    (false, false) => value.store(to.cast()),
                }
            }
        }
    }
}
