//! The operands of a matmul as WGSL functions that read four elements of a row, whatever form the operand has.

use placewise_contract::{Access, DType, QuantizedMatMul, View};

use super::convolution::Im2col;
use super::quantized;
use super::shader::{Shader, emit};

/// A batch of matrices.
pub(super) enum Matrix<'a> {
    Strided(Strided),
    Im2col(Im2col<'a>),
    /// The weight, as `[n, k]`.
    Quantized(&'a QuantizedMatMul),
}

/// `[batch.., rows.., columns..]`. In a convolution's weights, the rows or the columns span several axes.
pub(super) struct Strided {
    pub access: Access,
    pub row_axes: usize,
    pub column_axes: usize,
}

/// Where an element is. It may be in a convolution's padding.
pub(super) struct Element {
    pub position: String,
    pub is_inside: String,
}

impl Matrix<'_> {
    /// `[batch.., rows, columns]`.
    pub fn strided(access: &Access) -> Self {
        Self::Strided(Strided {
            access: access.clone(),
            row_axes: 1,
            column_axes: 1,
        })
    }

    /// Where the elements are. Its first axes are the batch's.
    pub fn access(&self) -> &Access {
        match self {
            Self::Strided(strided) => &strided.access,
            Self::Im2col(im2col) => &im2col.input,
            Self::Quantized(matmul) => &matmul.packed,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Quantized(matmul) => quantized::weight_bytes(matmul),
            _ => distinct_bytes(self.access()),
        }
    }

    /// Whether elements are closer in memory down a column than along a row.
    pub fn is_column_major(&self) -> bool {
        match self {
            Self::Strided(strided) => strided.row_axes > 1 || is_column_major(&strided.access.view),
            _ => false,
        }
    }

    /// Defines `fetch_{name}(base, row, column)`, which gives a `vec4` of `dtype`, with zeros past the edges. `base` is
    /// the position of one matrix of the batch, and `column` a multiple of 4.
    pub fn write_fetch(&self, shader: &mut Shader, name: &str, dtype: DType) {
        match self {
            Self::Strided(strided) => write_fetch(shader, name, dtype, strided),
            Self::Im2col(im2col) => write_fetch(shader, name, dtype, im2col),
            Self::Quantized(matmul) => quantized::write_fetch(shader, name, matmul),
        }
    }
}

/// A matrix each of whose elements is one element of a buffer.
pub(super) trait Addressed {
    fn access(&self) -> &Access;

    /// The rows and the columns.
    fn shape(&self) -> [usize; 2];

    /// The axis of the access along which neighbouring columns lie, if there is one.
    fn column_axis(&self) -> Option<usize>;

    /// Writes the code that finds the element at `base`, `row` and `column`.
    fn locate(&self, shader: &mut Shader) -> Element;

    /// What is subtracted from each element.
    fn zero_point(&self) -> i32 {
        0
    }
}

impl Strided {
    fn batch_axes(&self) -> usize {
        self.access.view.rank() - self.row_axes - self.column_axes
    }

    fn row_and_column_shapes(&self) -> (&[usize], &[usize]) {
        self.access.view.shape[self.batch_axes()..].split_at(self.row_axes)
    }
}

impl Addressed for Strided {
    fn access(&self) -> &Access {
        &self.access
    }

    fn shape(&self) -> [usize; 2] {
        let (rows, columns) = self.row_and_column_shapes();
        [rows.iter().product(), columns.iter().product()]
    }

    fn column_axis(&self) -> Option<usize> {
        Some(self.access.view.rank() - 1)
    }

    fn locate(&self, shader: &mut Shader) -> Element {
        let (rows, columns) = self.row_and_column_shapes();
        let coordinates = [
            shader.coordinates("row", rows),
            shader.coordinates("column", columns),
        ]
        .concat();
        let matrix = View::from_axes(0, self.access.view.axes().skip(self.batch_axes()));
        let offset = shader.position(&matrix, &coordinates);
        Element {
            position: shader.define(&format!("base + {offset}")),
            is_inside: "true".into(),
        }
    }
}

fn write_fetch(shader: &mut Shader, name: &str, dtype: DType, matrix: &dyn Addressed) {
    const PARAMETERS: &str = "(base: u32, row: u32, column: u32)";
    let access = matrix.access();
    let is_vectorized = matrix
        .column_axis()
        .is_some_and(|axis| has_aligned_vectors(&access.view, axis));
    let (function, result) = if is_vectorized {
        (format!("fetch_{name}"), format!("vec4<{dtype}>"))
    } else {
        (format!("element_of_{name}"), dtype.to_string())
    };
    let before = shader.operations;
    emit!(shader, "fn {function}{PARAMETERS} -> {result} {{");
    let [rows, columns] = matrix.shape().map(|size| shader.number(size));
    emit!(
        shader,
        "if (row >= {rows}) | (column >= {columns}) {{ return {result}(); }}"
    );
    let element = matrix.locate(shader);
    emit!(shader, "if !{} {{ return {result}(); }}", element.is_inside);
    let value = if is_vectorized {
        shader.load_vec4_as(access, &element.position, dtype)
    } else {
        shader.load_as(access, &element.position, dtype)
    };
    emit!(
        shader,
        "return {}; }}",
        shader.minus_zero_point(value, matrix.zero_point())
    );
    if !is_vectorized {
        let four = [0, 1, 2, 3]
            .map(|step| format!("{function}(base, row, column + {step}u)"))
            .join(", ");
        emit!(
            shader,
            "fn fetch_{name}{PARAMETERS} -> vec4<{dtype}> {{ return vec4({four}); }}"
        );
        shader.operations += 3 * (shader.operations - before) + 16;
    }
}

/// Whether every four elements along an axis are neighbours in memory, and start at a multiple of four elements.
fn has_aligned_vectors(view: &View, vector_axis: usize) -> bool {
    let is_aligned = |(axis, (size, stride)): (usize, (usize, isize))| {
        if axis == vector_axis {
            stride == 1 && size.is_multiple_of(4)
        } else {
            size == 1 || stride % 4 == 0
        }
    };
    view.offset.is_multiple_of(4) && view.axes().enumerate().all(is_aligned)
}

pub(super) fn is_column_major(view: &View) -> bool {
    matches!(view.strides[..], [.., 1 | -1, last] if last.unsigned_abs() > 1)
}

pub(super) fn distinct_bytes(access: &Access) -> usize {
    access.view.distinct_len() * access.dtype.size()
}

/// The same matrices with rows and columns exchanged.
pub(super) fn transposed(access: &Access) -> Access {
    let mut access = access.clone();
    let rank = access.view.rank();
    access.view.shape.swap(rank - 2, rank - 1);
    access.view.strides.swap(rank - 2, rank - 1);
    access
}
