//! Gather and scatter, and the checks of their indices.
//!
//! Execution providers differ on an index out of range, and some read memory for it. So the host checks indices:
//! those that are inputs before the run, and those that the model works out after it.

use placewise_program::graph::{IndexedAxis, Node, Operand, ReduceOp};
use placewise_program::tensor::{DType, Shape, View};

use super::model::{Attribute, Term};
use super::views::without_repeats;
use super::{Check, Exporter};

impl Exporter<'_> {
    pub(super) fn gather(&mut self, node: &Node, axes: &[IndexedAxis]) -> Term {
        let (data, indices) = (&node.operands[0], self.safe_indices(node, 1, axes));
        if let ([index], &[axis]) = (&indices[..], axes)
            && let Some(taken) = self.take(data, index, axis)
        {
            return taken;
        }
        let positions = self.indexed_positions(&data.view, &indices, axes);
        self.pick(data.value, &positions)
    }

    /// ONNX's own `Gather`, if the indices' axes lie together and take the place of one axis of the data.
    fn take(&mut self, data: &Operand, index: &Term, axis: IndexedAxis) -> Option<Term> {
        let first = index.shape.iter().position(|&size| size > 1).unwrap_or(0);
        let end = index
            .shape
            .iter()
            .rposition(|&size| size > 1)
            .map_or(0, |last| last + 1);
        let base = without_repeats(&data.view);
        if axis.stride == 0 || base.shape[first..end].iter().any(|&size| size > 1) {
            return None;
        }
        let is_kept = |&(size, _): &(usize, isize)| size > 1;
        let (before, after) = (
            base.axes().take(first).filter(is_kept),
            base.axes().skip(end).filter(is_kept),
        );
        let place = before.clone().count();
        let table = View::from_axes(
            base.offset,
            before.chain([(axis.extent, axis.stride)]).chain(after),
        );
        let (table, picks) = (
            self.view(data.value, &table),
            self.model.reshape(index, &index.shape[first..end]),
        );
        let shape = [&table.shape[..place], &picks.shape[..], &table.shape[place + 1..]].concat();
        let attributes = vec![("axis", Attribute::Int(place as i64))];
        let taken = self
            .model
            .add("Gather", &[&table, &picks], attributes, (table.dtype, &shape));
        let shape: Shape = base
            .shape
            .iter()
            .zip(&index.shape)
            .map(|(&a, &b)| a.max(b))
            .collect();
        Some(self.model.reshape(&taken, &shape))
    }

    pub(super) fn scatter(
        &mut self,
        node: &Node,
        base: &View,
        axes: &[IndexedAxis],
        combine: Option<ReduceOp>,
    ) -> Term {
        let indices = self.safe_indices(node, 2, axes);
        let positions = self.indexed_positions(base, &indices, axes);
        let positions = self.model.expand(&positions, &base.shape);
        let [data, positions, updates] = [
            self.read(&node.operands[0]),
            positions,
            self.read(&node.operands[1]),
        ]
        .map(|term| self.model.reshape(&term, &[term.shape.iter().product()]));
        let reduction = match combine {
            None => "none",
            Some(ReduceOp::Sum) => "add",
            Some(ReduceOp::Product) => "mul",
            Some(ReduceOp::Min) => "min",
            Some(ReduceOp::Max) => "max",
        };
        let attributes = vec![("reduction", Attribute::Text(reduction))];
        self.model.add(
            "ScatterElements",
            &[&data, &positions, &updates],
            attributes,
            (data.dtype, &data.shape),
        )
    }

    fn indexed_positions(&mut self, base: &View, indices: &[Term], axes: &[IndexedAxis]) -> Term {
        let mut positions = self.positions(base);
        for (index, axis) in indices.iter().zip(axes) {
            let index = self.model.convert(index, DType::I64);
            let is_from_end = self.model.with_number("Less", &index, 0.0);
            let wrapped = self.model.with_number("Add", &index, axis.extent as f64);
            let index = self.model.map("Where", &[&is_from_end, &wrapped, &index]);
            let moved = self.model.with_number("Mul", &index, axis.stride as f64);
            positions = self.model.map("Add", &[&positions, &moved]);
        }
        positions
    }

    /// The node's operands from `first` on, each sure to be in range when the model runs.
    fn safe_indices(&mut self, node: &Node, first: usize, axes: &[IndexedAxis]) -> Vec<Term> {
        let safe = |(operand, &axis): (&Operand, &IndexedAxis)| {
            let index = self.read_distinct(operand);
            // A constant that is out of range fails the trial, whose reference reads it too.
            if self.graph[operand.value].constant().is_some() {
                return index;
            }
            let check = |view| Check {
                dtype: operand.dtype,
                view,
                axis,
                operator: node.source,
            };
            if let Some(position) = self.position_of(operand) {
                self.input_checks
                    .push((position, check(without_repeats(&operand.view))));
                return index;
            }
            self.watched.push(index.clone());
            self.output_checks.push(check(View::dense(&index.shape)));
            let is_below = self.model.with_number("Less", &index, -(axis.extent as f64));
            let is_above = self
                .model
                .with_number("GreaterOrEqual", &index, axis.extent as f64);
            let is_outside = self.model.map("Or", &[&is_below, &is_above]);
            self.model.replace(&index, &is_outside, 0.0)
        };
        node.operands[first..].iter().zip(axes).map(safe).collect()
    }
}
