//! The steps that a random graph is made of.
//!
//! Every float step is continuous and well conditioned, so that honest differences in rounding stay small.
//! Steps that jump, such as comparisons, read only fresh inputs.

use placewise_program::ProgramError;
use placewise_program::graph::{BinaryOp, Operand, ReduceOp, UnaryOp, Window};
use placewise_program::tensor::{DType, Shape, Tensor, View};

use super::CaseBuilder;

type Built = Result<Operand, ProgramError>;

pub(super) const SIZES: [usize; 12] = [1, 2, 2, 3, 4, 5, 6, 8, 12, 17, 32, 70];

/// What a step does to its operand, simplest first.
#[derive(Clone, Copy, Debug)]
pub(super) enum StepKind {
    Unary,
    Binary,
    Select,
    Reduce,
    Centre,
    Rearrange,
    MatMul,
    Window,
    Move,
}

/// Adds steps to a graph, drawing their details from the case's random numbers.
pub(super) struct Generator {
    pub case: CaseBuilder,
    pub dtype: DType,
    /// The first input, and the result of each step so far.
    pub made: Vec<Operand>,
}

impl Generator {
    /// A kind that needs more axes than `x` has gives way to one that does not.
    pub fn step(&mut self, kind: StepKind, x: &Operand) -> Built {
        match kind {
            StepKind::Unary => self.unary(x),
            StepKind::Binary => self.binary(x),
            StepKind::Select => self.select(x),
            _ if x.rank() == 0 => self.binary(x),
            StepKind::Reduce => self.reduce(x),
            StepKind::Centre => self.centre(x),
            StepKind::Rearrange => self.rearrange(x),
            StepKind::MatMul if x.rank() >= 2 => self.matmul(x),
            StepKind::Window if x.rank() >= 3 => self.slide(x),
            StepKind::MatMul | StepKind::Window | StepKind::Move => self.move_elements(x),
        }
    }

    fn unary(&mut self, x: &Operand) -> Built {
        use UnaryOp::{Abs, Atan, Cos, Erf, Neg, Not, Sigmoid, Sign, Sin, Tanh};
        let op = if self.dtype.is_float() {
            self.pick(&[Neg, Abs, Tanh, Sigmoid, Erf, Atan, Sin, Cos])
        } else {
            self.pick(&[Neg, Abs, Sign, Not])
        };
        let bounded = if matches!(op, Sin | Cos) {
            self.case.graph.unary(Atan, x)?
        } else {
            x.clone()
        };
        self.case.graph.unary(op, &bounded)
    }

    fn binary(&mut self, x: &Operand) -> Built {
        use BinaryOp::{Add, Div, Max, Min, Mul, Rem, Sub, Xor};
        let ops = [Add, Sub, Mul, Min, Max, Div, Rem, Xor];
        let op = self.pick(&ops[..if self.dtype.is_float() { 5 } else { 8 }]);
        let same_shape: Vec<_> = self
            .made
            .iter()
            .filter(|other| other.shape() == x.shape())
            .cloned()
            .collect();
        let other = if self.chance(3) {
            same_shape[self.below(same_shape.len())].clone()
        } else {
            self.partner(x)
        };
        if self.chance(2) {
            self.case.graph.binary(op, x, &other)
        } else {
            self.case.graph.binary(op, &other, x)
        }
    }

    fn select(&mut self, x: &Operand) -> Built {
        let (left, right, other) = (
            self.case.input(self.dtype, x.shape()),
            self.partner(x),
            self.partner(x),
        );
        let op = self.pick(&[BinaryOp::Less, BinaryOp::LessOrEqual, BinaryOp::Equal]);
        let condition = self.case.graph.binary(op, &left, &right)?;
        self.case.graph.select(&condition, &other, x)
    }

    fn reduce(&mut self, x: &Operand) -> Built {
        let axes: Vec<_> = (0..x.rank()).filter(|_| self.chance(2)).collect();
        let keep_axes = self.chance(2);
        self.average_or_extreme(x, &axes, keep_axes)
    }

    /// The shape of a softmax or a normalisation: a reduction that its own elements then read.
    fn centre(&mut self, x: &Operand) -> Built {
        let first = if self.chance(3) {
            self.below(x.rank())
        } else {
            x.rank() - 1
        };
        let axes: Vec<_> = (first..if self.chance(4) { first + 1 } else { x.rank() }).collect();
        let reduced = self.average_or_extreme(x, &axes, true)?;
        let reduced = if self.chance(2) {
            self.unary(&reduced)?
        } else {
            reduced
        };
        self.case.graph.binary(BinaryOp::Sub, x, &reduced)
    }

    fn average_or_extreme(&mut self, x: &Operand, axes: &[usize], keep_axes: bool) -> Built {
        let op = self.pick(&[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min]);
        let reduced = self.case.graph.reduce(op, x, axes, keep_axes)?;
        if op == ReduceOp::Sum {
            self.divide(&reduced, x.view.len() / reduced.view.len())
        } else {
            Ok(reduced)
        }
    }

    /// Keeps a sum of this many terms as small as its terms.
    fn divide(&mut self, sum: &Operand, terms: usize) -> Built {
        let count = placewise_program::tensor::Scalar::from_i128(self.dtype, terms as i128);
        let count = self.case.graph.varying_constant(Tensor::from_scalar(count));
        self.case.graph.binary(BinaryOp::Div, sum, &count)
    }

    fn rearrange(&mut self, x: &Operand) -> Built {
        let axis = self.below(x.rank());
        let size = x.shape()[axis];
        let view = match self.below(6) {
            0 | 1 => {
                let mut order: Vec<_> = (0..x.rank()).collect();
                self.case.rng.shuffle(&mut order);
                x.view.permuted(&order)
            }
            2 => x
                .view
                .sliced(axis, size - 1, size.div_ceil(2), self.pick(&[-1, -2])),
            3 => x.view.sliced(axis, size / 3, size - size / 3, 1),
            4 if x.rank() < 4 => View::from_axes(x.view.offset, x.view.axes().chain([(3, 0)])),
            _ => {
                let (mut shape, mut left) = (Shape::new(), x.view.len());
                for _ in 0..self.below(4) {
                    let size = self.pick(
                        &SIZES
                            .into_iter()
                            .filter(|&size| left.is_multiple_of(size))
                            .collect::<Vec<_>>(),
                    );
                    left /= size;
                    shape.push(size);
                }
                shape.insert(self.below(shape.len() + 1), left);
                return self.case.graph.reshape(x, &shape);
            }
        };
        Ok(x.with_view(view))
    }

    fn matmul(&mut self, x: &Operand) -> Built {
        let (depth, columns) = (x.shape()[x.rank() - 1], self.pick(&SIZES));
        let batch = if self.chance(2) {
            &x.shape()[..x.rank() - 2]
        } else {
            &[]
        };
        let right = if self.chance(3) {
            let transposed = self.fresh(&[batch, &[columns, depth]].concat());
            let order: Vec<_> = (0..batch.len()).chain([batch.len() + 1, batch.len()]).collect();
            transposed.with_view(transposed.view.permuted(&order))
        } else {
            self.fresh(&[batch, &[depth, columns]].concat())
        };
        let product = self.case.graph.matmul(x, &right)?;
        if depth > 12 {
            self.divide(&product, depth.isqrt())
        } else {
            Ok(product)
        }
    }

    /// A convolution or a pool.
    fn slide(&mut self, x: &Operand) -> Built {
        let space = &x.shape()[2..];
        let mut each = |choices: &[usize]| -> Shape { space.iter().map(|_| self.pick(choices)).collect() };
        let (size, strides, dilations) = (each(&[1, 2, 3, 3]), each(&[1, 1, 2]), each(&[1, 1, 2]));
        let pads_before: Shape = size
            .iter()
            .zip(&dilations)
            .map(|(size, dilation)| size / 2 * dilation)
            .collect();
        let output = space
            .iter()
            .zip(&strides)
            .map(|(size, &stride)| size.div_ceil(stride))
            .collect();
        let window = Window {
            size,
            strides,
            dilations,
            pads_before,
            output,
        };
        if self.dtype == DType::I64 || self.chance(3) {
            return self.case.graph.pool(
                self.case.rng.choice([ReduceOp::Sum, ReduceOp::Max]).unwrap(),
                x,
                window,
            );
        }
        let channels = x.shape()[1];
        let groups = self.pick(&[1, 1, channels, if channels.is_multiple_of(2) { 2 } else { 1 }]);
        let filters = groups * self.pick(&[1, 2, 7]);
        let weights = self.fresh(&[&[filters, channels / groups], &window.size[..]].concat());
        let result = self.case.graph.conv(x, &weights, window, groups)?;
        self.divide(&result, (weights.view.len() / filters).isqrt())
    }

    fn move_elements(&mut self, x: &Operand) -> Built {
        let axis = self.below(x.rank());
        let (extent, mut shape) = (x.shape()[axis], Shape::from_slice(x.shape()));
        shape[axis] = self.pick(&SIZES[..8]);
        match self.below(5) {
            0 => {
                let parts = [x.clone(), self.fresh(&shape)];
                self.case.graph.concat(&parts, axis)
            }
            1 => {
                let sums = self.case.graph.scan(x)?;
                self.divide(&sums, x.shape()[x.rank() - 1])
            }
            2 => {
                let (updates, indices) = (self.fresh(&shape), self.case.indices(&shape, extent));
                let mut base = View {
                    shape,
                    ..View::dense(x.shape())
                };
                let stride = std::mem::take(&mut base.strides[axis]);
                let combine = self.pick(&[None, Some(ReduceOp::Sum), Some(ReduceOp::Max)]);
                let indexed = [(indices, placewise_program::graph::IndexedAxis { extent, stride })];
                self.case.graph.scatter(x, &updates, base, &indexed, combine)
            }
            _ => {
                let indices = self
                    .case
                    .indices(&[2, shape[axis]][usize::from(x.rank() > 2)..], extent);
                self.case.graph.take(x, axis, &indices)
            }
        }
    }

    /// A new operand that broadcasts to `x`.
    fn partner(&mut self, x: &Operand) -> Operand {
        let kept = &x.shape()[self.below(x.rank() + 1)..];
        let shape: Shape = kept
            .iter()
            .map(|&size| if self.chance(4) { 1 } else { size })
            .collect();
        self.fresh(&shape)
    }

    fn fresh(&mut self, shape: &[usize]) -> Operand {
        if self.chance(2) {
            self.case.input(self.dtype, shape)
        } else {
            self.case.weight(self.dtype, shape)
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn below(&mut self, bound: usize) -> usize {
        self.case.rng.usize(..bound)
    }

    fn chance(&mut self, one_in: usize) -> bool {
        self.below(one_in) == 0
    }
}
