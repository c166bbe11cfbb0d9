//! One try at a call, and what happens when a device fails in it.
//!
//! A try changes nothing that the caller can see, so after a fault the whole call starts again without that device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use placewise_program::tensor as internal;
use placewise_providers::contract::Fault;

use super::compiled::{Compiled, Position};
use super::entry::{Entry, Manner, Visit};
use super::foreign::ForeignStep;
use super::record::Record;
use super::{Interrupts, Outputs};
use crate::engine::{Failure, HOST, Mode, device_error, members};
use crate::planning::Goal;
use crate::script::{Attention, CallersBuffer, Frame, Tensors};
use crate::{Error, Input, Result, WarningKind, lock};

/// What the caller asked for.
pub(super) struct Request<'a> {
    pub inputs: &'a [Input<'a>],
    /// For each output, where it must end. Empty if all end on the host.
    pub goals: &'a [Goal],
    /// For each output, the caller's buffer that it is for. It may be empty.
    pub buffers: &'a [CallersBuffer],
    pub interrupts: Interrupts<'a>,
    pub attention: Attention,
}

impl<'a> Request<'a> {
    #[inline]
    pub fn new(inputs: &'a [Input<'a>]) -> Self {
        Self {
            inputs,
            goals: &[],
            buffers: &[],
            interrupts: Interrupts::default(),
            attention: Attention::None,
        }
    }
}

pub(super) struct Attempt<'a> {
    pub compiled: &'a Arc<Compiled>,
    pub request: &'a Request<'a>,
    frame: &'a mut Frame,
    pub excluded: u32,
    /// The sites whose queues have been used, and those that have run regions.
    sites: u32,
    running_sites: u32,
    record: Option<Box<Record>>,
}

impl Compiled {
    #[inline]
    pub(super) fn call(self: &Arc<Self>, request: &Request<'_>) -> Result<Outputs> {
        let engine = &*self.engine;
        let is_recorded = request.attention >= Attention::Recorded;
        let began_ns = if is_recorded { engine.now_ns() } else { 0 };
        let mut outputs = Outputs {
            labels: self.labels.clone(),
            tensors: Tensors::new(),
            sites: 0,
            fell_back: false,
            record: None,
        };
        let (mut excluded, mut has_made_room) = (0, 0);
        loop {
            let mut frame = engine.frames.take();
            let record = is_recorded.then(Box::default);
            let mut attempt = Attempt {
                compiled: self,
                request,
                frame: &mut frame,
                excluded,
                sites: 0,
                running_sites: 0,
                record,
            };
            let outcome = attempt
                .run(&mut outputs.tensors)
                .and_then(|()| Ok(request.interrupts.check()?));
            let Attempt {
                sites,
                running_sites,
                record,
                ..
            } = attempt;
            match outcome {
                Ok(()) => {
                    engine.frames.give_back(frame, sites);
                    engine.praise(running_sites);
                    (outputs.sites, outputs.fell_back, outputs.record) =
                        (running_sites, excluded != 0, record);
                    outputs
                        .record
                        .iter_mut()
                        .for_each(|record| record.finish(began_ns));
                    return Ok(outputs);
                }
                Err(Failure::Final(error)) => {
                    engine.frames.give_back(frame, sites);
                    return Err(error);
                }
                Err(Failure::Device { site, fault }) => {
                    // Its queues and captures are not trusted after a fault.
                    frame.discard(sites);
                    outputs.tensors.clear();
                    self.recover(request, site, &fault, (&mut excluded, &mut has_made_room))?;
                }
            }
        }
    }

    /// Decides how a call goes on after a fault, or ends it. The sets are of the sites that it must do without, and
    /// of those on which it has already made room.
    #[cold]
    fn recover(
        &self,
        request: &Request<'_>,
        index: usize,
        fault: &Fault,
        (excluded, has_made_room): (&mut u32, &mut u32),
    ) -> Result<()> {
        let (engine, bit) = (&*self.engine, 1 << index);
        let site = &engine.sites[index];
        if matches!(fault, Fault::OutOfMemory { .. }) && *has_made_room & bit == 0 {
            *has_made_room |= bit;
            if engine.make_room(site) {
                return Ok(());
            }
        }
        if index == HOST {
            return Err(device_error(&site.name, fault));
        }
        let is_pinned = self.saved.is_some() || self.pins.0.iter().any(|&(_, pinned)| pinned == index);
        let is_required = engine.mode == Mode::Required || is_pinned;
        engine.blame(site, fault, !is_required);
        let inputs = request.inputs.iter().zip(self.program.0.inputs());
        if let Some((error, info)) = inputs
            .filter_map(|(input, info)| {
                Some((
                    input
                        .tensor()
                        .filter(|tensor| tensor.is_lost())?
                        .as_bytes()
                        .err()?,
                    info,
                ))
            })
            .next()
        {
            return Err(Error::new(
                error.kind(),
                format_args!("input {:?}: {error}", info.name),
            ));
        }
        if is_required || *excluded & bit != 0 {
            return Err(device_error(&site.name, fault));
        }
        *excluded |= bit;
        engine.tallies.fallbacks.add(1);
        engine.warn(
            WarningKind::Fallback,
            format!(
                "{} failed, and the call was finished without it: {fault}",
                site.name
            ),
        );
        Ok(())
    }

    /// Reports a fault that kept a better plan from being prepared.
    pub(super) fn note_fallback(&self, site: usize, fault: &Fault) {
        let (engine, site) = (&*self.engine, &self.engine.sites[site]);
        engine.blame(site, fault, engine.mode != Mode::Required);
        engine.warn(
            WarningKind::Fallback,
            format!("a plan for {} could not be prepared: {fault}", site.name),
        );
    }
}

impl Attempt<'_> {
    #[inline]
    fn run(&mut self, outputs: &mut Tensors) -> Result<(), Failure> {
        let Request {
            inputs,
            goals,
            buffers,
            ..
        } = *self.request;
        let entry = self.run_stage((&self.compiled.start, inputs), (goals, buffers), 1, outputs)?;
        if entry.stage.is_whole_program {
            Ok(())
        } else {
            self.run_later_stages(entry, outputs)
        }
    }

    /// Runs one stage, planning it if no cached plan's guards hold, and appends its graph's outputs.
    #[inline]
    pub fn run_stage(
        &mut self,
        (position, arguments): (&Arc<Position>, &[Input<'_>]),
        (goals, buffers): (&[Goal], &[CallersBuffer]),
        trips: u64,
        outputs: &mut Tensors,
    ) -> Result<Arc<Entry>, Failure> {
        let (compiled, engine, request) = (self.compiled, &*self.compiled.engine, self.request);
        request.interrupts.check()?;
        let (entry, is_due) = self.find(&Visit {
            position,
            arguments,
            goals,
            trips,
            excluded: self.excluded,
        })?;
        let script = &entry.prepared.script;
        (self.sites, self.running_sites) = (
            self.sites | script.sites,
            self.running_sites | script.running_sites,
        );
        let attention = if is_due {
            Attention::Sampled
        } else {
            request.attention
        };
        let buffers = if entry.stage.is_whole_program {
            buffers
        } else {
            &[]
        };
        let outcome = self.settle(&entry, arguments).and_then(|()| {
            script.run(
                engine,
                self.frame,
                (arguments, buffers),
                (attention, &request.interrupts),
                outputs,
            )
        });
        match &outcome {
            Ok(()) if is_due => compiled.review(&entry, self.frame),
            Ok(()) if let Some(record) = &mut self.record => record.add(engine, &entry, self.frame)?,
            Err(_) if is_due => _ = compiled.with_schedule(&entry, |schedule| schedule.resume()),
            _ => {}
        }
        outcome.map(|()| entry)
    }

    /// Runs the foreign operator that an entry's stage ends at.
    pub fn run_foreign(
        &mut self,
        entry: &Arc<Entry>,
        step: &ForeignStep,
        inputs: &[Input<'_>],
    ) -> Result<Vec<internal::Tensor>, Failure> {
        self.request.interrupts.check()?;
        let ran = step.run(self.compiled, inputs)?;
        self.running_sites |= 1 << ran.site;
        if let Some(record) = &mut self.record {
            let (event, plan) = step.describe(&self.compiled.engine, &ran);
            record.add_foreign(entry, event, plan);
        }
        Ok(ran.results)
    }

    /// The entry whose guards hold, and whether this call is to be timed.
    #[inline]
    fn find(&mut self, visit: &Visit<'_>) -> Result<(Arc<Entry>, bool), Failure> {
        let (compiled, engine) = (self.compiled, &*self.compiled.engine);
        visit.write_key(engine, &mut self.frame.key)?;
        let found = {
            let mut cache = lock(&compiled.cache);
            // The lock makes this exact, at less cost than an atomic addition.
            visit
                .position
                .calls
                .store(visit.position.calls.load(Relaxed) + 1, Relaxed);
            let line = cache.find(&self.frame.key, |stage| stage.holds(engine, visit.arguments))?;
            line.map(|line| (line.entry.clone(), self.record.is_none() && line.schedule.tick()))
        };
        match found {
            Some((entry, _)) if self.record.is_some() && entry.prepared.plan.is_none() => {
                let own = compiled.replan(&entry, false)?;
                Ok((
                    own.map_or(entry.clone(), |prepared| compiled.replace(&entry, prepared)),
                    false,
                ))
            }
            Some(found) => Ok(found),
            None => {
                let events = self.record.as_mut().map(|record| &mut record.events);
                Ok((
                    compiled.miss(
                        visit,
                        &self.frame.key,
                        Manner {
                            is_ahead_of_time: false,
                            events,
                        },
                    )?,
                    false,
                ))
            }
        }
    }

    /// Brings state to the memory that the plan keeps it in.
    #[inline]
    fn settle(&self, entry: &Entry, arguments: &[Input<'_>]) -> Result<(), Failure> {
        for &position in &entry.stage.settling {
            for memory in
                members(entry.stage.task.arguments[position].starts_in(entry.prepared.decision.home))
            {
                let memory = self.compiled.engine.memory(memory);
                arguments[position]
                    .tensor()
                    .map(|tensor| tensor.settle_in(memory))
                    .transpose()?;
            }
        }
        Ok(())
    }
}
