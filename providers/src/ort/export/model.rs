//! An ONNX model under construction, with every shape known.

use placewise_program::tensor::{DType, Scalar, Shape, Tensor, broadcast_shapes};

/// A tensor of the model.
#[derive(Clone, Debug)]
pub struct Term {
    pub id: u32,
    pub dtype: DType,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Text(&'static str),
}

pub type Attributes = Vec<(&'static str, Attribute)>;

#[derive(Debug)]
pub struct Operator {
    pub name: &'static str,
    pub inputs: Vec<u32>,
    pub outputs: Vec<u32>,
    pub attributes: Attributes,
}

/// The positions that a `Slice` keeps of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub start: usize,
    pub count: usize,
    pub step: isize,
}

/// Operators may be added freely: those that no output needs are left out when it is encoded.
#[derive(Debug, Default)]
pub struct Model {
    pub operators: Vec<Operator>,
    pub inputs: Vec<Term>,
    pub outputs: Vec<Term>,
    /// Written into the model.
    pub literals: Vec<(Term, Tensor)>,
    /// Only named by the model, and lent to the session.
    pub weights: Vec<(Term, Tensor)>,
    pub terms: u32,
}

impl Term {
    pub fn name(&self) -> String {
        name_of(self.id)
    }
}

pub fn name_of(id: u32) -> String {
    format!("t{id}")
}

pub fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

/// OpenVINO declines most work on scalars, so only literals have no axes.
pub fn with_an_axis(shape: &[usize]) -> &[usize] {
    if shape.is_empty() { &[1] } else { shape }
}

impl Attribute {
    pub fn sizes(sizes: &[usize]) -> Self {
        Self::Ints(signed(sizes))
    }
}

impl Model {
    pub fn term(&mut self, dtype: DType, shape: &[usize]) -> Term {
        self.terms += 1;
        Term {
            id: self.terms - 1,
            dtype,
            shape: Shape::from_slice(shape),
        }
    }

    pub fn literal(&mut self, tensor: Tensor, shape: &[usize]) -> Term {
        let term = self.term(tensor.dtype(), shape);
        self.literals.push((term.clone(), tensor));
        term
    }

    pub fn scalar(&mut self, value: Scalar) -> Term {
        self.literal(Tensor::from_scalar(value), &[])
    }

    /// A scalar of the type that `like` has.
    pub fn number(&mut self, like: &Term, value: f64) -> Term {
        self.scalar(Scalar::from_f64(like.dtype, value))
    }

    pub fn integers(&mut self, values: &[i64]) -> Term {
        self.literal(Tensor::from_slice(&[values.len()], values), &[values.len()])
    }

    /// Adds an operator with one result, of this type and shape.
    pub fn add(
        &mut self,
        name: &'static str,
        inputs: &[&Term],
        attributes: Attributes,
        (dtype, shape): (DType, &[usize]),
    ) -> Term {
        let result = self.term(dtype, shape);
        let inputs = inputs.iter().map(|input| input.id).collect();
        self.operators.push(Operator {
            name,
            inputs,
            outputs: vec![result.id],
            attributes,
        });
        result
    }

    /// An operator that broadcasts its inputs, and whose result has the last one's type.
    pub fn map(&mut self, name: &'static str, inputs: &[&Term]) -> Term {
        self.add(
            name,
            inputs,
            Vec::new(),
            (inputs[inputs.len() - 1].dtype, &common_shape(inputs)),
        )
    }

    /// An operator that broadcasts its inputs, and gives `Bool`.
    pub fn test(&mut self, name: &'static str, inputs: &[&Term]) -> Term {
        self.add(name, inputs, Vec::new(), (DType::Bool, &common_shape(inputs)))
    }

    /// ONNX's own `Cast`, which leaves a float that does not fit an integer undefined.
    pub fn convert(&mut self, x: &Term, dtype: DType) -> Term {
        if x.dtype == dtype {
            return x.clone();
        }
        let to = Attribute::Int(super::encode::element_type(dtype) as i64);
        self.add("Cast", &[x], vec![("to", to)], (dtype, &x.shape))
    }

    pub fn reshape(&mut self, x: &Term, shape: &[usize]) -> Term {
        self.resize("Reshape", x, shape)
    }

    pub fn expand(&mut self, x: &Term, shape: &[usize]) -> Term {
        let only_adds_axes = x.shape.iter().product::<usize>() == shape.iter().product::<usize>();
        self.resize(if only_adds_axes { "Reshape" } else { "Expand" }, x, shape)
    }

    fn resize(&mut self, name: &'static str, x: &Term, shape: &[usize]) -> Term {
        let shape = with_an_axis(shape);
        if x.shape[..] == *shape {
            return x.clone();
        }
        let sizes = self.integers(&signed(shape));
        self.add(name, &[x, &sizes], Vec::new(), (x.dtype, shape))
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: &Term, order: &[usize]) -> Term {
        if order.is_sorted() {
            return x.clone();
        }
        let shape: Shape = order.iter().map(|&axis| x.shape[axis]).collect();
        self.add(
            "Transpose",
            &[x],
            vec![("perm", Attribute::sizes(order))],
            (x.dtype, &shape),
        )
    }

    /// Keeps one stretch of each axis.
    pub fn slice(&mut self, x: &Term, stretches: &[Stretch]) -> Term {
        let mut lists: [Vec<i64>; 4] = Default::default();
        for (axis, &Stretch { start, count, step }) in stretches.iter().enumerate() {
            if (count, step) != (x.shape[axis], 1) {
                let end = start as i64 + (count as i64 - 1) * step as i64 + step.signum() as i64;
                // To ONNX an end of -1 is the last position, not the one before the first.
                let end = if end < 0 { i64::from(i32::MIN) } else { end };
                let entries = [start as i64, end, axis as i64, step as i64];
                lists
                    .iter_mut()
                    .zip(entries)
                    .for_each(|(list, entry)| list.push(entry));
            }
        }
        if lists[0].is_empty() {
            return x.clone();
        }
        let [starts, ends, axes, steps] = lists.map(|list| self.integers(&list));
        let shape: Shape = stretches.iter().map(|stretch| stretch.count).collect();
        self.add(
            "Slice",
            &[x, &starts, &ends, &axes, &steps],
            Vec::new(),
            (x.dtype, &shape),
        )
    }

    /// Makes `x` an output, under a name of its own. The optimiser takes the `Identity` out again.
    pub fn output(&mut self, x: &Term) {
        let output = self.map("Identity", &[x]);
        self.outputs.push(output);
    }
}

fn common_shape(inputs: &[&Term]) -> Shape {
    inputs.iter().fold(Shape::new(), |shape, input| {
        broadcast_shapes(&shape, &input.shape).expect("the operands of one primitive broadcast")
    })
}
