//! What a call returns.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use placewise_placement::Plan;
use rustc_hash::FxHashMap;

use super::port::Key;
use super::record::Record;
use super::{EngineInner, PortKey};
use crate::devices::{DeviceInfo, DeviceSet};
use crate::error::{Error, Result};
use crate::execute::{Event, Tensors};
use crate::tensor::Tensor;

/// What outputs need of their function, without keeping its plans alive.
pub(super) struct OutputNames {
    /// It has the names of the devices.
    pub engine: Arc<EngineInner>,
    pub names: Vec<Arc<str>>,
    positions: FxHashMap<Arc<str>, usize>,
}

/// The outputs of one call, by name or by position in the program, and what is known about the call.
///
/// An output that went into a buffer or replaced state is not among them. Indexing panics for one that is not there.
pub struct Outputs {
    pub(super) names: Arc<OutputNames>,
    pub(super) tensors: Tensors,
    pub(super) devices: DeviceSet,
    pub(super) fell_back: bool,
    pub(super) record: Option<Box<Record>>,
}

impl Outputs {
    /// One output, if it is there.
    pub fn get<'a>(&self, output: impl Into<PortKey<'a>>) -> Option<&Tensor> {
        self.tensors[self.names.position(output.into()).ok()?].as_ref()
    }

    /// Takes one output out, to keep it or to pass it to another call.
    pub fn take<'a>(&mut self, output: impl Into<PortKey<'a>>) -> Result<Tensor> {
        let position = self.names.position(output.into())?;
        let gone = || {
            Error::input(format_args!(
                "output {:?} has been taken, or went elsewhere",
                self.names.names[position]
            ))
        };
        self.tensors[position].take().ok_or_else(gone)
    }

    /// The outputs that are there, in order, with their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.names
            .names
            .iter()
            .zip(&self.tensors)
            .filter_map(|(name, tensor)| Some((&**name, tensor.as_ref()?)))
    }

    /// The outputs that are there, in order.
    pub fn into_vec(self) -> Vec<Tensor> {
        self.tensors.into_iter().flatten().collect()
    }

    /// The number of outputs that are there.
    pub fn len(&self) -> usize {
        self.tensors.iter().flatten().count()
    }

    /// Whether none is there.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The devices that really ran steps of this call.
    pub fn devices(&self) -> Vec<DeviceInfo> {
        let devices = &self.names.engine.executor.devices;
        let running = self.devices.iter().filter_map(|device| devices[device].running());
        running.map(|device| DeviceInfo::of(device.info())).collect()
    }

    /// Whether a device failed, and the call was finished without it. [`Engine::take_warnings`](crate::Engine::take_warnings)
    /// has the cause.
    pub fn fell_back(&self) -> bool {
        self.fell_back
    }

    /// For a [recorded](crate::Call::record) call, the plan that ran, with measured times beside the predicted ones.
    pub fn plan(&self) -> Option<&Plan> {
        self.record.as_ref()?.plan.as_ref()
    }

    /// For a [recorded](crate::Call::record) call, what happened, in order.
    pub fn timeline(&self) -> &[Event] {
        self.record.as_ref().map_or(&[], |record| &record.events)
    }
}

impl OutputNames {
    pub fn new(engine: Arc<EngineInner>, names: Vec<Arc<str>>) -> Self {
        // Of two outputs with one name, the first is meant.
        let positions = names.iter().cloned().zip(0..names.len()).rev().collect();
        Self {
            engine,
            names,
            positions,
        }
    }

    #[inline]
    pub fn position(&self, output: PortKey<'_>) -> Result<usize> {
        if let Key::Name(name) = output.0
            && let Some(&position) = self.positions.get(name)
        {
            return Ok(position);
        }
        output.find("output", self.names.iter().map(|name| &**name))
    }
}

impl<'a, K: Into<PortKey<'a>>> Index<K> for Outputs {
    type Output = Tensor;

    #[inline]
    fn index(&self, output: K) -> &Tensor {
        let key = output.into();
        self.get(key)
            .unwrap_or_else(|| panic!("the call returned no output {key}"))
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
