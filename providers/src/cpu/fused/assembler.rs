//! Writes steps on values, and gives the temporaries their addresses.

use placewise_program::graph::{BinaryOp, MapOp};
use placewise_program::tensor::{DType, Scalar};

use super::layout::Layout;
use super::routines::pipeline::Operand;
use super::routines::{self, Operation};
use super::step::{CONSTANTS, Detail, Extent, Place, Run, Step, Varies, WORKSPACE};
use crate::cpu::grid::copier;
use crate::cpu::simd::Processor;

/// Where a register's elements are. Until [`Assembler::finish`], a temporary's offset is its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Value {
    pub place: Place,
    pub dtype: DType,
}

impl Value {
    pub fn varies(self) -> Varies {
        Varies {
            by_line: self.place.line != 0,
            by_column: self.place.column != 0,
        }
    }

    /// Whether vector loops can work on it where it is.
    pub fn is_contiguous(self) -> bool {
        let stride = if self.place.column == 0 {
            self.place.line
        } else {
            self.place.column
        };
        stride == 0 || stride == self.dtype.size() as isize
    }
}

struct Temporary {
    bytes: usize,
    first_step: usize,
    last_step: usize,
}

pub(super) struct Assembler {
    processor: Processor,
    tile: (usize, usize),
    pub steps: Vec<Step>,
    constants: Vec<u64>,
    temporaries: Vec<Temporary>,
}

/// Steps with everything that they refer to.
pub(super) struct Assembled {
    pub steps: Vec<Step>,
    pub constants: Vec<u64>,
    pub workspace_bytes: usize,
}

impl Assembler {
    pub fn new(processor: Processor, layout: &Layout, instructions: usize) -> Self {
        Self {
            processor,
            tile: (layout.lines.tile, layout.columns.tile),
            steps: Vec::with_capacity(instructions),
            constants: Vec::with_capacity(instructions),
            temporaries: Vec::with_capacity(instructions),
        }
    }

    pub fn constant(&mut self, scalar: Scalar) -> Value {
        let mut bytes = [0; 8];
        scalar.write(&mut bytes, 0);
        self.constants.push(u64::from_ne_bytes(bytes));
        let place = Place {
            base: CONSTANTS,
            offset: 8 * (self.constants.len() as isize - 1),
            ..Place::default()
        };
        Value {
            place,
            dtype: scalar.dtype(),
        }
    }

    /// Dense room for a value, and its size in bytes.
    pub fn dense(&self, base: usize, offset: usize, dtype: DType, varies: Varies) -> (Value, usize) {
        let lines = if varies.by_line { self.tile.0 } else { 1 };
        let line_bytes = dtype.size() * if varies.by_column { self.tile.1 } else { 1 };
        let (line, column) = (
            line_bytes * usize::from(varies.by_line),
            dtype.size() * usize::from(varies.by_column),
        );
        let place = Place {
            base,
            offset: offset as isize,
            line: line as isize,
            column: column as isize,
        };
        (Value { place, dtype }, (lines * line_bytes).next_multiple_of(64))
    }

    pub fn temporary(&mut self, dtype: DType, varies: Varies) -> Value {
        let (value, bytes) = self.dense(WORKSPACE, self.temporaries.len(), dtype, varies);
        self.temporaries.push(Temporary {
            bytes,
            first_step: usize::MAX,
            last_step: 0,
        });
        value
    }

    /// Adds a step that covers the axes along which its target varies.
    pub fn push(&mut self, run: Run, detail: Detail, to: Value, from: &[Value]) {
        let is_flat = |value: &Value| value.place.line == value.place.column * self.tile.1 as isize;
        let extent = match to.varies() {
            Varies {
                by_line: false,
                by_column: false,
            } => Extent::One,
            Varies {
                by_line: true,
                by_column: false,
            } => Extent::Lines,
            Varies {
                by_line: false,
                by_column: true,
            } => Extent::Columns,
            _ if is_flat(&to) && from.iter().all(is_flat) => Extent::Flat,
            _ => Extent::Tile,
        };
        self.push_over(extent, run, detail, to, from);
    }

    pub fn push_over(&mut self, extent: Extent, run: Run, detail: Detail, to: Value, from: &[Value]) {
        let step = self.steps.len();
        for value in from
            .iter()
            .chain([&to])
            .filter(|value| value.place.base == WORKSPACE)
        {
            let temporary = &mut self.temporaries[value.place.offset as usize];
            (temporary.first_step, temporary.last_step) = (temporary.first_step.min(step), step);
        }
        let seen = |Value { place, .. }: Value| match extent {
            Extent::Lines => Place {
                line: 0,
                column: place.line,
                ..place
            },
            _ => place,
        };
        let from = [0, 1, 2].map(|position| seen(*from.get(position).unwrap_or(&from[0])));
        self.steps.push(Step {
            run,
            extent,
            to: seen(to),
            from,
            ahead: None,
            detail,
        });
    }

    pub fn copy(&mut self, to: Value, from: Value) -> Value {
        self.push(
            routines::copy,
            Detail::Copy(copier(self.processor, to.dtype.size())),
            to,
            &[from],
        );
        to
    }

    /// The value with an element of its own for each position along these axes.
    pub fn spread(&mut self, value: Value, varies: Varies) -> Value {
        let room = self.temporary(value.dtype, varies);
        self.copy(room, value)
    }

    /// The target and the arguments are contiguous, and the target varies wherever an argument does.
    pub fn map(&mut self, op: Operation, to: Value, arguments: &[Value]) -> Value {
        let varies = to.varies();
        let is_scalar = |value: Value| {
            if varies.by_column {
                !value.varies().by_column
            } else {
                varies != value.varies()
            }
        };
        let mut from = [0, 1, 2].map(|position| *arguments.get(position).unwrap_or(&arguments[0]));
        let (Operation::Map(MapOp::Binary(first)) | Operation::Chain { first, .. }) = op else {
            return self.map_in_order(op, to, &mut from[..arguments.len()], &is_scalar);
        };
        if is_scalar(from[0])
            && matches!(
                first,
                BinaryOp::Add | BinaryOp::Mul | BinaryOp::Min | BinaryOp::Max
            )
        {
            from.swap(0, 1);
        }
        self.map_in_order(op, to, &mut from[..arguments.len()], &is_scalar)
    }

    fn map_in_order(
        &mut self,
        op: Operation,
        to: Value,
        from: &mut [Value],
        is_scalar: &dyn Fn(Value) -> bool,
    ) -> Value {
        let types = [0, 1, 2].map(|position| from[position.min(from.len() - 1)].dtype);
        let routine = |processor, scalars| routines::vectorized(processor, op, types[2], to.dtype, scalars);
        if let (Operation::Map(op), None) = (op, routine(self.processor, 0)) {
            let types = [0, 1, 2].map(|position| from.get(position).unwrap_or(&from[0]).dtype);
            self.push(
                routines::by_reference,
                Detail::Map {
                    op,
                    from: types,
                    to: to.dtype,
                },
                to,
                from,
            );
            return to;
        }
        // Each scalar that no loop takes as such is spread over a temporary, until one fits.
        let mut scalars = from
            .iter()
            .rev()
            .fold(0, |bits, &value| bits << 1 | u8::from(is_scalar(value)));
        loop {
            if let Some(run) = routine(self.processor, scalars) {
                self.push(run, Detail::None, to, from);
                return to;
            }
            let position = scalars.trailing_zeros() as usize;
            from[position] = self.spread(from[position], to.varies());
            scalars &= scalars - 1;
        }
    }

    /// Ends steps that are repeated for each tile: what they read from before them must outlast every repeat.
    pub fn end_loop(&mut self, start: usize) {
        let end = self.steps.len();
        let outer = self
            .temporaries
            .iter_mut()
            .filter(|temporary| temporary.first_step < start);
        outer
            .filter(|temporary| temporary.last_step >= start)
            .for_each(|temporary| temporary.last_step = end);
    }

    /// A temporary takes the room of the last one of its size to die, which is the likeliest to be cached.
    pub fn finish(mut self) -> Assembled {
        let mut order: Vec<usize> = (0..self.temporaries.len()).collect();
        order.sort_by_key(|&number| self.temporaries[number].first_step);
        let mut offsets = vec![0; self.temporaries.len()];
        let (mut rooms, mut workspace_bytes) = (Vec::<(usize, &Temporary)>::new(), 0);
        for number in order {
            let temporary = &self.temporaries[number];
            let is_free =
                |last: &Temporary| last.bytes == temporary.bytes && last.last_step < temporary.first_step;
            match rooms
                .iter_mut()
                .filter(|room| is_free(room.1))
                .max_by_key(|room| room.1.last_step)
            {
                Some(room) => (offsets[number], room.1) = (room.0, temporary),
                None => {
                    rooms.push((workspace_bytes, temporary));
                    offsets[number] = workspace_bytes;
                    workspace_bytes += temporary.bytes;
                }
            }
        }
        let locate = |place: &mut Place| {
            if place.base == WORKSPACE {
                place.offset = offsets[place.offset as usize] as isize;
            }
        };
        for step in &mut self.steps {
            for place in step.from.iter_mut().chain([&mut step.to]) {
                locate(place);
            }
            if let Detail::Pipeline(pipeline) = &mut step.detail {
                for stage in &mut pipeline.stages {
                    if let Operand::Memory(place) = &mut stage.operand {
                        locate(place);
                    }
                }
            }
        }
        Assembled {
            steps: self.steps,
            constants: self.constants,
            workspace_bytes,
        }
    }
}
