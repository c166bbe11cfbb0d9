//! Recurrent layers, unrolled. The inputs of all steps are projected by one product.

use super::activations::{elu, hard_sigmoid, leaky_relu, softplus, softsign, thresholded_relu};
use super::shapes::sizes;
use super::{Attributes, Defined, Family, Parsed, Refusal, several};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, Outputs, invalid};
use crate::onnx::limits::LONGEST_SEQUENCE;
use crate::tensor::Scalar;

pub(super) const FAMILY: Family = Family {
    name: "Recurrent layers",
    primitives: &["matmul", "map", "concat"],
    rows: &[
        ("RNN", 7, |node| define(node, Cell::Plain, &["Tanh"])),
        ("GRU", 7, |node| {
            define(
                node,
                Cell::Gru {
                    resets_last: node.flag("linear_before_reset", false),
                },
                &["Sigmoid", "Tanh"],
            )
        }),
        ("LSTM", 7, |node| {
            define(
                node,
                Cell::Lstm {
                    couples_gates: node.flag("input_forget", false),
                },
                &["Sigmoid", "Tanh", "Tanh"],
            )
        }),
    ],
};

const BIASES: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { resets_last: bool },
    Lstm { couples_gates: bool },
}

type Formula = fn(&Context<'_>, &Operand, f64, f64) -> Lowered;

/// A formula with its alpha and beta.
#[derive(Clone, Copy)]
struct Activation(Formula, f64, f64);

struct Layer {
    cell: Cell,
    /// For each direction, whether it runs backwards.
    directions: &'static [bool],
    /// Those of each direction in turn.
    activations: Vec<Activation>,
    clip: Option<f64>,
    is_batch_first: bool,
}

/// One direction of a layer, with its weights.
struct Pass<'a, 'c> {
    cx: &'a Context<'c>,
    layer: &'a Layer,
    activations: &'a [Activation],
    hidden: usize,
    /// `[hidden, gates × hidden]`.
    recurrence: Operand,
    /// The part of the recurrence's bias that a GRU's reset gate scales.
    reset_bias: Option<Operand>,
    peepholes: Option<Operand>,
}

fn define<'a>(node: &Attributes<'a>, cell: Cell, defaults: &[&str]) -> Defined<'a> {
    node.ignore(&["hidden_size"]);
    let choices: [(_, &[bool]); 3] = [
        ("forward", &[false]),
        ("reverse", &[true]),
        ("bidirectional", &[false, true]),
    ];
    let directions = node.choice("direction", &choices)?;
    let activations = activations(node, defaults, directions.len())?;
    let layer = Layer {
        cell,
        directions,
        activations,
        clip: node.optional_float("clip"),
        is_batch_first: node.flag("layout", false),
    };
    several(move |cx| layer.lower(cx))
}

/// Each function that has an alpha or a beta takes the next one from its list.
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
    let activation = |name: &String| {
        let (formula, alpha, beta): (Formula, _, _) = match name.to_lowercase().as_str() {
            "relu" => (|cx, x, _, _| cx.max(x, 0.0), None, None),
            "tanh" => (|cx, x, _, _| cx.tanh(x), None, None),
            "sigmoid" => (|cx, x, _, _| cx.sigmoid(x), None, None),
            "softsign" => (|cx, x, _, _| softsign(cx, x), None, None),
            "softplus" => (|cx, x, _, _| softplus(cx, x), None, None),
            "leakyrelu" => (|cx, x, alpha, _| leaky_relu(cx, x, alpha), Some(0.01), None),
            "thresholdedrelu" => (|cx, x, alpha, _| thresholded_relu(cx, x, alpha), Some(1.0), None),
            "elu" => (|cx, x, alpha, _| elu(cx, x, alpha), Some(1.0), None),
            "hardsigmoid" => (hard_sigmoid, Some(0.2), Some(0.5)),
            "affine" => (
                |cx, x, alpha, beta| cx.add(&cx.mul(x, alpha)?, beta),
                Some(1.0),
                Some(0.0),
            ),
            "scaledtanh" => (
                |cx, x, alpha, beta| cx.mul(&cx.tanh(&cx.mul(x, beta)?)?, alpha),
                Some(1.0),
                Some(1.0),
            ),
            _ => return Err(Refusal::Form(format!("with the activation `{name}`"))),
        };
        let alpha = alpha.map_or(0.0, |default| alphas.next().unwrap_or(default));
        Ok(Activation(
            formula,
            alpha,
            beta.map_or(0.0, |default| betas.next().unwrap_or(default)),
        ))
    };
    names.iter().map(activation).collect()
}

impl Layer {
    fn lower(&self, cx: &Context<'_>) -> Lowered<Outputs> {
        let x = self.time_major(cx, cx.input(0)?)?;
        if x.shape()[0] > LONGEST_SEQUENCE {
            invalid!(
                "the sequence has {} steps, and the limit is {LONGEST_SEQUENCE}",
                x.shape()[0]
            );
        }
        let runs = (0..self.directions.len())
            .map(|direction| self.run(cx, &x, direction))
            .collect::<Lowered<Vec<_>>>()?;
        let joined = |output: usize| {
            // The sequence is `[steps, batch, hidden]`, and each last state is `[batch, hidden]`.
            let axis = usize::from(output == 0);
            let parts: Vec<_> = runs.iter().map(|run| cx.unsqueeze(&run[output], axis)).collect();
            let result = cx.cast(&cx.concat(&parts, axis)?, cx.input(0)?.dtype)?;
            Ok(if self.is_batch_first {
                cx.move_axis(&result, axis + 1, 0)
            } else {
                result
            })
        };
        (0..runs[0].len()).map(joined).collect()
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

    /// One direction's sequence, then its last states.
    fn run(&self, cx: &Context<'_>, x: &Operand, direction: usize) -> Lowered<Vec<Operand>> {
        let (pass, projected) = Pass::new(cx, self, x, direction)?;
        let ([steps, batch, _], zero) = (sizes(x)?, Scalar::from_i128(x.dtype, 0));
        let first_state = |state| match cx.optional(FIRST_STATE + state) {
            Some(given) => cx.broadcast(
                &cx.pick(&self.time_major(cx, given)?, 0, direction)?,
                &[batch, pass.hidden],
            ),
            None => cx.filled(zero, &[batch, pass.hidden]),
        };
        let state_count = if matches!(self.cell, Cell::Lstm { .. }) {
            2
        } else {
            1
        };
        let mut states = (0..state_count).map(first_state).collect::<Lowered<Vec<_>>>()?;
        let lengths = cx
            .optional(LENGTHS)
            .filter(|lengths| !cx.is_all(lengths, steps as f64));
        let mut sequence = vec![cx.filled(zero, &[0, batch, pass.hidden])?; steps.max(1)];
        for step in (0..steps).map(|step| {
            if self.directions[direction] {
                steps - 1 - step
            } else {
                step
            }
        }) {
            let mut next = pass.step(&cx.pick(&projected, 0, step)?, &states)?;
            let mut shown = next[0].clone();
            if let Some(lengths) = lengths {
                let is_running = cx.less(&cx.sized(lengths.dtype, step as f64), &cx.along(lengths, 0, 2)?)?;
                shown = cx.choose(&is_running, &shown, 0.0)?;
                next = next
                    .iter()
                    .zip(&states)
                    .map(|(new, old)| cx.select(&is_running, new, old))
                    .collect::<Lowered<_>>()?;
            }
            (sequence[step], states) = (cx.unsqueeze(&shown, 0), next);
        }
        states.insert(0, cx.concat(&sequence, 0)?);
        Ok(states)
    }
}

impl<'a, 'c> Pass<'a, 'c> {
    /// The pass, and every step's input times the weights, with the biases added.
    fn new(cx: &'a Context<'c>, layer: &'a Layer, x: &Operand, direction: usize) -> Lowered<(Self, Operand)> {
        let own = |weights: &Operand| cx.pick(&cx.widened(weights)?, 0, direction);
        let recurrence = cx.transpose(&own(cx.input(2)?)?)?;
        let [hidden, width] = sizes(&recurrence)?;
        let mut projected = cx.matmul(x, &cx.transpose(&own(cx.input(1)?)?)?)?;
        let mut reset_bias = None;
        if let Some(biases) = cx.optional(BIASES) {
            let biases = cx.reshape(&own(biases)?, &[2, width])?;
            let mut recurrent = cx.pick(&biases, 0, 1)?;
            if let Cell::Gru { resets_last: true } = layer.cell {
                reset_bias = Some(cx.narrow(&recurrent, 0, 2 * hidden, hidden)?);
                recurrent = cx.pad(
                    &cx.narrow(&recurrent, 0, 0, 2 * hidden)?,
                    0,
                    0,
                    hidden,
                    &cx.literal(x.dtype, 0.0),
                )?;
            }
            projected = cx.add(&projected, &cx.add(&cx.pick(&biases, 0, 0)?, &recurrent)?)?;
        }
        let each = layer.activations.len() / layer.directions.len();
        let activations = &layer.activations[direction * each..][..each];
        let peepholes = cx
            .optional(PEEPHOLES)
            .map(|peepholes| cx.reshape(&own(peepholes)?, &[3, hidden]))
            .transpose()?;
        let projected = cx.broadcast(&projected, &[x.shape()[0], x.shape()[1], width])?;
        Ok((
            Self {
                cx,
                layer,
                activations,
                hidden,
                recurrence,
                reset_bias,
                peepholes,
            },
            projected,
        ))
    }

    fn activate(&self, which: usize, x: &Operand) -> Lowered {
        let (cx, Activation(formula, alpha, beta)) = (self.cx, self.activations[which]);
        // An LSTM's third function is applied to its memory, which is not clipped.
        match self.layer.clip.filter(|_| which < 2) {
            Some(bound) => formula(cx, &cx.min(&cx.max(x, -bound)?, bound)?, alpha, beta),
            None => formula(cx, x, alpha, beta),
        }
    }

    /// The columns of `count` gates from the gate `first` on.
    fn gates(&self, x: &Operand, first: usize, count: usize) -> Lowered {
        self.cx.narrow(x, 1, first * self.hidden, count * self.hidden)
    }

    /// The state times the recurrence of some gates. A first state of zeros needs no product.
    fn recur(&self, state: &Operand, first: usize, count: usize) -> Lowered {
        let weights = self.gates(&self.recurrence, first, count)?;
        if self.cx.is_all(state, 0.0) {
            return self.cx.filled(
                Scalar::from_i128(state.dtype, 0),
                &[state.shape()[0], weights.shape()[1]],
            );
        }
        self.cx.matmul(state, &weights)
    }

    fn step(&self, input: &Operand, states: &[Operand]) -> Lowered<Vec<Operand>> {
        match self.layer.cell {
            Cell::Plain => {
                Ok(vec![self.activate(
                    0,
                    &self.cx.add(&self.recur(&states[0], 0, 1)?, input)?,
                )?])
            }
            Cell::Gru { resets_last } => Ok(vec![self.gru_step(input, &states[0], resets_last)?]),
            Cell::Lstm { couples_gates } => self.lstm_step(input, &states[0], &states[1], couples_gates),
        }
    }

    fn gru_step(&self, input: &Operand, state: &Operand, resets_last: bool) -> Lowered {
        let cx = self.cx;
        let recurred = self.recur(state, 0, if resets_last { 3 } else { 2 })?;
        let gate = |gate| {
            self.activate(
                0,
                &cx.add(&self.gates(&recurred, gate, 1)?, &self.gates(input, gate, 1)?)?,
            )
        };
        let (update, reset) = (gate(0)?, gate(1)?);
        let remembered = match (resets_last, &self.reset_bias) {
            (true, Some(bias)) => cx.mul(&reset, &cx.add(&self.gates(&recurred, 2, 1)?, bias)?)?,
            (true, None) => cx.mul(&reset, &self.gates(&recurred, 2, 1)?)?,
            (false, _) => self.recur(&cx.mul(&reset, state)?, 2, 1)?,
        };
        let candidate = self.activate(1, &cx.add(&remembered, &self.gates(input, 2, 1)?)?)?;
        cx.add(
            &cx.mul(&cx.sub(1.0, &update)?, &candidate)?,
            &cx.mul(&update, state)?,
        )
    }

    /// The gates are stored in the order input, output, forget, candidate.
    fn lstm_step(
        &self,
        input: &Operand,
        state: &Operand,
        memory: &Operand,
        couples_gates: bool,
    ) -> Lowered<Vec<Operand>> {
        let cx = self.cx;
        let sums = cx.add(&self.recur(state, 0, 4)?, input)?;
        let gate = |gate, memory: &Operand| {
            let sum = self.gates(&sums, gate, 1)?;
            let Some(peepholes) = &self.peepholes else {
                return self.activate(0, &sum);
            };
            self.activate(0, &cx.add(&sum, &cx.mul(memory, &cx.pick(peepholes, 0, gate)?)?)?)
        };
        let admitted = gate(0, memory)?;
        let kept = if couples_gates {
            cx.sub(1.0, &admitted)?
        } else {
            gate(2, memory)?
        };
        let candidate = self.activate(1, &self.gates(&sums, 3, 1)?)?;
        let memory = cx.add(&cx.mul(&kept, memory)?, &cx.mul(&admitted, &candidate)?)?;
        Ok(vec![
            cx.mul(&gate(1, &memory)?, &self.activate(2, &memory)?)?,
            memory,
        ])
    }
}
