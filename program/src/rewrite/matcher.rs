//! Looks back from an operand to the work that made it.

use crate::graph::{Graph, MapOp, Node, Operand, Primitive};
use crate::tensor::DType;

pub(super) fn is_single_or_half(operand: &Operand) -> bool {
    operand.dtype == DType::F32 || operand.dtype.is_half()
}

impl Graph {
    /// The node whose result an operand reads.
    pub(super) fn producer_of(&self, operand: &Operand) -> Option<&Node> {
        self[operand.value].producer().map(|node| &self[node])
    }

    /// The map that made an operand, with its arguments as the operand's own view meets them.
    pub(super) fn map_behind(&self, operand: &Operand) -> Option<(MapOp, Vec<Operand>)> {
        let node = self.producer_of(operand)?;
        let Primitive::Map(op) = node.primitive else {
            return None;
        };
        let follow = |argument: &Operand| Some(argument.with_view(operand.view.through(&argument.view)?));
        Some((op, node.operands.iter().map(follow).collect::<Option<_>>()?))
    }

    /// The operand as it was before any copies and casts between `F32` and halves.
    pub(super) fn before_casts(&self, operand: &Operand) -> Operand {
        let mut operand = operand.clone();
        while let Some((MapOp::Cast, mut from)) = self.map_behind(&operand)
            && (from[0].dtype == operand.dtype || is_single_or_half(&from[0]) && is_single_or_half(&operand))
        {
            operand = from.remove(0);
        }
        operand
    }

    /// The number that a constant has in every element that an operand reads, if its view repeats one element.
    pub(super) fn number(&self, operand: &Operand) -> Option<f64> {
        let tensor = self[operand.value]
            .constant()
            .filter(|_| operand.view.distinct_len() == 1)?;
        Some(tensor.get(operand.view.offset).to_f64())
    }

    /// For each value, how many operands and outputs read it.
    pub(super) fn read_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let operands = self
            .nodes
            .iter()
            .flat_map(|node| &node.operands)
            .map(|operand| operand.value);
        for value in operands.chain(self.outputs.iter().copied()) {
            counts[value.index()] += 1;
        }
        counts
    }
}
