//! What the kinds of operator do with [padded](super::padding) axes. Without padding, each does the plain thing.

use smallvec::smallvec;

use super::{Affine, Context, Ints, Lowered, Stop};
use crate::graph::{IndexedAxis, Operand, ReduceOp};
use crate::source::{Extent, Extents};
use crate::tensor::{DType, Scalar, Shape, Tensor, View};

/// NumPy's rule for shapes with their extents. A padded axis goes only with its like, or with a size of 1.
fn broadcast_extents(parts: &[(&[usize], &[Option<Extent>])]) -> Lowered<Extents> {
    let rank = parts.iter().map(|(shape, _)| shape.len()).max().unwrap_or(0);
    let mut result: Extents = smallvec![None; rank];
    for from_end in 1..=rank {
        let repeats = |shape: &[usize]| shape.len() < from_end || shape[shape.len() - from_end] == 1;
        let mut extents = parts
            .iter()
            .filter(|(shape, _)| !repeats(shape))
            .map(|(_, extents)| extents[extents.len() - from_end]);
        let first = extents.next().flatten();
        if extents.any(|other| other != first) {
            return Err(Stop::Unpadded);
        }
        result[rank - from_end] = first;
    }
    Ok(result)
}

/// Stops unless none of these axes is padded.
pub(crate) fn require_exact(extents: &[Option<Extent>]) -> Lowered<()> {
    if extents.iter().any(Option::is_some) {
        return Err(Stop::Unpadded);
    }
    Ok(())
}

impl Context<'_> {
    /// The extents of these inputs' broadcast.
    pub fn broadcast_extents(&self, inputs: impl Iterator<Item = usize> + Clone) -> Lowered<Extents> {
        if !inputs.clone().any(|input| self.is_padded(input)) {
            return Ok(Extents::new());
        }
        let given: Vec<_> = inputs
            .filter_map(|input| Some((self.optional(input)?.shape(), self.extents(input))))
            .collect();
        let parts: Vec<_> = given
            .iter()
            .map(|(shape, extents)| (*shape, &extents[..]))
            .collect();
        broadcast_extents(&parts)
    }

    /// For an operator that works on each row of its first inputs alone, where a row is the axes from `first` on.
    pub fn keep_rows(&self, inputs: usize, first: usize) -> Lowered<()> {
        self.give_extents(|| {
            let extents = self.broadcast_extents(0..inputs)?;
            require_exact(extents.get(first..).unwrap_or_default())?;
            Ok(extents)
        })
    }

    /// The size of an axis of an input.
    pub fn size_of(&self, input: usize, axis: usize) -> Lowered<Affine> {
        Ok(match self.extents(input)[axis] {
            Some(extent) => self.form_of(extent),
            None => Affine::constant(self.input(input)?.shape()[axis] as i64),
        })
    }

    /// Some sizes of input 0, as a list.
    pub fn shape_list(&self, axes: std::ops::Range<usize>) -> Lowered {
        self.give_extents(|| Ok(Extents::new()))?;
        if self.extents(0)[axes.clone()].iter().all(Option::is_none) {
            let sizes: Ints = self.input(0)?.shape()[axes]
                .iter()
                .map(|&size| size as i64)
                .collect();
            return Ok(self.varying(Tensor::from_slice(&[sizes.len()], &sizes)));
        }
        let size = |axis| Ok(self.unsqueeze(&self.size_operand(self.size_of(0, axis)?)?, 0));
        self.concat(&axes.map(size).collect::<Lowered<Vec<_>>>()?, 0)
    }

    /// An input that lists sizes. One that follows a symbol is given as its capacity, with its extent.
    pub fn sizes_in(&self, input: usize) -> Lowered<(Ints, Extents)> {
        let forms = self
            .size_forms(self.input(input)?)
            .filter(|_| !self.is_padded(input));
        let Some(forms) = forms else {
            let sizes = self.ints(input)?;
            let extents = smallvec![None; sizes.len()];
            return Ok((sizes, extents));
        };
        let (mut sizes, mut extents) = (Ints::new(), Extents::new());
        for form in forms {
            let extent = form.argument.map(|_| self.to_extent(form)).transpose()?;
            sizes.push(extent.map_or(form.offset, |extent| self.capacity(extent) as i64));
            extents.push(extent);
        }
        Ok((sizes, extents))
    }

    /// Whether each position of an axis lies within its extent, ready to broadcast.
    fn within(&self, extent: Extent, axis: usize, rank: usize) -> Lowered {
        let positions = self.table(DType::I64, self.capacity(extent), &|at| Scalar::of(at as i64))?;
        let size = self.size_operand(self.form_of(extent))?;
        self.graph.borrow_mut().note_extent(size.value);
        self.less(&self.along(&positions, axis, rank)?, &size)
    }

    /// `x` with `fill` in the padding of these axes.
    pub fn masked(
        &self,
        x: &Operand,
        extents: &[Option<Extent>],
        axes: impl IntoIterator<Item = usize>,
        fill: Scalar,
    ) -> Lowered {
        let mut result = x.clone();
        for axis in axes {
            if let Some(extent) = extents[axis] {
                let fill = self.constant(Tensor::from_scalar(fill.cast(x.dtype)));
                result = self.select(&self.within(extent, axis, x.rank())?, &result, &fill)?;
            }
        }
        Ok(result)
    }

    /// Input 0, or what has been computed from its elements, ready for `op` to fold these axes.
    pub fn ready_to_reduce(&self, x: &Operand, op: ReduceOp, axes: &[usize], keep_axes: bool) -> Lowered {
        let extents = self.extents(0);
        self.give_extents(|| {
            let left = |(axis, &extent)| {
                if axes.contains(&axis) {
                    keep_axes.then_some(None)
                } else {
                    Some(extent)
                }
            };
            Ok(extents.iter().enumerate().filter_map(left).collect())
        })?;
        self.masked(x, &extents, axes.iter().copied(), op.identity(x.dtype))
    }

    /// The mean of input 0, of which `x` is a form.
    pub fn mean_of_input(&self, x: &Operand, axes: &[usize], keep_axes: bool) -> Lowered {
        self.in_wide(x, |x| {
            let terms = self.ready_to_reduce(x, ReduceOp::Sum, axes, keep_axes)?;
            if axes.iter().all(|&axis| self.extents(0)[axis].is_none()) {
                return self.mean(&terms, axes, keep_axes);
            }
            let mut count = self.literal(DType::I64, 1.0);
            for &axis in axes {
                count = self.mul(&count, &self.size_operand(self.size_of(0, axis)?)?)?;
            }
            self.div(&self.sum(&terms, axes, keep_axes)?, &self.cast(&count, x.dtype)?)
        })
    }

    /// Input 0, ready for a softmax along these axes.
    pub fn ready_for_softmax(&self, axes: &[usize]) -> Lowered {
        let (x, extents) = (self.input(0)?, self.extents(0));
        self.give_extents(|| Ok(extents.clone()))?;
        if !self.is_padded(0) {
            return Ok(x.clone());
        }
        let hidden = Scalar::of(f32::NEG_INFINITY);
        self.in_wide(x, |x| self.masked(x, &extents, axes.iter().copied(), hidden))
    }

    /// The extents of input 0 with its axes in this order. An axis that is left out must have size 1.
    pub fn permute_extents(&self, order: &[usize]) -> Lowered<()> {
        self.give_extents(|| {
            let extents = self.extents(0);
            Ok(order.iter().map(|&axis| extents[axis]).collect())
        })
    }

    /// Input 0 under another shape, which must keep each padded axis whole. The axis `free` may be one of them.
    pub fn reshape_input(&self, shape: &[usize], mut extents: Extents, free: Option<usize>) -> Lowered {
        let x = self.input(0)?;
        self.give_extents(|| {
            // An axis is known by the elements outside it.
            let places = |shape: &[usize], extents: &[Option<Extent>]| -> Vec<_> {
                let place = |(axis, extent): (usize, &Option<Extent>)| {
                    Some((shape[..axis].iter().product::<usize>(), (*extent)?))
                };
                extents.iter().enumerate().filter_map(place).collect()
            };
            let own = places(x.shape(), &self.extents(0));
            if let Some(free) = free {
                let outside: usize = shape[..free].iter().product();
                let is_it = |&&(place, extent): &&_| place == outside && self.capacity(extent) == shape[free];
                extents[free] = own.iter().find(is_it).map(|&(_, extent)| extent);
            }
            if places(shape, &extents) != own {
                return Err(Stop::Unpadded);
            }
            Ok(extents)
        })?;
        self.reshape(x, shape)
    }

    /// Inputs 0 and 1 as the operands of a matmul, if their depth is padded. Both are masked, since the padding of
    /// either may hold NaN.
    pub fn padded_factors(&self) -> Lowered<Option<[Operand; 2]>> {
        if !self.is_padded(0) && !self.is_padded(1) {
            return Ok(None);
        }
        let (left, right) = (self.extents(0), self.extents(1));
        let (Some((left_batch, &[rows, depth])), Some((right_batch, &[other_depth, columns]))) =
            (left.split_last_chunk(), right.split_last_chunk())
        else {
            return Err(Stop::Unpadded);
        };
        if depth != other_depth {
            return Err(Stop::Unpadded);
        }
        let batch_of = |input: usize, rank: usize| match self.quantized(input) {
            Some(form) => Ok(&form.levels.shape()[..rank]),
            None => self.input(input).map(|x| &x.shape()[..rank]),
        };
        let batches = [
            (batch_of(0, left_batch.len())?, left_batch),
            (batch_of(1, right_batch.len())?, right_batch),
        ];
        self.give_extents(|| {
            Ok(broadcast_extents(&batches)?
                .into_iter()
                .chain([rows, columns])
                .collect())
        })?;
        if depth.is_none() {
            return Ok(None);
        }
        let zero = Scalar::of(0u8);
        Ok(Some([
            self.masked(self.input(0)?, &left, [left.len() - 1], zero)?,
            self.masked(self.input(1)?, &right, [right.len() - 2], zero)?,
        ]))
    }

    /// Writes rows after the extent of a padded axis, and gives the new extent.
    pub fn append(
        &self,
        past: &Operand,
        extent: Extent,
        rows: &Operand,
        axis: usize,
    ) -> Lowered<(Operand, Extent)> {
        let fits = |at: usize| at == axis || rows.shape()[at] == past.shape()[at];
        if rows.rank() != past.rank() || !(0..past.rank()).all(fits) {
            return Err(Stop::Unpadded);
        }
        let (count, whole) = (rows.shape()[axis], View::dense(past.shape()));
        let grown = self.grown(extent, count)?;
        let starts = IndexedAxis {
            extent: self.capacity(extent) - count + 1,
            stride: whole.strides[axis],
        };
        // A wider twin of the rows would need a wider twin of the whole past.
        self.graph.borrow_mut().keep_rounded(rows);
        let start = self.size_operand(self.form_of(extent))?;
        Ok((
            self.scatter(
                past,
                rows,
                whole.sliced(axis, 0, count, 1),
                &[(start, starts)],
                None,
            )?,
            grown,
        ))
    }

    /// These inputs side by side. At most one may be padded along the axis.
    pub fn concat_inputs(&self, inputs: &[usize], axis: usize) -> Lowered {
        let parts = inputs.iter().map(|&input| self.input(input).cloned());
        let parts = parts.collect::<Lowered<Vec<_>>>()?;
        let Some(&padded) = inputs.iter().find(|&&input| self.is_padded(input)) else {
            return self.concat(&parts, axis);
        };
        let (mut result, mut grows) = (self.extents(padded), None);
        for (position, &input) in inputs.iter().enumerate() {
            let extents = self.extents(input);
            let agrees = |at: usize| at == axis || extents[at] == result[at];
            if extents.len() != result.len() || !(0..extents.len()).all(agrees) {
                return Err(Stop::Unpadded);
            }
            if let Some(extent) = extents[axis]
                && grows.replace((position, extent)).is_some()
            {
                return Err(Stop::Unpadded);
            }
        }
        let Some((position, mut extent)) = grows else {
            self.give_extents(|| Ok(result))?;
            return self.concat(&parts, axis);
        };
        let (before, after) = parts.split_at(position + 1);
        let mut joined = self.concat(before, axis)?;
        extent = self.grown(extent, joined.shape()[axis] - self.capacity(extent))?;
        joined = self.narrow(&joined, axis, 0, self.capacity(extent))?;
        if !after.is_empty() {
            (joined, extent) = self.append(&joined, extent, &self.concat(after, axis)?, axis)?;
        }
        result[axis] = Some(extent);
        self.give_extents(|| Ok(result))?;
        Ok(joined)
    }

    /// Picks the positions that input 1 lists, along an axis of input 0.
    pub fn index_input(&self, axis: usize) -> Lowered {
        let (data, mut indices) = (self.input(0)?, self.input(1)?.clone());
        if !self.is_padded(0) && !self.is_padded(1) {
            return self.index(data, axis, &indices);
        }
        let (own, picks) = (self.extents(0), self.extents(1));
        self.give_extents(|| Ok([&own[..axis], &picks, &own[axis + 1..]].concat().into()))?;
        indices = self.masked(&indices, &picks, 0..picks.len(), Scalar::of(0u8))?;
        if let Some(extent) = own[axis] {
            let (size, listed) = (
                self.form_of(extent),
                self.size_forms(&indices).unwrap_or_default(),
            );
            let mut is_known_inside = !listed.is_empty();
            for index in listed {
                is_known_inside &=
                    self.is_at_most(Affine::constant(0), index)? && !self.is_at_most(size, index)?;
            }
            if !is_known_inside {
                let (size, wide) = (self.size_operand(size)?, self.cast(&indices, DType::I64)?);
                indices = self.select(&self.less(&wide, 0.0)?, &self.add(&wide, &size)?, &wide)?;
                self.expect(&self.and(&self.less_or_equal(0.0, &indices)?, &self.less(&indices, &size)?)?)?;
            }
        }
        self.index(data, axis, &indices)
    }

    /// [`Self::slice`] for bounds or an axis that follow a symbol. It updates `extents`, which are those of `x`.
    pub fn slice_padded(
        &self,
        x: &Operand,
        extents: &mut Extents,
        axis: usize,
        [start, end]: [Affine; 2],
        step: i64,
    ) -> Lowered {
        let size = match extents[axis] {
            None if start.argument.or(end.argument).is_none() => {
                return self.slice(x, axis, start.offset, end.offset, step);
            }
            _ if step != 1 => return Err(Stop::Unpadded),
            None => Affine::constant(x.shape()[axis] as i64),
            Some(extent) => self.form_of(extent),
        };
        let zero = Affine::constant(0);
        let clamped = |mut bound: Affine| -> Lowered<Affine> {
            if !self.is_at_most(zero, bound)? {
                bound = bound.plus(size).ok_or(Stop::Unpadded)?;
            }
            if self.is_at_most(bound, zero)? {
                return Ok(zero);
            }
            Ok(if self.is_at_most(size, bound)? {
                size
            } else {
                bound
            })
        };
        let (start, end) = (clamped(start)?, clamped(end)?);
        let count = end.minus(start).ok_or(Stop::Unpadded)?;
        extents[axis] = count.argument.map(|_| self.to_extent(count)).transpose()?;
        let len = extents[axis].map_or(count.offset.max(0) as usize, |extent| self.capacity(extent));
        if start.argument.is_none() && start.offset as usize + len <= x.shape()[axis] {
            return self.narrow(x, axis, start.offset as usize, len);
        }
        let positions = self.add(&self.positions(len)?, &self.size_operand(start)?)?;
        let last = self.sized(DType::I64, x.shape()[axis] as f64 - 1.0);
        self.take(x, axis, &self.min(&positions, &last)?)
    }

    /// Input 0 repeated to a shape, by NumPy's rule both ways.
    pub fn expand_extents(&self, shape: &Shape, extents: &Extents) -> Lowered<()> {
        self.give_extents(|| {
            broadcast_extents(&[(self.input(0)?.shape(), &self.extents(0)), (shape, extents)])
        })
    }
}
