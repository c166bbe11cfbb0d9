//! Gradients against central differences, and at the points where those say nothing.

use placewise::Window;
use placewise_tests::random::for_all;
use proptest::collection::vec;

use super::*;

const SIDE: usize = 4;

/// From two square matrices to a third.
type Step = fn(&mut ProgramBuilder, Var, Var) -> Result<Var>;

const UNARY: [fn(&mut ProgramBuilder, Var) -> Result<Var>; 21] = {
    use ProgramBuilder as B;
    [
        B::neg,
        B::abs,
        B::sqrt,
        B::exp,
        B::expm1,
        B::log,
        B::log1p,
        B::erf,
        B::sigmoid,
        B::cos,
        B::tan,
        B::asin,
        B::acos,
        B::atan,
        B::sinh,
        B::cosh,
        B::tanh,
        B::asinh,
        B::atanh,
        B::reciprocal,
        B::floor,
    ]
};

fn shaped(b: &mut ProgramBuilder, x: Var, shape: &[usize]) -> Result<Var> {
    b.reshape(x, &shape.iter().copied().map(Dim::Fixed).collect::<Vec<_>>())
}

/// A square matrix that depends on every element of `x`, each in its own way.
fn spread(b: &mut ProgramBuilder, x: Var) -> Result<Var> {
    let flat = b.reshape(x, &[Dim::Unknown])?;
    let totals = b.cumulative_sum(flat, 0)?;
    let waves = b.sin(totals)?;
    let [total, ramp] = [b.sum(waves, &[0], false)?, b.iota((SIDE * SIDE).into())?];
    let ramp = b.cast(ramp, b.dtype(x)?)?;
    let numbers = b.add(ramp, total)?;
    shaped(b, numbers, &[SIDE, SIDE])
}

fn indices(b: &mut ProgramBuilder) -> Result<Var> {
    b.constant(&Tensor::new(&[2i64, 0, -2, 1], &[4])?.view()?)
}

fn convolved(b: &mut ProgramBuilder, [x, y]: [Var; 2], weights: &[usize], window: &Window) -> Result<Var> {
    let (x, y) = (shaped(b, x, &[1, 2, 2, 4])?, shaped(b, y, weights)?);
    let sums = b.convolution(x, y, window, 2 / weights[1])?;
    spread(b, sums)
}

const STEPS: &[Step] = &[
    ProgramBuilder::add,
    ProgramBuilder::sub,
    ProgramBuilder::mul,
    ProgramBuilder::div,
    ProgramBuilder::pow,
    ProgramBuilder::rem,
    ProgramBuilder::minimum,
    ProgramBuilder::maximum,
    ProgramBuilder::matmul,
    ProgramBuilder::atan2,
    ProgramBuilder::hypot,
    ProgramBuilder::logaddexp,
    |b, x, _| b.exp(x).and_then(|x| b.acosh(x)),
    |b, x, _| b.softmax(x, 0),
    |b, x, _| b.matrix_transpose(x),
    |b, x, _| b.cumulative_prod(x, 0),
    |b, x, _| b.sort(x, 1, true),
    |b, x, y| b.product(x, &[0], true).and_then(|x| b.add(x, y)),
    |b, x, y| b.max(x, &[1], true).and_then(|x| b.mul(x, y)),
    |b, x, y| b.std(x, &[0, 1], 1.0, false).and_then(|x| b.add(x, y)),
    |b, x, _| b.slice(x, 1, 3, 0, -2).and_then(|x| spread(b, x)),
    |b, x, _| {
        shaped(b, x, &[16])
            .and_then(|x| b.slice(x, 0, 1, 15, 3))
            .and_then(|x| spread(b, x))
    },
    |b, x, y| b.concat(&[x, y, x], 1).and_then(|x| spread(b, x)),
    |b, x, _| indices(b).and_then(|indices| b.gather(x, 1, indices)),
    |b, x, y| indices(b).and_then(|indices| b.put(x, 0, indices, y)),
    |b, x, y| indices(b).and_then(|indices| b.put_add(x, 1, indices, y)),
    |b, x, y| {
        convolved(
            b,
            [x, y],
            &[2, 2, 2, 2],
            &Window::default()
                .with_strides(&[1, 2])
                .with_padding(&[[1, 0], [2, 1]]),
        )
    },
    |b, x, y| {
        convolved(
            b,
            [x, y],
            &[4, 1, 2, 2],
            &Window::default().with_dilations(&[1, 2]).with_strides(&[2, 3]),
        )
    },
    |b, x, _| {
        let (x, window) = (
            shaped(b, x, &[1, 1, 4, 4])?,
            Window::default().with_padding(&[[1, 1], [0, 1]]),
        );
        b.max_pool(x, &[2, 3], &window).and_then(|x| spread(b, x))
    },
    |b, x, _| {
        let (x, window) = (
            shaped(b, x, &[1, 1, 4, 4])?,
            Window::default().with_strides(&[2, 3]),
        );
        b.average_pool(x, &[2, 2], &window).and_then(|x| spread(b, x))
    },
    |b, x, y| {
        let (queries, keys) = (shaped(b, x, &[1, 2, 2, 4])?, shaped(b, y, &[1, 1, 4, 4])?);
        let values = b.cos(keys)?;
        b.attention([queries, keys, values], None, true)
            .and_then(|x| shaped(b, x, &[SIDE, SIDE]))
    },
    |b, x, y| {
        let (first, second) = (b.sum(x, &[0, 1], false)?, b.sum(y, &[0, 1], false)?);
        let is_less = b.less(first, second)?;
        Ok(b.if_else(is_less, |b| Ok(vec![b.mul(x, y)?]), |b| Ok(vec![b.sub(y, x)?]))?[0])
    },
    |b, x, y| {
        let (x, y, half) = (
            shaped(b, x, &[16])?,
            shaped(b, y, &[16])?,
            b.number(b.dtype(x)?, 0.5),
        );
        let mask = b.less(y, half)?;
        b.compress(x, 0, mask).and_then(|x| spread(b, x))
    },
];

/// Gives the loss and its gradients, worked out in `dtype`. Each step reads the last two values.
fn chain(steps: &[usize], dtype: DType, inputs: &[Tensor]) -> Program {
    let build = |b: &mut ProgramBuilder, given: &[Var]| {
        let mut values = Vec::new();
        for &x in given {
            let x = shaped(b, x, &[SIDE, SIDE])?;
            values.push(b.cast(x, dtype)?);
        }
        let [scale, middle] = [0.4, 0.5].map(|number| b.number(dtype, number));
        for &step in steps {
            let (x, y) = (values[values.len() - 1], values[values.len() - 2]);
            let result = match step.checked_sub(STEPS.len()) {
                Some(unary) => UNARY[unary](b, x)?,
                None => STEPS[step](b, x, y)?,
            };
            // Each value lies within every function's domain, and differs from the others.
            let result = b
                .add(result, y)
                .and_then(|x| b.sin(x))
                .and_then(|x| b.mul(x, scale))?;
            values.push(b.add(result, middle)?);
        }
        let loss = b.sum(values[values.len() - 1], &[0, 1], false)?;
        Ok([vec![loss], b.gradients(loss, given)?].concat())
    };
    program(inputs, build).unwrap()
}

/// The gradients in `dtype` on an engine, against differences in `f64` on the host along a random direction.
fn check(engine: &Engine, dtype: DType, steps: &[usize]) {
    const STEP: f64 = 1e-6;
    let mut rng = fastrand::Rng::with_seed(steps.iter().sum::<usize>() as u64);
    let [point, direction] = [(); 2].map(|()| {
        (0..2 * SIDE * SIDE)
            .map(|_| 0.1 + 0.8 * rng.f64())
            .collect::<Vec<_>>()
    });
    let at = |distance: f64| {
        let moved: Vec<_> = point
            .iter()
            .zip(&direction)
            .map(|(x, slope)| x + distance * slope)
            .collect();
        moved.chunks(SIDE * SIDE).map(vector).collect::<Vec<_>>()
    };
    let exact = Engine::cpu()
        .compile(&chain(steps, DType::F64, &at(0.0)))
        .unwrap();
    let loss = |inputs: Vec<Tensor>| {
        exact
            .run(&inputs.iter().map(Input::from).collect::<Vec<_>>())
            .unwrap()[0]
            .as_slice::<f64>()
            .unwrap()[0]
    };
    let expected = (loss(at(STEP)) - loss(at(-STEP))) / (2.0 * STEP);
    let outputs = run_on(engine, &chain(steps, dtype, &at(0.0)), &at(0.0)).unwrap();
    let gradient = [1, 2]
        .into_iter()
        .flat_map(|at| outputs[at].as_slice::<f64>().unwrap());
    let terms: Vec<_> = gradient.zip(&direction).map(|(a, b)| a * b).collect();
    let (found, size) = (
        terms.iter().sum::<f64>(),
        terms.iter().map(|term| term.abs()).sum::<f64>(),
    );
    let tolerance = if dtype == DType::F64 { 1e-7 } else { 1e-3 };
    assert!(
        (found - expected).abs() <= tolerance * size.max(1.0),
        "{steps:?} in {dtype}: {found}, not {expected}"
    );
}

fn check_random_programs(engine: &Engine, dtype: DType, count: u64) {
    let kinds = STEPS.len() + UNARY.len();
    for first in (0..kinds).step_by(4) {
        check(engine, dtype, &(first..kinds.min(first + 4)).collect::<Vec<_>>());
    }
    for_all(0..count, vec(0..kinds, 1..6), |steps| {
        check(engine, dtype, &steps)
    });
}

#[test]
fn gradients_of_random_programs_are_central_differences() {
    check_random_programs(&Engine::cpu(), DType::F64, 60);
    check_random_programs(&Engine::cpu(), DType::F32, 10);
}

#[cfg(feature = "wgpu")]
#[test]
fn on_wgpu() {
    check_random_programs(&Engine::builder().devices("wgpu").build().unwrap(), DType::F32, 4);
}

#[test]
#[ignore = "needs a CUDA GPU"]
fn on_a_cuda_gpu() {
    let engine = Engine::builder().devices("cuda").build().unwrap();
    check_random_programs(&engine, DType::F64, 6);
    check_random_programs(&engine, DType::F32, 0);
}

#[test]
fn zeros_ties_and_infinities_that_are_not_chosen_give_finite_gradients() {
    let found = evaluate(&[vector(&[0.0, 3.0, 3.0, -1000.0])], |b, x| {
        let zero = b.number(DType::F64, 0.0);
        let (is_positive, negated) = (b.less(zero, x[0])?, b.neg(x[0])?);
        let (root, huge) = (b.sqrt(x[0])?, b.exp(negated)?);
        let results = [
            b.product(x[0], &[0], false)?,
            b.max(x[0], &[0], false)?,
            b.maximum(x[0], zero)?,
            b.select(is_positive, root, zero)?,
            b.select(is_positive, huge, zero)?,
        ];
        results.into_iter().map(|y| Ok(b.gradients(y, x)?[0])).collect()
    });
    let (root, decay) = (0.5 / 3f64.sqrt(), -(-3f64).exp());
    assert_close(
        &found.unwrap(),
        &[
            &[-9000., 0., 0., 0.],
            &[0., 0.5, 0.5, 0.],
            &[0., 1., 1., 0.],
            &[0., root, root, 0.],
            &[0., decay, decay, 0.],
        ],
    );
}

#[test]
fn a_gradient_counts_only_what_passes_through_its_subject_and_has_one_itself() {
    let found = evaluate(&[vector(&[2.0, 3.0])], |b, x| {
        let (flipped, unused) = (b.flip(x[0], 0)?, b.exp(x[0])?);
        let square = b.square(flipped)?;
        let y = b.mul(square, x[0])?;
        let first = b.gradients(y, &[flipped, x[0], unused])?;
        Ok([first.clone(), b.gradients(first[1], x)?].concat())
    });
    assert_close(
        &found.unwrap(),
        &[&[12., 12.], &[21., 16.], &[0., 0.], &[16., 14.]],
    );
}

#[test]
fn a_called_programs_parameter_has_a_gradient_though_it_would_be_folded() {
    let weights = vector(&[1.0, 2.0]);
    let model = program(&[vector(&[0.0; 2])], |b, x| {
        let w = b.parameter("w", &weights.view()?)?;
        let (square, x) = (b.square(w)?, shaped(b, x[0], &[2])?);
        Ok(vec![b.mul(square, x)?])
    });
    let found = evaluate(&[vector(&[5.0, 7.0])], |b, x| {
        let w = b.parameter("w", &weights.view()?)?;
        let y = b.call(&model?, &[("x0", x[0]), ("w", w)])?;
        b.gradients(y[0], &[w])
    });
    assert_close(&found.unwrap(), &[&[10., 28.]]);
}

#[test]
fn what_has_no_gradient_is_refused_by_name() {
    let x = [Tensor::new(&[2.0], &[]).unwrap()];
    let looped = evaluate(&x, |b, x| {
        let limit = b.number(DType::F64, 100.0);
        let y = b.while_loop(x, |b, v| b.less(v[0], limit), |b, v| Ok(vec![b.square(v[0])?]))?;
        b.gradients(y[0], x)
    });
    assert_refused(looped, "While `while_3` has no gradient");
    assert_refused(
        evaluate(&x, |b, x| {
            b.cast(x[0], DType::I32).and_then(|y| b.gradients(y, x))
        }),
        "only floats",
    );
}

/// Applies `body` to `x` in each trip of a loop that counts.
fn repeated(
    b: &mut ProgramBuilder,
    x: Var,
    trips: i64,
    body: impl FnOnce(&mut ProgramBuilder, Var) -> Result<Var>,
) -> Result<Var> {
    let [zero, one, trips] = [0, 1, trips].map(|count| b.number(DType::I64, count as f64));
    let last = b.while_loop(
        &[x, zero],
        |b, v| b.less(v[1], trips),
        |b, v| Ok(vec![body(b, v[0])?, b.add(v[1], one)?]),
    )?;
    Ok(last[0])
}

#[test]
fn a_gradient_goes_back_through_loops_that_count() {
    let x = [vector(&[2.0]), vector(&[3.0])];
    for (outer, inner, expected) in [(0, 1, [1., 0.]), (3, 1, [27., 54.]), (2, 2, [81., 216.])] {
        let found = evaluate(&x, |b, x| {
            let y = repeated(b, x[0], outer, |b, y| {
                repeated(b, y, inner, |b, y| b.mul(y, x[1]))
            })?;
            b.gradients(y, x)
        });
        assert_close(&found.unwrap(), &[&[expected[0]], &[expected[1]]]);
    }
    let endless = evaluate(&x, |b, x| {
        let y = repeated(b, x[0], 1 << 40, |_, y| Ok(y))?;
        b.gradients(y, x)
    });
    assert_refused(endless, "a gradient unrolls it, which passes the limit");
}

#[test]
fn a_loop_descends_a_gradient_of_its_own() {
    let found = evaluate(&[vector(&[8.0, -4.0])], |b, x| {
        let (rate, limit) = (b.number(DType::F64, 0.25), b.number(DType::F64, 1.0));
        let is_far =
            |b: &mut ProgramBuilder, v: &[Var]| b.max(v[0], &[0], false).and_then(|most| b.less(limit, most));
        b.while_loop(x, is_far, |b, v| {
            let loss = b.square(v[0])?;
            let change = b.gradients_from(loss, rate, v)?;
            Ok(vec![b.sub(v[0], change[0])?])
        })
    });
    assert_close(&found.unwrap(), &[&[1.0, -0.5]]);
}
