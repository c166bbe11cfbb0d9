//! Matmuls, convolutions and pools, in which each element of the result is one fold.

use placewise_contract::{Conv, MatMul, Pool, ReduceOp, Unsupported, Window};

use super::Shader;

pub(super) fn matmul(matmul: &MatMul) -> Result<Shader, Unsupported> {
    let mut shader = Shader::default();
    let result = Shader::coordinates("at", &matmul.result_shape());
    let (mut left, mut right, rank) = (result.clone(), result.clone(), result.len());
    (left[rank - 1], right[rank - 2]) = ("index".into(), "index".into());
    shader.fold(ReduceOp::Sum, matmul.sizes().k, |shader| {
        Ok(format!(
            "{} * {}",
            shader.load(&matmul.left, &left)?,
            shader.load(&matmul.right, &right)?
        ))
    })?;
    Ok(shader)
}

/// With the number of its results.
pub(super) fn convolution(conv: &Conv) -> Result<(Shader, usize), Unsupported> {
    let (input, weights) = (&conv.input.view.shape, &conv.weights.view.shape);
    let shape = [&[input[0], weights[0]], &conv.window.output[..]].concat();
    let (result, tap) = (
        Shader::coordinates_in("at", &conv.layout.view(&shape)),
        Shader::coordinates("index", &weights[1..]),
    );
    let channel = format!(
        "({} / {} * {} + {})",
        result[1],
        weights[0] / conv.groups,
        weights[1],
        tap[0]
    );
    let mut shader = Shader::default();
    shader.fold(ReduceOp::Sum, weights[1..].iter().product(), |shader| {
        let place = locate_tap(shader, &conv.window, &input[2..], &result[2..], &tap[1..]);
        let element = shader.load(&conv.input, &[vec![result[0].clone(), channel], place].concat())?;
        Ok(format!(
            "{element} * {}",
            shader.load(&conv.weights, &[&result[1..2], &tap].concat())?
        ))
    })?;
    Ok((shader, shape.iter().product()))
}

/// With the number of its results.
pub(super) fn pool(pool: &Pool) -> Result<(Shader, usize), Unsupported> {
    let (input, window) = (&pool.input.view.shape, &pool.window);
    let shape = [&input[..2], &window.output].concat();
    let (result, tap) = (
        Shader::coordinates_in("at", &pool.layout.view(&shape)),
        Shader::coordinates("index", &window.size),
    );
    let mut shader = Shader::default();
    shader.fold(pool.op, window.size.iter().product(), |shader| {
        let place = locate_tap(shader, window, &input[2..], &result[2..], &tap);
        shader.load(&pool.input, &[&result[..2], &place].concat())
    })?;
    Ok((shader, shape.iter().product()))
}

/// The input's spatial coordinates for one tap of one window. A tap in the padding is skipped.
fn locate_tap(
    shader: &mut Shader,
    window: &Window,
    sizes: &[usize],
    output: &[String],
    tap: &[String],
) -> Vec<String> {
    let mut coordinates = Vec::new();
    for (axis, size) in sizes.iter().enumerate() {
        let (stride, dilation, pad) = (
            window.strides[axis],
            window.dilations[axis],
            window.pads_before[axis],
        );
        shader.line(format_args!(
            "int x{axis} = {} * {stride} + {} * {dilation} - {pad};",
            output[axis], tap[axis]
        ));
        shader.line(format_args!("if (x{axis} < 0 || x{axis} >= {size}) continue;"));
        coordinates.push(format!("x{axis}"));
    }
    coordinates
}
