//! What an embedder of release 0.1.0 wrote, with the results that it got.

use std::error::Error;

use placewise::{
    Cancellation, CompileOptions, Cost, DType, Engine, ErrorKind, Fact, Implementation, Input, Kernel,
    Operator, Optimization, Plan, Profile, Program, Provider, ProviderError, RegionView, Tensor, TensorView,
};
use placewise_placement::{
    Advice, Analysis, Candidate, CandidateKind, Confidence, Device, Link, Memory, MemoryId, Observation,
    PlanKey, Problem, Reason, Region, Session, StopReason, Value, check, solve,
};

type Outcome = Result<(), Box<dyn Error>>;

/// `next = total + scale × x`, and its `sum`.
fn accumulate() -> placewise::Result<Program> {
    let mut builder = Program::builder();
    let total = builder.input("total", DType::F32, &["n".into(), 2.into()])?;
    let x = builder.input("x", DType::F32, &["n".into(), 2.into()])?;
    let scale = builder.parameter("scale", &TensorView::new(&[10.0f32], &[])?)?;
    let scaled = builder.mul(x, scale)?;
    let next = builder.add(total, scaled)?;
    let sum = builder.sum(next, &[0, 1], false)?;
    builder.output("next", next)?;
    builder.output("sum", sum)?;
    builder.finish()
}

#[test]
fn calls_with_state_layouts_and_parameters() -> Outcome {
    let engine = Engine::builder().devices("cpu").threads(1).build()?;
    let mut function = engine.compile(&accumulate()?)?;
    let mut total = Tensor::zeros(DType::F32, &[2, 2])?;
    let x = TensorView::new(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
    let outputs = function
        .call()
        .input("x", &x)
        .state("total", "next", &mut total)
        .run()?;
    assert_eq!(outputs["sum"].as_slice::<f32>()?, [100.0]);
    assert_eq!(outputs.devices()[0].name, "cpu");
    assert_eq!(total.residency(), ["cpu"]);

    function.set_parameter("scale", &TensorView::new(&[-1.0f32], &[])?)?;
    let mut next = [0.0f32; 4];
    function
        .call()
        .input("total", &total)
        .input("x", x.column_major())
        .output_into("next", &mut next)
        .run()?;
    assert_eq!(next, [9.0, 17.0, 28.0, 36.0]);
    Ok(())
}

#[test]
fn errors_keep_their_kinds() -> Outcome {
    let function = Engine::cpu().compile(&accumulate()?)?;
    let x = Tensor::zeros(DType::F32, &[1, 2])?;
    let missing = function.call().input("x", &x).run().unwrap_err();
    assert!(missing.kind() == ErrorKind::Input && missing.is_refusal());

    let cancellation = Cancellation::new();
    cancellation.cancel();
    let call = function
        .call()
        .input("x", &x)
        .input("total", &x)
        .cancellation(&cancellation);
    assert_eq!(call.run().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(
        Program::from_bytes(*b"not a model").unwrap_err().kind(),
        ErrorKind::Program
    );
    Ok(())
}

#[test]
fn plans_are_saved_followed_and_made_for_other_machines() -> Outcome {
    let (engine, program) = (Engine::cpu(), accumulate()?);
    let x = Tensor::new(&[1.0f32, 2.0], &[1, 2])?;
    let saved = engine
        .compile(&program)?
        .call()
        .input(0, &x)
        .input(1, &x)
        .plan()?
        .to_json();
    let options = CompileOptions::default().use_plan(Plan::from_json(saved)?);
    let outputs = engine
        .compile_with(&program, options)?
        .call()
        .input(0, &x)
        .input(1, &x)
        .record()
        .run()?;
    assert_eq!(outputs["next"].as_slice::<f32>()?, [11.0, 22.0]);
    check(outputs.plan().unwrap())?;
    Engine::builder().session(engine.save_session()).build()?;

    let profile = Profile::from_json(include_str!("../../../../fixtures/profiles/gpu.json"))?;
    let remote = Engine::builder()
        .plan_for(profile)
        .devices("cuda")
        .build()?
        .compile(&program)?;
    let large = || Input::placeholder(DType::F32, &[1 << 20, 2]);
    let plan = remote.call().input(0, large()).input(1, large()).plan()?;
    assert_eq!(plan.steps[0].device, "cuda:0");
    Ok(())
}

/// A device that negates dense `f32`s, and does nothing else.
struct Negator;

impl Provider for Negator {
    type Buffer = Vec<u8>;

    fn name(&self) -> &str {
        "negator"
    }

    fn offer(&self, region: &RegionView) -> Result<Cost, String> {
        let negates = region.nodes().len() == 1 && region.nodes().all(|node| node.operation() == "neg");
        if negates {
            Ok(Cost::execution(1))
        } else {
            Err("it only negates".into())
        }
    }

    fn prepare(&self, region: &RegionView) -> Result<Kernel<Vec<u8>>, ProviderError> {
        let bytes: usize = region.outputs().map(|output| output.byte_len()).sum();
        Ok(Box::new(move |inputs, outputs| {
            for (from, to) in inputs[0][..bytes]
                .as_chunks()
                .0
                .iter()
                .zip(outputs[0].as_chunks_mut().0)
            {
                *to = (-f32::from_ne_bytes(*from)).to_ne_bytes();
            }
            Ok(())
        }))
    }

    fn allocate(&self, bytes: usize) -> Result<Vec<u8>, ProviderError> {
        Ok(vec![0; bytes])
    }

    fn upload(&self, from: &[u8], to: &mut Vec<u8>) -> Result<(), ProviderError> {
        to[..from.len()].copy_from_slice(from);
        Ok(())
    }

    fn download(&self, from: &Vec<u8>, to: &mut [u8]) -> Result<(), ProviderError> {
        to.copy_from_slice(&from[..to.len()]);
        Ok(())
    }

    fn link(&self) -> placewise::Link {
        placewise::Link::new(1_000, 1_000_000_000)
    }

    fn start(&self) -> Result<String, String> {
        Ok("a negator".into())
    }
}

/// Multiplies its input by `factor`.
fn scaling(name: &'static str, factor: f32, cost_ns: u64) -> Implementation {
    let scale = Implementation::on_host(name, move |operands| {
        let input = operands.input::<f32>(0)?;
        for (to, from) in operands.output::<f32>(0)?.iter_mut().zip(input) {
            *to = factor * from;
        }
        Ok(())
    });
    scale.with_cost(move |_| Cost::execution(cost_ns))
}

#[test]
fn an_operator_and_a_provider_of_ones_own() -> Outcome {
    let fact = Fact::new("doubling will do");
    let operator = Operator::new("Scale")
        .with(scaling("double", 2.0, 1_000).assuming(&fact))
        .with(scaling("triple", 3.0, 9_000_000));
    let mut builder = Program::builder();
    let x = builder.input("x", DType::F32, &["n".into()])?;
    let scaled = builder.apply(&operator, &[x], &[(DType::F32, &["n".into()])])?[0];
    let y = builder.neg(scaled)?;
    builder.output("y", y)?;

    let engine = Engine::builder()
        .provider(Negator)
        .devices("negator")
        .optimization(Optimization::Basic);
    let function = engine.frozen(true).build()?.compile(&builder.finish()?)?;
    let x = Tensor::new(&[1.0f32, -2.0], &[2])?;
    let y = function.call().input("x", &x).keep("y").run()?.take("y")?;
    assert_eq!(y.residency(), ["negator:0"]);
    assert_eq!(y.as_slice::<f32>()?, [-2.0, 4.0]);

    fact.set_revision(1);
    assert_eq!(function.run(&[(&x).into()])?[0].as_slice::<f32>()?, [-3.0, 6.0]);
    Ok(())
}

#[test]
fn the_planner_alone() -> Outcome {
    let mut builder = Problem::builder();
    let vram = builder.add_memory(Memory::new("gpu").with_capacity(1 << 30));
    let gpu = builder.add_device(Device::new("gpu", vram));
    builder.add_link(Link::new(MemoryId::HOST, vram, 5_000, 10_000_000_000));
    builder.add_link(Link::new(vram, MemoryId::HOST, 5_000, 10_000_000_000));
    let x = builder.add_value(Value::new("x", 4_000_000).starting_in(MemoryId::HOST));
    let y = builder.add_value(Value::new("y", 4_000_000).ending_in(MemoryId::HOST));
    let fft = builder.add_region(Region::new("fft").reading([x]).writing([y]));
    let exactly = |nanoseconds| Cost::execution(nanoseconds).with_confidence(Confidence::Exact);
    let on_host = builder.add_candidate(Candidate::new(
        "simd",
        fft,
        CandidateKind::CpuLibrary,
        exactly(3_000_000),
    ));
    builder.add_candidate(
        Candidate::new("fft", fft, CandidateKind::ProviderLibrary, exactly(60_000)).on(gpu, vram),
    );
    let problem = Problem::from_json(builder.build()?.to_json())?;

    let plan = solve(&problem)?;
    assert_eq!((plan.objective_ns, plan.stop), (870_000, StopReason::Optimal));
    let rejections = Analysis::new(&plan)?.rejections(fft);
    assert!(matches!(
        rejections[0].reason,
        Reason::Loses {
            at_least_ns: 2_130_000,
            ..
        }
    ));

    let (mut session, key) = (Session::new(), PlanKey::new(1, 0));
    let mut plan = session.plan(key, &problem)?;
    for _ in 0..100 {
        let measured_ns = if plan.steps[0].candidate == on_host {
            3_000_000
        } else {
            9_000_000
        };
        if session.observe(key, Observation::call(measured_ns)) == Advice::Replan {
            plan = session.plan(key, &problem)?;
        }
    }
    let mut restored = Session::new();
    restored.restore(session.save())?;
    assert_eq!(restored.plan(key, &problem)?.steps[0].candidate, on_host);
    Ok(())
}
