//! Strided views as `Reshape`, `Slice`, `Transpose` and `Expand`.

use std::cmp::Reverse;

use placewise_program::ProgramError;
use placewise_program::graph::{Operand, ValueId};
use placewise_program::reference::copy_view;
use placewise_program::tensor::{Shape, Tensor, View};

use super::Exporter;
use super::model::{Stretch, Term};

/// Constants up to this size are written into the model.
const LARGEST_LITERAL_BYTES: usize = 1024;

/// A view as a slice of its buffer under another shape, with the axes then reordered.
#[derive(Debug, PartialEq, Eq)]
struct Cut {
    parent: Shape,
    stretches: Vec<Stretch>,
    order: Shape,
}

impl Cut {
    /// `view` has no axis that repeats or has size 1. Windows that overlap have no cut.
    fn of(view: &View, len: usize) -> Option<Self> {
        let mut outermost_first: Shape = (0..view.rank()).collect();
        outermost_first.sort_by_key(|&axis| Reverse(view.strides[axis].unsigned_abs()));
        let reach = |(size, stride): (usize, isize)| (size - 1) * stride.unsigned_abs();
        let mut lowest = view.offset - view.axes().filter(|axis| axis.1 < 0).map(reach).sum::<usize>();
        let (mut inner_reach, mut left) = (view.axes().map(reach).sum::<usize>(), len);
        let mut cut = Self {
            parent: Shape::new(),
            stretches: Vec::new(),
            order: outermost_first.clone(),
        };
        for (position, (count, stride)) in view.permuted(&outermost_first).axes().enumerate() {
            // The axes inside this one must stay within one block, wherever this one stands.
            let block = greatest_common_divisor(stride.unsigned_abs(), left);
            inner_reach -= reach((count, stride));
            if lowest % block + inner_reach >= block {
                return None;
            }
            let backwards = if stride < 0 { reach((count, stride)) } else { 0 };
            cut.parent.push(left / block);
            cut.stretches.push(Stretch {
                start: (lowest + backwards) / block,
                count,
                step: stride / block as isize,
            });
            cut.order[outermost_first[position]] = position;
            (left, lowest) = (block, lowest % block);
        }
        if left > 1 {
            cut.order.push(cut.parent.len());
            cut.parent.push(left);
            cut.stretches.push(Stretch {
                start: lowest,
                count: 1,
                step: 1,
            });
        }
        Some(cut)
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

/// The view with size 1 along each axis that repeats.
pub(super) fn without_repeats(view: &View) -> View {
    View::from_axes(
        view.offset,
        view.axes()
            .map(|(size, stride)| (if stride == 0 { 1 } else { size }, stride)),
    )
}

impl Exporter<'_> {
    /// What an operand sees, in its own shape.
    pub(super) fn read(&mut self, operand: &Operand) -> Term {
        let distinct = self.read_distinct(operand);
        self.model.expand(&distinct, operand.shape())
    }

    /// What an operand sees, with size 1 along the axes that repeat.
    pub(super) fn read_distinct(&mut self, operand: &Operand) -> Term {
        self.view(operand.value, &without_repeats(&operand.view))
    }

    /// The same without leading axes of size 1 on a constant, which is how optimisers know a bias or a scalar.
    pub(super) fn read_to_broadcast(&mut self, operand: &Operand) -> Term {
        let view = without_repeats(&operand.view);
        let is_constant = self.graph[operand.value].constant().is_some();
        let axes = view.axes().skip_while(|&(size, _)| is_constant && size == 1);
        self.view(operand.value, &View::from_axes(view.offset, axes))
    }

    /// `view` does not repeat.
    pub(super) fn view(&mut self, value: ValueId, view: &View) -> Term {
        if let Some(literal) = self.small_constant(value, view) {
            return self.model.literal(literal, &view.shape);
        }
        let len = self.graph[value].len();
        if view.is_whole(len) {
            return self.whole(value, &view.shape);
        }
        let core = View::from_axes(view.offset, view.axes().filter(|&(size, _)| size > 1));
        let picked = match Cut::of(&core, len).or_else(|| Cut::of(&core.coalesced(), len)) {
            Some(cut) => {
                let parent = self.whole(value, &cut.parent);
                let sliced = self.model.slice(&parent, &cut.stretches);
                self.model.transpose(&sliced, &cut.order)
            }
            None => {
                let positions = self.positions(view);
                self.pick(value, &positions)
            }
        };
        self.model.reshape(&picked, &view.shape)
    }

    fn small_constant(&self, value: ValueId, view: &View) -> Option<Tensor> {
        let tensor = self.graph[value].constant()?;
        let copy = |bytes: &mut [u8]| {
            copy_view(tensor.bytes(), view, tensor.dtype(), bytes);
            Ok::<_, ProgramError>(())
        };
        let is_small = view.len() * tensor.dtype().size() <= LARGEST_LITERAL_BYTES;
        is_small.then(|| Tensor::build(tensor.dtype(), &view.shape, copy).ok())?
    }

    /// All of a value under a shape. A weight is declared in that shape, which spares the optimiser a copy.
    pub(super) fn whole(&mut self, value: ValueId, shape: &[usize]) -> Term {
        let Some(tensor) = self.graph[value].constant() else {
            return self.model.reshape(&self.terms[&value], shape);
        };
        if tensor.bytes().len() <= LARGEST_LITERAL_BYTES {
            return self.model.literal(tensor.clone(), shape);
        }
        let declare = || {
            let term = self.model.term(tensor.dtype(), shape);
            self.model.weights.push((term.clone(), tensor.clone()));
            term
        };
        self.weights
            .entry((tensor.id(), Shape::from_slice(shape)))
            .or_insert_with(declare)
            .clone()
    }

    /// The elements of a value at these row-major positions.
    pub(super) fn pick(&mut self, value: ValueId, positions: &Term) -> Term {
        let flat = self.whole(value, &[self.graph[value].len()]);
        self.model.add(
            "Gather",
            &[&flat, positions],
            Vec::new(),
            (flat.dtype, &positions.shape),
        )
    }

    /// The `I64` position of each element of a view, with size 1 along the axes that repeat.
    pub(super) fn positions(&mut self, view: &View) -> Term {
        let mut shape: Shape = view.shape.iter().map(|_| 1).collect();
        let mut total = self
            .model
            .literal(Tensor::from_slice(&[], &[view.offset as i64]), &shape);
        for (axis, (size, stride)) in view
            .axes()
            .enumerate()
            .filter(|&(_, (size, stride))| size > 1 && stride != 0)
        {
            let steps: Vec<_> = (0..size as i64)
                .map(|coordinate| coordinate * stride as i64)
                .collect();
            shape[axis] = size;
            let steps = self.model.literal(Tensor::from_slice(&[size], &steps), &shape);
            shape[axis] = 1;
            total = self.model.map("Add", &[&total, &steps]);
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions_of(cut: &Cut) -> Vec<usize> {
        let stretches = cut.stretches.iter().enumerate();
        let sliced = stretches.fold(View::dense(&cut.parent), |view, (axis, stretch)| {
            view.sliced(axis, stretch.start, stretch.count, stretch.step)
        });
        sliced.permuted(&cut.order).offsets().collect()
    }

    #[test]
    fn a_cut_sees_what_its_view_sees() {
        let whole = View::dense(&[5, 7, 6]);
        let views = [
            whole.permuted(&[2, 0, 1]),
            whole.sliced(0, 0, 3, 2).sliced(2, 1, 3, 2),
            whole.sliced(1, 6, 4, -2).permuted(&[1, 2, 0]),
            whole.sliced(0, 4, 5, -1).sliced(2, 5, 6, -1),
            View::from_axes(9, [(5, 42), (4, 6)]),
            View::from_axes(17, []),
        ];
        for view in views {
            let cut = Cut::of(&view, whole.len()).unwrap_or_else(|| panic!("{view:?} has a cut"));
            assert_eq!(positions_of(&cut), view.offsets().collect::<Vec<_>>(), "{view:?}");
        }
    }

    #[test]
    fn windows_that_overlap_have_no_cut() {
        assert_eq!(Cut::of(&View::from_axes(0, [(4, 2), (4, 1)]), 10), None);
    }
}
