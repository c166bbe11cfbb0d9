//! Branches, loops, programs inside programs, and donated inputs.

use std::sync::Arc;

use placewise::ErrorKind;
use placewise_providers::contract::Fault;
use placewise_tests::simulated::{Settings, Simulated};

use super::*;

/// The steps that take a number to 1, by halving it if it is even and otherwise tripling it and adding 1.
fn collatz(b: &mut ProgramBuilder, x: &[Var]) -> Result<Vec<Var>> {
    let [zero, one, two, three] = [0.0, 1.0, 2.0, 3.0].map(|number| b.number(DType::F64, number));
    let step = |b: &mut ProgramBuilder, carried: &[Var]| {
        let rest = b.rem(carried[0], two)?;
        let is_even = b.equal(rest, zero)?;
        let triple = |b: &mut ProgramBuilder| {
            b.mul(carried[0], three)
                .and_then(|tripled| Ok(vec![b.add(tripled, one)?]))
        };
        let next = b.if_else(is_even, |b| Ok(vec![b.div(carried[0], two)?]), triple)?;
        Ok(vec![next[0], b.add(carried[1], one)?])
    };
    Ok(vec![
        b.while_loop(&[x[0], zero], |b, carried| b.less(one, carried[0]), step)?[1],
    ])
}

fn scalar(number: f64) -> [Tensor; 1] {
    [Tensor::new(&[number], &[]).unwrap()]
}

#[test]
fn a_branch_runs_inside_a_loop_of_any_number_of_trips() {
    for (start, steps) in [(1.0, 0.0), (6.0, 8.0), (27.0, 111.0)] {
        assert_close(&evaluate(&scalar(start), collatz).unwrap(), &[&[steps]]);
    }
}

#[test]
fn a_called_program_keeps_its_control_flow_inside_other_loops_and_branches() {
    let inner = program(&scalar(0.0), collatz).unwrap();
    let found = evaluate(&scalar(7.0), |b, x| {
        let [five, yes] = [b.number(DType::F64, 5.0), b.number(DType::Bool, 1.0)];
        // The counts of steps go 7, 16, 4.
        let repeat = |b: &mut ProgramBuilder| {
            b.while_loop(
                x,
                |b, v| b.less(five, v[0]),
                |b, v| b.call(&inner, &[("x0", v[0])]),
            )
        };
        b.if_else(yes, repeat, |_| Ok(x.to_vec()))
    });
    assert_close(&found.unwrap(), &[&[4.0]]);
    assert_refused(
        evaluate(&scalar(7.0), |b, _| b.call(&inner, &[])),
        "no value was given for `x0`",
    );
    assert_refused(
        evaluate(&[vector(&[1.0])], |b, x| b.call(&inner, &[("x0", x[0])])),
        "cannot be given f64 [1]",
    );
}

#[test]
fn misused_control_flow_is_refused() {
    let attempt = |build: fn(&mut ProgramBuilder, Var, Var) -> Result<Vec<Var>>| {
        evaluate(&scalar(1.0), |b, x| {
            b.less(x[0], x[0]).and_then(|flag| build(b, x[0], flag))
        })
    };
    assert_refused(
        attempt(|b, x, _| b.if_else(x, |_| Ok(vec![]), |_| Ok(vec![]))),
        "must be one bool",
    );
    assert_refused(
        attempt(|b, x, flag| b.if_else(flag, |_| Ok(vec![x]), |_| Ok(vec![flag]))),
        "gives (f64 []), and the other (bool [])",
    );
    assert_refused(
        attempt(|b, x, flag| b.while_loop(&[x], |_, _| Ok(flag), |_, _| Ok(vec![]))),
        "its body gives ()",
    );
    let leak = |b: &mut ProgramBuilder, x, flag| {
        let mut inner = Vec::new();
        b.while_loop(
            &[x],
            |_, _| Ok(flag),
            |_, carried| {
                inner = carried.to_vec();
                Ok(inner.clone())
            },
        )?;
        Ok(inner)
    };
    assert_refused(attempt(leak), "that has ended");
}

/// Adds 1 to element `i`. With `gives_old`, the input is an output too.
fn increment(gives_old: bool) -> Program {
    let inputs = [vector(&[0.0; 2]), Tensor::new(&[0i64], &[]).unwrap()];
    let build = |b: &mut ProgramBuilder, x: &[Var]| {
        let (old, one) = (b.gather(x[0], 0, x[1])?, b.number(DType::F64, 1.0));
        let new = b.add(old, one)?;
        let mut results = vec![b.put(x[0], 0, x[1], new)?];
        results.extend(gives_old.then_some(x[0]));
        Ok(results)
    };
    program(&inputs, build).unwrap()
}

#[test]
fn a_donated_input_is_updated_where_it_lies() {
    let function = Engine::cpu().compile(&increment(false)).unwrap();
    let mut x = vector(&[0.0; 5000]);
    let address = x.as_bytes().unwrap().as_ptr();
    for turn in 0..30 {
        x = function
            .call()
            .donate(0, x)
            .input(1, turn % 3i64)
            .run()
            .unwrap()
            .take(0)
            .unwrap();
        x.as_mut_slice::<f64>().unwrap()[3] -= 1.0;
        assert_eq!(x.as_bytes().unwrap().as_ptr(), address);
    }
    assert_eq!(x.as_slice::<f64>().unwrap()[..5], [10.0, 10.0, 10.0, -30.0, 0.0]);
    assert_refused(
        function.call().donate(0, x).input(1, 5000i64).run(),
        "index 5000 is out of range",
    );
}

#[test]
fn a_donated_input_that_is_still_wanted_stays_as_it_was() {
    let function = Engine::cpu().compile(&increment(true)).unwrap();
    let outputs = function
        .call()
        .donate(0, vector(&[0.0; 2]))
        .input(1, 1i64)
        .run()
        .unwrap();
    assert_eq!(
        [0, 1].map(|at| outputs[at].as_slice::<f64>().unwrap()),
        [[0.0, 1.0], [0.0, 0.0]]
    );
}

#[test]
fn a_call_with_a_donation_does_not_start_again() {
    let device = Simulated::new(Settings {
        on_run: Arc::new(|_, _| Err(Fault::Failed("a launch failed".into()))),
        ..Settings::default()
    });
    let engine = Engine::builder()
        .device_provider(Arc::new(device))
        .devices("cpu,sim")
        .frozen(true)
        .build()
        .unwrap();
    let (function, x) = (engine.compile(&increment(false)).unwrap(), vector(&[0.0; 5000]));
    engine.upload(&x, "sim").unwrap();
    assert!(
        function
            .call()
            .input(1, 1i64)
            .keep(0)
            .input(0, &x)
            .run()
            .unwrap()
            .fell_back()
    );
    assert_eq!(
        function
            .call()
            .input(1, 1i64)
            .keep(0)
            .donate(0, x)
            .run()
            .unwrap_err()
            .kind(),
        ErrorKind::DeviceFailed
    );
}
