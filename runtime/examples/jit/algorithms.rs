//! Functions with loops, as a JIT would compile them whole: each is one program for every size, and runs in one call.

use placewise::{DType, Dim, Engine, Program, ProgramBuilder, Result, Tensor, Var};

/// Finds three groups of points from a poor start.
pub fn cluster(engine: &Engine) -> Result<()> {
    let centres = [[0.0, 0.0], [10.0, 0.0], [0.0, 10.0]];
    let offsets = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]];
    let around = |[x, y]: [f64; 2]| offsets.map(|[dx, dy]| [x + dx, y + dy]);
    let points = Tensor::new(centres.map(around).as_flattened().as_flattened(), &[12, 2])?;
    let start = Tensor::new(&[-1.0, -1.0, 1.5, 0.0, 0.0, 1.5], &[3, 2])?;
    let outputs = engine
        .compile(&k_means()?)?
        .run(&[(&points).into(), (&start).into()])?;
    println!(
        "k-means found the centres {:?}",
        outputs["centres"].as_slice::<f64>()?
    );
    assert_eq!(outputs["centres"].as_slice::<f64>()?, centres.as_flattened());
    Ok(())
}

/// Lets a rod with one hot end come to a steady temperature.
pub fn diffuse(engine: &Engine) -> Result<()> {
    let rod = Tensor::new(&[4.0, 0.0, 0.0, 0.0, 0.0], &[5])?;
    let outputs = engine
        .compile(&heat_stencil()?)?
        .run(&[(&rod).into(), 200i64.into()])?;
    let heat = outputs["heat"].as_slice::<f64>()?;
    println!("the stencil came to {heat:.6?}");
    assert!(
        heat.iter()
            .zip([4.0, 3.0, 2.0, 1.0, 0.0])
            .all(|(found, steady)| (found - steady).abs() < 1e-9)
    );
    Ok(())
}

/// Solves a system whose solution is all ones.
pub fn solve(engine: &Engine) -> Result<()> {
    const N: usize = 40;
    let entry = |at: usize| [2.0, -1.0].get((at / N).abs_diff(at % N)).copied().unwrap_or(0.0);
    let matrix: Vec<f64> = (0..N * N).map(entry).collect();
    let sums: Vec<f64> = matrix.chunks(N).map(|row| row.iter().sum()).collect();
    let (matrix, sums) = (Tensor::new(&matrix, &[N, N])?, Tensor::new(&sums, &[N])?);
    let outputs =
        engine
            .compile(&conjugate_gradients()?)?
            .run(&[(&matrix).into(), (&sums).into(), 1e-20.into()])?;
    let error = outputs["x"]
        .as_slice::<f64>()?
        .iter()
        .map(|x| (x - 1.0).abs())
        .fold(0.0, f64::max);
    println!("conjugate gradients came within {error:.0e} of the solution");
    assert!(error < 1e-9);
    Ok(())
}

/// Lloyd's algorithm, until no centre moves. A centre that has no points stays where it is.
fn k_means() -> Result<Program> {
    let mut builder = Program::builder();
    let points = builder.input("points", DType::F64, &["n".into(), "width".into()])?;
    let start = builder.input("start", DType::F64, &["k".into(), "width".into()])?;
    let (rows, yes) = (builder.expand_dims(points, 1)?, builder.number(DType::Bool, 1.0));
    let trip = |b: &mut ProgramBuilder, carried: &[Var]| {
        let offsets = b.sub(rows, carried[0])?;
        let distances = b.vecdot(offsets, offsets, 2)?;
        let nearest = b.argmin(distances, 1, false)?;
        let (zeros, one) = (b.full_like(carried[0], 0.0)?, b.number(DType::F64, 1.0));
        let (sums, counts) = (
            b.put_add(zeros, 0, nearest, points)?,
            b.put_add(zeros, 0, nearest, one)?,
        );
        let (means, has_points) = (b.div(sums, counts)?, b.greater(counts, zeros)?);
        let centres = b.select(has_points, means, carried[0])?;
        let has_moved = b.not_equal(centres, carried[0])?;
        Ok(vec![centres, b.any(has_moved, &[0, 1], false)?])
    };
    let last = builder.while_loop(&[start, yes], |_, carried| Ok(carried[1]), trip)?;
    builder.output("centres", last[0])?;
    builder.finish()
}

/// `u(2:end-1) = (u(1:end-2) + u(3:end)) / 2`, so many times.
fn heat_stencil() -> Result<Program> {
    let mut builder = Program::builder();
    let rod = builder.input("rod", DType::F64, &["n".into()])?;
    let steps = builder.input("steps", DType::I64, &[])?;
    let [zero, one] = [0.0, 1.0].map(|number| builder.number(DType::I64, number));
    let trip = |b: &mut ProgramBuilder, carried: &[Var]| {
        let (left, right) = (
            b.slice(carried[0], 0, 0, -2, 1)?,
            b.slice(carried[0], 0, 2, i64::MAX, 1)?,
        );
        let (sums, half) = (b.add(left, right)?, b.number(DType::F64, 0.5));
        let means = b.mul(sums, half)?;
        Ok(vec![
            b.put_slice(carried[0], 0, one, means)?,
            b.add(carried[1], one)?,
        ])
    };
    let last = builder.while_loop(&[rod, zero], |b, carried| b.less(carried[1], steps), trip)?;
    builder.output("heat", last[0])?;
    builder.finish()
}

/// Solves `a x = b` for a positive definite `a`, until the residual's squared length is within the tolerance.
fn conjugate_gradients() -> Result<Program> {
    let (mut builder, n) = (Program::builder(), Dim::from("n"));
    let a = builder.input("a", DType::F64, &[n.clone(), n.clone()])?;
    let target = builder.input("b", DType::F64, &[n])?;
    let tolerance = builder.input("tolerance", DType::F64, &[])?;
    let initial = [
        builder.full_like(target, 0.0)?,
        target,
        target,
        builder.vecdot(target, target, 0)?,
    ];
    let trip = |b: &mut ProgramBuilder, carried: &[Var]| {
        let (x, residual, direction, square) = (carried[0], carried[1], carried[2], carried[3]);
        let image = b.matmul(a, direction)?;
        let curvature = b.vecdot(direction, image, 0)?;
        let distance = b.div(square, curvature)?;
        let (step, drop) = (b.mul(direction, distance)?, b.mul(image, distance)?);
        let (x, residual) = (b.add(x, step)?, b.sub(residual, drop)?);
        let next_square = b.vecdot(residual, residual, 0)?;
        let ratio = b.div(next_square, square)?;
        let kept = b.mul(direction, ratio)?;
        Ok(vec![x, residual, b.add(residual, kept)?, next_square])
    };
    let last = builder.while_loop(&initial, |b, carried| b.greater(carried[3], tolerance), trip)?;
    builder.output("x", last[0])?;
    builder.finish()
}
