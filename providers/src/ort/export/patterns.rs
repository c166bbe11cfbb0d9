//! Groups of primitives that optimisers know as one operator, and fuse only in that form.

use placewise_program::graph::{BinaryOp, MapOp, Node, Operand, Primitive, ReduceOp, UnaryOp};
use placewise_program::tensor::DType;

use super::Exporter;
use super::model::{Attribute, Term};
use super::views::without_repeats;

/// The most maps between a product and its activation: a bias, a normalisation, a residual and one bound.
const LONGEST_EPILOGUE: usize = 7;

impl<'a> Exporter<'a> {
    /// The one operator that gives this node's result, if there is one.
    pub(super) fn pattern(&mut self, node: &'a Node) -> Option<Term> {
        let (Primitive::Map(MapOp::Binary(op)), [left, right]) = (&node.primitive, &node.operands[..]) else {
            return None;
        };
        match op {
            _ if left.dtype != DType::F32 => None,
            BinaryOp::Div => self.softmax(left, right).or_else(|| self.mean(left, right)),
            BinaryOp::Min | BinaryOp::Max => self
                .bound(*op, left, right)
                .or_else(|| self.bound(*op, right, left)),
            BinaryOp::Mul if left == right => {
                let x = self.read_to_broadcast(left);
                Some(self.model.with_number("Pow", &x, 2.0))
            }
            BinaryOp::Mul => self
                .softmax_by_reciprocal(left, right)
                .or_else(|| self.gelu(left, right)),
            _ => None,
        }
    }

    fn bound(&mut self, op: BinaryOp, x: &Operand, limit: &Operand) -> Option<Term> {
        let limit = self.number_in(limit).filter(|limit| limit.is_finite())?;
        // Other execution providers may lose a NaN here, which is the price of fusing an activation.
        if !self.target.has_every_type() && !self.follows_product(x, LONGEST_EPILOGUE) {
            return None;
        }
        let x = self.read_to_broadcast(x);
        if op == BinaryOp::Max && limit == 0.0 {
            return Some(self.model.map("Relu", &[&x]));
        }
        // A bound that is left out is the greatest finite number, which would clip infinity.
        let range = if op == BinaryOp::Max {
            [limit, f64::INFINITY]
        } else {
            [f64::NEG_INFINITY, limit]
        };
        let [low, high] = range.map(|bound| self.model.number(&x, bound));
        Some(self.model.map("Clip", &[&x, &low, &high]))
    }

    fn follows_product(&self, x: &Operand, maps: usize) -> bool {
        self.maker_of(x).is_some_and(|node| match node.primitive {
            Primitive::MatMul | Primitive::Conv { .. } => true,
            Primitive::Map(_) if maps > 0 => node
                .operands
                .iter()
                .any(|operand| self.follows_product(operand, maps - 1)),
            _ => false,
        })
    }

    fn mean(&mut self, sum: &Operand, count: &Operand) -> Option<Term> {
        let node = self.maker_of(sum)?;
        let Primitive::Reduce {
            op: ReduceOp::Sum,
            axes,
        } = node.primitive
        else {
            return None;
        };
        let terms = node.operands[0].view.len() / self.graph[node.result()].len();
        (self.number_in(count)? == terms as f64).then(|| {
            let mean = self.sum_floats("ReduceMean", &node.operands[0], axes);
            self.model.reshape(&mean, &without_repeats(&sum.view).shape)
        })
    }

    /// `exp(x - max(x)) / sum(exp(x - max(x)))` along the last axis.
    fn softmax(&mut self, powers: &Operand, total: &Operand) -> Option<Term> {
        let [lowered] = self.arguments_of(powers, MapOp::Unary(UnaryOp::Exp))? else {
            return None;
        };
        let [x, highest] = self.arguments_of(lowered, MapOp::Binary(BinaryOp::Sub))? else {
            return None;
        };
        let fits =
            self.is_over_rows(total, ReduceOp::Sum, powers) && self.is_over_rows(highest, ReduceOp::Max, x);
        fits.then(|| {
            let x = self.read(x);
            self.model.add(
                "Softmax",
                &[&x],
                vec![("axis", Attribute::Int(-1))],
                (x.dtype, &x.shape),
            )
        })
    }

    fn softmax_by_reciprocal(&mut self, powers: &Operand, reciprocal: &Operand) -> Option<Term> {
        let node = self
            .maker_of(reciprocal)
            .filter(|node| node.primitive == Primitive::Map(MapOp::Binary(BinaryOp::Div)))?;
        let [one, total] = &node.operands[..] else {
            return None;
        };
        let is_in_order = without_repeats(&total.view).is_whole(self.graph[node.result()].len());
        if self.number_in(one)? != 1.0
            || !is_in_order
            || self.graph[total.value].len() != self.graph[reciprocal.value].len()
        {
            return None;
        }
        self.softmax(powers, &total.with_view(reciprocal.view.clone()))
    }

    /// `factor × (erf(c x) + 1)`, where the factor is `x` or a multiple of it. It brings `x`'s NaN with it, so the
    /// `Erf` can stand bare, as the fusion of a GELU wants it.
    fn gelu(&mut self, factor: &Operand, sum: &Operand) -> Option<Term> {
        let [erf, one] = self.arguments_of(sum, MapOp::Binary(BinaryOp::Add))? else {
            return None;
        };
        let [scaled] = self.arguments_of(erf, MapOp::Unary(UnaryOp::Erf))? else {
            return None;
        };
        let x = self.unscaled(scaled)?;
        if self.number_in(one)? != 1.0 || factor != x && self.unscaled(factor)? != x {
            return None;
        }
        let (factor, scaled) = (self.read_to_broadcast(factor), self.read_to_broadcast(scaled));
        let erf = self.model.map("Erf", &[&scaled]);
        let sum = self.model.with_number("Add", &erf, 1.0);
        Some(self.model.map("Mul", &[&factor, &sum]))
    }

    /// The `x` of `x × c` or `x / c`, for a finite `c` other than 0.
    fn unscaled(&self, scaled: &Operand) -> Option<&'a Operand> {
        let arguments = |op| self.arguments_of(scaled, MapOp::Binary(op));
        let [x, scale] = arguments(BinaryOp::Mul).or_else(|| arguments(BinaryOp::Div))? else {
            return None;
        };
        self.number_in(scale)?.is_normal().then_some(x)
    }

    /// Whether `reduced` repeats, along each row of `x`, that row's reduction.
    fn is_over_rows(&self, reduced: &Operand, op: ReduceOp, x: &Operand) -> bool {
        let Some(node) = self.maker_of(reduced) else {
            return false;
        };
        let rows = without_repeats(&reduced.view).shape;
        node.primitive == Primitive::Reduce { op, axes: 1 }
            && node.operands[0] == *x
            && rows.split_last() == Some((&1, &x.shape()[..x.rank() - 1]))
    }

    /// The operands of the map that made what `operand` sees, element for element.
    fn arguments_of(&self, operand: &Operand, op: MapOp) -> Option<&'a [Operand]> {
        let node = self
            .maker_of(operand)
            .filter(|node| node.primitive == Primitive::Map(op))?;
        (self.graph[node.result()].shape[..] == *operand.shape()).then_some(&node.operands[..])
    }

    /// The region's node whose whole result an operand sees, in order, perhaps with repeats.
    fn maker_of(&self, operand: &Operand) -> Option<&'a Node> {
        let value = &self.graph[operand.value];
        let node = value.producer().filter(|node| self.written.contains(node))?;
        without_repeats(&operand.view)
            .is_whole(value.len())
            .then(|| &self.graph[node])
    }

    /// The number that an operand sees everywhere.
    fn number_in(&self, operand: &Operand) -> Option<f64> {
        let tensor = self.graph[operand.value]
            .constant()
            .filter(|_| operand.view.distinct_len() == 1)?;
        Some(tensor.get(operand.view.offset).to_f64())
    }
}
