//! Known values for the array functions.

use placewise::{Attribute, Window};

use super::*;

const INF: f64 = f64::INFINITY;

fn matrix() -> [Tensor; 1] {
    [Tensor::new(&[3.0, 1.0, 3.0, 0.0, -2.0, 5.0], &[2, 3]).unwrap()]
}

#[test]
fn elementwise_functions_agree_with_rusts_at_the_edges() {
    let edges = [0.0, -0.0, 1.0, -2.5, 7.0, 1e300, -1e-310, INF, -INF, f64::NAN];
    let (left, right): (Vec<_>, Vec<_>) = edges
        .iter()
        .flat_map(|&a| edges[..9].iter().map(move |&b| (a, b)))
        .unzip();
    type Case = (
        fn(&mut ProgramBuilder, Var, Var) -> Result<Var>,
        fn(f64, f64) -> f64,
    );
    let cases: [Case; 14] = [
        (ProgramBuilder::atan2, f64::atan2),
        (ProgramBuilder::hypot, f64::hypot),
        (ProgramBuilder::copysign, f64::copysign),
        (ProgramBuilder::greater, |a, b| (a > b).into()),
        (ProgramBuilder::greater_equal, |a, b| (a >= b).into()),
        (ProgramBuilder::not_equal, |a, b| (a != b).into()),
        (ProgramBuilder::floor_divide, |a, b| (a / b).floor()),
        (ProgramBuilder::logaddexp, |a, b| {
            if a == b {
                a + 2f64.ln()
            } else {
                a.max(b) + (-(a - b).abs()).exp().ln_1p()
            }
        }),
        (|builder, x, _| builder.isinf(x), |a, _| a.is_infinite().into()),
        (|builder, x, _| builder.isfinite(x), |a, _| a.is_finite().into()),
        (
            |builder, _, x| builder.signbit(x),
            |_, b| b.is_sign_negative().into(),
        ),
        (|builder, x, _| builder.trunc(x), |a, _| a.trunc()),
        (|builder, x, _| builder.log2(x), |a, _| a.log2()),
        (|builder, x, _| builder.log10(x), |a, _| a.log10()),
    ];
    let inputs = [vector(&left), vector(&right)];
    let found = evaluate(&inputs, |b, x| {
        cases.iter().map(|(ours, _)| ours(b, x[0], x[1])).collect()
    })
    .unwrap();
    let by = |rule: fn(f64, f64) -> f64| {
        left.iter()
            .zip(&right)
            .map(|(&a, &b)| rule(a, b))
            .collect::<Vec<_>>()
    };
    let expected = cases.map(|(_, rule)| by(rule));
    assert_close(&found, &expected.each_ref().map(Vec::as_slice));

    let next = evaluate(&inputs, |b, x| Ok(vec![b.nextafter(x[0], x[1])?])).unwrap();
    let expected = by(|a, b| {
        if a == b {
            b
        } else if a < b {
            a.next_up()
        } else {
            a.next_down()
        }
    });
    assert_eq!(format!("{:?}", next[0]), format!("{expected:?}"));
}

#[test]
fn integers_divide_and_shift_as_pythons_do() {
    let inputs = [[7i32, -7, 7, -8], [2, 2, -2, 2]].map(|numbers| Tensor::new(&numbers, &[4]).unwrap());
    let found = evaluate(&inputs, |b, x| {
        let bits = b.abs(x[1])?;
        Ok(vec![
            b.floor_divide(x[0], x[1])?,
            b.remainder(x[0], x[1])?,
            b.bitwise_left_shift(x[0], bits)?,
            b.bitwise_right_shift(x[0], bits)?,
        ])
    });
    assert_close(
        &found.unwrap(),
        &[
            &[3., -4., -4., -4.],
            &[1., 1., -1., 0.],
            &[28., -28., 28., -32.],
            &[1., -2., 1., -2.],
        ],
    );
}

#[test]
fn arrays_are_made_from_symbols_and_from_sizes_derived_from_them() {
    let found = evaluate(&matrix(), |b, x| {
        let (columns, one) = (b.size(x[0], 1)?, b.number(DType::I64, 1.0));
        let more = b.add(columns, one)?;
        let (more, [low, high, step]) = (
            b.symbol("n4", more)?,
            [1.0, 2.5, 0.5].map(|n| b.number(DType::F64, n)),
        );
        let vectors = [b.iota("n2".into())?, b.iota("n3".into())?];
        let grid = b.meshgrid(&vectors)?;
        Ok(vec![
            b.full(DType::I8, std::slice::from_ref(&more), 2.0)?,
            b.linspace(low, high, more)?,
            b.arange(low, high, step)?,
            b.eye(DType::F32, "n2".into(), "n3".into(), 1)?,
            b.tril(x[0], 0)?,
            b.triu(x[0], 1)?,
            grid[0],
            grid[1],
        ])
    });
    let expected: [&[f64]; 8] = [
        &[2.; 4],
        &[1., 1.5, 2., 2.5],
        &[1., 1.5, 2.],
        &[0., 1., 0., 0., 0., 1.],
        &[3., 0., 0., 0., -2., 0.],
        &[0., 1., 3., 0., 0., 5.],
        &[0., 0., 0., 1., 1., 1.],
        &[0., 1., 2., 0., 1., 2.],
    ];
    assert_close(&found.unwrap(), &expected);
}

#[test]
fn axes_are_rearranged() {
    let found = evaluate(&matrix(), |b, x| {
        let (x, shift, fill) = (x[0], b.number(DType::I64, -4.0), b.number(DType::F64, 9.0));
        let (counts, stacked) = (b.iota("n3".into())?, b.stack(&[x, x], 2)?);
        let (wider, parts) = (b.expand_dims(x, 1)?, b.unstack(stacked, 2)?);
        Ok(vec![
            b.flip(parts[1], 1)?,
            b.matrix_transpose(x)?,
            b.roll(x, 1, shift)?,
            b.repeat(x, 1, counts)?,
            b.tile(x, &[1, 2])?,
            b.pad(x, 0, 1, 0, fill)?,
            b.squeeze(wider, 1)?,
        ])
    });
    let expected: [&[f64]; 7] = [
        &[3., 1., 3., 5., -2., 0.],
        &[3., 0., 1., -2., 3., 5.],
        &[1., 3., 3., -2., 5., 0.],
        &[1., 3., 3., -2., 5., 5.],
        &[3., 1., 3., 3., 1., 3., 0., -2., 5., 0., -2., 5.],
        &[9., 9., 9., 3., 1., 3., 0., -2., 5.],
        &[3., 1., 3., 0., -2., 5.],
    ];
    assert_close(&found.unwrap(), &expected);
}

#[test]
fn totals_searches_and_sorts() {
    let found = evaluate(&matrix(), |b, x| {
        let (x, steps) = (x[0], b.diff(x[0], 1)?);
        let flat = b.reshape(x, &[Dim::Unknown])?;
        let sorted = b.sort(flat, 0, false)?;
        let mut results = vec![
            b.cumulative_sum(steps, 1)?,
            b.cumulative_prod(x, 0)?,
            b.argmax(x, 1, false)?,
            b.argmin(x, 0, true)?,
            b.argsort(x, 1, true)?,
            b.searchsorted(sorted, x, false)?,
            b.searchsorted(sorted, x, true)?,
            b.var(x, &[1], 1.0, false)?,
            b.std(x, &[0], 0.0, false)?,
            b.all(x, &[1], false)?,
            b.any(x, &[1], false)?,
            b.count_nonzero(x, &[0], false)?,
        ];
        results.extend(b.unique_all(x)?);
        results.extend(b.nonzero(x)?);
        Ok(results)
    });
    let expected: [&[f64]; 18] = [
        &[-2., 0., -2., 5.],
        &[3., 1., 3., 0., -2., 15.],
        &[0., 2.],
        &[1., 1., 0.],
        &[0., 2., 1., 2., 0., 1.],
        &[3., 2., 3., 1., 0., 5.],
        &[5., 3., 5., 2., 1., 6.],
        &[4. / 3., 13.],
        &[1.5, 1.5, 1.],
        &[1., 0.],
        &[1., 1.],
        &[1., 2., 2.],
        &[-2., 0., 1., 3., 5.],
        &[4., 3., 1., 0., 5.],
        &[3., 2., 3., 1., 0., 4.],
        &[1., 1., 1., 2., 1.],
        &[0., 0., 0., 1., 1.],
        &[0., 1., 2., 1., 2.],
    ];
    assert_close(&found.unwrap(), &expected);
}

#[test]
fn parts_are_read_and_assigned() {
    let inputs = [
        vector(&[5.0, -1.0, 7.0, -3.0]),
        Tensor::new(&[1i64], &[]).unwrap(),
        Tensor::new(&[0i64, -4], &[2]).unwrap(),
    ];
    let found = evaluate(&inputs, |b, given| {
        let ([x, start, indices], zero) = ([given[0], given[1], given[2]], b.number(DType::F64, 0.0));
        let (end, mask) = (b.size(x, 0)?, b.less(x, zero)?);
        let negatives = b.compress(x, 0, mask)?;
        let positives = b.neg(negatives)?;
        Ok(vec![
            b.slice_between(x, 0, start, end, 2)?,
            b.put_masked(x, 0, mask, positives)?,
            b.put_slice(x, 0, start, positives)?,
            b.put(x, 0, indices, positives)?,
            b.put_add(x, 0, indices, positives)?,
            b.put(x, 0, start, zero)?,
            b.take_along_axis(x, 0, indices)?,
            b.put_along_axis(x, 0, indices, negatives)?,
        ])
    });
    let expected: [&[f64]; 8] = [
        &[-1., -3.],
        &[5., 1., 7., 3.],
        &[5., 1., 3., -3.],
        &[3., -1., 7., -3.],
        &[9., -1., 7., -3.],
        &[5., 0., 7., -3.],
        &[5., 5.],
        &[-3., -1., 7., -3.],
    ];
    assert_close(&found.unwrap(), &expected);
}

#[test]
fn windows_contractions_and_transforms() {
    let found = evaluate(&matrix(), |b, x| {
        let image = b.reshape(x[0], &[1.into(), 1.into(), "n2".into(), "n3".into()])?;
        let (ones, padded) = (
            b.full(DType::F64, &[1, 1, 2, 2].map(Dim::Fixed), 1.0)?,
            Window::default().with_padding(&[[0, 0], [1, 0]]),
        );
        let (real, zeros) = (b.expand_dims(x[0], 2)?, b.full_like(image, 0.0)?);
        let spectrum = b.fft(real, 0)?;
        Ok(vec![
            b.convolution(image, ones, &padded, 1)?,
            b.max_pool(image, &[1, 2], &padded.clone().with_strides(&[1, 2]))?,
            b.average_pool(image, &[2, 2], &Window::default().with_dilations(&[1, 2]))?,
            b.attention([zeros, image, image], None, true)?,
            b.einsum("ij,kj->ik", &[x[0], x[0]])?,
            b.tensordot(x[0], x[0], &[[1, 1], [0, 0]])?,
            b.vecdot(x[0], x[0], 0)?,
            spectrum,
            b.ifft(spectrum, 0)?,
        ])
    });
    let expected: [&[f64]; 9] = [
        &[3., 2., 7.],
        &[3., 3., 0., 5.],
        &[2.75],
        &[3., 1., 3., 1.5, -0.5, 4.],
        &[19., 13., 13., 29.],
        &[48.],
        &[9., 5., 34.],
        &[3., 0., -1., 0., 8., 0., 3., 0., 3., 0., -2., 0.],
        &[3., 0., 1., 0., 3., 0., 0., 0., -2., 0., 5., 0.],
    ];
    assert_close(&found.unwrap(), &expected);
}

#[test]
fn random_numbers_follow_their_seed_and_their_distribution() {
    let draw = |seed: i64| {
        let draws = |b: &mut ProgramBuilder, x: &[Var]| {
            let dims = [4000.into()];
            Ok(vec![
                b.random_uniform(x[0], DType::F32, &dims)?,
                b.random_uniform(x[0], DType::F32, &dims)?,
                b.random_normal(x[0], DType::F64, &dims)?,
            ])
        };
        evaluate(&[Tensor::new(&[seed], &[]).unwrap()], draws).unwrap()
    };
    let first = draw(5);
    assert!(
        first == draw(5)
            && first[0] != first[1]
            && first[0] != draw(6)[0]
            && first[0] != draw(5 + (1 << 32))[0]
    );
    let moment = |numbers: &[f64], power| numbers.iter().map(|x| x.powi(power)).sum::<f64>() / 4000.0;
    assert!(
        (moment(&first[0], 1) - 0.5).abs() < 0.02
            && moment(&first[2], 1).abs() < 0.06
            && (moment(&first[2], 2) - 1.0).abs() < 0.1
    );
}

#[test]
fn an_onnx_operator_is_applied_by_name_and_its_declared_results_are_checked() {
    let apply = |operator, attribute, dtype, dim: Dim| {
        let attributes = [(attribute, Attribute::Float(0.5))];
        evaluate(&[vector(&[-4.0, 3.0])], |b, x| {
            b.onnx(operator, &attributes, &[Some(x[0])], &[(dtype, &[dim])])
        })
    };
    assert_close(
        &apply("LeakyRelu", "alpha", DType::F64, "n2".into()).unwrap(),
        &[&[-2., 3.]],
    );
    assert_refused(
        apply("Leaky", "alpha", DType::F64, Dim::Unknown),
        "Leaky: placewise lacks this operator",
    );
    assert_refused(
        apply("LeakyRelu", "beta", DType::F64, Dim::Unknown),
        "with the attribute `beta`",
    );
    assert_refused(
        apply("LeakyRelu", "alpha", DType::F32, Dim::Unknown),
        "is f64, and was declared as f32",
    );
    assert_refused(
        apply("LeakyRelu", "alpha", DType::F64, 3.into()),
        "has shape [2], and was declared as [3]",
    );
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    type Mistake = fn(&mut ProgramBuilder, Var) -> Result<Var>;
    let mistakes: [(Mistake, &str); 8] = [
        (|b, x| b.sort(x, 2, false), "has no axis 2"),
        (|b, x| b.roll(x, 5, x), "has no axis 5"),
        (|b, x| b.expand_dims(x, 3), "cannot get an axis 3"),
        (|b, x| b.squeeze(x, 0), "Squeeze"),
        (|b, x| b.einsum("ij->ik", &[x]), "in its result alone"),
        (
            |b, x| b.max_pool(x, &[2], &Window::default()),
            "do not fit 2 axes",
        ),
        (|b, x| b.symbol("n", x).map(|_| x), "a size is one i64"),
        (
            |b, x| {
                b.full(DType::Bool, &[1.into()], 1.0)
                    .and_then(|mask| b.compress(x, 0, mask))
            },
            "cannot be joined",
        ),
    ];
    for (mistake, words) in mistakes {
        assert_refused(evaluate(&matrix(), |b, x| Ok(vec![mistake(b, x[0])?])), words);
    }
}
