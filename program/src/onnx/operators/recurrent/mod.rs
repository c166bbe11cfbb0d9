//! Recurrent layers. A long sequence is a loop over blocks of steps, whose body is planned once.
//!
//! One matmul projects the inputs of all a block's steps. The two directions of a layer take each step together.

mod cell;

use std::sync::Arc;

use smallvec::smallvec;

use super::activations::{Activation, named};
use super::shapes::sizes;
use super::{Attributes, Defined, Definition, Family, Parsed, Refusal};
use crate::graph::Operand;
use crate::lower::{self, Begun, Context, Lowered, Memo, Outputs, Quantized, Staged, invalid};
use crate::source::Program;
use crate::tensor::{DType, Scalar, Tensor, View};
use cell::{Cell, Weights};

pub(super) const FAMILY: Family = Family {
    name: "Recurrent layers",
    primitives: &["matmul", "map", "gather", "concat"],
    rows: &[
        ("RNN", 7, |node| define(Layer::read(node, Cell::Plain)?)),
        ("GRU", 7, |node| {
            let resets_last = node.flag("linear_before_reset", false);
            define(Layer::read(node, Cell::Gru { resets_last })?)
        }),
        ("LSTM", 7, |node| define(Layer::lstm(node)?)),
        ("com.microsoft.DynamicQuantizeLSTM", 0, |node| {
            define(Layer {
                expanded: Some(Default::default()),
                ..Layer::lstm(node)?
            })
        }),
    ],
};

/// The steps in one trip of the loop. More would cost memory and planning, and fewer would cost a GPU a wait for each.
const BLOCK: usize = 64;

const BIASES: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;
const FIRST_SCALE: usize = 8;

#[derive(Clone)]
struct Layer {
    cell: Cell,
    /// For each direction, whether it runs backwards.
    directions: &'static [bool],
    /// Those of each direction in turn.
    activations: Vec<Activation>,
    clip: Option<f64>,
    is_batch_first: bool,
    /// For quantised weights, what keeps each of the two as floats.
    expanded: Option<[Arc<Memo>; 2]>,
}

/// What every step reads.
struct Sequence {
    /// `[steps, batch, width]`.
    x: Operand,
    /// `[batch]`, unless every entry takes all the steps.
    lengths: Option<Operand>,
    weights: Weights,
}

/// What some steps give.
struct Run {
    /// `[steps, directions, batch, hidden]`, in the order in which the steps were taken.
    shown: Operand,
    /// Each is `[directions, batch, hidden]`.
    states: Vec<Operand>,
}

/// How a loop's body comes by a value from outside. A weight stays a constant there, so that it can be packed.
enum Captured {
    Constant(Tensor, View),
    Input(usize),
}

fn define<'a>(layer: Layer) -> Defined<'a> {
    Ok(Definition::Staged(Arc::new(layer)))
}

fn activations(node: &Attributes<'_>, defaults: &[&str], directions: usize) -> Parsed<Vec<Activation>> {
    let count = defaults.len() * directions;
    let names: Vec<String> = match node.get("activations").filter(|listed| !listed.texts.is_empty()) {
        Some(listed) => listed
            .texts
            .iter()
            .take(count)
            .map(|name| String::from_utf8_lossy(name).into())
            .collect(),
        None => defaults
            .iter()
            .cycle()
            .take(count)
            .map(|&name| name.into())
            .collect(),
    };
    if names.len() != count {
        return Err(Refusal::invalid(format!("it needs {count} activations")));
    }
    let [mut alphas, mut betas] =
        ["activation_alpha", "activation_beta"].map(|name| node.floats(name).unwrap_or_default().into_iter());
    names
        .iter()
        .map(|name| named(name, &mut alphas, &mut betas))
        .collect()
}

impl Layer {
    fn read(node: &Attributes<'_>, cell: Cell) -> Parsed<Self> {
        node.ignore(&["hidden_size"]);
        let choices: [(_, &[bool]); 3] = [
            ("forward", &[false]),
            ("reverse", &[true]),
            ("bidirectional", &[false, true]),
        ];
        let directions = node.choice("direction", &choices)?;
        Ok(Self {
            cell,
            directions,
            activations: activations(node, cell.default_activations(), directions.len())?,
            clip: node.optional_float("clip"),
            is_batch_first: node.flag("layout", false),
            expanded: None,
        })
    }

    fn lstm(node: &Attributes<'_>) -> Parsed<Self> {
        Self::read(
            node,
            Cell::Lstm {
                couples_gates: node.flag("input_forget", false),
            },
        )
    }

    /// The input or a first state, with its batch as the second of three axes.
    fn time_major(&self, cx: &Context<'_>, x: &Operand) -> Lowered {
        cx.permute(
            &cx.widened(x)?,
            if self.is_batch_first {
                &[1, 0, 2]
            } else {
                &[0, 1, 2]
            },
        )
    }

    fn sequence(&self, cx: &Context<'_>) -> Lowered<Sequence> {
        let x = self.time_major(cx, cx.input(0)?)?;
        let widened = |index| cx.optional(index).map(|given| cx.widened(given)).transpose();
        let weights = Weights {
            input: self.matrix(cx, 0)?,
            recurrence: self.matrix(cx, 1)?,
            biases: widened(BIASES)?,
            peepholes: widened(PEEPHOLES)?,
        };
        let lengths = cx
            .optional(LENGTHS)
            .filter(|lengths| !cx.is_all(lengths, x.shape()[0] as f64))
            .cloned();
        Ok(Sequence { x, lengths, weights })
    }

    /// The input's weights or the state's, as `[directions, width, gates × hidden]`.
    fn matrix(&self, cx: &Context<'_>, which: usize) -> Lowered {
        let stored = cx.input(1 + which)?;
        if sizes::<3>(stored)?[0] != self.directions.len() {
            invalid!(
                "weights of shape {:?} do not have {} directions",
                stored.shape(),
                self.directions.len()
            );
        }
        let Some(memos) = &self.expanded else {
            return cx.transpose(&cx.widened(stored)?);
        };
        let by_column = |index| {
            let (parameter, directions) = (cx.input(FIRST_SCALE + 2 * which + index)?, self.directions.len());
            cx.reshape(parameter, &[directions, 1, parameter.view.len() / directions])
        };
        let quantized = Quantized::new(stored.clone(), by_column(0)?, Some(by_column(1)?));
        cx.dequantize(&Quantized {
            memo: Some(memos[which].clone()),
            ..quantized
        })
    }

    fn first_states(&self, cx: &Context<'_>, sequence: &Sequence) -> Lowered<Vec<Operand>> {
        let shape = [
            self.directions.len(),
            sequence.x.shape()[1],
            sequence.weights.hidden(),
        ];
        let first = |state| match cx.optional(FIRST_STATE + state) {
            Some(given) => cx.broadcast(&self.time_major(cx, given)?, &shape),
            None => cx.filled(Scalar::from_i128(sequence.x.dtype, 0), &shape),
        };
        (0..self.cell.state_count()).map(first).collect()
    }

    /// Takes `count` steps, of which `first` is the number of the first, an `I64`.
    fn run(
        &self,
        cx: &Context<'_>,
        sequence: &Sequence,
        first: &Operand,
        count: usize,
        mut states: Vec<Operand>,
    ) -> Lowered<Run> {
        let [steps, batch, width] = sizes(&sequence.x)?;
        let (directions, hidden) = (self.directions.len(), sequence.weights.hidden());
        let forwards = cx.add(&cx.positions(count)?, first)?;
        let backwards = cx.sub(&cx.sized(DType::I64, steps as f64 - 1.0), &forwards)?;
        let times: Vec<_> = self
            .directions
            .iter()
            .map(|&is_reversed| cx.unsqueeze(if is_reversed { &backwards } else { &forwards }, 0))
            .collect();
        let times = cx.concat(&times, 0)?;
        let rows = cx.reshape(
            &cx.index(&sequence.x, 0, &times)?,
            &[directions, count * batch, width],
        )?;
        let (stepper, projected) = cell::Stepper::new(cx, self, &sequence.weights, &rows)?;
        let projected = cx.reshape(&projected, &[directions, count, batch, projected.shape()[2]])?;
        let mut shown = vec![cx.filled(Scalar::from_i128(rows.dtype, 0), &[0, directions, batch, hidden])?];
        for step in 0..count {
            let next = stepper.step(&cx.pick(&projected, 1, step)?, &states)?;
            let Some(lengths) = &sequence.lengths else {
                shown.push(cx.unsqueeze(&next[0], 0));
                states = next;
                continue;
            };
            let time = cx.along(&cx.pick(&times, 1, step)?, 0, 3)?;
            let is_running = cx.less(&cx.cast(&time, lengths.dtype)?, &cx.along(lengths, 1, 3)?)?;
            shown.push(cx.unsqueeze(&cx.choose(&is_running, &next[0], 0.0)?, 0));
            for (state, next) in states.iter_mut().zip(&next) {
                *state = cx.select(&is_running, next, state)?;
            }
        }
        Ok(Run {
            shown: cx.concat(&shown, 0)?,
            states,
        })
    }

    /// Takes the steps that are left after `earlier`, and gives the operator's outputs.
    fn finish(
        &self,
        cx: &Context<'_>,
        sequence: &Sequence,
        earlier: Option<Operand>,
        states: Vec<Operand>,
    ) -> Lowered<Outputs> {
        let taken = earlier.as_ref().map_or(0, |shown| shown.shape()[0]);
        let last = self.run(
            cx,
            sequence,
            &cx.sized(DType::I64, taken as f64),
            sequence.x.shape()[0] - taken,
            states,
        )?;
        let blocks: Vec<_> = earlier.into_iter().chain([last.shown]).collect();
        let mut shown = cx.concat(&blocks, 0)?;
        if self.directions.contains(&true) {
            let mut in_time = Vec::new();
            for (direction, &is_reversed) in self.directions.iter().enumerate() {
                let own = cx.narrow(&shown, 1, direction, 1)?;
                in_time.push(if is_reversed { cx.flip(&own, 0) } else { own });
            }
            shown = cx.concat(&in_time, 1)?;
        }
        let output = |result: Operand| {
            let result = cx.cast(&result, cx.input(0)?.dtype)?;
            Ok(if self.is_batch_first {
                cx.move_axis(&result, result.rank() - 2, 0)
            } else {
                result
            })
        };
        std::iter::once(shown).chain(last.states).map(output).collect()
    }

    /// The loop that takes all the whole blocks.
    fn blocks(&self, cx: &Context<'_>, sequence: &Sequence, carried: Vec<Operand>) -> Begun {
        // A body is given the trip's number and the condition first.
        let first_captured = 2 + carried.len();
        let mut captured = Vec::new();
        let mut capture = |operand: &Operand| match cx.buffer_of(operand) {
            Some(tensor) => Captured::Constant(tensor, operand.view.clone()),
            None => {
                captured.push(operand.clone());
                Captured::Input(first_captured + captured.len() - 1)
            }
        };
        let (x, lengths) = (capture(&sequence.x), sequence.lengths.as_ref().map(&mut capture));
        let weights = sequence
            .weights
            .try_map(|weight| Ok::<_, std::convert::Infallible>(capture(weight)));
        let (Ok(weights), layer) = (weights, self.clone());
        let block = lower::several(move |cx| {
            let sequence = Sequence {
                x: x.operand(cx)?,
                lengths: lengths.as_ref().map(|lengths| lengths.operand(cx)).transpose()?,
                weights: weights.try_map(|weight| weight.operand(cx))?,
            };
            let states = cx.all_inputs()?[2..first_captured].to_vec();
            let run = layer.run(cx, &sequence, &cx.mul(cx.input(0)?, BLOCK as f64)?, BLOCK, states)?;
            let mut outputs: Outputs = smallvec![cx.input(1)?.clone()];
            outputs.extend(run.states.into_iter().chain([run.shown]));
            Ok(outputs)
        });
        Begun::Loop {
            body: Program::of_one_step(
                cx.operator(),
                first_captured + captured.len(),
                carried.len() + 2,
                block,
            ),
            trips: sequence.x.shape()[0] / BLOCK,
            carried,
            captured,
        }
    }
}

impl Staged for Layer {
    fn begin(&self, cx: &Context<'_>) -> Lowered<Begun> {
        let sequence = self.sequence(cx)?;
        let states = self.first_states(cx, &sequence)?;
        if sequence.x.shape()[0] < 2 * BLOCK || cx.is_differentiated {
            return self.finish(cx, &sequence, None, states).map(Begun::Done);
        }
        Ok(self.blocks(cx, &sequence, states))
    }

    fn resume(&self, cx: &Context<'_>, returned: &[Operand]) -> Lowered<Outputs> {
        let (states, stacked) = returned.split_at(self.cell.state_count());
        let [trips, steps, directions, batch, hidden] = sizes(&stacked[0])?;
        let earlier = cx.reshape(&stacked[0], &[trips * steps, directions, batch, hidden])?;
        self.finish(cx, &self.sequence(cx)?, Some(earlier), states.to_vec())
    }
}

impl Captured {
    fn operand(&self, cx: &Context<'_>) -> Lowered {
        match self {
            Self::Constant(tensor, view) => Ok(cx.constant(tensor.clone()).with_view(view.clone())),
            Self::Input(index) => cx.input(*index).cloned(),
        }
    }
}
