//! The tiled matmul, for matrices and convolutions.
//!
//! A workgroup of 16 × 16 threads owns a tile of the result. It brings the factors through workgroup memory in
//! vectors of four, 16 terms at a time, fetching the next terms while it multiplies. Each thread keeps its share of
//! the tile in registers.

use placewise_cost_model::Work;
use placewise_program::graph::Window;
use placewise_program::region::{Access, Kernel, MatMulSizes};
use placewise_program::tensor::{DType, View};

use super::kernel::write_element;
use super::shader::{BUSY_THREADS, Layout, Shader, THREADS, emit};
use super::{Recipe, values, windows};
use crate::contract::Unsupported;
use crate::wgpu::prior;

/// The threads along each side of a workgroup, and the terms that are brought in at once.
const SIDE: usize = 16;

pub(super) struct Factors<'a> {
    /// `[batch.., m, k]`.
    pub left: &'a Access,
    /// `[batch.., k, n]`, or with a window, `[batch.., channels, space..]`, whose patches are the columns.
    pub right: &'a Access,
    pub window: Option<&'a Window>,
    pub sizes: MatMulSizes,
    pub dtype: DType,
}

#[derive(Clone, Copy)]
struct Tile {
    rows: usize,
    columns: usize,
}

impl Tile {
    /// The largest that fills the device and wastes little past the edges. Two factors' terms for the largest take
    /// the 16 KiB of workgroup memory that WebGPU promises.
    fn for_sizes(sizes: MatMulSizes) -> Self {
        let smallest = Self {
            rows: 64,
            columns: 64,
        };
        let larger = [(128, 128), (128, 64), (64, 128)].map(|(rows, columns)| Self { rows, columns });
        let suits = |tile: &Self| {
            tile.count(sizes) * THREADS >= BUSY_THREADS
                && 8 * tile.covered(sizes) <= 9 * smallest.covered(sizes)
        };
        larger.into_iter().find(suits).unwrap_or(smallest)
    }

    fn count(self, sizes: MatMulSizes) -> usize {
        sizes.batch * sizes.m.div_ceil(self.rows) * sizes.n.div_ceil(self.columns)
    }

    fn covered(self, sizes: MatMulSizes) -> usize {
        self.count(sizes) * self.rows * self.columns
    }

    /// The vectors of four across the tile.
    fn quads(self) -> usize {
        self.columns / 4
    }

    /// The rows, and the vectors in each, that one thread sums.
    fn share(self) -> (usize, usize) {
        (self.rows / SIDE, self.quads() / SIDE)
    }
}

impl Recipe {
    /// Hands each element of the matmul to `epilogue`, which has no rows.
    pub(super) fn tiles(&mut self, factors: &Factors<'_>, epilogue: &Kernel) -> Result<(), Unsupported> {
        if !matches!(factors.dtype, DType::F32 | DType::I32 | DType::U32) {
            return Err(Unsupported("only 32-bit matmuls are tiled".into()));
        }
        let (sizes, dtype, mut shader) = (factors.sizes, factors.dtype, self.shader());
        let tile = Tile::for_sizes(sizes);
        emit!(
            shader,
            "var<workgroup> lefts: array<vec4<{dtype}>, {}>;",
            tile.rows * SIDE / 4
        );
        emit!(
            shader,
            "var<workgroup> rights: array<vec4<{dtype}>, {}>;",
            SIDE * tile.quads()
        );
        write_fetchers(&mut shader, factors);
        let fetching = std::mem::take(&mut shader.weight);
        begin(&mut shader, factors, tile);
        accumulate(&mut shader, factors, tile);
        shader.weight = 0;
        deliver(&mut shader, sizes, tile, epilogue)?;

        let (share, steps) = (tile.rows * tile.columns / THREADS, sizes.k.div_ceil(SIDE));
        // A step's multiply-adds, its reads of workgroup memory, and its fetches.
        let step = SIDE * share + 2 * (tile.rows + tile.columns) / 4 + fetching * tile.columns / 64;
        let threads = (tile.count(sizes) * THREADS).max(BUSY_THREADS);
        let operations = threads as f64 * (steps * step + share * shader.weight) as f64;
        let read = |access: &Access| access.view.distinct_len() * access.dtype.size();
        let bytes = read(factors.left) + read(factors.right) + epilogue.traffic_bytes()
            - epilogue.elements() * dtype.size();
        let family = if factors.window.is_some() {
            prior::CONVOLUTION
        } else {
            prior::MATMUL
        };
        let trips = (5 * steps).div_ceil(1 + shader.inner_trips) + 2 * share;
        self.push(shader, trips, Work::new(family, operations, bytes as u64))
    }
}

/// Whether a matrix can be read along its last axis in aligned vectors of four.
fn has_quads(access: &Access) -> bool {
    let View {
        shape,
        strides,
        offset,
    } = &access.view;
    let last = shape.len() - 1;
    access.dtype.size() == 4
        && strides[last] == 1
        && shape[last].is_multiple_of(4)
        && offset.is_multiple_of(4)
        && access
            .view
            .axes()
            .take(last)
            .all(|(size, stride)| size == 1 || stride % 4 == 0)
}

/// Whether a matrix's elements are closer down its columns than along its rows.
fn is_transposed(access: &Access) -> bool {
    matches!(access.view.strides[..], [.., 1 | -1, last] if last.unsigned_abs() > 1)
}

/// Defines `fetch_left` and `fetch_right`, which read four elements along a row, with 0 for those past the edges.
fn write_fetchers(shader: &mut Shader, factors: &Factors<'_>) {
    let (MatMulSizes { m, k, n, .. }, dtype) = (factors.sizes, factors.dtype);
    let sides = [
        ("left", factors.left, None, m, k),
        ("right", factors.right, factors.window, k, n),
    ];
    for (side, access, window, rows, columns) in sides {
        let signature = "(base: u32, row: u32, column: u32)";
        let is_outside = format!(
            "(row >= {}) | (column >= {})",
            shader.number(rows),
            shader.number(columns)
        );
        let strides = &access.view.strides[access.view.rank() - 2..];
        if window.is_none() && has_quads(access) {
            let buffer = shader.bind(shader.place(access.slot), Layout::Quads);
            emit!(shader, "fn fetch_{side}{signature} -> vec4<{dtype}> {{");
            emit!(shader, "if {is_outside} {{ return vec4<{dtype}>(); }}");
            let at = format!("(base + row * {} + column) / 4u", shader.stride(strides[0]));
            emit!(shader, "return bitcast<vec4<{dtype}>>({buffer}[{at}]); }}");
            shader.weight += 8;
            continue;
        }
        let before = shader.weight;
        emit!(
            shader,
            "fn one_{side}{signature} -> {dtype} {{ if {is_outside} {{ return {dtype}(); }}"
        );
        let at = if let Some(window) = window {
            let (at, is_inside) = windows::meeting(shader, &access.view, window, "base", "row", "column");
            emit!(shader, "if !{is_inside} {{ return {dtype}(); }}");
            at
        } else {
            let (down, along) = (shader.stride(strides[0]), shader.stride(strides[1]));
            shader.define(&format!("base + row * {down} + column * {along}"))
        };
        let element = shader.load(access, &at);
        emit!(
            shader,
            "return {}; }}",
            values::cast(&element, access.dtype, dtype)
        );
        let four = [0, 1, 2, 3]
            .map(|step| format!("one_{side}(base, row, column + {step}u)"))
            .join(", ");
        emit!(
            shader,
            "fn fetch_{side}{signature} -> vec4<{dtype}> {{ return vec4({four}); }}"
        );
        shader.weight += 3 * (shader.weight - before) + 16;
    }
}

/// Defines `batch`, the tile's `first_row` and `first_column`, and each factor's base.
fn begin(shader: &mut Shader, factors: &Factors<'_>, tile: Tile) {
    let MatMulSizes { batch, m, n, .. } = factors.sizes;
    shader.begin(tile.count(factors.sizes));
    let place = shader.coordinates("group", &[batch, m.div_ceil(tile.rows), n.div_ceil(tile.columns)]);
    emit!(
        shader,
        "let batch = {}; let first_row = {} * {}u;",
        place[0],
        place[1],
        tile.rows
    );
    emit!(shader, "let first_column = {} * {}u;", place[2], tile.columns);
    let batch = shader.coordinates("batch", &factors.left.view.shape[..factors.left.view.rank() - 2]);
    emit!(
        shader,
        "let left_base = {};",
        shader.position(&factors.left.view, &batch)
    );
    emit!(
        shader,
        "let right_base = {};",
        shader.position(&factors.right.view, &batch)
    );
    emit!(
        shader,
        "let down = thread / {SIDE}u; let across = thread % {SIDE}u;"
    );
}

/// One vector that each thread carries into workgroup memory at every step.
struct Carried {
    target: String,
    /// In terms of `first_term`.
    fetch: String,
}

/// Neighbouring threads fetch from neighbouring addresses, whichever way a factor lies.
fn carried(shader: &mut Shader, factors: &Factors<'_>, tile: Tile) -> Vec<Carried> {
    let mut carried = Vec::new();
    let right_is_transposed = factors.window.is_none() && is_transposed(factors.right);
    let sides = [
        (
            "left",
            tile.rows,
            SIDE / 4,
            is_transposed(factors.left),
            ["first_row", "first_term"],
        ),
        (
            "right",
            SIDE,
            tile.quads(),
            right_is_transposed,
            ["first_term", "first_column"],
        ),
    ];
    for (side, rows, quads, is_transposed, [top, first]) in sides {
        for start in (0..rows * quads).step_by(THREADS) {
            let slot = format!("(thread + {start}u)");
            let [row, quad] = if is_transposed {
                [format!("{slot} % {rows}u"), format!("{slot} / {rows}u")]
            } else {
                [format!("{slot} / {quads}u"), format!("{slot} % {quads}u")]
            }
            .map(|expression| shader.define(&expression));
            carried.push(Carried {
                target: format!("{side}s[{row} * {quads}u + {quad}]"),
                fetch: format!("fetch_{side}({side}_base, {top} + {row}, {first} + 4u * {quad})"),
            });
        }
    }
    carried
}

/// Leaves the thread's share of the tile in `sum_{row}_{quad}`.
fn accumulate(shader: &mut Shader, factors: &Factors<'_>, tile: Tile) {
    let ((rows, quads), carried) = (tile.share(), carried(shader, factors, tile));
    for (row, quad) in pairs(rows, quads) {
        emit!(shader, "var sum_{row}_{quad} = vec4<{}>();", factors.dtype);
    }
    shader.line("var first_term = 0u;");
    for (position, Carried { fetch, .. }) in carried.iter().enumerate() {
        emit!(shader, "var next_{position} = {fetch};");
    }
    emit!(shader, "while first_term < {} {{", shader.number(factors.sizes.k));
    for (position, Carried { target, .. }) in carried.iter().enumerate() {
        emit!(shader, "{target} = next_{position};");
    }
    emit!(shader, "workgroupBarrier(); first_term += {SIDE}u;");
    for (position, Carried { fetch, .. }) in carried.iter().enumerate() {
        emit!(shader, "next_{position} = {fetch};");
    }
    emit!(shader, "for (var terms = 0u; terms < {}u; terms++) {{", SIDE / 4);
    for row in 0..rows {
        emit!(
            shader,
            "let left_{row} = lefts[(down + {}u) * {}u + terms];",
            SIDE * row,
            SIDE / 4
        );
    }
    for (term, quad) in pairs(4, quads) {
        let at = format!(
            "(4u * terms + {term}u) * {}u + across + {}u",
            tile.quads(),
            SIDE * quad
        );
        let right = shader.define(&format!("rights[{at}]"));
        (0..rows).for_each(|row| emit!(shader, "sum_{row}_{quad} += left_{row}[{term}] * {right};"));
    }
    shader.line("} workgroupBarrier(); }");
}

/// Passes the tile through workgroup memory, 16 rows at a time, so that the epilogue is written once and its
/// neighbouring threads touch neighbouring elements.
fn deliver(
    shader: &mut Shader,
    sizes: MatMulSizes,
    tile: Tile,
    epilogue: &Kernel,
) -> Result<(), Unsupported> {
    let ((rows, quads), columns) = (tile.share(), tile.columns);
    emit!(shader, "for (var band = 0u; band < {rows}u; band++) {{");
    for (row, quad) in pairs(rows, quads) {
        let at = format!("down * {}u + across + {}u", tile.quads(), SIDE * quad);
        emit!(shader, "if band == {row}u {{ rights[{at}] = sum_{row}_{quad}; }}");
    }
    shader.line("workgroupBarrier();");
    emit!(
        shader,
        "for (var slot = thread; slot < {}u; slot += {THREADS}u) {{",
        SIDE * columns
    );
    emit!(
        shader,
        "let row = first_row + band * {SIDE}u + slot / {columns}u;"
    );
    emit!(shader, "let column = first_column + slot % {columns}u;");
    let (m, n) = (shader.number(sizes.m), shader.number(sizes.n));
    emit!(
        shader,
        "if (row < {m}) & (column < {n}) {{ let element = (batch * {m} + row) * {n} + column;"
    );
    shader.line("let total = rights[slot / 4u][slot % 4u];");
    shader.counts_to(epilogue.elements());
    write_element(shader, epilogue, "element", Some("total"))?;
    shader.line("} } workgroupBarrier(); }");
    Ok(())
}

fn pairs(outer: usize, inner: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..outer).flat_map(move |first| (0..inner).map(move |second| (first, second)))
}
