//! Writes a loop's trips into the stage's own graph, so that a gradient can go back through them.

use std::mem::{replace, take};

use super::staging::Staging;
use super::{Loop, Program, Step};
use crate::graph::Operand;
use crate::lower::{Lowered, Outputs, Stop, invalid};
use crate::tensor::{Scalar, Tensor};

/// The most trips and primitives, together, in a graph with unrolled loops. Each primitive is planned by itself.
const LARGEST_UNROLLING: usize = 100_000;

impl<'a> Staging<'a> {
    /// The outputs of the current step, if it is a loop that a gradient goes back through, and no data decides its end.
    pub(super) fn unroll(
        &mut self,
        step: &'a Step,
        body: &'a Program,
        carried: usize,
    ) -> Lowered<Option<Outputs>> {
        if !self.cx.is_differentiated {
            return Ok(None);
        }
        if self.cx.is_padding() {
            return Err(Stop::Unpadded);
        }
        let given = |index| self.cx.optional(index).map(|_| self.cx.number(index)).transpose();
        let trips = given(0)?.map_or(i64::MAX, |trips| trips.to_i128() as i64);
        let condition = given(1)?.map(|holds| holds.bits() != 0);
        let inputs = (2..self.cx.input_count()).map(|index| self.cx.input(index).cloned());
        let mut initial = inputs.collect::<Lowered<Vec<_>>>()?;
        let captured = initial.split_off(carried);

        let unrolled = self.unrolled.or(Some(step.source));
        let outer = (
            replace(&mut self.program, body),
            replace(&mut self.unrolled, unrolled),
            take(&mut self.cx.variables),
            take(&mut self.handover),
            self.position,
        );
        let outputs = self.take_trips(trips, condition, initial, &captured);
        (
            self.program,
            self.unrolled,
            self.cx.variables,
            self.handover,
            self.position,
        ) = outer;
        self.enter(step)?;
        outputs
    }

    fn take_trips(
        &mut self,
        trips: i64,
        mut condition: Option<bool>,
        mut carried: Vec<Operand>,
        captured: &[Operand],
    ) -> Lowered<Option<Outputs>> {
        let empty_scans = Loop::empty_scans_of(self.program, carried.len())?;
        let mut scans = vec![Vec::new(); empty_scans.len()];
        for trip in 0..trips {
            if condition == Some(false) {
                break;
            }
            if trip as usize + self.cx.graph_mut().node_count() > LARGEST_UNROLLING {
                invalid!(
                    "a gradient unrolls it, which passes the limit of {LARGEST_UNROLLING} primitives at trip {trip}"
                );
            }
            let counters = [Scalar::of(trip), Scalar::of(true)]
                .map(|counter| self.cx.constant(Tensor::from_scalar(counter)));
            let Some(outputs) = self.take_trip(&[&counters[..], &carried, captured].concat())? else {
                return Ok(None);
            };
            if condition.is_some() {
                let Some(holds) = self.cx.known(&outputs[0])? else {
                    return Ok(None);
                };
                condition = Some(holds.scalars().any(|holds| holds.bits() != 0));
            }
            let (next, rows) = outputs[1..].split_at(carried.len());
            for (scan, row) in scans.iter_mut().zip(rows) {
                scan.push(self.cx.unsqueeze(row, 0));
            }
            carried = next.to_vec();
        }
        for (rows, empty) in scans.iter().zip(empty_scans) {
            carried.push(if rows.is_empty() {
                self.cx.constant(empty)
            } else {
                self.cx.concat(rows, 0)?
            });
        }
        Ok(Some(carried.into()))
    }

    /// The body's outputs, unless it has more than one stage.
    fn take_trip(&mut self, inputs: &[Operand]) -> Lowered<Option<Vec<Operand>>> {
        let contents = &self.program.0;
        for (&var, input) in contents.body.inputs.vars.iter().zip(inputs) {
            self.set(var, input.clone())?;
        }
        self.position = 0;
        while let Some(step) = contents.body.steps.get(self.position) {
            if !contents.liveness.is_needed[self.position] {
                self.position += 1;
                continue;
            }
            match self.take_step(step) {
                Ok(None) => {}
                Ok(Some(_)) | Err(Stop::Needs(_)) => return Ok(None),
                Err(stop) => return Err(stop),
            }
        }
        let outputs = contents.body.outputs.vars.iter();
        outputs
            .map(|&var| self.bind_constant(var).map(|()| self.cx.get(var).cloned()))
            .collect()
    }
}
