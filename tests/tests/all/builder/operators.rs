//! The embedder's operators: their shapes, errors and gradients.

use std::error::Error;
use std::num::ParseIntError;

use placewise::{ErrorKind, Implementation, OperandError, Operator};

use super::*;

fn parse_error() -> ParseIntError {
    "x".parse::<u8>().unwrap_err()
}

/// The roots of the elements that are not zero, at the start of a vector that is one longer, and their count.
fn roots(b: &mut ProgramBuilder, x: &[Var]) -> Result<Vec<Var>> {
    let host = Implementation::on_host("plain", |operands| {
        let kept: Vec<_> = operands
            .input::<f64>(0)?
            .iter()
            .filter(|&&x| x != 0.0)
            .map(|x| x.sqrt())
            .collect();
        if kept.iter().any(|root| root.is_nan()) {
            return Err(OperandError::new(parse_error()).into());
        }
        operands.output::<f64>(0)?[..kept.len()].copy_from_slice(&kept);
        operands.output::<i64>(1)?[0] = kept.len() as i64;
        Ok(())
    });
    let operator = Operator::new("Roots")
        .with(host)
        .with_shapes(|shapes| match shapes[0][0] {
            0 => Err(parse_error().into()),
            len => Ok(vec![vec![len + 1], vec![]]),
        });
    let results = b.apply(&operator, x, &[(DType::F64, &[Dim::Unknown]), (DType::I64, &[])])?;
    let start = b.number(DType::I64, 0.0);
    Ok(vec![
        results[0],
        b.slice_between(results[0], 0, start, results[1], 1)?,
    ])
}

#[test]
fn a_result_has_a_shape_function_and_a_length_that_depends_on_data() {
    assert_close(
        &evaluate(&[vector(&[4.0, 0.0, 9.0])], roots).unwrap(),
        &[&[2., 3., 0., 0.], &[2., 3.]],
    );
}

#[test]
fn an_operators_own_error_reaches_the_caller() {
    for elements in [&[4.0, -1.0][..], &[]] {
        let error = evaluate(&[vector(elements)], roots).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Input && error.to_string().contains("roots_0"),
            "{error}"
        );
        assert_eq!(error.source().unwrap().downcast_ref(), Some(&parse_error()));
    }
}

fn cube() -> Operator {
    Operator::new("Cube").with(Implementation::on_host("plain", |operands| {
        let cubes: Vec<_> = operands.input::<f64>(0)?.iter().map(|x| x * x * x).collect();
        operands.output(0)?.copy_from_slice(&cubes);
        Ok(())
    }))
}

#[test]
fn an_operator_has_the_gradient_that_it_is_given() {
    let slopes = Operator::new("CubeGradient").with(Implementation::on_host("plain", |operands| {
        let pairs = operands.input::<f64>(0)?.iter().zip(operands.input::<f64>(2)?);
        let slopes: Vec<_> = pairs.map(|(x, upstream)| 3.0 * x * x * upstream).collect();
        operands.output(0)?.copy_from_slice(&slopes);
        Ok(())
    }));
    let differentiate = |operator: Operator| {
        evaluate(&[vector(&[1.0, 2.0])], |b, x| {
            let y = b.apply(&operator, x, &[(DType::F64, &["n2".into()])])?[0];
            b.gradients_from(y, x[0], x)
        })
    };
    assert_close(
        &differentiate(cube().with_gradient(slopes)).unwrap(),
        &[&[3., 24.]],
    );
    assert_refused(differentiate(cube()), "Cube `cube_0` has no gradient");
}

#[test]
fn a_plan_with_an_operator_serves_nearby_shapes() {
    let program = program(&[vector(&[0.0; 2])], |b, x| {
        b.apply(&cube(), x, &[(DType::F64, &["n2".into()])])
    })
    .unwrap();
    let engine = Engine::cpu();
    let function = engine.compile(&program).unwrap();
    for len in 20..25 {
        assert_eq!(
            function.run(&[(&vector(&vec![2.0; len])).into()]).unwrap()[0]
                .as_slice::<f64>()
                .unwrap(),
            vec![8.0; len]
        );
    }
    assert_eq!(
        (engine.counters().plans_solved, engine.counters().plans_widened),
        (1, 4)
    );
}
