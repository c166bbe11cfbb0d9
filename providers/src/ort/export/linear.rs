//! Matmuls, convolution and pooling.

use placewise_program::graph::{Operand, ReduceOp, Window};
use placewise_program::tensor::{DType, Scalar, Shape, broadcast_shapes};

use super::Exporter;
use super::model::{Attribute, Attributes, Stretch, Term};

/// A window as ONNX states it: by its padding on both sides, from which the result's size follows.
struct Padded {
    before: Shape,
    after: Shape,
    /// At least the window's own.
    output: Shape,
}

impl Padded {
    fn of(window: &Window, space: &[usize]) -> Self {
        let mut padded = Self {
            before: window.pads_before.clone(),
            after: Shape::new(),
            output: Shape::new(),
        };
        for (axis, &size) in space.iter().enumerate() {
            let (before, stride) = (window.pads_before[axis], window.strides[axis]);
            let extent = (window.size[axis] - 1) * window.dilations[axis] + 1;
            let least = ((window.output[axis] - 1) * stride + extent).saturating_sub(before + size);
            let output = |after: usize| (before + size + after - extent) / stride + 1;
            // Libraries are at their fastest with even padding.
            let after = if least < before && output(before) == output(least) {
                before
            } else {
                least
            };
            padded.after.push(after);
            padded.output.push(output(after));
        }
        padded
    }

    fn attributes(&self, window: &Window) -> Attributes {
        vec![
            ("kernel_shape", Attribute::sizes(&window.size)),
            ("strides", Attribute::sizes(&window.strides)),
            ("dilations", Attribute::sizes(&window.dilations)),
            (
                "pads",
                Attribute::sizes(&[&self.before[..], &self.after].concat()),
            ),
        ]
    }
}

/// ONNX Runtime pools over three axes at most, with padding narrower than the window.
pub(super) fn can_pool(window: &Window, space: &[usize]) -> bool {
    let padded = Padded::of(window, space);
    let mut pads = padded
        .before
        .iter()
        .chain(&padded.after)
        .zip(window.size.iter().cycle());
    space.len() <= 3 && pads.all(|(pad, size)| pad < size)
}

impl Exporter<'_> {
    pub(super) fn matmul(&mut self, left: &Operand, right: &Operand, dtype: DType) -> Term {
        let (a, b) = (self.matrices(left), self.matrices(right));
        let batch = left.rank() - 2;
        let mut shape =
            broadcast_shapes(&a.shape[..batch], &b.shape[..batch]).expect("the batches are equal");
        shape.extend([a.shape[batch], b.shape[batch + 1]]);
        if left.dtype.size() == 1 {
            let ((a, a_zero), (b, b_zero)) = (self.unsigned_bytes(&a), self.unsigned_bytes(&b));
            return self.model.add(
                "MatMulInteger",
                &[&a, &b, &a_zero, &b_zero],
                Vec::new(),
                (dtype, &shape),
            );
        }
        let (a, b) = (self.model.carried(&a), self.model.carried(&b));
        let product = self.model.add("MatMul", &[&a, &b], Vec::new(), (a.dtype, &shape));
        self.model.convert(&product, dtype)
    }

    /// Only the batch axes are left to broadcast.
    fn matrices(&mut self, operand: &Operand) -> Term {
        let distinct = self.read_distinct(operand);
        let batch = operand.rank() - 2;
        self.model.expand(
            &distinct,
            &[&distinct.shape[..batch], &operand.shape()[batch..]].concat(),
        )
    }

    /// With its zero point. Without VNNI, ONNX Runtime's products of signed bytes saturate.
    fn unsigned_bytes(&mut self, x: &Term) -> (Term, Term) {
        if x.dtype == DType::U8 {
            return (x.clone(), self.model.scalar(Scalar::of(0u8)));
        }
        let wide = self.model.carried(x);
        let raised = self.model.with_number("Add", &wide, 128.0);
        (
            self.model.convert(&raised, DType::U8),
            self.model.scalar(Scalar::of(128u8)),
        )
    }

    pub(super) fn conv(
        &mut self,
        input: &Operand,
        weights: &Operand,
        window: &Window,
        groups: usize,
    ) -> Term {
        let (x, weights) = (self.read(input), self.read(weights));
        let padded = Padded::of(window, &x.shape[2..]);
        let mut attributes = padded.attributes(window);
        attributes.push(("group", Attribute::Int(groups as i64)));
        let shape = [&[x.shape[0], weights.shape[0]], &padded.output[..]].concat();
        let result = self
            .model
            .add("Conv", &[&x, &weights], attributes, (x.dtype, &shape));
        self.cropped(&result, window)
    }

    pub(super) fn pool(&mut self, op: ReduceOp, input: &Operand, window: &Window) -> Term {
        let x = self.read(input);
        let padded = Padded::of(window, &x.shape[2..]);
        let mut attributes = padded.attributes(window);
        let shape = [&x.shape[..2], &padded.output[..]].concat();
        let result = if op == ReduceOp::Max {
            self.model.add("MaxPool", &[&x], attributes, (x.dtype, &shape))
        } else {
            attributes.push(("count_include_pad", Attribute::Int(1)));
            let mean = self
                .model
                .add("AveragePool", &[&x], attributes, (x.dtype, &shape));
            self.model
                .with_number("Mul", &mean, window.size.iter().product::<usize>() as f64)
        };
        self.cropped(&result, window)
    }

    fn cropped(&mut self, result: &Term, window: &Window) -> Term {
        let counts = result.shape[..2].iter().chain(&window.output);
        self.model.slice(
            result,
            &counts
                .map(|&count| Stretch {
                    start: 0,
                    count,
                    step: 1,
                })
                .collect::<Vec<_>>(),
        )
    }
}
