//! An execution can be left at each wait, and taken up again or dropped.

use std::sync::Arc;

use placewise_program::reference;
use placewise_program::tensor::Tensor;
use placewise_tests::compare::difference;
use placewise_tests::random::{WIDTH, for_all, programs};
use proptest::prelude::*;

use super::{graph_of, propose, stage_of, two_devices};
use crate::execute::{
    Execution, Executor, Frame, Interrupts, Invocation, PreparedSchedule, ProfilingLevel, Progress, Tensors,
};
use crate::planning::{Argument, Goal, PlanningInput, Policy};
use crate::schedule::{self, Op};
use crate::tensor::{Input, TensorView};

const ROWS: usize = 3;

#[test]
fn one_thread_takes_turns_between_executions() {
    let mut suspensions = 0;
    for_all(0..20, (programs(), any::<u64>().no_shrink()), |(recipe, seed)| {
        let (devices, simulated) = two_devices(seed);
        let (machine, executor) = (devices.snapshot(), Executor::new(devices, None));
        let stage = Arc::new(stage_of(
            graph_of(&recipe, ROWS),
            &[Argument::borrowed()],
            &[Goal::HOST],
            &machine,
        ));
        let input = PlanningInput {
            stage: &stage,
            machine: &machine,
            policy: &Policy::default(),
        };
        let proposal = propose(input);
        let checked =
            schedule::check(schedule::build(input, &proposal, 1), &stage, &proposal, &machine).unwrap();
        let Ok(prepared) = PreparedSchedule::new(
            &executor,
            &machine,
            &stage,
            &proposal.offers,
            checked,
            &Interrupts::default(),
        ) else {
            panic!("the schedule could not be prepared");
        };

        let elements =
            [0.1, -0.2, 0.3].map(|scale| (0..ROWS * WIDTH).map(|at| scale * at as f32).collect::<Vec<_>>());
        let views = elements
            .each_ref()
            .map(|elements| TensorView::new(elements, &[ROWS, WIDTH]).unwrap());
        let arguments = views
            .each_ref()
            .map(|view| [Input::from(view), Input::from(view)]);
        let (interrupts, mut frames) = (Interrupts::default(), [(); 3].map(|()| Frame::default()));
        let mut running = Vec::new();
        for (arguments, frame) in arguments.iter().zip(&mut frames) {
            let invocation = Invocation {
                arguments,
                output_buffers: &[],
                profiling: ProfilingLevel::Off,
                interrupts: &interrupts,
                rivals: &[],
                traces_faults: false,
            };
            // SAFETY: each execution is finished or dropped below.
            running.push(unsafe { Execution::start(&executor, &prepared, frame, invocation) }.unwrap());
        }
        let (mut outputs, mut turns) = ([Tensors::new(), Tensors::new(), Tensors::new()], 0);
        while !running.is_empty() {
            let mut suspended = Vec::new();
            for (execution, outputs) in running.into_iter().zip(&mut outputs) {
                if let Progress::Suspended(execution) = execution.resume(outputs).unwrap() {
                    suspended.push(execution);
                }
            }
            // The third is dropped at its first wait, with work still queued.
            suspended.truncate(2);
            running = suspended;
            turns += 1;
        }
        drop(running);

        let waits = prepared
            .schedule
            .ops
            .iter()
            .filter(|op| matches!(op, Op::Wait(_)))
            .count();
        assert_eq!(turns, waits + 1);
        suspensions += waits;
        for (view, outputs) in views.iter().zip(&outputs).take(2) {
            let given: Tensor = view.to_constant().unwrap();
            let expected = reference::evaluate_graph(&stage.graph, &[given.bytes(), given.bytes()]).unwrap();
            assert_eq!(outputs.len(), expected.len());
            for (found, expected) in outputs.iter().flatten().zip(&expected) {
                assert_eq!(difference(expected, found.as_bytes().unwrap()), None);
            }
        }
        drop((outputs, frames, prepared, executor));
        assert_eq!(simulated.map(|device| device.counters().live_bytes), [0, 0]);
    });
    assert!(suspensions >= 20, "only {suspensions} waits were met");
}
