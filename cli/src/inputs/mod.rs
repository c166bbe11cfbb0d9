//! Matching arrays from files, or random ones, to a model's inputs.

mod given;
mod sizes;
mod state;

use placewise::{Call, DType, Input, Port, Program, Tensor, TensorView};

use crate::arguments::InputArguments;
use crate::arrays::Array;
use crate::failure::{Failure, Result};
use crate::{terminal, text};
pub use given::with_given_defaults;
use sizes::Sizes;

/// Whether the inputs' values will be computed on.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Running,
    Planning,
}

/// A value for each of the model's inputs, in its order.
pub struct Inputs(Vec<Value>);

enum Value {
    Array(Array),
    Placeholder(DType, Vec<usize>),
    /// With the position of the output that is its next value.
    State(Tensor, usize),
}

impl Inputs {
    pub fn gather(program: &Program, arguments: &InputArguments, purpose: Purpose) -> Result<Self> {
        let (ports, successors) = (
            &program.inputs()[..],
            state::successors(program, &arguments.state)?,
        );
        let given = given::read(ports, arguments)?;
        let sizes = Sizes::new(ports, &given, &arguments.dim)?;
        let (mut values, mut notes, mut drawn) = (Vec::new(), Vec::new(), Vec::new());
        for (seed, (port, array)) in (0..).zip(ports.iter().zip(given)) {
            let at_port = |failure: Failure| failure.at(format!("input {}", text::quoted(port.name())));
            values.push(match array {
                Some(array) => Value::Array(with_type_of(port, array, &mut notes).map_err(at_port)?),
                None => {
                    let value = stand_in(port, sizes.shape_of(port)?, seed, purpose).map_err(at_port)?;
                    drawn.push(format!(
                        "{} {}",
                        text::clipped(port.name(), 40),
                        value.described()
                    ));
                    value
                }
            });
        }
        if !drawn.is_empty() && purpose == Purpose::Running {
            notes.push(format!("using seeded random inputs: {}", text::listed(drawn, 6)));
        }
        notes.iter().for_each(terminal::note);
        for (value, successor) in values.iter_mut().zip(successors) {
            if let Some(output) = successor {
                *value = Value::State(value.to_tensor()?, output);
            }
        }
        Ok(Self(values))
    }

    pub fn borrowed(&self) -> Result<Vec<Input<'_>>> {
        self.0.iter().map(Value::borrowed).collect()
    }

    pub fn has_state(&self) -> bool {
        self.0.iter().any(|value| matches!(value, Value::State(..)))
    }

    /// State stays as it is, so that every call is the same.
    pub fn given_to<'a>(&'a self, mut call: Call<'a>) -> Result<Call<'a>> {
        for (position, value) in self.0.iter().enumerate() {
            call = match value {
                Value::State(tensor, output) => call.next_state(position, *output, tensor),
                _ => call.input(position, value.borrowed()?),
            };
        }
        Ok(call)
    }
}

impl Value {
    fn borrowed(&self) -> Result<Input<'_>> {
        Ok(match self {
            Self::Array(array) => view_of(array)?.into(),
            Self::State(tensor, _) => tensor.into(),
            Self::Placeholder(dtype, shape) => Input::placeholder(*dtype, shape),
        })
    }

    fn to_tensor(&self) -> Result<Tensor> {
        Ok(match self {
            Self::Array(array) => view_of(array)?.to_tensor()?,
            Self::Placeholder(dtype, shape) => Tensor::zeros(*dtype, shape)?,
            Self::State(tensor, _) => tensor.view()?.to_tensor()?,
        })
    }

    fn described(&self) -> String {
        match self {
            Self::State(tensor, _) => text::array_type(tensor.dtype(), tensor.shape()),
            Self::Array(array) => text::array_type(array.view().dtype, array.view().shape),
            Self::Placeholder(dtype, shape) => text::array_type(*dtype, shape),
        }
    }
}

fn view_of(array: &Array) -> Result<TensorView<'_>> {
    let array = array.view();
    Ok(TensorView::from_bytes(array.dtype, array.bytes, array.shape)?)
}

fn with_type_of(port: &Port, array: Array, notes: &mut Vec<String>) -> Result<Array> {
    let found = array.view().dtype;
    let Some(wanted) = port.dtype().filter(|&wanted| wanted != found) else {
        return Ok(array);
    };
    notes.push(format!(
        "converted input {} from {found} to {wanted}",
        text::quoted(port.name())
    ));
    array.converted(wanted)
}

fn stand_in(port: &Port, shape: Vec<usize>, seed: u64, purpose: Purpose) -> Result<Value> {
    // A plan can depend on the values of a short list, such as a shape, and never on a large array's.
    const MOST_VALUES_PLANNED_ON: usize = 64;
    let dtype = port
        .dtype()
        .ok_or_else(|| Failure::refused("the model states no type for it: give it as a file"))?;
    let count = shape
        .iter()
        .fold(1usize, |count, &size| count.saturating_mul(size));
    if purpose == Purpose::Planning && count > MOST_VALUES_PLANNED_ON {
        return Ok(Value::Placeholder(dtype, shape));
    }
    Array::random(dtype, &shape, seed).map(Value::Array)
}
