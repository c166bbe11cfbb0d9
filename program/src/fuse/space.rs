//! The arithmetic of iteration spaces.
//!
//! A group's space is a range of positions. Each view over it splits that range into axes in its own way, and
//! they can share one loop nest only while all the places where they split divide one another.

use smallvec::SmallVec;

use crate::tensor::{Shape, View};

/// The places where a space is split into axes, as the number of positions inside each; rising, without 1.
#[derive(Clone, Debug, Default)]
pub(super) struct Cuts(SmallVec<[usize; 6]>);

impl Cuts {
    /// Whether the cut fits the others. If not, it is left out.
    pub fn add(&mut self, cut: usize) -> bool {
        let Err(place) = self.0.binary_search(&cut) else {
            return true;
        };
        let fits = self.0[..place]
            .last()
            .is_none_or(|&below| cut.is_multiple_of(below))
            && self.0.get(place).is_none_or(|above| above.is_multiple_of(cut));
        if fits && cut > 1 {
            self.0.insert(place, cut);
        }
        fits
    }

    /// Adds the cuts of a coalesced view.
    pub fn add_view(&mut self, view: &View) -> bool {
        let mut inside = 1;
        view.shape.iter().rev().all(|size| {
            inside *= size;
            self.add(inside)
        })
    }

    /// The cuts after each position has become a row of this length.
    pub fn widened(&self, row_len: usize) -> Self {
        Self(
            [row_len]
                .into_iter()
                .chain(self.0.iter().map(|cut| cut * row_len))
                .collect(),
        )
    }

    /// The loop nest, which has one axis at least.
    pub fn shape(&self) -> Shape {
        let sizes = (0..self.0.len())
            .rev()
            .map(|at| self.0[at] / self.0[..at].last().unwrap_or(&1));
        if self.0.is_empty() {
            Shape::from_slice(&[1])
        } else {
            sizes.collect()
        }
    }

    /// How many axes lie inside a cut.
    pub fn axes_within(&self, cut: usize) -> usize {
        self.0.partition_point(|&other| other <= cut)
    }
}

/// What `operand` reads at each position of a space, given the operand's own position there.
///
/// `domain` must pass [`repeats`] for the operand's length. Fails where the two split the operand in ways that
/// strides cannot express.
pub(super) fn compose(domain: &View, operand: &View) -> Option<View> {
    let runs = operand.coalesced();
    if domain.rank() <= 1 && domain.is_contiguous() {
        return Some(runs);
    }
    let mut pieces: SmallVec<[(usize, isize); 6]> = SmallVec::new();
    for (size, stride) in domain.axes().rev() {
        if stride == 0 {
            pieces.push((size, 0));
            continue;
        }
        let (mut low, high) = (stride as usize, stride as usize * size);
        let mut run_low = 1;
        for (run_size, run_stride) in runs.axes().rev() {
            let top = high.min(run_low * run_size);
            if low < top {
                if !low.is_multiple_of(run_low) || !top.is_multiple_of(low) {
                    return None;
                }
                pieces.push((top / low, run_stride * (low / run_low) as isize));
                low = top;
            }
            run_low *= run_size;
        }
    }
    Some(View::from_axes(operand.offset, pieces.into_iter().rev()).coalesced())
}

/// If a coalesced view reads every one of `len` elements in some order, each the same number of times in a row:
/// that number.
pub(super) fn repeats(view: &View, len: usize) -> Option<usize> {
    let mut axes: SmallVec<[(usize, isize); 6]> = view.axes().collect();
    let repeats = if axes.last().is_some_and(|&(_, stride)| stride == 0) {
        axes.pop()?.0
    } else {
        1
    };
    axes.sort_unstable_by_key(|&(_, stride)| stride);
    let covered = axes.iter().try_fold(1, |inside, &(size, stride)| {
        (stride == inside as isize).then(|| inside * size)
    });
    (view.offset == 0 && covered == Some(len)).then_some(repeats)
}

/// The view after each position has become a row, along which it does not move.
pub(super) fn along_rows(view: &View, row_len: usize) -> View {
    View::from_axes(view.offset, view.axes().chain([(row_len, 0)])).coalesced()
}

/// Given which result of a reduction belongs to each position, which of the reduced elements does.
pub(super) fn into_rows(results: &View, row_len: usize) -> View {
    let rows = results.axes().filter(|&(_, stride)| stride != 0);
    View::from_axes(
        0,
        rows.map(|(size, stride)| (size, stride * row_len as isize))
            .chain([(row_len, 1)]),
    )
    .coalesced()
}

/// For a coalesced view that reads each element once: the position at which it reads each.
pub(super) fn inverse(view: &View) -> View {
    let mut axes: SmallVec<[_; 6]> = view
        .strides
        .iter()
        .copied()
        .zip(View::dense(&view.shape).axes())
        .collect();
    axes.sort_unstable_by_key(|&(stride, _)| std::cmp::Reverse(stride));
    View::from_axes(0, axes.into_iter().map(|(_, axis)| axis))
}
