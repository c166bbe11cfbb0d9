//! What the cache holds for one set of guards, and how it is made when there is none.

use std::sync::Arc;

use placewise_placement::{Plan, PlanKey};
use placewise_program::source::{self, End, InputLayout, Loop, LowerError, Place};
use placewise_program::tensor as internal;

use super::attempt::Request;
use super::compiled::{Compiled, Position, hash_of};
use super::foreign::ForeignStep;
use super::guards::contents;
use super::review::Schedule;
use crate::engine::{Failure, HOST, device_error};
use crate::planning::{self, Argument, Decided, Goal, Prepared, Task, Wish, decide};
use crate::{Error, Event, EventKind, Input, Result, TensorView, lock};

/// One stage as a call comes to it.
pub(super) struct Visit<'a> {
    pub position: &'a Arc<Position>,
    pub arguments: &'a [Input<'a>],
    /// For each output of the program or the loop's body. Empty if all must end on the host.
    pub goals: &'a [Goal],
    /// How often the call is expected to come here.
    pub trips: u64,
    /// The sites that have failed during the call.
    pub excluded: u32,
}

/// A stage, lowered for one set of guards.
pub(super) struct Stage {
    pub key: Box<[u64]>,
    pub position: Arc<Position>,
    pub layouts: Vec<InputLayout>,
    /// The arguments that lowering read, with what they held.
    pub contents: Vec<(usize, internal::Tensor)>,
    pub trips: u64,
    pub task: Arc<Task>,
    /// The arguments that are moved to the plan's home before it runs.
    pub settling: Vec<usize>,
    pub results: Vec<Place>,
    pub next: Next,
    /// Whether the graph's outputs, in order, are all that the program gives.
    pub is_whole_program: bool,
}

pub(super) enum Next {
    Finished,
    Continue(Arc<Position>),
    Loop {
        repeat: Box<Loop>,
        body: Arc<Position>,
        after: Arc<Position>,
    },
    Foreign(ForeignStep),
}

pub(super) struct Entry {
    pub stage: Arc<Stage>,
    pub prepared: Prepared,
    /// Whether it only serves until another thread has prepared a better plan.
    pub is_stopgap: bool,
}

/// What a miss may do besides deciding and preparing.
#[derive(Default)]
pub(super) struct Manner<'a> {
    /// Whether to prepare the best plan now, for the steady state unless the engine expects a number of calls.
    pub is_ahead_of_time: bool,
    /// Where to note how long it took, if the call is recorded. Such a call needs a plan that is its own.
    pub events: Option<&'a mut Vec<Event>>,
}

impl From<LowerError> for Failure {
    fn from(error: LowerError) -> Self {
        let is_memory = matches!(error.cause, placewise_program::ProgramError::TooLarge { .. });
        if is_memory {
            Error::too_large(error)
        } else {
            Error::input(error)
        }
        .into()
    }
}

impl Compiled {
    /// Makes and caches the entry for a visit whose guards no cached plan has.
    #[cold]
    pub(super) fn miss(
        self: &Arc<Self>,
        visit: &Visit<'_>,
        key: &[u64],
        mut manner: Manner<'_>,
    ) -> Result<Arc<Entry>, Failure> {
        self.engine.check_is_real()?;
        let _planning = lock(&self.planning);
        if let Some(line) = lock(&self.cache).find(key, |stage| stage.holds(&self.engine, visit.arguments))? {
            return Ok(line.entry.clone());
        }
        let mut since = manner.events.as_ref().map(|_| self.engine.now_ns());
        let stage = Arc::new(self.lower(visit, key)?);
        let needs_own_plan = manner.events.is_some();
        let mut note = |kind, name: &str| {
            if let Some((events, since)) = manner.events.as_mut().zip(since.as_mut()) {
                let began = std::mem::replace(since, self.engine.now_ns());
                events.push(Event::new(kind, name.into(), "cpu", began, *since));
            }
        };
        let entry = loop {
            let (decided, is_stopgap) =
                self.first_decision(&stage, manner.is_ahead_of_time, needs_own_plan)?;
            note(EventKind::Plan, "plan");
            let prepared = decided.prepare(&self.engine, &stage.task)?;
            note(EventKind::Prepare, "prepare");
            if let Some(prepared) = prepared {
                break Arc::new(Entry {
                    stage,
                    prepared,
                    is_stopgap,
                });
            }
        };
        let mut cache = lock(&self.cache);
        let last = cache.newest(|line| line.entry.stage.position.id == visit.position.id);
        let reason = last.map_or_else(
            || "there was no plan yet".into(),
            |line| line.entry.stage.failed_guard(&entry.stage, &self.engine),
        );
        let made_way = cache.insert(entry.clone(), Schedule::new(&self.engine, &entry), reason);
        drop((cache, made_way));
        if entry.is_stopgap {
            self.improve_later(&entry);
        }
        Ok(entry)
    }

    /// The decision of a shape nearby, the best decision, or one that can run at once while that is prepared.
    fn first_decision(
        &self,
        stage: &Stage,
        is_ahead_of_time: bool,
        needs_own_plan: bool,
    ) -> Result<(Decided, bool)> {
        let (engine, task) = (&*self.engine, &stage.task);
        let is_steady = is_ahead_of_time && engine.settings.expected_calls.is_none();
        let calls = self
            .expected_calls(&stage.position, stage.trips)
            .filter(|_| !is_steady);
        let may_widen = !(engine.settings.is_frozen || is_ahead_of_time || needs_own_plan);
        let range = may_widen
            .then(|| lock(&self.widening).find(task, calls))
            .flatten();
        if let Some(decided) = range
            .and_then(|range| range.apply(engine, task))
            .filter(|near| !self.is_worth_deferring(near))
        {
            engine.tallies.plans_widened.add(1);
            return Ok((decided, false));
        }
        let best = decide(
            engine,
            task,
            &Wish {
                calls,
                learns: true,
                ..Wish::default()
            },
        )?;
        let now = Some(stage.trips.max(1));
        if !is_ahead_of_time && calls != now && self.is_worth_deferring(&best) {
            let being_prepared = Some(best.decision.clone());
            let stopgap = decide(
                engine,
                task,
                &Wish {
                    calls: now,
                    being_prepared,
                    ..Wish::default()
                },
            )?;
            if stopgap.decision != best.decision {
                return Ok((stopgap, true));
            }
        }
        lock(&self.widening).widen(task, &best, calls);
        Ok((best, false))
    }

    /// Whether preparing a decision would hold a call up for long enough to leave it to another thread.
    pub(super) fn is_worth_deferring(&self, decided: &Decided) -> bool {
        const NOTICEABLE_NS: u64 = 2_000_000;
        let settings = &self.engine.settings;
        settings.has_tiering
            && !settings.is_frozen
            && decided.unpaid_ns > decided.predicted_ns.max(NOTICEABLE_NS)
    }

    fn lower(&self, visit: &Visit<'_>, key: &[u64]) -> Result<Stage, Failure> {
        let (engine, position) = (&*self.engine, visit.position);
        let layouts = visit
            .arguments
            .iter()
            .map(Input::layout)
            .collect::<Result<Vec<_>>>()?;
        if position.id == self.start.id {
            position.program.check_inputs(&layouts).map_err(Error::input)?;
        }
        // Before lowering, which may fetch some of them to the host.
        let arguments = visit.arguments.iter().map(|argument| {
            let holders = argument
                .tensor()
                .map_or(Ok(1 << HOST), |tensor| visit.holders(engine, tensor))?;
            Ok(Argument {
                role: argument.role(),
                holders,
                is_accessible: argument.is_accessible(),
            })
        });
        let arguments = arguments.collect::<Result<_, Failure>>()?;
        let mut read = |at: usize| {
            let buffer = contents(engine, &visit.arguments[at])?;
            Ok::<_, Failure>(
                TensorView::dense(layouts[at].dtype, buffer, &[layouts[at].buffer_len])?.to_constant()?,
            )
        };
        let source::Stage {
            graph,
            guards,
            results,
            end,
        } = position.program.lower(&position.cursor, &layouts, &mut read)?;
        let plan_key = PlanKey::new(
            position.fingerprint(),
            hash_of((
                &key[1..],
                guards
                    .iter()
                    .map(|(_, read)| hash_of(read.bytes()))
                    .fold(0, u64::wrapping_add),
            )),
        );
        let (level, operators) = (engine.settings.optimization, self.program.1.clone());
        let plan_key = plan_key
            .with_policy(self.ordinal)
            .with_provider(engine.machine_id);
        let mut task = Task::new(plan_key, graph, level, &self.pins, operators);
        task.key.signature = task
            .facts
            .iter()
            .fold(task.key.signature, |key, fact| hash_of((key, fact.1)));
        (task.arguments, task.excluded, task.saved) = (arguments, visit.excluded, self.saved.clone());
        self.set_goals(&mut task, visit, &results, &end);
        let in_order = results
            .iter()
            .enumerate()
            .all(|(at, place)| matches!(place, Place::Output(output) if *output == at));
        Ok(Stage {
            key: key.into(),
            position: position.clone(),
            layouts,
            contents: guards,
            trips: visit.trips,
            settling: leave_unread_state(&mut task),
            is_whole_program: matches!(end, End::Finished) && in_order && results.len() == task.goals.len(),
            task: Arc::new(task),
            results,
            next: self.next(position, end),
        })
    }

    fn set_goals(&self, task: &mut Task, visit: &Visit<'_>, results: &[Place], end: &End) {
        let position = visit.position;
        if position.id != self.start.id {
            let part = if position.routine == self.start.routine {
                "the program"
            } else {
                "a loop's body"
            };
            task.label = Some(format!("{part}, from operator {}", position.cursor.position()).into());
        }
        let output = |place: &Place| {
            if let Place::Output(output) = place {
                Some(*output)
            } else {
                None
            }
        };
        task.goals.fill(Goal::Anywhere);
        let on_host: Vec<&Place> = match end {
            End::Loop(repeat) => repeat.trips.iter().chain(&repeat.condition).collect(),
            End::Foreign(call) => call.inputs.iter().collect(),
            End::Continue(_) | End::Finished => Vec::new(),
        };
        on_host
            .into_iter()
            .filter_map(output)
            .for_each(|output| task.goals[output] = Goal::In(HOST));
        let finished = results
            .iter()
            .enumerate()
            .filter(|_| matches!(end, End::Finished));
        for (at, output) in finished.filter_map(|(at, place)| Some((at, output(place)?))) {
            let is_usable = |site: usize| {
                visit.excluded & 1 << site == 0 && lock(&self.engine.sites[site].state).out.is_none()
            };
            task.goals[output] = match visit.goals.get(at) {
                Some(Goal::In(memory)) if !is_usable(*memory) => Goal::In(HOST),
                goal => goal.copied().unwrap_or(Goal::In(HOST)),
            };
            task.output_names[output] = position.program.outputs().get(at).map(|info| info.name.clone());
        }
    }

    fn next(&self, from: &Position, end: End) -> Next {
        match end {
            End::Finished => Next::Finished,
            End::Continue(cursor) => Next::Continue(self.position(from, &cursor, None)),
            End::Loop(repeat) => Next::Loop {
                body: self.position(from, &repeat.next, Some(&repeat.body)),
                after: self.position(from, &repeat.next, None),
                repeat,
            },
            End::Foreign(call) => {
                let after = self.position(from, &call.next, None);
                Next::Foreign(ForeignStep::new(call, after))
            }
        }
    }

    /// Acts on the first visit that a request would make, outside a call.
    fn at_start<T>(
        &self,
        request: &Request<'_>,
        act: impl FnOnce(&Visit<'_>, &[u64]) -> Result<T, Failure>,
    ) -> Result<T> {
        let visit = Visit {
            position: &self.start,
            arguments: request.inputs,
            goals: request.goals,
            trips: 1,
            excluded: 0,
        };
        let mut key = Vec::new();
        visit
            .write_key(&self.engine, &mut key)
            .and_then(|()| act(&visit, &key))
            .map_err(|failure| match failure {
                Failure::Final(error) => error,
                Failure::Device { site, fault } => device_error(&self.engine.sites[site].name, &fault),
            })
    }

    pub(super) fn first_stage(&self, request: &Request<'_>) -> Result<Stage> {
        self.at_start(request, |visit, key| self.lower(visit, key))
    }

    pub(super) fn prepare(self: &Arc<Self>, request: &Request<'_>) -> Result<()> {
        self.at_start(request, |visit, key| {
            self.miss(
                visit,
                key,
                Manner {
                    is_ahead_of_time: true,
                    events: None,
                },
            )
            .map(drop)
        })
    }

    /// The plan in use for a request, or else the one that would be made for it.
    pub(super) fn plan(&self, request: &Request<'_>) -> Result<Plan> {
        let engine = &*self.engine;
        let cached = self.at_start(request, |visit, key| {
            let mut cache = lock(&self.cache);
            Ok(cache
                .find(key, |stage| stage.holds(engine, visit.arguments))?
                .map(|line| line.entry.clone()))
        })?;
        let (stage, solved, remarks) = match cached
            .as_ref()
            .and_then(|entry| Some((entry, entry.prepared.plan.clone()?)))
        {
            Some((entry, plan)) => (entry.stage.clone(), Some(plan), entry.prepared.remarks.clone()),
            None => {
                // A plan that is read should not speak of devices that are only assumed.
                engine
                    .sites
                    .iter()
                    .filter(|_| !engine.settings.is_imagined)
                    .for_each(|site| drop(engine.start(site)));
                let stage = Arc::new(self.first_stage(request)?);
                let wish = Wish {
                    calls: self.expected_calls(&self.start, 1),
                    is_thorough: true,
                    ..Wish::default()
                };
                let decided = decide(engine, &stage.task, &wish)?;
                (stage, decided.plan, decided.remarks)
            }
        };
        let mut plan = planning::describe(
            &solved.expect("a solved decision has a plan"),
            &stage.task,
            &remarks,
        )?;
        if !matches!(stage.next, Next::Finished) {
            plan.notes.push(
                "this is the first stage; later ones depend on its results, and are planned when they run"
                    .into(),
            );
        }
        Ok(plan)
    }
}

/// State that no region reads need not move. Returns the positions of the rest.
fn leave_unread_state(task: &mut Task) -> Vec<usize> {
    if !task.arguments.iter().any(|argument| argument.settles()) {
        return Vec::new();
    }
    let mut is_read = vec![false; task.values.len()];
    task.regions
        .iter()
        .flat_map(|region| task.reads(region))
        .for_each(|value| is_read[value] = true);
    for (argument, _) in task
        .arguments
        .iter_mut()
        .zip(is_read)
        .filter(|(argument, is_read)| argument.settles() && !is_read)
    {
        *argument = Argument::BORROWED;
    }
    (0..task.arguments.len())
        .filter(|&at| task.arguments[at].settles())
        .collect()
}
