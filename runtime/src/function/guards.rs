//! The guards of a stage: how they are checked, and how a failed one is put into words.

use super::entry::{Stage, Visit};
use crate::engine::{Failure, HOST, Shared, members};
use crate::planning::Role;
use crate::{Input, Tensor, lock};

impl Visit<'_> {
    /// Writes the guards that are plain numbers: each argument's type, shape, layout and whereabouts, and where the
    /// outputs must end.
    #[inline]
    pub fn write_key(&self, engine: &Shared, key: &mut Vec<u64>) -> Result<(), Failure> {
        key.clear();
        key.extend([
            self.position.id,
            u64::from(self.excluded) << 32 | self.arguments.len() as u64,
        ]);
        for argument in self.arguments {
            let (shape, strided) = (argument.shape(), argument.strided());
            let holders = match (argument.tensor(), argument.role()) {
                (Some(tensor), Role::Kept) => self.holders(engine, tensor)?,
                _ => 0,
            };
            let kinds = [
                argument.dtype() as u8,
                argument.role() as u8,
                shape.len() as u8,
                u8::from(strided.is_some()) | u8::from(argument.is_accessible()) << 1,
            ];
            key.push(u64::from(holders) << 32 | u64::from(u32::from_le_bytes(kinds)));
            key.extend(shape.iter().map(|&size| size as u64));
            if let Some((view, buffer_len)) = strided {
                key.extend(
                    view.strides
                        .iter()
                        .map(|&stride| stride as u64)
                        .chain([view.offset as u64, buffer_len as u64]),
                );
            }
        }
        key.extend(self.goals.iter().map(|goal| goal.word()));
        Ok(())
    }

    /// The memories that a plan may read a tensor from. If there is none, the host is given a copy.
    pub fn holders(&self, engine: &Shared, tensor: &Tensor) -> Result<u32, Failure> {
        let is_usable = |&memory: &usize| memory == HOST || lock(&engine.sites[memory].state).out.is_none();
        let holders = members(tensor.holders(&engine.host) & !self.excluded).filter(is_usable);
        match holders.fold(0, |holders, memory| holders | 1 << memory) {
            0 => tensor.settle_in(&engine.host).map(|_| 1 << HOST),
            holders => Ok(holders),
        }
    }
}

/// The bytes of an argument's whole buffer, fetched to the host if need be.
pub(super) fn contents<'a>(engine: &Shared, argument: &'a Input<'_>) -> Result<&'a [u8], Failure> {
    argument
        .tensor()
        .map(|tensor| tensor.settle_in(&engine.host))
        .transpose()?;
    Ok(argument.contents()?.bytes)
}

impl Stage {
    /// Whether the guards that are not in the key hold.
    #[inline]
    pub fn holds(&self, engine: &Shared, arguments: &[Input<'_>]) -> Result<bool, Failure> {
        for (position, expected) in &self.contents {
            if contents(engine, &arguments[*position])? != expected.bytes() {
                return Ok(false);
            }
        }
        Ok(self
            .task
            .facts
            .iter()
            .all(|(fact, revision)| fact.revision() == *revision))
    }

    /// The first of this stage's guards that fails for the call that `new` was made for.
    pub fn failed_guard(&self, new: &Self, engine: &Shared) -> String {
        let places = |holders| {
            members(holders)
                .map(|memory| &*engine.sites[memory].name)
                .collect::<Vec<_>>()
                .join(" and ")
        };
        for (position, (was, is)) in self.layouts.iter().zip(&new.layouts).enumerate() {
            let name = new.task.graph.name_of(new.task.graph.inputs[position]);
            let (held, holds) = (self.task.arguments[position], new.task.arguments[position]);
            let read = |stage: &Self| {
                stage
                    .contents
                    .iter()
                    .find(|(at, _)| *at == position)
                    .map(|(_, read)| read.bytes().to_vec())
            };
            let change = if was.dtype != is.dtype {
                format!("has type {}, not {}", is.dtype, was.dtype)
            } else if was.view.shape != is.view.shape {
                format!("has shape {:?}, not {:?}", is.view.shape, was.view.shape)
            } else if was != is {
                format!("has strides {:?}, not {:?}", is.view.strides, was.view.strides)
            } else if held.holders != holds.holders && !holds.settles() {
                format!("is on {}, not on {}", places(holds.holders), places(held.holders))
            } else if (held.role, held.is_accessible) != (holds.role, holds.is_accessible) {
                "is passed in another way".into()
            } else if read(self) != read(new) {
                "has other contents, which a shape or a branch depends on".into()
            } else {
                continue;
            };
            return format!("input {name:?} {change}");
        }
        match self
            .task
            .facts
            .iter()
            .find(|(fact, revision)| fact.revision() != *revision)
        {
            Some((fact, _)) => format!("the fact {:?} has changed", fact.name()),
            None if self.task.excluded != new.task.excluded => {
                "the devices that are working have changed".into()
            }
            None => "the outputs are wanted elsewhere".into(),
        }
    }
}
