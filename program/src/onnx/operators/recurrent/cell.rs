//! One step of a plain, GRU or LSTM cell. Every operand's first axis is the direction.

use super::super::shapes::sizes;
use super::Layer;
use crate::graph::Operand;
use crate::lower::{Context, Lowered};
use crate::tensor::Scalar;

#[derive(Clone, Copy)]
pub(super) enum Cell {
    Plain,
    Gru { resets_last: bool },
    Lstm { couples_gates: bool },
}

pub(super) struct Weights<T = Operand> {
    /// `[directions, width, gates × hidden]`.
    pub input: T,
    /// `[directions, hidden, gates × hidden]`.
    pub recurrence: T,
    /// Each direction's for the input, and then for the state.
    pub biases: Option<T>,
    pub peepholes: Option<T>,
}

pub(super) struct Stepper<'a, 'c> {
    cx: &'a Context<'c>,
    layer: &'a Layer,
    hidden: usize,
    recurrence: Operand,
    /// The part of the recurrence's bias that a GRU's reset gate scales.
    reset_bias: Option<Operand>,
    /// `[directions, 3, hidden]`.
    peepholes: Option<Operand>,
}

impl Cell {
    pub fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gru { .. } => &["Sigmoid", "Tanh"],
            Self::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }

    pub fn state_count(self) -> usize {
        if matches!(self, Self::Lstm { .. }) { 2 } else { 1 }
    }
}

impl<T> Weights<T> {
    pub fn try_map<U, E>(&self, mut convert: impl FnMut(&T) -> Result<U, E>) -> Result<Weights<U>, E> {
        Ok(Weights {
            input: convert(&self.input)?,
            recurrence: convert(&self.recurrence)?,
            biases: self.biases.as_ref().map(&mut convert).transpose()?,
            peepholes: self.peepholes.as_ref().map(convert).transpose()?,
        })
    }
}

impl Weights {
    pub fn hidden(&self) -> usize {
        self.recurrence.shape()[1]
    }
}

impl<'a, 'c> Stepper<'a, 'c> {
    /// The stepper, and `rows` of inputs times the weights, with the biases added.
    pub fn new(
        cx: &'a Context<'c>,
        layer: &'a Layer,
        weights: &Weights,
        rows: &Operand,
    ) -> Lowered<(Self, Operand)> {
        let [directions, hidden, width] = sizes(&weights.recurrence)?;
        let mut projected = cx.matmul(rows, &weights.input)?;
        let mut reset_bias = None;
        if let Some(biases) = &weights.biases {
            let biases = cx.reshape(biases, &[directions, 2, width])?;
            let mut recurrent = cx.narrow(&biases, 1, 1, 1)?;
            if let Cell::Gru { resets_last: true } = layer.cell {
                reset_bias = Some(cx.narrow(&recurrent, 2, 2 * hidden, hidden)?);
                recurrent = cx.pad(
                    &cx.narrow(&recurrent, 2, 0, 2 * hidden)?,
                    2,
                    0,
                    hidden,
                    &cx.literal(rows.dtype, 0.0),
                )?;
            }
            projected = cx.add(&projected, &cx.add(&cx.narrow(&biases, 1, 0, 1)?, &recurrent)?)?;
        }
        let peepholes = weights
            .peepholes
            .as_ref()
            .map(|peepholes| cx.reshape(peepholes, &[directions, 3, hidden]));
        let stepper = Self {
            cx,
            layer,
            hidden,
            recurrence: weights.recurrence.clone(),
            reset_bias,
            peepholes: peepholes.transpose()?,
        };
        Ok((
            stepper,
            cx.broadcast(&projected, &[directions, rows.shape()[1], width])?,
        ))
    }

    fn activate(&self, which: usize, x: &Operand) -> Lowered {
        let (cx, layer) = (self.cx, self.layer);
        // An LSTM's third function is applied to its memory, which is not clipped.
        let x = match layer.clip.filter(|_| which < 2) {
            Some(bound) => cx.min(&cx.max(x, -bound)?, bound)?,
            None => x.clone(),
        };
        let each = layer.activations.len() / layer.directions.len();
        let (first, last) = (
            &layer.activations[which],
            &layer.activations[layer.activations.len() - each + which],
        );
        if first == last {
            return first.apply(cx, &x);
        }
        cx.concat(
            &[
                first.apply(cx, &cx.narrow(&x, 0, 0, 1)?)?,
                last.apply(cx, &cx.narrow(&x, 0, 1, 1)?)?,
            ],
            0,
        )
    }

    /// The columns of `count` gates from the gate `first` on.
    fn gates(&self, x: &Operand, first: usize, count: usize) -> Lowered {
        self.cx.narrow(x, 2, first * self.hidden, count * self.hidden)
    }

    /// The state times the recurrence of some gates. A first state of zeros needs no product.
    fn recur(&self, state: &Operand, first: usize, count: usize) -> Lowered {
        let weights = self.gates(&self.recurrence, first, count)?;
        if self.cx.is_all(state, 0.0) {
            return self.cx.filled(
                Scalar::from_i128(state.dtype, 0),
                &[state.shape()[0], state.shape()[1], weights.shape()[2]],
            );
        }
        self.cx.matmul(state, &weights)
    }

    /// The next states, from a step's projected input.
    pub fn step(&self, input: &Operand, states: &[Operand]) -> Lowered<Vec<Operand>> {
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
            self.activate(
                0,
                &cx.add(&sum, &cx.mul(memory, &cx.narrow(peepholes, 1, gate, 1)?)?)?,
            )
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
