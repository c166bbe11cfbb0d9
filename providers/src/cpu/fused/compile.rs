//! Turns a kernel's instructions into steps for one layout.

use std::ops::Range;

use placewise_program::graph::{BinaryOp, IndexedAxis, MapOp, ReduceOp};
use placewise_program::region::{Kernel, Level, Op, Pass, Register};
use placewise_program::tensor::{DType, Scalar};
use smallvec::SmallVec;

use super::assembler::{Assembled, Assembler, Value};
use super::layout::{Layout, Rows};
use super::pipelines::Pipelines;
use super::routines::pipeline::{self, Operand, Pipeline, Stage};
use super::routines::{self, Operation};
use super::step::{Detail, Extent, FIRST_ACCESS, PARTIALS, Place, Step, Varies};
use super::work;
use crate::cpu::simd::Processor;

/// Which steps run when.
#[derive(Default)]
pub(super) struct Sections {
    /// For each pass, what runs once for a group of rows, and what runs for each of the group's tiles.
    pub passes: SmallVec<[(Range<usize>, Range<usize>); 3]>,
    /// Where rows are split between tasks: writing one part's totals, and adding them to the others.
    pub save: Range<usize>,
    pub join: Range<usize>,
    pub after: Range<usize>,
    /// What `save` writes.
    pub partial_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Known {
    value: Option<Value>,
    varies: Varies,
    uses: u16,
    /// It has no step of its own, since the step of its one reader does its work too.
    is_absorbed: bool,
    /// The argument that it absorbs.
    absorbs: Option<usize>,
    /// An access that it is stored to in the current pass, where it can be written in the first place.
    stored_to: Option<u16>,
}

/// A reduction over several tiles.
struct Total {
    register: Register,
    op: ReduceOp,
    /// Float totals are `F64`, so that a long sum stays accurate.
    value: Value,
}

struct Compiler<'a> {
    kernel: &'a Kernel,
    layout: &'a Layout,
    processor: Processor,
    assembler: Assembler,
    known: Vec<Known>,
    pipelines: Pipelines,
    totals: Vec<Total>,
    has_whole_rows: bool,
    /// Each float step that covers whole tiles, with its cost.
    heavy_steps: SmallVec<[(u32, usize); 16]>,
}

pub(super) fn compile(
    kernel: &Kernel,
    layout: &Layout,
    processor: Processor,
    splits_rows: bool,
) -> (Assembled, Sections) {
    let (code, schedule) = (&*kernel.code, kernel.code.schedule());
    let mut compiler = Compiler {
        kernel,
        layout,
        processor,
        assembler: Assembler::new(processor, layout, code.instructions.len()),
        known: vec![Known::default(); code.instructions.len()],
        pipelines: Pipelines::default(),
        totals: Vec::new(),
        has_whole_rows: layout.between_and_along_rows().1.tiles() == 1,
        heavy_steps: SmallVec::new(),
    };
    compiler.analyse();
    compiler.combine();
    let mut sections = Sections::default();
    sections
        .passes
        .extend(schedule.passes.iter().map(|pass| compiler.pass(pass)));
    if splits_rows {
        compiler.split_totals(&mut sections);
    }
    let start = compiler.position();
    compiler.row_level(&schedule.after);
    // Stores come last, so that they run once however many tasks share a row.
    let is_row_store = |&register: &Register| {
        code[register].level == Level::Row && matches!(code[register].op, Op::Store(_))
    };
    code.registers()
        .filter(is_row_store)
        .for_each(|store| compiler.instruction(store));
    sections.after = start..compiler.position();
    compiler.fetch_ahead();
    (compiler.assembler.finish(), sections)
}

impl Compiler<'_> {
    fn position(&self) -> usize {
        self.assembler.steps.len()
    }

    fn access(&self, position: u16) -> Value {
        let access = &self.kernel.accesses[usize::from(position)];
        let ((line, column), size) = (
            self.layout.tile_strides(access.slot, &access.view),
            access.dtype.size() as isize,
        );
        let place = Place {
            base: FIRST_ACCESS + usize::from(position),
            offset: 0,
            line: line * size,
            column: column * size,
        };
        Value {
            place,
            dtype: access.dtype,
        }
    }

    fn value(&self, register: Register) -> Value {
        self.known[register.index()]
            .value
            .expect("the schedule puts arguments before their readers")
    }

    fn each_row(&self) -> Varies {
        let (whole, is_down) = (self.layout.whole_tile(), self.layout.rows == Rows::Down);
        Varies {
            by_line: whole.by_line && !is_down,
            by_column: whole.by_column && is_down,
        }
    }

    /// Finds how each register varies, and how often it is used.
    fn analyse(&mut self) {
        let code = &*self.kernel.code;
        for (known, instruction) in code.instructions.iter().enumerate() {
            let mut varies = match instruction.op {
                Op::Load(access) | Op::Gather { access, .. } => self.access(access).varies(),
                _ => Varies::default(),
            };
            for argument in &instruction.arguments {
                self.known[argument.index()].uses += 1;
                varies = varies.or(self.known[argument.index()].varies);
            }
            self.known[known].varies = if matches!(instruction.op, Op::Reduce(_)) {
                self.each_row()
            } else {
                varies
            };
            self.known[known].value = match instruction.op {
                Op::Literal(scalar) => Some(self.assembler.constant(scalar)),
                Op::Parameter(position) => Some(
                    self.assembler
                        .constant(self.kernel.parameters[usize::from(position)]),
                ),
                _ => None,
            };
        }
    }

    /// Finds the pipelines, and the pairs of other operations that become one step.
    fn combine(&mut self) {
        let (code, whole) = (&*self.kernel.code, self.layout.whole_tile());
        self.pipelines = Pipelines::find(code, |register| {
            whole.by_column && self.known[register.index()].varies == whole
        });
        for (register, instruction) in code.registers().zip(&code.instructions) {
            let outer = register.index();
            if let Some(link) = self.pipelines.link(register) {
                self.known[outer].is_absorbed = !link.is_last;
                continue;
            }
            let (Op::Map(MapOp::Binary(second)), DType::F32) = (instruction.op, instruction.dtype) else {
                continue;
            };
            let can_absorb = |&argument: &Register| {
                let (inner, known) = (&code[argument], self.known[argument.index()]);
                matches!(inner.op, Op::Map(MapOp::Binary(first)) if routines::can_chain(first, second))
                    && inner.level == instruction.level
                    && self.pipelines.link(argument).is_none()
                    && (known.uses, known.absorbs, known.varies) == (1, None, self.known[outer].varies)
            };
            if let Some(position) = instruction.arguments.iter().position(can_absorb) {
                self.known[outer].absorbs = Some(position);
                self.known[instruction.arguments[position].index()].is_absorbed = true;
            }
        }
    }

    fn pass(&mut self, pass: &Pass) -> (Range<usize>, Range<usize>) {
        let (code, start) = (&*self.kernel.code, self.position());
        self.row_level(&pass.before);
        for &register in &pass.sweep {
            self.known[register.index()].stored_to = None;
            if !self.has_whole_rows {
                self.known[register.index()].value = None;
            }
            match code[register].op {
                Op::Store(access) => self.known[code[register].arguments[0].index()].stored_to = Some(access),
                Op::Reduce(op) if !self.has_whole_rows => self.start_total(register, op),
                _ => {}
            }
        }
        let middle = self.position();
        pass.sweep.iter().for_each(|&register| self.instruction(register));
        if !self.has_whole_rows {
            self.assembler.end_loop(middle);
        }
        (start..middle, middle..self.position())
    }

    /// Ends the last pass's totals, and runs row-level instructions other than stores.
    fn row_level(&mut self, registers: &[Register]) {
        let code = &*self.kernel.code;
        for Total { register, value, .. } in std::mem::take(&mut self.totals) {
            self.known[register.index()].value = Some(self.cast(value, code[register].dtype));
        }
        let computed = registers
            .iter()
            .filter(|&&register| !matches!(code[register].op, Op::Store(_)));
        computed.for_each(|&register| self.instruction(register));
    }

    fn cast(&mut self, value: Value, dtype: DType) -> Value {
        if value.dtype == dtype {
            return value;
        }
        let room = self.assembler.temporary(dtype, value.varies());
        self.assembler.map(Operation::Map(MapOp::Cast), room, &[value])
    }

    fn start_total(&mut self, register: Register, op: ReduceOp) {
        let dtype = self.kernel.code[register].dtype;
        let widens = dtype.is_float() && matches!(op, ReduceOp::Sum | ReduceOp::Product);
        let identity = self
            .assembler
            .constant(op.identity(if widens { DType::F64 } else { dtype }));
        let value = self.assembler.spread(identity, self.each_row());
        self.totals.push(Total { register, op, value });
    }

    fn add_to_total(&mut self, total: usize, part: Value) {
        let Total { op, value, .. } = self.totals[total];
        let part = self.cast(part, value.dtype);
        self.assembler.map(
            Operation::Map(MapOp::Binary(op.combiner())),
            value,
            &[value, part],
        );
    }

    fn split_totals(&mut self, sections: &mut Sections) {
        let (start, mut parts) = (self.position(), Vec::new());
        for total in &self.totals {
            let (part, bytes) = self.assembler.dense(
                PARTIALS,
                sections.partial_bytes,
                total.value.dtype,
                total.value.varies(),
            );
            parts.push(self.assembler.copy(part, total.value));
            sections.partial_bytes += bytes;
        }
        sections.save = start..self.position();
        parts
            .into_iter()
            .enumerate()
            .for_each(|(total, part)| self.add_to_total(total, part));
        sections.join = sections.save.end..self.position();
    }

    /// Where a register is to be written.
    fn target(&mut self, register: Register) -> Value {
        let Known {
            varies, stored_to, ..
        } = self.known[register.index()];
        let stored = stored_to.map(|access| self.access(access));
        let in_place = stored.filter(|stored| stored.is_contiguous() && stored.varies() == varies);
        let in_place = in_place.filter(|_| self.kernel.code[register].level == Level::Element);
        in_place.unwrap_or_else(|| self.assembler.temporary(self.kernel.code[register].dtype, varies))
    }

    fn instruction(&mut self, register: Register) {
        let (instruction, known) = (&self.kernel.code[register], self.known[register.index()]);
        if known.value.is_some() || known.is_absorbed {
            return;
        }
        self.known[register.index()].value = match instruction.op {
            Op::Literal(_) | Op::Parameter(_) => None,
            Op::Load(access) if self.access(access).is_contiguous() => Some(self.access(access)),
            Op::Load(access) => {
                let target = self.target(register);
                Some(self.assembler.copy(target, self.access(access)))
            }
            Op::Store(access) => {
                let (to, from) = (self.access(access), self.value(instruction.arguments[0]));
                (to != from).then(|| self.assembler.copy(to, from))
            }
            Op::Gather { access, first_axis } => Some(self.gather(register, access, first_axis)),
            Op::Map(_) if self.pipelines.link(register).is_some() => Some(self.pipeline(register)),
            Op::Map(op) => Some(self.map(register, op)),
            Op::Reduce(op) => self.reduce(register, op),
        };
    }

    fn map(&mut self, register: Register, op: MapOp) -> Value {
        let code = &*self.kernel.code;
        let (mut arguments, mut operation) = (code[register].arguments.clone(), Operation::Map(op));
        if let (Some(position), MapOp::Binary(second)) = (self.known[register.index()].absorbs, op)
            && let Op::Map(MapOp::Binary(first)) = code[arguments[position]].op
        {
            let inner = &code[arguments[position]].arguments;
            operation = Operation::Chain {
                first,
                second,
                swapped: position == 1,
            };
            arguments = [inner[0], inner[1], arguments[1 - position]].into();
        } else if let Some(power) = work::small_power(code, &code[register]) {
            let mul = BinaryOp::Mul;
            let cube = Operation::Chain {
                first: mul,
                second: mul,
                swapped: false,
            };
            operation = if power == 2 {
                Operation::Map(MapOp::Binary(mul))
            } else {
                cube
            };
            arguments = SmallVec::from_elem(arguments[0], power);
        }
        let from: SmallVec<[Value; 3]> = arguments.iter().map(|&argument| self.value(argument)).collect();
        let to = self.target(register);
        if op == MapOp::Cast && from[0].dtype == to.dtype {
            return self.assembler.copy(to, from[0]);
        }
        self.assembler.map(operation, to, &from);
        if op != MapOp::Cast
            && op != MapOp::Select
            && to.dtype.is_float()
            && to.varies() == self.layout.whole_tile()
        {
            self.heavy_steps.push((
                work::weight(self.processor, code, &code[register]),
                self.position() - 1,
            ));
        }
        to
    }

    /// One step for the whole pipeline that ends at `last`.
    fn pipeline(&mut self, last: Register) -> Value {
        let code = &*self.kernel.code;
        let links = self.pipelines.stages(code, last);
        let source = self.value(code[links[0].0].arguments[links[0].1.position]);
        let mut read = SmallVec::<[Value; 8]>::from_elem(source, 1);
        let mut pipeline = Pipeline {
            from: source.dtype,
            to: code[last].dtype,
            stages: Vec::with_capacity(links.len()),
        };
        for (register, link) in links {
            let operand = match code[register]
                .arguments
                .get(link.position ^ 1)
                .map(|&other| (other, code[other].op))
            {
                None => Operand::Constant(0),
                Some((_, Op::Literal(scalar))) => Operand::Constant(scalar.bits() as u32),
                Some((other, _)) => {
                    read.push(self.value(other));
                    Operand::Memory(self.value(other).place)
                }
            };
            pipeline.push(Stage {
                action: link.action,
                operand,
            });
        }
        let to = self.target(last);
        self.assembler.push(
            pipeline::routine(self.processor),
            Detail::Pipeline(Box::new(pipeline)),
            to,
            &read,
        );
        to
    }

    fn gather(&mut self, register: Register, access: u16, first_axis: u16) -> Value {
        let (table, mut offsets) = (self.access(access), self.assembler.constant(Scalar::of(0i64)));
        let axes = &self.kernel.indexed[usize::from(first_axis)..];
        for (&argument, &(axis, operator)) in self.kernel.code[register].arguments.iter().zip(axes) {
            let indices = self.value(argument);
            let moved = self
                .assembler
                .temporary(DType::I64, offsets.varies().or(indices.varies()));
            let in_bytes = IndexedAxis {
                stride: axis.stride * table.dtype.size() as isize,
                ..axis
            };
            self.assembler.push(
                routines::resolve(indices.dtype),
                Detail::Index(in_bytes, operator),
                moved,
                &[indices, offsets],
            );
            offsets = moved;
        }
        let to = self.target(register);
        self.assembler
            .push(routines::fetch(table.dtype), Detail::None, to, &[table, offsets]);
        to
    }

    /// The result, unless it is known only after further tiles.
    fn reduce(&mut self, register: Register, op: ReduceOp) -> Option<Value> {
        let (mut elements, whole) = (
            self.value(self.kernel.code[register].arguments[0]),
            self.layout.whole_tile(),
        );
        if whole.by_column && !elements.varies().by_column {
            elements = self.assembler.spread(elements, whole);
        }
        let (dtype, is_along) = (elements.dtype, self.layout.rows == Rows::Along);
        let (part, identity) = (
            self.assembler.temporary(dtype, self.each_row()),
            self.assembler.constant(op.identity(dtype)),
        );
        let run = routines::fold(self.processor, op, dtype, is_along);
        self.assembler.push_over(
            Extent::Tile,
            run,
            Detail::Fold(op.combiner(), dtype),
            part,
            &[elements, identity],
        );
        let Some(total) = self.totals.iter().position(|total| total.register == register) else {
            return Some(part);
        };
        self.add_to_total(total, part);
        None
    }

    /// Has the costliest steps fetch the next tile of each stream. Otherwise memory would be idle while a tile is
    /// worked on, and the processor idle while it is read.
    fn fetch_ahead(&mut self) {
        const CACHED_BYTES: usize = 256 << 10;
        let layout = self.layout;
        if self.kernel.traffic_bytes() <= CACHED_BYTES || layout.accumulator_pitch.is_some() {
            return;
        }
        self.heavy_steps.sort_unstable_by_key(|&(weight, _)| weight);
        for instruction in &self.kernel.code.instructions {
            let (Op::Load(access) | Op::Store(access)) = instruction.op else {
                continue;
            };
            let stream = self.access(access);
            if stream.is_contiguous()
                && stream.varies() == layout.whole_tile()
                && let Some((_, step)) = self.heavy_steps.pop()
            {
                let Place { line, column, .. } = stream.place;
                let moves_down = if layout.rows == Rows::Down {
                    layout.lines.tiles() > 1
                } else {
                    layout.columns.tiles() == 1
                };
                let offset = if moves_down {
                    line * layout.lines.tile as isize
                } else {
                    column * layout.columns.tile as isize
                };
                let step: &mut Step = &mut self.assembler.steps[step];
                step.ahead = Some(Place {
                    offset,
                    ..stream.place
                });
            }
        }
    }
}
