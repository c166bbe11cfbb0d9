//! Ends a stage: says where each value that outlives it can be found.

use rustc_hash::FxHashMap;

use super::stage::{Buffer, ByContents};
use super::{Extents, InputLayout, Place};
use crate::ProgramError;
use crate::graph::{GraphBuilder, Operand, Origin, ValueId};
use crate::tensor::View;

/// A view of a constant with more elements than this is copied by the graph, where memory is accounted for.
const MOST_COPIED_NOW: usize = 1024;

#[derive(Default)]
pub(super) struct Handover {
    /// What the graph must write.
    pub outputs: Vec<Operand>,
    /// For the first outputs, the extents of those that are padded.
    pub extents: Vec<Extents>,
    /// The buffers that the next stage takes.
    pub arguments: Vec<Place>,
    output_positions: FxHashMap<Operand, usize>,
    argument_positions: FxHashMap<ValueId, usize>,
}

impl Handover {
    /// A place that holds exactly the operand's elements, in its shape.
    pub fn place(
        &mut self,
        graph: &GraphBuilder<'_>,
        layouts: &[InputLayout],
        operand: &Operand,
    ) -> Result<Place, ProgramError> {
        let value = graph.value(operand.value);
        if let Origin::Input(argument) = value.origin
            && layouts[argument].view == operand.view
        {
            return Ok(Place::Argument(argument));
        }
        let is_whole = value.shape == operand.view.shape && operand.view.is_whole(value.len());
        if (is_whole || operand.view.len() <= MOST_COPIED_NOW)
            && let Some(tensor) = graph.known(operand)?
        {
            return Ok(Place::Constant(tensor));
        }
        Ok(self.output(operand.clone()))
    }

    /// An output of its own, since one operand may have other extents elsewhere.
    pub fn padded_output(&mut self, operand: Operand, extents: Extents) -> Place {
        self.extents.resize(self.outputs.len(), Extents::new());
        self.extents.push(extents);
        self.outputs.push(operand);
        Place::Output(self.outputs.len() - 1)
    }

    /// Hands on the whole buffer behind an operand, once however many views it has.
    pub fn buffer(&mut self, graph: &GraphBuilder<'_>, operand: &Operand) -> Buffer {
        if let Some(&position) = self.argument_positions.get(&operand.value) {
            return Buffer::Argument(position);
        }
        let value = graph.value(operand.value);
        let place = match &value.origin {
            Origin::Constant { tensor, varies } => {
                return Buffer::Constant {
                    tensor: ByContents(tensor.clone()),
                    varies: *varies,
                };
            }
            Origin::Input(argument) => Place::Argument(*argument),
            Origin::Node(_) => self.output(operand.with_view(View::dense(&value.shape))),
        };
        self.argument_positions
            .insert(operand.value, self.arguments.len());
        self.arguments.push(place);
        Buffer::Argument(self.arguments.len() - 1)
    }

    fn output(&mut self, operand: Operand) -> Place {
        Place::Output(
            *self
                .output_positions
                .entry(operand)
                .or_insert_with_key(|operand| {
                    self.outputs.push(operand.clone());
                    self.outputs.len() - 1
                }),
        )
    }
}
