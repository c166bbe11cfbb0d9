//! Kernels that reduce. Several threads, the lanes, share a row, and a long row is split between workgroups.
//!
//! A lane folds few elements and the lanes are joined as a tree, which keeps float sums accurate.

use placewise_contract::{DType, Instruction, Kernel, Op, Pass, ReduceOp, Register, Schedule, Unsupported};

use super::kernel::{Scope, name};
use super::shader::{ArrayOf, Binding, FULL_OCCUPANCY, Shader, THREADS, emit};
use super::{Recipe, values};

/// The most elements that one lane folds in one pass.
const LANE_LEN: usize = 64;
const _: () = assert!(LANE_LEN * THREADS >= Kernel::LONGEST_REVISITED_ROW);

/// How rows are assigned to threads.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub rows: usize,
    /// A power of two.
    pub count: usize,
    /// Whether neighbouring threads take neighbouring rows, rather than neighbouring elements of one row.
    pub is_columnwise: bool,
    /// The workgroups that share each row.
    pub parts: usize,
}

impl Lanes {
    /// Neighbouring threads take neighbouring elements of a row, and no row is split between workgroups.
    pub fn along_rows(rows: usize, count: usize) -> Self {
        Self {
            rows,
            count,
            is_columnwise: false,
            parts: 1,
        }
    }

    fn of(kernel: &Kernel, passes: usize) -> Self {
        let (rows, row_len) = (kernel.rows(), kernel.row_len());
        let is_columnwise = kernel.is_columnwise();
        let (for_length, for_occupancy) = (row_len.div_ceil(LANE_LEN), FULL_OCCUPANCY / rows);
        let wanted = if is_columnwise {
            // At least 16 neighbouring rows keep the reads coalesced.
            let least = if passes > 1 { for_length } else { 1 };
            for_length
                .max(for_occupancy)
                .min(THREADS / 16)
                .max(THREADS / rows.next_power_of_two())
                .max(least)
        } else {
            (row_len / 16).max(for_occupancy).max(8)
        };
        let count = wanted.min(row_len).next_power_of_two().min(THREADS);
        Self {
            rows,
            count,
            is_columnwise,
            parts: row_len.div_ceil(count * LANE_LEN),
        }
    }

    /// Opens the entry point, and defines `row`, `part`, `lane`, `lanes`, `lane_step` and `is_live`. Threads past
    /// the last row repeat it without being live, since all must reach each barrier.
    pub fn begin(self, shader: &mut Shader) {
        let group_rows = THREADS / self.count;
        let (lane_step, row_step) = if self.is_columnwise {
            (group_rows, 1)
        } else {
            (1, self.count)
        };
        shader.begin(self.rows.div_ceil(group_rows) * self.parts);
        let [rows, lanes, parts, group_rows, lane_step, row_step] =
            [self.rows, self.count, self.parts, group_rows, lane_step, row_step].map(|n| shader.number(n));
        emit!(shader, "let lanes = {lanes}; let lane_step = {lane_step};");
        emit!(
            shader,
            "let lane = (thread >> firstTrailingBit(lane_step)) & (lanes - 1u);"
        );
        emit!(
            shader,
            "let local_row = (thread >> firstTrailingBit({row_step})) & ({group_rows} - 1u);"
        );
        emit!(
            shader,
            "let part = group % {parts}; let own_row = group / {parts} * {group_rows} + local_row;"
        );
        emit!(
            shader,
            "let is_live = own_row < {rows}; let row = min(own_row, {rows} - 1u);"
        );
    }
}

#[derive(Clone, Copy)]
struct Reduction {
    register: Register,
    op: ReduceOp,
    dtype: DType,
}

impl Reduction {
    fn at(kernel: &Kernel, register: Register) -> Option<Self> {
        let Instruction {
            op: Op::Reduce(op),
            dtype,
            ..
        } = kernel.code[register]
        else {
            return None;
        };
        Some(Self { register, op, dtype })
    }

    fn all_in(kernel: &Kernel, pass: &Pass) -> Vec<Self> {
        pass.sweep
            .iter()
            .filter_map(|&register| Self::at(kernel, register))
            .collect()
    }

    fn start(self, shader: &mut Shader) {
        emit!(
            shader,
            "var {} = {};",
            name(self.register),
            shader.scalar(self.op.identity(self.dtype))
        );
    }

    fn fold(self, shader: &mut Shader, value: &str) -> Result<(), Unsupported> {
        let total = name(self.register);
        emit!(
            shader,
            "{total} = {};",
            shader.binary(self.op.combiner(), &total, value, self.dtype)?
        );
        Ok(())
    }

    fn join_lanes(self, shader: &mut Shader) -> Result<(), Unsupported> {
        join_lanes(shader, &name(self.register), self.op, self.dtype)
    }
}

/// Reduces the variable `total` over a row's lanes, and leaves the result in each of them. The shader must declare the
/// workgroup array `lanes_{dtype}`.
pub(super) fn join_lanes(
    shader: &mut Shader,
    total: &str,
    op: ReduceOp,
    dtype: DType,
) -> Result<(), Unsupported> {
    let shared = format!("lanes_{dtype}");
    emit!(shader, "{shared}[thread] = {total}; workgroupBarrier();");
    shader.line("for (var half = lanes >> 1u; half != 0u; half >>= 1u) { if lane < half {");
    let other = format!("{shared}[thread + half * lane_step]");
    emit!(
        shader,
        "{total} = {};",
        shader.binary(op.combiner(), total, &other, dtype)?
    );
    emit!(shader, "{shared}[thread] = {total}; }} workgroupBarrier(); }}");
    emit!(
        shader,
        "{total} = {shared}[thread - lane * lane_step]; workgroupBarrier();"
    );
    Ok(())
}

/// The results of each part of each row, two words for each reduction.
#[derive(Clone, Copy)]
struct Partials {
    binding: Binding,
    parts: usize,
    reductions: usize,
}

impl Partials {
    /// The low and the high word of one reduction's result for `row` and `part`.
    fn words(self, shader: &mut Shader, position: usize) -> [String; 2] {
        let (buffer, parts) = (
            shader.bind(self.binding, ArrayOf::Words),
            shader.number(self.parts),
        );
        let at = shader.define(&format!(
            "((row * {parts} + part) * {}u + {position}u) * 2u",
            self.reductions
        ));
        [format!("{buffer}[{at}]"), format!("{buffer}[{at} + 1u]")]
    }
}

impl Recipe {
    pub(super) fn rows(&mut self, kernel: &Kernel) -> Result<(), Unsupported> {
        let schedule = kernel.code.schedule();
        let lanes = Lanes::of(kernel, schedule.passes.len());
        let (mut shader, coordinates) = self.begin_rows(kernel, lanes)?;
        let row = Scope {
            stores_if: "is_live & (lane == 0u) & (part == 0u)",
            is_live: "is_live",
            ..Scope::new(kernel, &coordinates)
        };
        for pass in &schedule.passes {
            row.write_all(&mut shader, pass.before.iter().copied())?;
            sweep(&mut shader, row, pass)?;
        }
        let repeats = kernel.row_len().div_ceil(lanes.count).min(LANE_LEN);
        if lanes.parts == 1 {
            row.write_all(&mut shader, schedule.after.iter().copied())?;
            return self.add_rows(shader, repeats, &schedule, kernel.traffic_bytes());
        }
        let reductions = Reduction::all_in(kernel, &schedule.passes[0]);
        let bytes = lanes.rows * lanes.parts * reductions.len() * 8;
        let partials = Partials {
            binding: self.scratch(bytes),
            parts: lanes.parts,
            reductions: reductions.len(),
        };
        shader.line("if is_live & (lane == 0u) {");
        for (position, reduction) in reductions.iter().enumerate() {
            let [low, high] = partials.words(&mut shader, position);
            let bits = values::to_bits(reduction.dtype, &name(reduction.register));
            match reduction.dtype.size() {
                8 => emit!(shader, "{low} = {bits}.x; {high} = {bits}.y;"),
                _ => emit!(shader, "{low} = {bits};"),
            }
        }
        shader.line("}");
        self.add_rows(shader, repeats, &schedule, kernel.traffic_bytes() + bytes)?;
        self.join_parts(kernel, &schedule, partials, bytes)
    }

    /// Finishes rows that were split. Only a kernel of one pass has such rows.
    fn join_parts(
        &mut self,
        kernel: &Kernel,
        schedule: &Schedule,
        partials: Partials,
        bytes: usize,
    ) -> Result<(), Unsupported> {
        let count = partials.parts.div_ceil(4).next_power_of_two().min(THREADS);
        let lanes = Lanes::along_rows(kernel.rows(), count);
        let (mut shader, coordinates) = self.begin_rows(kernel, lanes)?;
        let row = Scope {
            stores_if: "is_live & (lane == 0u)",
            is_live: "is_live",
            ..Scope::new(kernel, &coordinates)
        };
        let pass = &schedule.passes[0];
        let is_value = |register: &Register| !matches!(kernel.code[*register].op, Op::Store(_));
        row.write_all(&mut shader, pass.before.iter().copied().filter(is_value))?;
        for (position, reduction) in Reduction::all_in(kernel, pass).into_iter().enumerate() {
            reduction.start(&mut shader);
            emit!(
                shader,
                "for (var part = lane; part < {}; part += lanes) {{",
                shader.number(partials.parts)
            );
            let [low, high] = partials.words(&mut shader, position);
            let bits = if reduction.dtype.size() == 8 {
                format!("vec2({low}, {high})")
            } else {
                low
            };
            reduction.fold(&mut shader, &values::from_bits(reduction.dtype, &bits))?;
            shader.line("}");
            reduction.join_lanes(&mut shader)?;
        }
        row.write_all(&mut shader, schedule.after.iter().copied())?;
        let repeats = partials.parts.div_ceil(count);
        let work = shader.work(repeats, bytes);
        self.push(shader, (repeats + 8) * partials.reductions, work)
    }

    /// A shader whose entry point has the uniform values, and the row's coordinates.
    fn begin_rows(&self, kernel: &Kernel, lanes: Lanes) -> Result<(Shader, Vec<String>), Unsupported> {
        let mut shader = self.shader();
        let reductions = kernel
            .code
            .registers()
            .filter_map(|register| Reduction::at(kernel, register));
        let mut dtypes: Vec<_> = reductions.map(|reduction| reduction.dtype).collect();
        dtypes.sort_unstable();
        dtypes.dedup();
        for dtype in dtypes {
            emit!(
                shader,
                "var<workgroup> lanes_{dtype}: array<{}, {THREADS}>;",
                values::type_name(dtype)
            );
        }
        lanes.begin(&mut shader);
        let coordinates = shader.coordinates("row", &kernel.shape[..kernel.shape.len() - kernel.row_axes]);
        Scope::new(kernel, &coordinates).write_uniforms(&mut shader)?;
        // What is done once for a row is not repeated along it.
        shader.operations = 0;
        Ok((shader, coordinates))
    }

    fn add_rows(
        &mut self,
        shader: Shader,
        repeats: usize,
        schedule: &Schedule,
        bytes: usize,
    ) -> Result<(), Unsupported> {
        /// Finding the row and joining its lanes take as long as this many elements.
        const OVERHEAD: usize = 4;
        let work = shader.work(repeats + OVERHEAD, bytes);
        self.push(shader, (repeats + 8) * schedule.passes.len(), work)
    }
}

/// One pass along this workgroup's part of the row. Each of its reductions is then known in every lane.
fn sweep(shader: &mut Shader, row: Scope<'_>, pass: &Pass) -> Result<(), Unsupported> {
    let kernel = row.kernel;
    let reductions = Reduction::all_in(kernel, pass);
    for reduction in &reductions {
        reduction.start(shader);
    }
    let row_len = shader.number(kernel.row_len());
    let end = shader.define(&format!(
        "select(0u, min({row_len}, (part + 1u) * lanes * {LANE_LEN}u), is_live)"
    ));
    emit!(
        shader,
        "for (var along = part * lanes * {LANE_LEN}u + lane; along < {end}; along += lanes) {{"
    );
    let inner = shader.coordinates("along", &kernel.shape[row.coordinates.len()..]);
    let coordinates = [row.coordinates, &inner].concat();
    for &register in &pass.sweep {
        match Reduction::at(kernel, register) {
            Some(reduction) => reduction.fold(shader, &name(kernel.code[register].arguments[0]))?,
            None => Scope::new(kernel, &coordinates).write(shader, register)?,
        }
    }
    shader.line("}");
    reductions
        .iter()
        .try_for_each(|reduction| reduction.join_lanes(shader))
}
