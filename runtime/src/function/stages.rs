//! Programs of several stages: shapes that depend on data, branches and loops. Values stay where they were made.

use std::rc::Rc;
use std::sync::Arc;

use placewise_program::source::{Loop, Place};
use placewise_program::tensor::{self as internal, Scalar};

use super::attempt::Attempt;
use super::compiled::Position;
use super::entry::{Entry, Next};
use super::guards::contents;
use crate::engine::{Failure, HOST};
use crate::planning::{Goal, Role};
use crate::script::Tensors;
use crate::tensor::Source;
use crate::{Input, Result, Tensor, TensorView, lock};

/// The trips that a loop is planned for when only its condition ends it.
const ASSUMED_TRIPS: u64 = 32;

/// A value between stages.
#[derive(Clone)]
enum Held<'a> {
    Given(Input<'a>),
    Made(Rc<Tensor>),
    Constant(internal::Tensor),
}

impl Held<'_> {
    /// A tensor takes this role; other values are borrowed.
    fn as_input(&self, role: Role) -> Input<'_> {
        match self {
            Self::Given(input) => input
                .tensor()
                .map_or_else(|| input.reborrow(), |tensor| Input(Source::Tensor(tensor, role))),
            Self::Made(tensor) => Input(Source::Tensor(tensor, role)),
            Self::Constant(tensor) => TensorView::of_constant(tensor).into(),
        }
    }
}

impl<'a> Attempt<'a> {
    /// Finishes a program whose first stage has run and left its outputs in `outputs`.
    #[cold]
    pub fn run_later_stages(&mut self, first: Arc<Entry>, outputs: &mut Tensors) -> Result<(), Failure> {
        let request = self.request;
        let arguments = request
            .inputs
            .iter()
            .map(|input| Held::Given(input.reborrow()))
            .collect();
        let results = self.finish_routine(first, arguments, std::mem::take(outputs), (request.goals, 1))?;
        for (position, result) in results.into_iter().enumerate() {
            let tensor = self.own(result)?;
            let engine = &self.compiled.engine;
            match request.goals.get(position).copied().unwrap_or(Goal::In(HOST)) {
                Goal::In(memory) if self.is_usable(memory) => _ = tensor.settle_in(engine.memory(memory))?,
                Goal::In(_) | Goal::Anywhere | Goal::WithState => {}
            }
            outputs.push(Some(tensor));
        }
        Ok(())
    }

    /// Runs the rest of a program or of a loop's body, after one of its stages.
    fn finish_routine(
        &mut self,
        mut entry: Arc<Entry>,
        mut arguments: Vec<Held<'a>>,
        mut made: Tensors,
        (goals, trips): (&[Goal], u64),
    ) -> Result<Vec<Held<'a>>, Failure> {
        loop {
            let outputs: Vec<_> = made.drain(..).flatten().map(Rc::new).collect();
            let fetch = |place: &Place| match place {
                Place::Output(position) => Held::Made(outputs[*position].clone()),
                Place::Argument(position) => arguments[*position].clone(),
                Place::Constant(tensor) => Held::Constant(tensor.clone()),
            };
            let mut results: Vec<_> = entry.stage.results.iter().map(fetch).collect();
            let position = match &entry.stage.next {
                Next::Finished => return Ok(results),
                Next::Continue(position) => position,
                Next::Loop { repeat, body, after } => {
                    results.extend(self.run_loop(repeat, body, &fetch, trips)?);
                    after
                }
                Next::Foreign(step) => {
                    let held: Vec<_> = step.call.inputs.iter().map(fetch).collect();
                    let inputs: Vec<_> = held.iter().map(|held| held.as_input(Role::Kept)).collect();
                    results.extend(
                        self.run_foreign(&entry, step, &inputs)?
                            .into_iter()
                            .map(Held::Constant),
                    );
                    &step.after
                }
            };
            // What is not handed on is freed before the next stage allocates.
            drop(outputs);
            arguments = results;
            let inputs: Vec<_> = arguments.iter().map(|held| held.as_input(Role::Kept)).collect();
            entry = self.run_stage((position, &inputs), (goals, &[]), trips, &mut made)?;
        }
    }

    /// Returns the last carried values, then each trip's scans.
    fn run_loop(
        &mut self,
        repeat: &Loop,
        body: &Arc<Position>,
        fetch: &dyn Fn(&Place) -> Held<'a>,
        outer_trips: u64,
    ) -> Result<Vec<Held<'a>>, Failure> {
        let most_trips = repeat
            .trips
            .as_ref()
            .map(|place| self.first_element(&fetch(place)))
            .transpose()?
            .flatten();
        let most_trips = most_trips.map_or(i64::MAX, |trips| trips.to_i128() as i64);
        let holds = |element: Option<Scalar>| element.is_some_and(|element| element.bits() != 0);
        let mut goes_on = repeat
            .condition
            .as_ref()
            .map_or(Ok(true), |place| self.first_element(&fetch(place)).map(holds))?;
        let is_open_ended = repeat.condition.is_some() && most_trips > 1 << 20;
        let trips = outer_trips.saturating_mul(if is_open_ended {
            ASSUMED_TRIPS
        } else {
            most_trips.clamp(1, 1 << 40) as u64
        });
        let movable = |places: &[Place]| {
            places
                .iter()
                .map(|place| self.movable(fetch(place)))
                .collect::<Result<Vec<_>>>()
        };
        let (mut carried, captured) = (movable(&repeat.carried)?, movable(&repeat.captured)?);
        let mut goals = vec![Goal::Anywhere; body.program.outputs().len()];
        goals[1..=carried.len()].fill(Goal::WithState);
        goals[0] = if repeat.condition.is_some() {
            Goal::In(HOST)
        } else {
            Goal::Anywhere
        };
        let mut scans = Vec::new();
        let mut trip = 0;
        while goes_on && trip < most_trips {
            let counters = [Held::Given(trip.into()), Held::Given(true.into())];
            let arguments: Vec<_> = counters
                .into_iter()
                .chain(carried)
                .chain(captured.iter().cloned())
                .collect();
            let role = |position| {
                if position < 2 + repeat.carried.len() {
                    Role::State
                } else {
                    Role::Invariant
                }
            };
            let inputs = arguments
                .iter()
                .enumerate()
                .map(|(position, held)| held.as_input(role(position)));
            let mut made = Tensors::new();
            let first = self.run_stage(
                (body, &inputs.collect::<Vec<_>>()),
                (&goals, &[]),
                trips,
                &mut made,
            )?;
            carried = self.finish_routine(first, arguments, made, (&goals, trips))?;
            let condition = carried.remove(0);
            goes_on = repeat.condition.is_none() || holds(self.first_element(&condition)?);
            scans.extend(carried.drain(repeat.carried.len()..));
            trip += 1;
        }
        carried.extend(scans);
        Ok(carried)
    }

    fn first_element(&self, held: &Held<'_>) -> Result<Option<Scalar>, Failure> {
        let input = held.as_input(Role::Kept);
        let (bytes, offset) = (
            contents(&self.compiled.engine, &input)?,
            input.strided().map_or(0, |(view, _)| view.offset),
        );
        Ok((!bytes.is_empty()).then(|| Scalar::read(input.dtype(), bytes, offset)))
    }

    /// A value as a tensor, if there is a device that a loop could keep it on.
    fn movable(&self, held: Held<'a>) -> Result<Held<'a>> {
        let has_device = self
            .compiled
            .engine
            .sites
            .iter()
            .any(|site| site.memory != HOST && self.is_usable(site.index));
        let input = held.as_input(Role::Kept);
        if !has_device || input.tensor().is_some() {
            drop(input);
            return Ok(held);
        }
        Ok(Held::Made(Rc::new(input.contents()?.to_tensor()?)))
    }

    /// A value as a tensor that nothing else holds.
    fn own(&self, held: Held<'_>) -> Result<Tensor, Failure> {
        let held = match held {
            Held::Made(tensor) => match Rc::try_unwrap(tensor) {
                Ok(tensor) => return Ok(tensor),
                Err(shared) => Held::Made(shared),
            },
            other => other,
        };
        let input = held.as_input(Role::Kept);
        contents(&self.compiled.engine, &input)?;
        Ok(input.contents()?.to_tensor()?)
    }

    fn is_usable(&self, site: usize) -> bool {
        self.excluded & 1 << site == 0 && lock(&self.compiled.engine.sites[site].state).out.is_none()
    }
}
