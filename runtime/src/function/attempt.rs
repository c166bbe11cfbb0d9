//! One attempt at a call: each of its stages is looked up, or planned, and run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use placewise_providers::contract::SetupKey;

use super::cache::{CacheEntry, CachedPlan};
use super::compiled::CompiledFunction;
use super::control_flow;
use super::feedback::{self, Patience, Replanned};
use super::guards::StageCall;
use super::lifecycle::{Action, PlanEvent};
use super::miss::{self, Purpose};
use super::padded_call;
use super::record::Record;
use super::tuning;
use crate::devices::{DeviceSet, Failure};
use crate::execute::{self, Frame, Interrupts, Invocation, OutputBuffer, ProfilingLevel, Tensors};
use crate::planning::{Goal, PlanningInput, fingerprint_of};
use crate::tensor::Input;

/// What the caller asked for.
pub(super) struct Request<'a> {
    pub inputs: &'a [Input<'a>],
    /// For each output, where it must end. Empty if all end on the host.
    pub goals: &'a [Goal],
    /// For each output, a buffer of the caller's that it may be written straight into. It may be empty.
    pub buffers: &'a [Option<OutputBuffer<'a>>],
    pub interrupts: Interrupts<'a>,
    pub profiling: ProfilingLevel,
}

pub(super) struct Attempt<'a> {
    pub function: &'a Arc<CompiledFunction>,
    pub request: &'a Request<'a>,
    pub frame: &'a mut Frame,
    /// The devices that failed in earlier attempts.
    pub excluded: DeviceSet,
    /// The devices whose queues have been used.
    pub used_devices: DeviceSet,
    /// The devices that have run regions.
    pub running_devices: DeviceSet,
    pub record: Option<Box<Record>>,
    /// The offer that a fault was traced to.
    pub culprit: Option<SetupKey>,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(inputs: &'a [Input<'a>]) -> Self {
        Self {
            inputs,
            goals: &[],
            buffers: &[],
            interrupts: Interrupts::default(),
            profiling: ProfilingLevel::Off,
        }
    }

    /// Whether an attempt may write to one of its inputs.
    #[inline]
    pub fn has_donation(&self) -> bool {
        self.inputs.iter().any(Input::is_donated)
    }

    /// Its call of a function's first stage.
    #[inline]
    pub fn first_stage(&self, function: &'a CompiledFunction, excluded: DeviceSet) -> StageCall<'a> {
        StageCall {
            point: &function.points.start,
            arguments: self.inputs,
            goals: self.goals,
            trips: 1,
            excluded,
        }
    }
}

impl<'a> Attempt<'a> {
    #[inline]
    pub fn new(
        function: &'a Arc<CompiledFunction>,
        request: &'a Request<'a>,
        frame: &'a mut Frame,
        excluded: DeviceSet,
    ) -> Self {
        Self {
            function,
            request,
            frame,
            excluded,
            used_devices: DeviceSet::EMPTY,
            running_devices: DeviceSet::EMPTY,
            culprit: None,
            record: (request.profiling >= ProfilingLevel::Recorded).then(Box::default),
        }
    }

    #[inline]
    pub fn run(&mut self, outputs: &mut Tensors) -> Result<(), Failure> {
        let call = self.request.first_stage(self.function, self.excluded);
        let first = self.run_stage(&call, self.request.buffers, outputs)?;
        if !first.stage.is_whole_program {
            control_flow::run_later_stages(self, first, outputs)?;
        }
        Ok(self.request.interrupts.check()?)
    }

    /// Runs one stage, and appends its graph's outputs. `buffers` are used only if those are the program's.
    #[inline]
    pub fn run_stage(
        &mut self,
        call: &StageCall<'_>,
        buffers: &[Option<OutputBuffer<'_>>],
        outputs: &mut Tensors,
    ) -> Result<Arc<CachedPlan>, Failure> {
        self.request.interrupts.check()?;
        // Threads may lose a count between them. It is only an estimate, and an atomic addition costs more.
        call.point
            .calls
            .store(call.point.calls.load(Relaxed) + 1, Relaxed);
        // A padded call may have to be run again.
        let padder = call
            .point
            .padder
            .as_ref()
            .filter(|_| !self.request.has_donation());
        if let Some(padder) = padder
            && let Some(sizes) = padder.for_state(call)
            && let Some(plan) = padded_call::run(self, call, &sizes, outputs)?
        {
            return Ok(plan);
        }
        let (plan, action) = match self.cached_plan(call)? {
            Some(found) => found,
            None => {
                if let Some(sizes) =
                    padder.and_then(|padder| padder.for_new_shapes(&self.function.engine, call))
                    && let Some(plan) = padded_call::run(self, call, &sizes, outputs)?
                {
                    return Ok(plan);
                }
                (self.new_plan(call)?, Action::None)
            }
        };
        self.run_plan(call, plan, action, buffers, outputs)
    }

    #[inline]
    fn run_plan(
        &mut self,
        call: &StageCall<'_>,
        plan: Arc<CachedPlan>,
        action: Action,
        buffers: &[Option<OutputBuffer<'_>>],
        outputs: &mut Tensors,
    ) -> Result<Arc<CachedPlan>, Failure> {
        let (function, request) = (self.function, self.request);
        let executor = &function.engine.executor;
        self.used_devices |= plan.prepared.devices;
        self.running_devices |= plan.prepared.running_devices;
        let rivals = if action == Action::Tune {
            tuning::take_rivals(&plan)
        } else {
            Vec::new()
        };
        let invocation = Invocation {
            arguments: call.arguments,
            output_buffers: if plan.stage.is_whole_program { buffers } else { &[] },
            profiling: if matches!(action, Action::Sample { .. }) {
                ProfilingLevel::Sampled
            } else {
                request.profiling
            },
            interrupts: &request.interrupts,
            rivals: &rivals,
            traces_faults: executor.devices.any_is_failing(plan.prepared.running_devices),
        };
        let outcome = self
            .migrate_state(&plan, call.arguments)
            .and_then(|()| execute::run(executor, &plan.prepared, self.frame, invocation, outputs));
        if action != Action::None {
            match outcome {
                Ok(()) => feedback::after_call(function, &plan, self.frame, action, rivals),
                Err(_) => _ = feedback::report(function, &plan, PlanEvent::CallFailed),
            }
        }
        if outcome.is_err() {
            self.culprit = self
                .frame
                .failed_launch
                .take()
                .and_then(|launch| fingerprint(function, &plan, launch));
        }
        outcome?;
        if let Some(record) = &mut self.record {
            record.add(&function.engine, &plan, self.frame)?;
        }
        Ok(plan)
    }

    /// The plan whose guards hold, if there is one, and what its lifecycle asks of this call.
    #[inline]
    fn cached_plan(&mut self, call: &StageCall<'_>) -> Result<Option<(Arc<CachedPlan>, Action)>, Failure> {
        let function = self.function;
        call.write_key(&function.engine.executor, &mut self.frame.key)?;
        if self.record.is_some() {
            return Ok(Some((self.plan_for_recording(call)?, Action::None)));
        }
        let on_hit = |entry: &mut CacheEntry| (entry.plan.clone(), entry.report(PlanEvent::Called));
        miss::find(function, call, &self.frame.key, on_hit)
    }

    #[cold]
    fn new_plan(&mut self, call: &StageCall<'_>) -> Result<Arc<CachedPlan>, Failure> {
        let (function, key) = (self.function, &mut self.frame.key);
        // A padded attempt may have written its own key since the lookup.
        call.write_key(&function.engine.executor, key)?;
        let plan = miss::make_plan(function, call, key, Purpose::Call, &self.request.interrupts)?;
        if let Some(padder) = &call.point.padder {
            padder.note_exact_plan(call, &plan);
        }
        Ok(plan)
    }

    /// A recorded call is slower than others, so it teaches feedback nothing. It needs a plan that can be read, which
    /// a reused decision has not.
    #[cold]
    fn plan_for_recording(&mut self, call: &StageCall<'_>) -> Result<Arc<CachedPlan>, Failure> {
        let (function, key) = (self.function, &self.frame.key);
        let plan = match miss::find(function, call, key, |entry| entry.plan.clone())? {
            Some(plan) => plan,
            None => {
                let events = &mut self.record.get_or_insert_default().events;
                miss::make_plan(
                    function,
                    call,
                    key,
                    Purpose::RecordedCall(events),
                    &self.request.interrupts,
                )?
            }
        };
        if plan.placement.solution.is_some() {
            return Ok(plan);
        }
        match feedback::replan(function, &plan, Patience::Unlimited)? {
            Replanned::Ready(solved) => Ok(solved),
            Replanned::Deferred => Ok(plan),
            Replanned::MadeWay => {
                drop(plan);
                self.plan_for_recording(call)
            }
        }
    }

    /// Brings state to the memory that the plan keeps it in.
    #[inline]
    fn migrate_state(&self, plan: &CachedPlan, arguments: &[Input<'_>]) -> Result<(), Failure> {
        for &position in &plan.stage.migrating {
            let Some(tensor) = arguments[position].tensor() else {
                continue;
            };
            let memories =
                plan.stage.lowered.spec.arguments[position].starts_in(plan.placement.decision.state_memory);
            for memory in memories.iter() {
                tensor.migrate_to(self.function.engine.executor.memory(memory))?;
            }
        }
        Ok(())
    }
}

#[cold]
fn fingerprint(function: &CompiledFunction, plan: &CachedPlan, launch: usize) -> Option<SetupKey> {
    let input = PlanningInput {
        stage: &plan.stage.lowered,
        machine: &plan.machine,
        policy: &function.engine.options.policy(None),
    };
    fingerprint_of(input, &plan.placement.decision.launches[launch])
}
