//! Inputs, outputs, options and threads.

use std::time::Instant;

use placewise::{
    Cancellation, CompileOptions, DType, Engine, ErrorKind, Input, Optimization, Program, Tensor, TensorView,
};
use placewise_tests::simulated::Simulated;

use super::programs::{self, WIDTH};
use super::*;

#[test]
fn random_programs_are_right_wherever_their_regions_are_placed() {
    let mut mixed = 0;
    programs::for_all_random(0..40, |program, seed| {
        let function = beside(&choosy(seed)).build().unwrap().compile(&program).unwrap();
        for (call, n) in [5, 5, 5, 6, 1, 5].into_iter().enumerate() {
            let outputs = run_and_compare(&function, &programs::random_inputs(seed + call as u64, n));
            mixed += usize::from(call == 0 && devices(&outputs).len() == 2);
        }
    });
    assert!(mixed >= 15, "only {mixed} plans used both devices");
}

#[test]
fn random_programs_are_right_on_two_devices() {
    let mut on_both = 0;
    programs::for_all_random(0..30, |program, seed| {
        let second = Simulated::new(Settings {
            name: "other",
            largest_arena_bytes: 0,
            ..choosy_settings(seed + 1)
        });
        let builder = beside(&choosy(seed)).device_provider(Arc::new(second));
        let function = builder
            .devices("cpu,sim,other")
            .build()
            .unwrap()
            .compile(&program)
            .unwrap();
        for (call, n) in [5, 6, 5].into_iter().enumerate() {
            let used = devices(&run_and_compare(&function, &programs::random_inputs(seed, n)));
            on_both += usize::from(call == 0 && used.ends_with(&["sim:0".into(), "other:0".into()]));
        }
    });
    assert!(on_both >= 5, "only {on_both} plans used both devices");
}

#[test]
fn every_optimization_level_gives_the_same_results() {
    let kinds = |level| {
        let engine = Engine::builder()
            .devices("cpu")
            .optimization(level)
            .build()
            .unwrap();
        let (function, inputs) = (
            engine.compile(&programs::layers(2, WIDTH)).unwrap(),
            [floats(0, &[3, WIDTH])],
        );
        run_and_compare(&function, &inputs);
        let plan = function.call().input(0, &inputs[0]).plan().unwrap();
        plan.steps.iter().map(|step| step.kind.name()).collect::<Vec<_>>()
    };
    assert_eq!(kinds(Optimization::None), ["shared_runtime"; 6]);
    assert_eq!(
        (kinds(Optimization::Basic).len(), kinds(Optimization::Full).len()),
        (6, 2)
    );
}

#[test]
fn inputs_are_read_in_any_layout() {
    let device = Simulated::default();
    for engine in [Engine::cpu(), frozen_beside(&device)] {
        let function = engine.compile(&programs::axpy()).unwrap();
        let (elements, y) = (floats(1, &[200]), floats(2, &[3, WIDTH]));
        let elements = elements.as_slice::<f32>().unwrap();
        let layouts = [
            TensorView::new(&elements[..24], &[3, WIDTH])
                .unwrap()
                .column_major(),
            TensorView::strided(elements, &[3, WIDTH], &[40, 2], 7).unwrap(),
            TensorView::strided(elements, &[3, WIDTH], &[0, -3], 150).unwrap(),
        ];
        for x in layouts {
            let dense = [
                x.to_tensor().unwrap(),
                floats(2, &[3, WIDTH]),
                Tensor::new(&[2.0f32], &[]).unwrap(),
            ];
            let outputs = function
                .call()
                .input("a", 2.0f32)
                .input("y", &y)
                .input("x", &x)
                .run()
                .unwrap();
            assert_are(&outputs, &reference(function.program(), &dense));
        }
    }
    assert!(device.counters().launches > 0);
}

#[test]
fn empty_inputs_give_empty_outputs() {
    let function = frozen_beside(&Simulated::default())
        .compile(&programs::layers(2, WIDTH))
        .unwrap();
    assert_eq!(
        run_and_compare(&function, &[floats(0, &[0, WIDTH])])[0].shape(),
        [0, WIDTH]
    );
}

#[test]
fn f64_is_never_narrowed() {
    let mut builder = Program::builder();
    let (x, step) = (
        builder.input("x", DType::F64, &[]).unwrap(),
        builder.number(DType::F64, 1e-15),
    );
    let sum = builder.add(x, step).unwrap();
    builder.output("sum", sum).unwrap();
    let outputs = Engine::cpu()
        .compile(&builder.finish().unwrap())
        .unwrap()
        .run(&[1.0f64.into()])
        .unwrap();
    assert_eq!(outputs["sum"].as_slice::<f64>().unwrap(), [1.0 + 1e-15]);
}

#[test]
fn mistakes_in_a_call_are_refused_with_their_place() {
    let function = Engine::cpu().compile(&programs::axpy()).unwrap();
    let [x, y, a] = programs::axpy_inputs(0, 2);
    let (taller, mut short, mut doubles) = (floats(0, &[3, WIDTH]), [7.0f32; 3], [7.0f64; 16]);
    let whole = || function.call().input("x", &x).input("y", &y).input("a", &a);
    let cases = [
        (function.call().input("x", &x).input("y", &y).run(), "`a`"),
        (whole().input("xx", &x).run(), "`xx`"),
        (whole().input(0, &x).run(), "`x`"),
        (whole().input(3, &x).run(), "no input 3"),
        (whole().keep("w").run(), "no output \"w\""),
        (whole().keep("z").keep(0).run(), "two places"),
        (
            whole().output_into("z", &mut short).run(),
            "its buffer has 3 elements",
        ),
        (whole().output_into("z", &mut doubles).run(), "16 elements of f64"),
        (function.run(&[(&x).into(), (&taller).into(), (&a).into()]), "`y`"),
        (function.run(&[(&x).into(), (&y).into(), 1.0f64.into()]), "f64"),
        (function.run(&[(&x).into()]), "3"),
        (
            function.run(&[
                Input::placeholder(DType::F32, &[2, WIDTH]),
                (&y).into(),
                (&a).into(),
            ]),
            "placeholder",
        ),
    ];
    for (outcome, words) in cases {
        let error = outcome.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Input && error.to_string().contains(words),
            "{error:?} lacks {words}"
        );
    }
    assert_eq!((short, doubles), ([7.0; 3], [7.0; 16]));
}

#[test]
fn mistakes_in_options_are_refused() {
    let cases = [
        (Engine::builder().devices("cuda,tpu"), "\"tpu\""),
        (Engine::builder().devices(""), "no device"),
        (Engine::builder().threads(0), "threads"),
        (Engine::builder().memory_limit("gpu0", 1), "memory limit"),
        (Engine::builder().session("{}"), "session"),
        (
            beside(&Simulated::default()).device_provider(Arc::new(Simulated::default())),
            "taken",
        ),
    ];
    for (builder, words) in cases {
        let error = builder.build().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Options && error.to_string().contains(words),
            "{error:?} lacks {words}"
        );
    }
    let names = beside(&Simulated::default())
        .devices(" SIM:0 , Cpu")
        .build()
        .unwrap()
        .devices();
    assert!(
        names
            .iter()
            .any(|device| device.name == "sim:0" && device.info.is_some())
    );
}

#[test]
fn an_index_out_of_range_names_its_node_and_leaves_the_buffer_alone() {
    let device = Simulated::default();
    for engine in [Engine::cpu(), beside(&device).devices("sim").build().unwrap()] {
        let function = engine.compile(&programs::lookup()).unwrap();
        let (table, mut buffer) = (floats(0, &[4, WIDTH]), [7.0f32; 2 * WIDTH]);
        let mut pick = |ids: [i64; 2]| {
            let call = function
                .call()
                .input("table", &table)
                .input("ids", TensorView::new(&ids, &[2]).unwrap());
            call.output_into("picked", &mut buffer)
                .run()
                .map(|outputs| outputs.len())
                .map(|left| (left, buffer))
                .map_err(|error| (error, buffer))
        };
        let (error, untouched) = pick([1, 4]).unwrap_err();
        assert!(
            error.is_refusal() && error.to_string().contains("gather_0"),
            "{error}"
        );
        assert_eq!(untouched, [7.0; 2 * WIDTH]);
        let (left, written) = pick([0, 1]).unwrap();
        assert_eq!(
            (left, &written[..]),
            (0, &table.as_slice::<f32>().unwrap()[..2 * WIDTH])
        );
        assert_eq!(engine.counters().fallbacks, 0);
    }
}

#[test]
fn outputs_go_into_the_callers_buffers() {
    programs::for_all_random(0..10, |program, seed| {
        let function = Engine::cpu().compile(&program).unwrap();
        let inputs = programs::random_inputs(seed, 3);
        let (mut p, mut r) = ([0.0f32; 3 * WIDTH], [0.0f32; 3 * WIDTH]);
        let call = function.call().input("a", &inputs[0]).input("b", &inputs[1]);
        let outputs = call
            .output_into("p", &mut p)
            .output_into("r", &mut r)
            .run()
            .unwrap();
        let expected = reference(function.program(), &inputs);
        assert_eq!(outputs.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["q"]);
        assert_is(&outputs["q"], &expected[1]);
        assert_is(&Tensor::new(&p, &[3, WIDTH]).unwrap(), &expected[0]);
        assert_is(&Tensor::new(&r, &[3, WIDTH]).unwrap(), &expected[2]);
    });
}

#[test]
fn an_intermediate_value_is_compiled_without_the_work_after_it() {
    let options = CompileOptions::new().outputs(["tanh_2"]);
    let function = Engine::cpu()
        .compile_with(&programs::layers(3, WIDTH), options)
        .unwrap();
    let inputs = [floats(0, &[2, WIDTH])];
    assert_is(
        &function.run(&views(&inputs)).unwrap()["tanh_2"],
        &reference(&programs::layers(1, WIDTH), &inputs)[0],
    );
    assert_eq!(
        function.call().input(0, &inputs[0]).plan().unwrap().steps.len(),
        1
    );
}

#[test]
fn replacing_a_parameter_uploads_that_one_alone() {
    let device = Simulated::default();
    let mut function = frozen_beside(&device)
        .compile(&programs::layers(3, WIDTH))
        .unwrap();
    let inputs = [floats(0, &[2, WIDTH])];
    let before = run_and_compare(&function, &inputs)[0]
        .as_slice::<f32>()
        .unwrap()
        .to_vec();
    let uploaded = device.counters().uploaded_bytes;
    function
        .set_parameter("w1", &floats(99, &[WIDTH, WIDTH]).view().unwrap())
        .unwrap();
    assert_ne!(
        run_and_compare(&function, &inputs)[0].as_slice::<f32>().unwrap(),
        before
    );
    assert_eq!(
        device.counters().uploaded_bytes - uploaded,
        (WIDTH * WIDTH + 2 * WIDTH) * 4
    );
    assert_eq!(function.last_miss().unwrap(), "a parameter was replaced");
}

#[test]
fn programs_share_uploaded_weights() {
    let (device, program) = (Simulated::default(), programs::layers(3, WIDTH));
    let engine = frozen_beside(&device);
    let functions = [
        engine.compile(&program).unwrap(),
        engine.compile(&program).unwrap(),
    ];
    for (function, n) in functions.iter().zip([1, 50]) {
        run_and_compare(function, &[floats(0, &[n, WIDTH])]);
    }
    assert_eq!(
        device.counters().uploaded_bytes,
        (3 * WIDTH * WIDTH + 51 * WIDTH) * 4
    );
}

#[test]
fn eight_threads_calling_one_program_get_the_right_results() {
    for engine in [Engine::cpu(), beside(&choosy(1)).cached_plans(3).build().unwrap()] {
        let function = engine.compile(&programs::random(7)).unwrap();
        std::thread::scope(|scope| {
            for thread in 0..8 {
                let function = &function;
                scope.spawn(move || {
                    for call in 0..30 {
                        run_and_compare(
                            function,
                            &programs::random_inputs(thread * 100 + call, 1 + call as usize % 4),
                        );
                    }
                });
            }
        });
    }
}

#[test]
fn independent_regions_run_side_by_side() {
    use std::sync::{Condvar, Mutex};
    // Each use waits until the other has begun, so the call succeeds only if they run at once.
    let begun = Arc::new((Mutex::new(0), Condvar::new()));
    let meet = placewise::Implementation::on_host("meet", move |operands| {
        let mut count = begun.0.lock().unwrap();
        *count += 1;
        begun.1.notify_all();
        let (_count, wait) = begun
            .1
            .wait_timeout_while(count, std::time::Duration::from_secs(20), |count| *count < 2)
            .unwrap();
        let input = operands.input::<f32>(0)?;
        operands.output::<f32>(0)?.copy_from_slice(input);
        if wait.timed_out() {
            Err("it ran alone".into())
        } else {
            Ok(())
        }
    });
    let operator =
        placewise::Operator::new("Meet").with(meet.with_cost(|_| placewise::Cost::execution(1_000_000)));
    let mut builder = Program::builder();
    let branches = ["x", "y"].map(|name| {
        let input = builder.input(name, DType::F32, &[]).unwrap();
        let met = builder.apply(&operator, &[input], &[(DType::F32, &[])]).unwrap()[0];
        builder.neg(met).unwrap()
    });
    let difference = builder.sub(branches[0], branches[1]).unwrap();
    builder.output("difference", difference).unwrap();
    let engine = Engine::builder()
        .devices("cpu")
        .threads(2)
        .concurrent_regions(2)
        .build()
        .unwrap();
    let outputs = engine
        .compile(&builder.finish().unwrap())
        .unwrap()
        .run(&[1.0f32.into(), 5.0f32.into()])
        .unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [4.0]);
}

#[test]
fn a_cancelled_or_late_call_changes_no_state() {
    let function = frozen_beside(&Simulated::default())
        .compile(&programs::axpy())
        .unwrap();
    let [mut x, y, a] = programs::axpy_inputs(0, 2);
    let cancellation = Cancellation::new();
    let mut step = |cancellation: &Cancellation, deadline| {
        let call = function
            .call()
            .state("x", "z", &mut x)
            .input("y", &y)
            .input("a", &a);
        let outcome = call
            .cancellation(cancellation)
            .deadline(deadline)
            .run()
            .map(drop)
            .map_err(|error| error.kind());
        (outcome, x.as_slice::<f32>().unwrap().to_vec())
    };
    let later = Instant::now() + std::time::Duration::from_secs(600);
    let (outcome, stepped) = step(&cancellation, later);
    assert_eq!(outcome, Ok(()));
    assert_eq!(
        step(&cancellation, Instant::now()),
        (Err(ErrorKind::DeadlineExceeded), stepped.clone())
    );
    cancellation.cancel();
    assert_eq!(step(&cancellation, later), (Err(ErrorKind::Cancelled), stepped));
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let run = || {
        let function = Engine::cpu().compile(&programs::chain(10_000)).unwrap();
        function.run(&views(&[floats(0, &[1, WIDTH])])).unwrap()[0]
            .as_slice::<f32>()
            .unwrap()
            .iter()
            .all(|y| y.abs() < 1.0)
    };
    assert!(
        std::thread::Builder::new()
            .stack_size(256 << 10)
            .spawn(run)
            .unwrap()
            .join()
            .unwrap()
    );
}
