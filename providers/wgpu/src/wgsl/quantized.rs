//! Matmuls by weights that are quantised by groups. The levels are read as they are stored, and expanded in registers.

use placewise_contract::{DType, Kernel, MatMulSizes, QuantizedMatMul, ReduceOp, Unsupported, View};

use super::kernel::{epilogue_bytes, write_element};
use super::matrix::{Matrix, distinct_bytes, transposed};
use super::rows::{Lanes, join_lanes};
use super::shader::{ArrayOf, FULL_OCCUPANCY, Shader, THREADS, emit};
use super::tiles::TiledMatMul;
use super::{Algorithm, Recipe};

/// The weights that a lane takes at a time. Every group size is a multiple of it, so they share a scale.
const STEP: usize = 16;
/// The most steps that one lane sums, unless the workgroup has no more lanes. Short sums stay accurate.
const STEPS_PER_LANE: usize = 16;

pub(super) fn weight_bytes(matmul: &QuantizedMatMul) -> usize {
    let parts = [&matmul.packed, &matmul.scales]
        .into_iter()
        .chain(&matmul.zero_points);
    parts.map(distinct_bytes).sum()
}

/// Defines `fetch_{name}` for the weight as `[n, k]`. See [`Matrix::write_fetch`].
pub(super) fn write_fetch(shader: &mut Shader, name: &str, matmul: &QuantizedMatMul) {
    write_group_parameters(shader, matmul);
    write_dequantize(shader, matmul);
    let MatMulSizes { n, k, .. } = matmul.sizes();
    let [n, k] = [n, k].map(|size| shader.number(size));
    emit!(
        shader,
        "fn fetch_{name}(base: u32, row: u32, column: u32) -> vec4<f32> {{"
    );
    emit!(
        shader,
        "if (row >= {n}) | (column >= {k}) {{ return vec4<f32>(); }}"
    );
    shader.line("return dequantize(row, column, group_parameters(row, column)); }");
}

/// Defines `group_parameters(row, column)`: the scale and the zero point of a weight.
fn write_group_parameters(shader: &mut Shader, matmul: &QuantizedMatMul) {
    shader.line("fn group_parameters(row: u32, column: u32) -> vec2<f32> {");
    let group_size = shader.number(matmul.format.group_size);
    let coordinates = ["row".into(), shader.define(&format!("column / {group_size}"))];
    shader.operations += 16;
    let at = shader.position(&matmul.scales.view, &coordinates);
    let scale = shader.load_as(&matmul.scales, &at, DType::F32);
    let zero_point = match &matmul.zero_points {
        Some(zero_points) => {
            let at = shader.position(&zero_points.view, &coordinates);
            shader.load_as(zero_points, &at, DType::F32)
        }
        None => format!("{}.0", matmul.format.default_zero_point()),
    };
    emit!(shader, "return vec2({scale}, {zero_point}); }}");
}

/// Defines `dequantize(row, column, parameters)`: four weights of one group, with zeros past `k`.
fn write_dequantize(shader: &mut Shader, matmul: &QuantizedMatMul) {
    let (packed, bits) = (&matmul.packed, u32::from(matmul.format.bits));
    let bytes = bits / 2;
    shader.line("fn dequantize(row: u32, column: u32, parameters: vec2<f32>) -> vec4<f32> {");
    let row_start = shader.position(&packed.view, &["row".into()]);
    let at = shader.define(&format!("{row_start} + column / 4u * {bytes}u"));
    let word = if packed.view.offset.is_multiple_of(4) {
        let buffer = shader.bind_slot(packed.slot, ArrayOf::Words);
        format!("{buffer}[{at} / 4u] >> ({at} % 4u * 8u)")
    } else {
        // The four levels may lie in two words.
        let mut parts = Vec::new();
        for byte in 0..bytes {
            let at = shader.define(&format!("{at} + {byte}u"));
            parts.push(format!("({} << {}u)", shader.load(packed, &at), 8 * byte));
        }
        parts.join(" | ")
    };
    emit!(
        shader,
        "let levels = (vec4({word}) >> (vec4(0u, 1u, 2u, 3u) * {bits}u)) & vec4({}u);",
        (1u32 << bits) - 1
    );
    shader.line("let weights = (vec4<f32>(levels) - parameters.y) * parameters.x;");
    let k = shader.number(matmul.sizes().k);
    emit!(
        shader,
        "return select(vec4<f32>(), weights, vec4(0u, 1u, 2u, 3u) + column < vec4({k})); }}"
    );
    shader.operations += 32;
}

impl Recipe {
    pub(super) fn quantized_matmul(
        &mut self,
        matmul: &QuantizedMatMul,
        epilogue: Option<&Kernel>,
    ) -> Result<(), Unsupported> {
        let sizes = matmul.sizes();
        let shape = [sizes.m, sizes.n];
        self.with_epilogue(DType::F32, &shape, epilogue, |recipe, epilogue| {
            if recipe.variant.algorithm == Algorithm::Direct {
                return recipe.quantized_dot_products(matmul, epilogue);
            }
            // Tiles fetch along rows, and the levels lie along `k`, so this computes the transpose of the result.
            let tiled = TiledMatMul {
                left: Matrix::Quantized(matmul),
                right: Matrix::strided(&transposed(&matmul.left)),
                result: View::dense(&shape).permuted(&[1, 0]),
                k: sizes.k,
                dtype: DType::F32,
            };
            recipe.tiles(&tiled, epilogue)
        })
    }

    /// Several lanes share each element of the result, and neighbouring lanes read neighbouring levels.
    fn quantized_dot_products(
        &mut self,
        matmul: &QuantizedMatMul,
        epilogue: &Kernel,
    ) -> Result<(), Unsupported> {
        let MatMulSizes { m, k, n, .. } = matmul.sizes();
        let steps = k.div_ceil(STEP);
        let wanted = steps
            .div_ceil(STEPS_PER_LANE)
            .max(FULL_OCCUPANCY / (m * n))
            .max(8);
        let lanes = Lanes::along_rows(m * n, wanted.min(steps).next_power_of_two().min(THREADS));
        let mut shader = self.shader();
        emit!(shader, "var<workgroup> lanes_f32: array<f32, {THREADS}>;");
        Matrix::strided(&matmul.left).write_fetch(&mut shader, "left", DType::F32);
        write_dequantize(&mut shader, matmul);
        // A step calls those two for each vector, and finds its group's parameters once.
        shader.operations = (shader.operations + 4) * (STEP / 4);
        write_group_parameters(&mut shader, matmul);
        let step_operations = shader.operations;

        lanes.begin(&mut shader);
        let coordinates = shader.coordinates("row", &[m, n]);
        let (left_row, weight_row) = (&coordinates[0], &coordinates[1]);
        let (base, end) = (shader.number(matmul.left.view.offset), shader.number(k));
        shader.line("var total = 0.0;");
        emit!(
            shader,
            "for (var first = lane * {STEP}u; first < {end}; first += lanes * {STEP}u) {{"
        );
        emit!(
            shader,
            "let parameters = group_parameters({weight_row}, first); var sums = vec4<f32>();"
        );
        for offset in (0..STEP).step_by(4) {
            let column = format!("first + {offset}u");
            emit!(
                shader,
                "sums += fetch_left({base}, {left_row}, {column}) * dequantize({weight_row}, {column}, parameters);"
            );
        }
        shader.line("total += (sums.x + sums.y) + (sums.z + sums.w); }");
        join_lanes(&mut shader, "total", ReduceOp::Sum, DType::F32)?;
        shader.line("if is_live & (lane == 0u) {");
        write_element(&mut shader, epilogue, "row", Some("total"))?;
        shader.line("}");

        let repeats = steps.div_ceil(lanes.count);
        shader.operations += step_operations * (repeats - 1);
        let bytes = distinct_bytes(&matmul.left) + weight_bytes(matmul) + epilogue_bytes(epilogue);
        let work = shader.work(1, bytes);
        let iterations = (repeats + 8).div_ceil(1 + shader.inner_iterations) + 1;
        self.push(shader, iterations, work)
    }
}
