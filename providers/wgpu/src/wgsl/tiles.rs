//! The tiled matmul, which convolutions use too.
//!
//! A workgroup of 16 × 16 threads owns a tile of the result. It brings the operands through workgroup memory as `vec4`s
//! of the accumulator's type, 16 steps of `k` at a time, and prefetches the next 16 while it multiplies. Each thread
//! keeps its share of the tile in registers.

use placewise_contract::{DType, Kernel, MatMulSizes, Unsupported, View, Work};

use super::Recipe;
use super::kernel::{epilogue_bytes, write_element};
use super::matrix::{Matrix, is_column_major};
use super::shader::{FULL_OCCUPANCY, Shader, THREADS, emit};
use crate::prior;

/// The threads along each side of a workgroup, and the steps of `k` that are brought in at once.
const SIDE: usize = 16;

pub(super) struct TiledMatMul<'a> {
    /// `[batch.., m, k]`.
    pub left: Matrix<'a>,
    /// `[batch.., k, n]`.
    pub right: Matrix<'a>,
    /// `[batch.., m, n]`: which element of the epilogue's space each result is.
    pub result: View,
    pub k: usize,
    /// The accumulator's type.
    pub dtype: DType,
}

impl TiledMatMul<'_> {
    fn batch_shape(&self) -> &[usize] {
        &self.result.shape[..self.result.rank() - 2]
    }

    fn sizes(&self) -> MatMulSizes {
        let (shape, rank) = (&self.result.shape, self.result.rank());
        MatMulSizes {
            batch: self.batch_shape().iter().product(),
            m: shape[rank - 2],
            k: self.k,
            n: shape[rank - 1],
        }
    }
}

#[derive(Clone, Copy)]
struct Tile {
    rows: usize,
    columns: usize,
}

impl Tile {
    /// The largest tile that fills the device and wastes little past the edges. The operands of a 128 × 128 tile take
    /// the 16 KiB of workgroup memory that WebGPU promises.
    fn for_sizes(sizes: MatMulSizes) -> Self {
        let smallest = Self {
            rows: 64,
            columns: 64,
        };
        let larger = [(128, 128), (128, 64), (64, 128)].map(|(rows, columns)| Self { rows, columns });
        let suits = |tile: &Self| {
            tile.count(sizes) * THREADS >= FULL_OCCUPANCY
                && 8 * tile.covered(sizes) <= 9 * smallest.covered(sizes)
        };
        larger.into_iter().find(suits).unwrap_or(smallest)
    }

    fn count(self, sizes: MatMulSizes) -> usize {
        sizes.batch * sizes.m.div_ceil(self.rows) * sizes.n.div_ceil(self.columns)
    }

    /// The elements that the tiles cover, those past the edges included.
    fn covered(self, sizes: MatMulSizes) -> usize {
        self.count(sizes) * self.rows * self.columns
    }

    /// The `vec4`s across the tile.
    fn vectors(self) -> usize {
        self.columns / 4
    }

    fn rows_per_thread(self) -> usize {
        self.rows / SIDE
    }

    fn vectors_per_thread(self) -> usize {
        self.vectors() / SIDE
    }
}

impl Recipe {
    /// Hands each element of the result to `epilogue`, which has no rows.
    pub(super) fn tiles(&mut self, matmul: &TiledMatMul<'_>, epilogue: &Kernel) -> Result<(), Unsupported> {
        let (sizes, dtype) = (matmul.sizes(), matmul.dtype);
        if !matches!(dtype, DType::F32 | DType::I32 | DType::U32) {
            return Err(Unsupported("only 32-bit accumulators are tiled".into()));
        }
        let tile = Tile::for_sizes(sizes);
        let mut shader = self.shader();
        emit!(
            shader,
            "var<workgroup> left_tile: array<vec4<{dtype}>, {}>;",
            tile.rows * SIDE / 4
        );
        emit!(
            shader,
            "var<workgroup> right_tile: array<vec4<{dtype}>, {}>;",
            SIDE * tile.vectors()
        );
        matmul.left.write_fetch(&mut shader, "left", dtype);
        matmul.right.write_fetch(&mut shader, "right", dtype);
        let fetch_operations = shader.operations;
        let batch = begin(&mut shader, matmul, tile);
        accumulate(&mut shader, matmul, tile);
        shader.operations = 0;
        write_epilogue(&mut shader, matmul, &batch, tile, epilogue)?;

        let elements_per_thread = tile.rows * tile.columns / THREADS;
        let steps = sizes.k.div_ceil(SIDE);
        let multiply_adds = SIDE * elements_per_thread;
        let tile_reads = (tile.rows + tile.columns) / 2;
        let step = multiply_adds + tile_reads + fetch_operations * tile.columns / 64;
        let threads = (tile.count(sizes) * THREADS).max(FULL_OCCUPANCY);
        let operations = threads as f64 * (steps * step + elements_per_thread * shader.operations) as f64;
        let bytes = matmul.left.bytes() + matmul.right.bytes() + epilogue_bytes(epilogue);
        let family = match (&matmul.left, &matmul.right) {
            (Matrix::Im2col(_), _) | (_, Matrix::Im2col(_)) => prior::CONVOLUTION,
            _ => prior::MATMUL,
        };
        let iterations = (5 * steps).div_ceil(1 + shader.inner_iterations) + 2 * elements_per_thread;
        self.push(shader, iterations, Work::new(family, operations, bytes as u64))
    }
}

/// Defines the tile's `first_row` and `first_column`, each operand's base, and the thread's `down` and `across`.
/// Returns the coordinates in the batch.
fn begin(shader: &mut Shader, matmul: &TiledMatMul<'_>, tile: Tile) -> Vec<String> {
    let sizes = matmul.sizes();
    shader.begin(tile.count(sizes));
    let grid = [
        sizes.batch,
        sizes.m.div_ceil(tile.rows),
        sizes.n.div_ceil(tile.columns),
    ];
    let own = shader.coordinates("group", &grid);
    emit!(shader, "let first_row = {} * {}u;", own[1], tile.rows);
    emit!(shader, "let first_column = {} * {}u;", own[2], tile.columns);
    let batch = shader.coordinates(&own[0], matmul.batch_shape());
    for (name, matrix) in [("left", &matmul.left), ("right", &matmul.right)] {
        emit!(
            shader,
            "let {name}_base = {};",
            shader.position(&matrix.access().view, &batch)
        );
    }
    emit!(
        shader,
        "let down = thread / {SIDE}u; let across = thread % {SIDE}u;"
    );
    batch
}

/// The part of one operand that is in workgroup memory at a time.
struct Block {
    name: &'static str,
    rows: usize,
    vectors: usize,
    first_row: &'static str,
    first_column: &'static str,
    is_column_major: bool,
}

/// One vector that each thread fetches, and then stores in workgroup memory, at every step.
struct Prefetch {
    target: String,
    /// In terms of `first_k`.
    fetch: String,
}

/// Neighbouring threads fetch from neighbouring addresses, whichever way an operand lies.
fn prefetches(shader: &mut Shader, matmul: &TiledMatMul<'_>, tile: Tile) -> Vec<Prefetch> {
    let left = Block {
        name: "left",
        rows: tile.rows,
        vectors: SIDE / 4,
        first_row: "first_row",
        first_column: "first_k",
        is_column_major: matmul.left.is_column_major(),
    };
    let right = Block {
        name: "right",
        rows: SIDE,
        vectors: tile.vectors(),
        first_row: "first_k",
        first_column: "first_column",
        is_column_major: matmul.right.is_column_major(),
    };
    let mut prefetches = Vec::new();
    for block in [left, right] {
        let Block {
            name, rows, vectors, ..
        } = block;
        for start in (0..rows * vectors).step_by(THREADS) {
            let [row, vector] = split_index(
                shader,
                &format!("(thread + {start}u)"),
                [rows, vectors],
                block.is_column_major,
            );
            prefetches.push(Prefetch {
                target: format!("{name}_tile[{row} * {vectors}u + {vector}]"),
                fetch: format!(
                    "fetch_{name}({name}_base, {} + {row}, {} + 4u * {vector})",
                    block.first_row, block.first_column
                ),
            });
        }
    }
    prefetches
}

/// The row and the column of an index into a matrix.
fn split_index(
    shader: &mut Shader,
    index: &str,
    [rows, columns]: [usize; 2],
    is_column_major: bool,
) -> [String; 2] {
    let expressions = if is_column_major {
        [format!("{index} % {rows}u"), format!("{index} / {rows}u")]
    } else {
        [format!("{index} / {columns}u"), format!("{index} % {columns}u")]
    };
    expressions.map(|expression| shader.define(&expression))
}

/// Leaves the thread's share of the tile in `sum_{row}_{vector}`.
fn accumulate(shader: &mut Shader, matmul: &TiledMatMul<'_>, tile: Tile) {
    let (rows, vectors) = (tile.rows_per_thread(), tile.vectors_per_thread());
    let prefetches = prefetches(shader, matmul, tile);
    for (row, vector) in pairs(rows, vectors) {
        emit!(shader, "var sum_{row}_{vector} = vec4<{}>();", matmul.dtype);
    }
    shader.line("var first_k = 0u;");
    for (index, prefetch) in prefetches.iter().enumerate() {
        emit!(shader, "var next_{index} = {};", prefetch.fetch);
    }
    emit!(shader, "while first_k < {} {{", shader.number(matmul.k));
    for (index, prefetch) in prefetches.iter().enumerate() {
        emit!(shader, "{} = next_{index};", prefetch.target);
    }
    emit!(shader, "workgroupBarrier(); first_k += {SIDE}u;");
    for (index, prefetch) in prefetches.iter().enumerate() {
        emit!(shader, "next_{index} = {};", prefetch.fetch);
    }
    let k_vectors = SIDE / 4;
    emit!(shader, "for (var k = 0u; k < {k_vectors}u; k++) {{");
    for row in 0..rows {
        emit!(
            shader,
            "let left_{row} = left_tile[(down + {}u) * {k_vectors}u + k];",
            SIDE * row
        );
    }
    for (component, vector) in pairs(4, vectors) {
        let at = format!(
            "(4u * k + {component}u) * {}u + across + {}u",
            tile.vectors(),
            SIDE * vector
        );
        let right = shader.define(&format!("right_tile[{at}]"));
        for row in 0..rows {
            emit!(shader, "sum_{row}_{vector} += left_{row}[{component}] * {right};");
        }
    }
    shader.line("} workgroupBarrier(); }");
}

/// Passes the tile through workgroup memory in bands of 16 rows. The epilogue's text then appears only once, and its
/// neighbouring threads touch neighbouring elements.
fn write_epilogue(
    shader: &mut Shader,
    matmul: &TiledMatMul<'_>,
    batch: &[String],
    tile: Tile,
    epilogue: &Kernel,
) -> Result<(), Unsupported> {
    let (sizes, bands, columns) = (matmul.sizes(), tile.rows_per_thread(), tile.columns);
    emit!(shader, "for (var band = 0u; band < {bands}u; band++) {{");
    for (band, vector) in pairs(bands, tile.vectors_per_thread()) {
        let at = format!("down * {}u + across + {}u", tile.vectors(), SIDE * vector);
        emit!(
            shader,
            "if band == {band}u {{ right_tile[{at}] = sum_{band}_{vector}; }}"
        );
    }
    shader.line("workgroupBarrier();");
    emit!(
        shader,
        "for (var index = thread; index < {}u; index += {THREADS}u) {{",
        SIDE * columns
    );
    let [row, column] = split_index(shader, "index", [SIDE, columns], is_column_major(&matmul.result));
    emit!(
        shader,
        "let row = first_row + band * {SIDE}u + {row}; let column = first_column + {column};"
    );
    let (m, n) = (shader.number(sizes.m), shader.number(sizes.n));
    emit!(shader, "if (row < {m}) & (column < {n}) {{");
    emit!(
        shader,
        "let accumulator = right_tile[{row} * {}u + {column} / 4u][{column} % 4u];",
        tile.vectors()
    );
    shader.counts_to(epilogue.elements());
    let element = shader.position(
        &matmul.result,
        &[batch, &["row".into(), "column".into()]].concat(),
    );
    write_element(shader, epilogue, &element, Some("accumulator"))?;
    shader.line("} } workgroupBarrier(); }");
    Ok(())
}

fn pairs(outer: usize, inner: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..outer).flat_map(move |first| (0..inner).map(move |second| (first, second)))
}
