//! Primitives whose results depend on the order of their elements: scans, sorts and scatters.

use placewise_contract::{Access, BinaryOp, DType, OperatorId, Region, Scalar, Scatter, Slot, Unsupported};

use super::convolution::BLOCK;
use super::rows::Lanes;
use super::shader::{ArrayOf, Binding, Shader, THREADS, emit};
use super::{Recipe, values};

/// Gives each thread an update, and returns its coordinates and its target's position.
fn begin_update(shader: &mut Shader, scatter: &Scatter, operator: OperatorId) -> (Vec<String>, String) {
    shader.begin_elements(scatter.base.len());
    let coordinates = shader.coordinates("element", &scatter.base.shape);
    let mut at = shader.position(&scatter.base, &coordinates);
    for (indices, &axis) in scatter.indices.iter().zip(&scatter.axes) {
        let index = shader.load_at(indices, &coordinates);
        at = shader.indexed_position(&at, &index, indices.dtype, axis, operator, "true");
    }
    (coordinates, at)
}

/// The rows of an operand along its last axis, and their length.
fn rows_of(input: &Access) -> (usize, usize) {
    let row_len = input.view.shape[input.view.rank() - 1];
    (input.view.len() / row_len, row_len)
}

/// Defines `element_of_row(row, along)`.
fn write_row_reader(shader: &mut Shader, input: &Access) {
    emit!(
        shader,
        "fn element_of_row(row: u32, along: u32) -> {} {{",
        values::type_name(input.dtype)
    );
    let mut coordinates = shader.coordinates("row", &input.view.shape[..input.view.rank() - 1]);
    coordinates.push("along".into());
    emit!(shader, "return {}; }}", shader.load_at(input, &coordinates));
}

impl Recipe {
    /// Each lane sums one segment of the row. It then scans its segment, starting from the sum of the earlier segments.
    pub(super) fn scan(&mut self, input: &Access) -> Result<(), Unsupported> {
        let (rows, row_len) = rows_of(input);
        let dtype = input.dtype;
        let mut shader = self.shader();
        let count = row_len.div_ceil(8).next_power_of_two().min(THREADS);
        let run = row_len.div_ceil(count);
        emit!(
            shader,
            "var<workgroup> runs: array<{}, {THREADS}>;",
            values::type_name(dtype)
        );
        write_row_reader(&mut shader, input);
        Lanes::along_rows(rows, count).begin(&mut shader);
        shader.counts_to(input.view.len());
        let (len, run_len) = (shader.number(row_len), shader.number(run));
        let zero = shader.scalar(Scalar::from_i128(dtype, 0));
        emit!(
            shader,
            "let start = lane * {run_len}; let end = select(0u, min(start + {run_len}, {len}), is_live);"
        );
        emit!(shader, "var total = {zero};");
        for is_storing in [false, true] {
            let sum = shader.binary(BinaryOp::Add, "total", "block", dtype)?;
            emit!(
                shader,
                "for (var first = start; first < end; first += {BLOCK}u) {{ var block = {zero};"
            );
            emit!(
                shader,
                "for (var along = first; along < min(first + {BLOCK}u, end); along++) {{"
            );
            emit!(
                shader,
                "block = {};",
                shader.binary(BinaryOp::Add, "block", "element_of_row(row, along)", dtype)?
            );
            if is_storing {
                let at = shader.define(&format!("row * {len} + along"));
                shader.store(Slot::Output(0), dtype, &at, &sum);
            }
            emit!(shader, "}} total = {sum}; }}");
            if !is_storing {
                emit!(
                    shader,
                    "runs[thread] = total; workgroupBarrier(); total = {zero};"
                );
                shader.line("for (var earlier = thread - lane; earlier < thread; earlier++) {");
                emit!(
                    shader,
                    "total = {}; }}",
                    shader.binary(BinaryOp::Add, "total", "runs[earlier]", dtype)?
                );
            }
        }
        let work = shader.work(run + count / 8, 3 * input.view.len() * dtype.size());
        self.push(shader, 2 * (run + run / BLOCK + 1) + count, work)
    }

    /// A rank sort: each element counts those that precede it. That is quadratic, and priced so.
    pub(super) fn sort(&mut self, input: &Access, count: usize, descending: bool) -> Result<(), Unsupported> {
        let (rows, row_len) = rows_of(input);
        let dtype = input.dtype;
        let mut shader = self.shader();
        let name = values::type_name(dtype);
        let mut is_below = format!("({} != 0u)", shader.binary(BinaryOp::Less, "a", "b", dtype)?);
        if dtype.is_float() {
            is_below = format!("{is_below} | (is_nan_{dtype}(b) & !is_nan_{dtype}(a))");
        }
        let (first, second) = if descending { ("b", "a") } else { ("a", "b") };
        emit!(
            shader,
            "fn precedes({first}: {name}, {second}: {name}) -> bool {{ return {is_below}; }}"
        );
        write_row_reader(&mut shader, input);
        shader.begin_elements(rows * row_len);
        let (len, count_kept) = (shader.number(row_len), shader.number(count));
        emit!(
            shader,
            "let row = element / {len}; let own_index = element % {len};"
        );
        shader.line("let own = element_of_row(row, own_index); var rank = 0u;");
        emit!(
            shader,
            "for (var along = 0u; (along < {len}) & (rank < {count_kept}); along++) {{"
        );
        shader.line("let other = element_of_row(row, along);");
        shader.line("rank += u32(select(precedes(other, own), !precedes(own, other), along < own_index)); }");
        emit!(
            shader,
            "if rank >= {count_kept} {{ return; }} let at = row * {count_kept} + rank;"
        );
        shader.store(Slot::Output(0), DType::I64, "at", "vec2(own_index, 0u)");
        self.add(shader, row_len, rows * (row_len * dtype.size() + count * 8))
    }

    /// Finds where each update goes, and then lets each element of the result take its own, so that no two threads
    /// race and the order is the reference's.
    pub(super) fn scatter(&mut self, scatter: &Scatter, region: &Region) -> Result<(), Unsupported> {
        let (data, updates) = (&scatter.data, &scatter.updates);
        if region.is_in_place() && scatter.combine.is_none() && scatter.is_disjoint() {
            return self.write_in_place(scatter, region.operator());
        }
        let (elements, update_count, dtype) = (data.view.len(), updates.view.len(), data.dtype);
        // With `combine`, each update's target. Without, one more than the number of each element's last update.
        let targets = self.scratch(
            4 * if scatter.combine.is_some() {
                update_count
            } else {
                elements
            },
        );
        if scatter.combine.is_none() {
            let mut shader = self.shader();
            shader.begin_elements(elements);
            emit!(shader, "{}[element] = 0u;", shader.bind(targets, ArrayOf::Words));
            self.add(shader, 1, 4 * elements)?;
        }
        self.find_targets(scatter, region.operator(), targets)?;

        let mut shader = self.shader();
        shader.begin_elements(elements);
        let (targets, coordinates) = (
            shader.bind(targets, ArrayOf::Words),
            shader.coordinates("element", &data.view.shape),
        );
        emit!(shader, "var value = {};", shader.load_at(data, &coordinates));
        if scatter.combine.is_some() {
            emit!(
                shader,
                "for (var update = 0u; update < {}; update++) {{",
                shader.number(update_count)
            );
            emit!(shader, "if {targets}[update] != element {{ continue; }}");
        } else {
            emit!(
                shader,
                "if {targets}[element] != 0u {{ let update = {targets}[element] - 1u;"
            );
        }
        let coordinates = shader.coordinates("update", &updates.view.shape);
        let mut update = shader.load_at(updates, &coordinates);
        if let Some(op) = scatter.combine {
            update = shader.binary(op.combiner(), "value", &update, dtype)?;
        }
        emit!(shader, "value = {update}; }}");
        shader.store(Slot::Output(0), dtype, "element", "value");
        let iterations = if scatter.combine.is_some() {
            update_count
        } else {
            1
        };
        // Most iterations only compare.
        let work = shader.work(iterations.div_ceil(8), elements * (2 * dtype.size() + 4));
        self.push(shader, iterations, work)
    }

    /// For updates that cannot meet.
    fn write_in_place(&mut self, scatter: &Scatter, operator: OperatorId) -> Result<(), Unsupported> {
        let (mut shader, updates) = (self.shader(), &scatter.updates);
        let (coordinates, at) = begin_update(&mut shader, scatter, operator);
        let (at, update) = (shader.define(&at), shader.load_at(updates, &coordinates));
        shader.store(Slot::Output(0), updates.dtype, &at, &update);
        self.is_in_place = true;
        self.add(shader, 1, 2 * updates.view.len() * updates.dtype.size())
    }

    fn find_targets(
        &mut self,
        scatter: &Scatter,
        operator: OperatorId,
        targets: Binding,
    ) -> Result<(), Unsupported> {
        let mut shader = self.shader();
        let (_, at) = begin_update(&mut shader, scatter, operator);
        match scatter.combine {
            Some(_) => emit!(
                shader,
                "{}[element] = {at};",
                shader.bind(targets, ArrayOf::Words)
            ),
            None => emit!(
                shader,
                "atomicMax(&{}[{at}], element + 1u);",
                shader.bind(targets, ArrayOf::AtomicWords)
            ),
        }
        self.add(shader, 1, scatter.base.len() * (4 + 8 * scatter.axes.len()))
    }
}
