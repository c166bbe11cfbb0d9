//! Guards: what must be true of a call for a cached plan to serve it.
//!
//! [`ArgumentGuard`] is the one statement of what is guarded about an argument. The cache key and the words for a miss
//! each take it apart whole, so the compiler sees to it that a new field reaches both.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use placewise_program::tensor::{self as internal, Scalar, View};

use super::points::ProgramPoint;
use crate::devices::{DeviceSet, Devices, Failure, MemoryId, MemorySet};
use crate::error::Error;
use crate::execute::Executor;
use crate::extend::FactRevision;
use crate::planning::Goal;
use crate::tensor::{DType, Input, Role, Tensor};

/// One stage as a call comes to it.
#[derive(Clone, Copy)]
pub(super) struct StageCall<'a> {
    pub point: &'a Arc<ProgramPoint>,
    pub arguments: &'a [Input<'a>],
    /// For each output of the program or the loop's body. Empty if all must end on the host.
    pub goals: &'a [Goal],
    /// How often the call is expected to come here.
    pub trips: u64,
    /// The devices that have failed during the call.
    pub excluded: DeviceSet,
}

#[derive(PartialEq)]
pub(super) struct ArgumentGuard<'a> {
    dtype: DType,
    shape: Cow<'a, [usize]>,
    /// Its view and the length of its buffer, unless it is row-major.
    strided: Option<(Cow<'a, View>, usize)>,
    /// Empty unless it is a tensor that is read where it lies.
    residency: MemorySet,
    role: Role,
    is_pinned: bool,
    is_donated: bool,
}

/// All the guards of one cached plan.
pub(super) struct Guards {
    /// The program point, the excluded devices, the arguments' guards and the goals, as words.
    pub key: Arc<[u64]>,
    pub excluded: DeviceSet,
    pub arguments: Vec<ArgumentGuard<'static>>,
    /// The arguments that lowering read, each with what it held. They are not in the key, and nor are the facts.
    pub contents: Vec<(usize, internal::Tensor)>,
    /// Arguments of one integer, each with the numbers that it may be.
    pub ranges: Vec<(usize, RangeInclusive<i64>)>,
    pub facts: Vec<FactRevision>,
}

/// Whether the guards that are not in the key hold.
pub(super) enum GuardCheck {
    Holds,
    Fails,
    /// It depends on this argument, which the host has no copy of.
    NeedsContents(usize),
}

impl<'a> StageCall<'a> {
    /// Saved sessions file their timings under a hash of these words, so their form stays as it is.
    #[inline]
    pub fn write_key(&self, executor: &Executor, key: &mut Vec<u64>) -> Result<(), Failure> {
        key.clear();
        key.extend([
            self.point.id,
            u64::from(self.excluded.to_bits()) << 32 | self.arguments.len() as u64,
        ]);
        for position in 0..self.arguments.len() {
            self.guard(executor, position)?.write(key);
        }
        key.extend(self.goals.iter().map(|goal| match goal {
            Goal::Anywhere => 0,
            Goal::WithState => 1,
            Goal::In(memory) => 2 + memory.index() as u64,
        }));
        Ok(())
    }

    #[inline]
    pub fn guard(&self, executor: &Executor, position: usize) -> Result<ArgumentGuard<'a>, Failure> {
        let argument = &self.arguments[position];
        let mut residency = MemorySet::EMPTY;
        if let Some(tensor) = argument.tensor() {
            tensor
                .check_elements()
                .map_err(|error| self.bad_input(position, &error))?;
            if argument.role() == Role::Kept {
                residency = self.residency(executor, tensor)?;
            }
        }
        Ok(ArgumentGuard {
            dtype: argument.dtype(),
            shape: Cow::Borrowed(argument.shape()),
            strided: argument
                .strided()
                .map(|(view, buffer_len)| (Cow::Borrowed(view), buffer_len)),
            residency,
            role: argument.role(),
            is_pinned: argument.is_pinned(),
            is_donated: argument.is_donated(),
        })
    }

    /// The memories that a plan may read a tensor from. If there is none, the host is given a copy.
    pub fn residency(&self, executor: &Executor, tensor: &Tensor) -> Result<MemorySet, Failure> {
        // An offline engine has no memories, and plans as if every tensor were on the host.
        let Some(host) = executor.memories.get(&executor.devices, MemoryId::HOST) else {
            return Ok(MemorySet::only(MemoryId::HOST));
        };
        tensor.make_dense(host)?;
        let memories = tensor.memories(host).iter();
        let usable: MemorySet = memories
            .filter(|&memory| executor.devices.is_usable(memory, self.excluded))
            .collect();
        if usable.is_empty() {
            tensor.migrate_to(host)?;
            return Ok(MemorySet::only(MemoryId::HOST));
        }
        Ok(usable)
    }

    #[cold]
    fn bad_input(&self, position: usize, error: &Error) -> Error {
        let name = self
            .point
            .program
            .inputs()
            .get(position)
            .map_or("", |info| &info.name);
        Error::new(error.kind(), format_args!("input {name:?}: {error}"))
    }
}

impl ArgumentGuard<'_> {
    #[inline]
    fn write(&self, key: &mut Vec<u64>) {
        let Self {
            dtype,
            shape,
            strided,
            residency,
            role,
            is_pinned,
            is_donated,
        } = self;
        let flags = u8::from(strided.is_some()) | u8::from(*is_pinned) << 1 | u8::from(*is_donated) << 2;
        let header = u32::from_le_bytes([*dtype as u8, *role as u8, shape.len() as u8, flags]);
        key.push(u64::from(residency.to_bits()) << 32 | u64::from(header));
        key.extend(shape.iter().map(|&size| size as u64));
        if let Some((view, buffer_len)) = strided {
            key.extend(view.strides.iter().map(|&stride| stride as u64));
            key.extend([view.offset as u64, *buffer_len as u64]);
        }
    }

    /// How an argument differs from what an earlier plan was made for, if it does.
    fn change_from(&self, old: &Self, devices: &Devices) -> Option<String> {
        let Self {
            dtype,
            shape,
            strided,
            residency,
            role,
            is_pinned,
            is_donated,
        } = self;
        let names = |memories: MemorySet| {
            let names: Vec<_> = memories
                .iter()
                .map(|memory| &*devices.owner_of(memory).name)
                .collect();
            if names.is_empty() {
                "cpu".into()
            } else {
                names.join(" and ")
            }
        };
        Some(if *dtype != old.dtype {
            format!("has type {dtype}, not {}", old.dtype)
        } else if *shape != old.shape {
            format!("has shape {shape:?}, not {:?}", old.shape)
        } else if *strided != old.strided {
            format!(
                "has strides {:?}, not {:?}",
                self.view().strides,
                old.view().strides
            )
        } else if names(*residency) != names(old.residency) && !matches!(role, Role::State | Role::Invariant)
        {
            format!("is on {}, not on {}", names(*residency), names(old.residency))
        } else if *role != old.role || *is_pinned != old.is_pinned || *is_donated != old.is_donated {
            "is passed in another way".into()
        } else {
            return None;
        })
    }

    fn view(&self) -> View {
        self.strided
            .as_ref()
            .map_or_else(|| View::dense(&self.shape), |(view, _)| View::clone(view))
    }

    pub fn into_owned(self) -> ArgumentGuard<'static> {
        ArgumentGuard {
            shape: Cow::Owned(self.shape.into_owned()),
            strided: self
                .strided
                .map(|(view, buffer_len)| (Cow::Owned(view.into_owned()), buffer_len)),
            ..self
        }
    }
}

impl Guards {
    /// For a call with the same key. It copies nothing, so it may run under the cache's lock.
    #[inline]
    pub fn check(&self, arguments: &[Input<'_>]) -> GuardCheck {
        for (position, expected) in &self.contents {
            match arguments[*position].host_bytes() {
                None => return GuardCheck::NeedsContents(*position),
                Some(bytes) if bytes != expected.bytes() => return GuardCheck::Fails,
                Some(_) => {}
            }
        }
        for (position, range) in &self.ranges {
            let argument = &arguments[*position];
            let Some(bytes) = argument.host_bytes() else {
                return GuardCheck::NeedsContents(*position);
            };
            if !range.contains(&(Scalar::read(argument.dtype(), bytes, 0).to_i128() as i64)) {
                return GuardCheck::Fails;
            }
        }
        if self.facts.iter().all(FactRevision::is_current) {
            GuardCheck::Holds
        } else {
            GuardCheck::Fails
        }
    }

    /// The first of these guards that fails for the call that `new` was made for.
    pub fn first_failure(
        &self,
        new: &Self,
        devices: &Devices,
        name_of: impl Fn(usize) -> Arc<str>,
    ) -> String {
        for (position, (old_guard, new_guard)) in self.arguments.iter().zip(&new.arguments).enumerate() {
            let change = match new_guard.change_from(old_guard, devices) {
                Some(change) => change,
                None if self.contents_of(position) != new.contents_of(position) => {
                    "has other contents, which a shape or a branch depends on".into()
                }
                None => continue,
            };
            return format!("input {:?} {change}", name_of(position));
        }
        match self.facts.iter().find(|fact| !fact.is_current()) {
            Some(fact) => fact.describe_change(),
            None if self.excluded != new.excluded => "the devices that are working have changed".into(),
            None => "the outputs are wanted elsewhere".into(),
        }
    }

    fn contents_of(&self, argument: usize) -> Option<&[u8]> {
        let read = self.contents.iter().find(|(position, _)| *position == argument);
        read.map(|(_, contents)| contents.bytes())
    }
}

/// The bytes of an argument's whole buffer, downloaded if need be.
pub(super) fn contents<'a>(executor: &Executor, argument: &'a Input<'_>) -> Result<&'a [u8], Failure> {
    if let Some(tensor) = argument.tensor()
        && let Some(host) = executor.memories.get(&executor.devices, MemoryId::HOST)
    {
        tensor.migrate_to(host)?;
    }
    Ok(argument.contents()?.bytes)
}
