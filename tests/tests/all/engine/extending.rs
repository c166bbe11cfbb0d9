//! The embedder's own operators and providers.

use placewise::{
    Cost, DType, ErrorKind, Fact, Implementation, Kernel, Operator, Optimization, Provider, ProviderError,
    RegionView,
};
use placewise_tests::simulated::Simulated;

use super::programs;
use super::*;

/// A provider that adds `f32`s, through the public trait alone, and is off by `error`.
pub struct Adder {
    pub error: f32,
}

impl Provider for Adder {
    type Buffer = Vec<f32>;

    fn name(&self) -> &str {
        "adder"
    }

    fn offer(&self, region: &RegionView) -> Result<Cost, String> {
        let adds = region.nodes().len() == 1 && region.nodes().all(|node| node.operation() == "add");
        if adds {
            Ok(Cost::execution(1))
        } else {
            Err("it only adds".into())
        }
    }

    fn prepare(&self, region: &RegionView) -> Result<Kernel<Vec<f32>>, ProviderError> {
        let operands = region.nodes().flat_map(|node| node.operands()).map(|operand| {
            let input = region
                .inputs()
                .position(|input| input.id() == operand.value().id())
                .unwrap();
            (input, operand.positions().collect::<Vec<_>>())
        });
        let (operands, error): (Vec<_>, _) = (operands.collect(), self.error);
        Ok(Box::new(move |inputs, outputs| {
            for at in 0..operands[0].1.len() {
                outputs[0][at] = error
                    + operands
                        .iter()
                        .map(|(input, positions)| inputs[*input][positions[at]])
                        .sum::<f32>();
            }
            Ok(())
        }))
    }

    fn allocate(&self, bytes: usize) -> Result<Vec<f32>, ProviderError> {
        Ok(vec![f32::NAN; bytes.div_ceil(4)])
    }

    fn upload(&self, from: &[u8], to: &mut Vec<f32>) -> Result<(), ProviderError> {
        bytemuck::cast_slice_mut(to)[..from.len()].copy_from_slice(from);
        Ok(())
    }

    fn download(&self, from: &Vec<f32>, to: &mut [u8]) -> Result<(), ProviderError> {
        to.copy_from_slice(&bytemuck::cast_slice(from)[..to.len()]);
        Ok(())
    }
}

#[test]
fn a_provider_from_another_crate_runs_the_regions_that_it_offers_for() {
    let builder = Engine::builder()
        .provider(Adder { error: 0.0 })
        .devices("adder")
        .optimization(Optimization::Basic);
    let engine = builder.build().unwrap();
    let outputs = run_and_compare(
        &engine.compile(&programs::axpy()).unwrap(),
        &programs::axpy_inputs(0, 3),
    );
    assert_eq!(devices(&outputs), ["cpu", "adder:0"]);
    programs::for_all_random(0..10, |program, seed| {
        run_and_compare(
            &engine.compile(&program).unwrap(),
            &programs::random_inputs(seed, 3),
        );
    });
}

#[test]
fn a_loop_stacks_its_outputs_in_buffers_that_are_copied_only_from_their_start() {
    let builder = Engine::builder().provider(Adder { error: 0.0 }).devices("adder");
    let engine = builder.optimization(Optimization::Basic).build().unwrap();
    let function = engine
        .compile(&programs::with_control_flow("doubling_loop"))
        .unwrap();
    let outputs = run_and_compare(&function, &[Tensor::new(&[20i64], &[]).unwrap(), floats(0, &[3])]);
    assert!(devices(&outputs).contains(&"adder:0".into()));
}

/// An implementation that fills its output with its own mark.
fn marking(name: &'static str, mark: f32, cost_ns: u64) -> Implementation {
    let fill = Implementation::on_host(name, move |operands| {
        operands.output::<f32>(0)?.fill(mark);
        Ok(())
    });
    fill.with_cost(move |_| Cost::execution(cost_ns))
}

/// `y = -operator(-x)`.
pub fn around(operator: &Operator) -> Program {
    let mut builder = Program::builder();
    let x = builder.input("x", DType::F32, &["n".into()]).unwrap();
    let before = builder.neg(x).unwrap();
    let own = builder
        .apply(operator, &[before], &[(DType::F32, &["n".into()])])
        .unwrap()[0];
    let after = builder.neg(own).unwrap();
    builder.output("y", after).unwrap();
    builder.finish().unwrap()
}

#[test]
fn the_cheapest_implementation_whose_guards_hold_runs_beside_built_in_regions() {
    let fact = Fact::new("is sorted");
    let operator = Operator::new("Mark")
        .with(marking("general", 1.0, 3_000_000))
        .with(
            marking("even", 2.0, 2_000_000).with_guard("the length is even", |operands| {
                operands.input_shape(0)[0] % 2 == 0
            }),
        )
        .with(marking("sorted", 3.0, 1_000_000).assuming(&fact));
    let engine = frozen_beside(&Simulated::default());
    let function = engine.compile(&around(&operator)).unwrap();
    let mark = |n| {
        -function.run(&views(&[floats(0, &[n])])).unwrap()[0]
            .as_slice::<f32>()
            .unwrap()[0]
    };
    assert_eq!([mark(400), mark(401)], [3.0, 3.0]);
    fact.set_revision(1);
    assert_eq!(mark(401), 1.0);
    assert_eq!(
        function.last_miss().unwrap(),
        "the fact \"is sorted\" has changed"
    );
    assert_eq!(mark(400), 2.0);
    let plan = function
        .call()
        .input(0, floats(0, &[401]).view().unwrap())
        .plan()
        .unwrap();
    assert_eq!(
        plan.steps
            .iter()
            .map(|step| step.device.as_str())
            .collect::<Vec<_>>(),
        ["sim:0", "cpu", "sim:0"]
    );
    let reasons: Vec<_> = plan
        .problem
        .candidates()
        .iter()
        .filter_map(|candidate| candidate.ruled_out.as_deref())
        .collect();
    assert_eq!(
        reasons,
        [
            "a guard failed: the length is even",
            "the fact \"is sorted\" has changed"
        ]
    );
    let solved = engine.counters().plans_solved;
    fact.set_revision(0);
    assert_eq!((mark(400), engine.counters().plans_solved), (3.0, solved));
}

#[test]
fn an_operator_that_fails_or_panics_leaves_the_engine_whole() {
    let moody = Implementation::on_host("moody", |operands| match operands.input::<f32>(0)?[0] {
        -1.0 => Err("it does not like 1".into()),
        -2.0 => std::panic::resume_unwind(Box::new(())),
        _ => Ok(()),
    });
    let device = Simulated::default();
    let function = frozen_beside(&device)
        .compile(&around(&Operator::new("Moody").with(moody)))
        .unwrap();
    let run = |x: f32| function.run(&views(&[Tensor::new(&[x; 400], &[400]).unwrap()]));
    let error = run(1.0).unwrap_err();
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (
            ErrorKind::DeviceFailed,
            "cpu: moody failed at node \"moody_1\": it does not like 1"
        )
    );
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(2.0))).is_err());
    assert_eq!(run(3.0).unwrap()[0].as_slice::<f32>().unwrap(), [0.0; 400]);
    drop(function);
    assert_eq!(device.counters().live_bytes, 0);
}

#[test]
fn an_operator_with_no_valid_implementation_is_refused() {
    let never = marking("never", 1.0, 1).with_guard("pigs fly", |_| false);
    let function = Engine::cpu()
        .compile(&around(&Operator::new("Mark").with(never)))
        .unwrap();
    let error = function.run(&views(&[floats(0, &[2])])).unwrap_err();
    assert!(
        error.kind() == ErrorKind::NoPlan && error.to_string().contains("pigs fly"),
        "{error:?}"
    );
}
