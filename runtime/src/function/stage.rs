//! Lowers the stage that a call has come to, for that call's guards.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use placewise_placement::{Name, PlanKey};
use placewise_program::ProgramError;
use placewise_program::source::{self, End, HostCall, Loop, LowerError, PaddedResults, Place};

use super::compiled::CompiledFunction;
use super::foreign::ForeignStep;
use super::guards::{Guards, StageCall, contents};
use super::measure::Measurements;
use super::padding::SMALLEST_CACHE_CAPACITY;
use super::points::{ProgramPoint, hash_of};
use super::sessions::Room;
use crate::devices::{Devices, Failure, PerMemory};
use crate::error::{Error, Result};
use crate::execute::Executor;
use crate::extend::{FactRevision, Operator};
use crate::planning::{Argument, Goal, LoweredStage, StageSpec};
use crate::tensor::{Input, TensorView};

/// A lowered stage, with its guards and with what follows it.
pub(super) struct Stage {
    /// Unique for the life of the process.
    pub id: u64,
    pub point: Arc<ProgramPoint>,
    pub guards: Guards,
    /// How often one call was expected to run it.
    pub trips: u64,
    pub lowered: Arc<LoweredStage>,
    /// The arguments that are brought to the plan's state memory before it runs.
    pub migrating: Vec<usize>,
    /// What it hands on.
    pub results: Vec<Place>,
    pub padded: Option<PaddedResults>,
    /// The rows that its caches have room for, if any grows in place.
    pub cache_capacity: Option<usize>,
    pub next: Next,
    /// Whether the graph's outputs, in order, are all that the program gives.
    pub is_whole_program: bool,
    pub measurements: Measurements,
    /// The bytes that its plans have been found to need in each memory, beyond what the planner counts.
    pub margins: Mutex<PerMemory<u64>>,
    _room: Room,
}

pub(super) enum Next {
    Finished,
    Continue(Arc<ProgramPoint>),
    Loop {
        repeat: Box<Loop>,
        body: Arc<ProgramPoint>,
        after: Arc<ProgramPoint>,
    },
    Host {
        call: Box<HostCall>,
        after: Arc<ProgramPoint>,
    },
    Foreign(ForeignStep),
}

impl Stage {
    /// The calls in which a growing cache passes through its capacity.
    pub fn passing_calls(&self) -> u64 {
        let rows = |capacity: usize| (capacity / 2).max(SMALLEST_CACHE_CAPACITY);
        self.cache_capacity.map_or(0, rows) as u64
    }

    /// What a reader of its plan should know, if it is padded.
    pub fn padding_note(&self) -> Option<String> {
        let capacities: Vec<_> = self
            .point
            .cursor
            .padding()?
            .capacities
            .iter()
            .map(usize::to_string)
            .collect();
        let in_place = self
            .lowered
            .regions
            .iter()
            .filter(|region| region.is_in_place)
            .count();
        let growth = if in_place > 0 {
            format!(", and {in_place} of its inputs grow in place")
        } else {
            String::new()
        };
        Some(format!(
            "it serves every length up to {}{growth}",
            capacities.join(" by ")
        ))
    }
}

impl From<LowerError> for Failure {
    fn from(error: LowerError) -> Self {
        match error.cause {
            ProgramError::TooLarge { .. } => Error::too_large(error).into(),
            _ => Error::input(&error).caused_by(&error.cause).into(),
        }
    }
}

/// `key` is the call's.
pub(super) fn lower(
    function: &CompiledFunction,
    call: &StageCall<'_>,
    key: Arc<[u64]>,
) -> Result<Stage, Failure> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let (engine, point) = (&*function.engine, call.point);
    let executor = &engine.executor;
    let mut layouts = call
        .arguments
        .iter()
        .map(Input::layout)
        .collect::<Result<Vec<_>>>()?;
    if point.id == function.points.start.id {
        point.program.check_inputs(&layouts).map_err(Error::input)?;
    } else if point.cursor.padding().is_none() {
        // After the first stage, other arguments or later trips may hold a donated input too.
        for layout in &mut layouts {
            layout.is_donated = false;
        }
    }
    // The arguments are looked at before lowering, which may download some of them.
    let mut argument_guards = Vec::with_capacity(layouts.len());
    let mut arguments = Vec::with_capacity(layouts.len());
    for (position, input) in call.arguments.iter().enumerate() {
        argument_guards.push(call.guard(executor, position)?.into_owned());
        arguments.push(argument(executor, call, input)?);
    }
    let mut read = |position: usize| {
        let (layout, bytes) = (&layouts[position], contents(executor, &call.arguments[position])?);
        Ok::<_, Failure>(TensorView::dense(layout.dtype, bytes, &[layout.buffer_len])?.to_constant()?)
    };
    let source::Stage {
        graph,
        guards: read,
        results,
        end,
        padded,
    } = point.program.lower(&point.cursor, &layouts, &mut read)?;

    let operators = function.program.operators();
    let guards = Guards {
        key,
        excluded: call.excluded,
        arguments: argument_guards,
        contents: read.contents,
        ranges: read.ranges,
        facts: operators
            .iter()
            .flat_map(Operator::facts)
            .map(FactRevision::now)
            .collect(),
    };
    let output_count = graph.outputs.len();
    let has_check = padded.as_ref().is_some_and(|padded| padded.has_check);
    let mut goals = goals(&executor.devices, call, &results, &end, output_count);
    if has_check {
        goals[output_count - 1] = Goal::HOST;
    }
    let spec = StageSpec {
        key: session_key(function, point, &guards),
        label: label(function, point),
        arguments,
        goals,
        output_names: output_names(point, &results, &end, output_count),
        operators: operators.clone(),
        facts: guards.facts.clone(),
        excluded: call.excluded,
    };
    let machine = executor.devices.snapshot();
    let lowered = LoweredStage::new(
        graph,
        spec,
        &function.constraints,
        engine.options.optimization,
        &machine,
    )?;
    let returns_outputs = results
        .iter()
        .map(output_of)
        .eq((0..output_count - usize::from(has_check)).map(Some));
    let grows = lowered.regions.iter().any(|region| region.is_in_place);
    let padding = point.cursor.padding().filter(|_| grows);
    Ok(Stage {
        cache_capacity: padding.and_then(|padding| padding.capacities.first().copied()),
        id: NEXT_ID.fetch_add(1, Relaxed),
        point: point.clone(),
        guards,
        trips: call.trips,
        margins: Mutex::default(),
        migrating: (0..layouts.len())
            .filter(|&position| lowered.spec.arguments[position].migrates())
            .collect(),
        lowered: Arc::new(lowered),
        is_whole_program: returns_outputs && matches!(end, End::Finished),
        results,
        padded,
        next: next(function, point, end),
        measurements: Measurements::default(),
        _room: engine.sessions.reserve(),
    })
}

fn argument(executor: &Executor, call: &StageCall<'_>, input: &Input<'_>) -> Result<Argument, Failure> {
    let Some(tensor) = input.tensor() else {
        return Ok(Argument::borrowed());
    };
    Ok(Argument {
        role: input.role(),
        residency: call.residency(executor, tensor)?,
        is_pinned: input.is_pinned(),
    })
}

/// The same in every process, so it leaves out the point's id, which is the cache key's first word.
fn session_key(function: &CompiledFunction, point: &ProgramPoint, guards: &Guards) -> PlanKey {
    let contents = guards
        .contents
        .iter()
        .map(|(_, read)| hash_of(read.bytes()))
        .fold(0, u64::wrapping_add);
    let mut signature = hash_of((&guards.key[1..], contents));
    for range in &guards.ranges {
        signature = hash_of((signature, range));
    }
    if let Some(padding) = point.cursor.padding() {
        signature = hash_of((signature, padding));
    }
    for fact in &guards.facts {
        signature = hash_of((signature, fact.revision));
    }
    PlanKey::new(point.fingerprint(), signature)
        .with_policy(function.ordinal)
        .with_provider(function.engine.machine_id)
}

fn label(function: &CompiledFunction, point: &ProgramPoint) -> Option<Name> {
    let start = &function.points.start;
    let routine = if point.routine == start.routine {
        "the program"
    } else {
        "a loop's body"
    };
    (!point.is_like(start)).then(|| format!("{routine}, from operator {}", point.cursor.position()).into())
}

fn output_of(place: &Place) -> Option<usize> {
    match place {
        Place::Output(output) => Some(*output),
        _ => None,
    }
}

/// Where each output of the graph must end. What only a later stage reads may stay wherever it is made.
fn goals(
    devices: &Devices,
    call: &StageCall<'_>,
    results: &[Place],
    end: &End,
    output_count: usize,
) -> Vec<Goal> {
    let mut goals = vec![Goal::Anywhere; output_count];
    let mut set = |place: &Place, goal: Goal| {
        if let Some(output) = output_of(place) {
            goals[output] = goal;
        }
    };
    match end {
        End::Continue(_) => {}
        End::Loop(repeat) => {
            for place in repeat.trips.iter().chain(&repeat.condition) {
                set(place, Goal::HOST);
            }
        }
        End::Host(host) => {
            for place in &host.inputs {
                set(place, Goal::HOST);
            }
        }
        End::Foreign(foreign) => {
            for place in &foreign.inputs {
                set(place, Goal::HOST);
            }
        }
        End::Finished => {
            for (position, place) in results.iter().enumerate() {
                match call.goals.get(position) {
                    Some(Goal::In(memory)) if !devices.is_usable(*memory, call.excluded) => {
                        set(place, Goal::HOST)
                    }
                    Some(goal) => set(place, *goal),
                    None => set(place, Goal::HOST),
                }
            }
        }
    }
    goals
}

/// For each output of the graph that is one of the program's, its name.
fn output_names(
    point: &ProgramPoint,
    results: &[Place],
    end: &End,
    output_count: usize,
) -> Vec<Option<Arc<str>>> {
    let mut names = vec![None; output_count];
    if matches!(end, End::Finished) {
        for (place, info) in results.iter().zip(point.program.outputs()) {
            if let Some(output) = output_of(place) {
                names[output] = Some(info.name.clone());
            }
        }
    }
    names
}

fn next(function: &CompiledFunction, from: &ProgramPoint, end: End) -> Next {
    let points = &function.points;
    match end {
        End::Finished => Next::Finished,
        End::Continue(cursor) => Next::Continue(points.at(from, &cursor)),
        End::Loop(repeat) => Next::Loop {
            body: points.loop_body(from, &repeat),
            after: points.at(from, &repeat.next),
            repeat,
        },
        End::Host(call) => Next::Host {
            after: points.at(from, &call.next),
            call,
        },
        End::Foreign(call) => {
            let after = points.at(from, &call.next);
            Next::Foreign(ForeignStep::new(call, after))
        }
    }
}
