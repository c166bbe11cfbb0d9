//! Strided views: how transposes, slices, broadcasts and reshapes cost nothing.

use smallvec::{SmallVec, smallvec};

pub type Shape = SmallVec<[usize; 4]>;
pub type Strides = SmallVec<[isize; 4]>;

/// The number of elements in a shape, or `None` if its sizes other than 0 multiply past `isize::MAX / 16`.
///
/// The margin lets strides and byte counts be worked out with no further checks.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    let span = shape
        .iter()
        .try_fold(1usize, |count, &size| count.checked_mul(size.max(1)))?;
    (span <= isize::MAX as usize / 16).then(|| if shape.contains(&0) { 0 } else { span })
}

/// The shape that NumPy's rule gives two operands, if they fit.
pub fn broadcast_shapes(left: &[usize], right: &[usize]) -> Option<Shape> {
    let (long, short) = if left.len() >= right.len() {
        (left, right)
    } else {
        (right, left)
    };
    let mut shape = Shape::from(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(shape)
}

/// Maps coordinates to a position in a dense buffer: `offset + Σ coordinate × stride`, in elements.
///
/// A stride of 0 repeats, and a negative one runs backwards.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub shape: Shape,
    pub strides: Strides,
    pub offset: usize,
}

impl Clone for View {
    // The derived form copies a `SmallVec` one element at a time, and planning clones many views.
    fn clone(&self) -> Self {
        Self {
            shape: Shape::from_slice(&self.shape),
            strides: Strides::from_slice(&self.strides),
            offset: self.offset,
        }
    }
}

impl View {
    /// The row-major view of a whole buffer.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides: Strides = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        Self {
            shape: Shape::from_slice(shape),
            strides,
            offset: 0,
        }
    }

    /// The view as `shape` of a dense buffer whose axis `i` is axis `order[i]` of that shape.
    pub fn stored_as(shape: &[usize], order: &[usize]) -> Self {
        let mut view = Self::dense(shape);
        let mut stride = 1;
        for &axis in order.iter().rev() {
            view.strides[axis] = stride;
            stride *= shape[axis].max(1) as isize;
        }
        view
    }

    /// A view of the given `(size, stride)` axes.
    pub fn from_axes(offset: usize, axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let (shape, strides) = axes.into_iter().unzip();
        Self {
            shape,
            strides,
            offset,
        }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Each axis as `(size, stride)`, outermost first.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + Clone + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether it reads consecutive elements in order, from its offset on.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.is_empty()
            || self
                .axes()
                .rev()
                .filter(|&(size, _)| size != 1)
                .all(|(size, stride)| {
                    let matches = stride == expected;
                    expected *= size as isize;
                    matches
                })
    }

    /// Whether it reads all of a buffer of `len` elements, in order.
    pub fn is_whole(&self, len: usize) -> bool {
        self.len() == len && (len == 0 || self.offset == 0 && self.is_contiguous())
    }

    /// The number of elements, with those that a stride of 0 repeats counted once.
    pub fn distinct_len(&self) -> usize {
        self.axes()
            .map(|(size, stride)| if stride == 0 { size.min(1) } else { size })
            .product()
    }

    /// Whether two elements may share a position, as in a broadcast or in sliding windows.
    pub fn may_overlap(&self) -> bool {
        let moving = self.axes().filter(|&(size, _)| size > 1);
        let mut axes: Vec<_> = moving
            .map(|(size, stride)| (stride.unsigned_abs(), size))
            .collect();
        axes.sort_unstable();
        let mut reach = 0;
        for (stride, size) in axes {
            if stride <= reach {
                return true;
            }
            reach += stride * (size - 1);
        }
        false
    }

    /// Whether every position lies in a buffer of `len` elements.
    pub fn fits(&self, len: usize) -> bool {
        let (mut lowest, mut highest) = (self.offset as i128, self.offset as i128);
        for (size, stride) in self.axes() {
            let reach = (size as i128 - 1).saturating_mul(stride as i128);
            let end = if reach < 0 { &mut lowest } else { &mut highest };
            *end = end.saturating_add(reach);
        }
        self.is_empty() || lowest >= 0 && highest < len as i128
    }

    /// Axis `i` of the result is axis `order[i]` of this view.
    #[must_use]
    pub fn permuted(&self, order: &[usize]) -> Self {
        Self::from_axes(
            self.offset,
            order.iter().map(|&axis| (self.shape[axis], self.strides[axis])),
        )
    }

    /// Keeps `count` positions of one axis, from `start` in steps of `step`.
    #[must_use]
    pub fn sliced(&self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let mut view = self.clone();
        if count > 0 && !self.is_empty() {
            view.offset = self
                .offset
                .wrapping_add_signed(start as isize * self.strides[axis]);
        }
        view.shape[axis] = count;
        if count > 1 {
            view.strides[axis] *= step;
        }
        view
    }

    /// Repeats along axes of size 1 and new leading axes, if the shapes allow it.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let added = shape.len().checked_sub(self.rank())?;
        let mut strides: Strides = smallvec![0; shape.len()];
        for (axis, (size, stride)) in self.axes().enumerate() {
            if size == shape[added + axis] {
                strides[added + axis] = stride;
            } else if size != 1 {
                return None;
            }
        }
        Some(Self {
            shape: Shape::from_slice(shape),
            strides,
            offset: self.offset,
        })
    }

    /// The same positions in the same order, over as few axes as possible.
    #[must_use]
    pub fn coalesced(&self) -> Self {
        let mut view = Self {
            shape: Shape::new(),
            strides: Strides::new(),
            offset: self.offset,
        };
        for (size, stride) in self.axes().filter(|&(size, _)| size != 1) {
            match view.shape.last_mut().zip(view.strides.last_mut()) {
                Some((outer_size, outer_stride)) if *outer_stride == stride * size as isize => {
                    *outer_size *= size;
                    *outer_stride = stride;
                }
                _ => {
                    view.shape.push(size);
                    view.strides.push(stride);
                }
            }
        }
        view
    }

    /// The same positions in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        if element_count(shape)? != self.len() {
            return None;
        }
        if self.is_contiguous() {
            return Some(Self {
                offset: self.offset,
                ..Self::dense(shape)
            });
        }
        let runs = self.coalesced();
        let mut runs = runs.axes().rev();
        let (mut left, mut stride) = (1, 0);
        let mut strides: Strides = smallvec![0; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
            if left == 1 {
                (left, stride) = runs.next()?;
            }
            if left % size != 0 {
                return None;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(Self {
            shape: Shape::from_slice(shape),
            strides,
            offset: self.offset,
        })
    }

    /// This view of a dense value, once that value's elements have moved to where `layout` (which has the value's
    /// shape) finds them. It fails if an axis of this view runs across axes that `layout` keeps apart.
    pub fn through(&self, layout: &Self) -> Option<Self> {
        if layout.is_contiguous() {
            return Some(Self {
                offset: layout.offset + self.offset,
                ..self.clone()
            });
        }
        let runs = layout.coalesced();
        let steps = Self::dense(&runs.shape).strides;
        let mut view = Self {
            offset: runs.offset,
            ..self.clone()
        };
        // The least and the greatest coordinate that this view reaches along each run.
        let (mut lowest, mut highest) = (Strides::new(), Strides::new());
        for ((size, stride), step) in runs.axes().zip(&steps) {
            let start = self.offset as isize / step % size as isize;
            view.offset = view.offset.wrapping_add_signed(start * stride);
            lowest.push(start);
            highest.push(start);
        }
        for (axis, (size, stride)) in self.axes().enumerate() {
            if size <= 1 || stride == 0 {
                continue;
            }
            let run = steps.iter().position(|&step| step <= stride.abs())?;
            if stride % steps[run] != 0 {
                return None;
            }
            let step = stride / steps[run];
            let end = if step < 0 { &mut lowest } else { &mut highest };
            end[run] += step * (size as isize - 1);
            view.strides[axis] = step * runs.strides[run];
        }
        let stays_inside = |run: usize| lowest[run] >= 0 && highest[run] < runs.shape[run] as isize;
        (0..runs.rank()).all(stays_inside).then_some(view)
    }

    /// The position of each element, in row-major order.
    pub fn offsets(&self) -> Offsets {
        let view = self.coalesced();
        Offsets {
            coordinates: smallvec![0; view.rank()],
            next: view.offset,
            left: self.len(),
            view,
        }
    }
}

/// The iterator of [`View::offsets`].
#[derive(Clone, Debug)]
pub struct Offsets {
    view: View,
    coordinates: Shape,
    next: usize,
    left: usize,
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.next;
        for (coordinate, (size, stride)) in self.coordinates.iter_mut().zip(self.view.axes()).rev() {
            *coordinate += 1;
            self.next = self.next.wrapping_add_signed(stride);
            if *coordinate < size {
                break;
            }
            *coordinate = 0;
            self.next = self.next.wrapping_add_signed(-stride * size as isize);
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Offsets {}
