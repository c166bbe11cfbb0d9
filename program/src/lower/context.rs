//! The state of one stage's lowering, as an operator sees it.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::padding::PaddingState;
use super::{Lowered, Outputs, Quantized, Stop, invalid};
use crate::ProgramError;
use crate::graph::{
    AttentionOperands, BinaryOp, ConvParams, GraphBuilder, IndexedAxis, Operand, Origin, QuantizedWeight,
    ReduceOp, Softmax, Source, SourceId, UnaryOp, ValueId, Window,
};
use crate::source::{Guards, Step, VarId};
use crate::tensor::{DType, Scalar, Shape, Tensor, View};

/// An argument this small is guarded whole, even if only a part of it is needed.
const MOST_GUARDED_FOR_A_PART: usize = 16;
/// The most elements in a value that is worked out while lowering, and the most primitives on the way to it.
const MOST_EVALUATED: usize = 1 << 20;
const DEEPEST_EVALUATION: usize = 6;
/// The most elements in a list of sizes or axes, or in a table of positions.
const LONGEST_TABLE: usize = 1 << 24;

pub(crate) type Ints = SmallVec<[i64; 8]>;

/// Methods take `&self`, so that calls nest as a formula does.
pub(crate) struct Context<'a> {
    pub graph: RefCell<GraphBuilder<'a>>,
    pub variables: Variables,
    /// What the current step has given by [`Self::give_quantized`].
    given: RefCell<Option<Quantized>>,
    source: SourceId,
    pub(super) inputs: &'a [Option<VarId>],
    pub(super) outputs: &'a [Option<VarId>],
    reader: RefCell<Reader<'a>>,
    pub(super) padding: Option<RefCell<PaddingState>>,
    /// The half type that an exporter has been found to have promoted to `F32` by mistake.
    pub promoted_from: Cell<Option<DType>>,
    /// Whether a gradient goes back through the current step, whose work must then all be in this graph.
    pub is_differentiated: bool,
}

/// What one program's variables hold.
#[derive(Default)]
pub(crate) struct Variables {
    plain: FxHashMap<VarId, Operand>,
    /// Those that are held as levels, and so have no entry in `plain`.
    quantized: FxHashMap<VarId, QuantizedVariable>,
}

struct QuantizedVariable {
    form: Quantized,
    source: SourceId,
    /// Worked out when they are first asked for.
    floats: OnceCell<Option<Operand>>,
}

struct Reader<'a> {
    read: &'a mut dyn FnMut(usize) -> Option<Tensor>,
    guards: Guards,
    /// Arguments that the current step has read, each with the constant that stands for it.
    just_read: Vec<(ValueId, ValueId)>,
}

/// Forwards methods to the graph's builder.
macro_rules! forward {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(pub fn $method(&self, $($argument: $kind),*) -> Lowered<$result> {
            Ok(self.graph.borrow_mut().$method($($argument),*)?)
        })*
    };
}

impl<'a> Context<'a> {
    pub fn new(graph: GraphBuilder<'a>, read: &'a mut dyn FnMut(usize) -> Option<Tensor>) -> Self {
        let reader = RefCell::new(Reader {
            read,
            guards: Guards::default(),
            just_read: Vec::new(),
        });
        Self {
            graph: RefCell::new(graph),
            variables: Variables::default(),
            given: RefCell::default(),
            source: SourceId::default(),
            inputs: &[],
            outputs: &[],
            reader,
            padding: None,
            promoted_from: Cell::default(),
            is_differentiated: false,
        }
    }

    pub fn into_parts(self) -> (GraphBuilder<'a>, Guards) {
        let mut guards = self.reader.into_inner().guards;
        if let Some(padding) = self.padding {
            guards.ranges.extend(padding.into_inner().ranges());
        }
        (self.graph.into_inner(), guards)
    }

    pub fn graph_mut(&mut self) -> &mut GraphBuilder<'a> {
        self.graph.get_mut()
    }

    pub fn get(&self, var: VarId) -> Option<&Operand> {
        if let Some(operand) = self.variables.plain.get(&var) {
            return Some(operand);
        }
        let variable = self.variables.quantized.get(&var)?;
        let dequantize = || {
            self.graph.borrow_mut().set_source(variable.source);
            let floats = self.dequantize(&variable.form);
            self.graph.borrow_mut().set_source(self.source);
            floats.ok()
        };
        variable.floats.get_or_init(dequantize).as_ref()
    }

    /// A variable, unless it is held as levels.
    pub(super) fn plain(&self, var: VarId) -> Option<&Operand> {
        self.variables.plain.get(&var)
    }

    /// An input's quantised form, if it has one. Asking for it expands nothing.
    pub fn quantized(&self, index: usize) -> Option<&Quantized> {
        Some(&self.variables.quantized.get(&(*self.inputs.get(index)?)?)?.form)
    }

    /// Gives the current step's one output in quantised form. Its parts must fit one another.
    pub fn give_quantized(&self, output: Quantized) -> Lowered<Outputs> {
        if self.output_count() != 1 {
            return Ok(Outputs::from_buf([self.dequantize(&output)?]));
        }
        self.given.replace(Some(output));
        Ok(Outputs::new())
    }

    /// Binds what [`Self::give_quantized`] was given, and says whether there was anything.
    pub fn bind_quantized(&mut self) -> bool {
        let Some(form) = self.given.take() else {
            return false;
        };
        if let Some(var) = self.outputs[0] {
            self.variables.plain.remove(&var);
            self.variables.quantized.insert(
                var,
                QuantizedVariable {
                    form,
                    source: self.source,
                    floats: OnceCell::new(),
                },
            );
        }
        true
    }

    pub fn set(&mut self, var: VarId, operand: Operand) {
        self.variables.plain.insert(var, operand);
    }

    /// The variables that have been set, in order.
    pub fn set_variables(&self) -> Vec<VarId> {
        let mut set: Vec<_> = self
            .variables
            .plain
            .keys()
            .chain(self.variables.quantized.keys())
            .copied()
            .collect();
        set.sort_unstable_by_key(|var| var.0);
        set.dedup();
        set
    }

    pub fn enter(&mut self, step: &'a Step, source: SourceId) {
        (self.inputs, self.outputs) = (&step.inputs, &step.outputs);
        self.source = source;
        self.graph_mut().set_source(source);
    }

    /// Gives a variable a buffer of its own, so that a guard on it holds nothing else.
    pub fn make_dense(&mut self, var: VarId) -> Lowered<()> {
        if let Some(operand) = self.get(var) {
            let dense = self.dense(operand)?;
            self.set(var, dense);
        }
        Ok(())
    }

    /// Guarded arguments are constants from here on, so that what is computed from them ends no further stage.
    pub fn fold_read_arguments(&mut self) {
        for (argument, constant) in self.reader.get_mut().just_read.drain(..) {
            let readers = self
                .variables
                .plain
                .values_mut()
                .filter(|operand| operand.value == argument);
            readers.for_each(|operand| operand.value = constant);
        }
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// Whether the program names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.outputs.get(output).is_some_and(Option::is_some)
    }

    pub fn optional(&self, index: usize) -> Option<&Operand> {
        self.get((*self.inputs.get(index)?)?)
    }

    pub fn input(&self, index: usize) -> Lowered<&Operand> {
        let Some(operand) = self.optional(index) else {
            invalid!("input {index} is missing")
        };
        Ok(operand)
    }

    pub fn all_inputs(&self) -> Lowered<SmallVec<[Operand; 4]>> {
        (0..self.input_count())
            .map(|index| self.input(index).cloned())
            .collect()
    }

    /// An input's elements. Unless they are constant, this guards the plan on them, or ends the stage.
    pub fn numbers(&self, index: usize) -> Lowered<SmallVec<[Scalar; 8]>> {
        let operand = self.input(index)?;
        if self.is_padded(index) {
            return Err(Stop::Unpadded);
        }
        if operand.view.len() > LONGEST_TABLE {
            invalid!(
                "input {index} has {} elements, and the limit is {LONGEST_TABLE}",
                operand.view.len()
            );
        }
        if operand.view.is_empty() {
            return Ok(SmallVec::new());
        }
        let buffer = self
            .buffer_of(operand)
            .map_or_else(|| self.read_argument(index), Ok)?;
        Ok(operand.view.offsets().map(|offset| buffer.get(offset)).collect())
    }

    /// The only element of an input, read as [`Self::numbers`] does.
    pub fn number(&self, index: usize) -> Lowered<Scalar> {
        if self.input(index)?.view.len() != 1 {
            invalid!("input {index} must have one element");
        }
        Ok(self.numbers(index)?[0])
    }

    pub fn ints(&self, index: usize) -> Lowered<Ints> {
        let saturated = |number: &Scalar| number.to_i128().clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Ok(self.numbers(index)?.iter().map(saturated).collect())
    }

    pub fn optional_ints(&self, index: usize) -> Lowered<Option<Ints>> {
        self.optional(index).map(|_| self.ints(index)).transpose()
    }

    /// The whole constant behind an operand, if it is one.
    pub fn buffer_of(&self, operand: &Operand) -> Option<Tensor> {
        self.graph.borrow().value(operand.value).constant().cloned()
    }

    /// Whether an operand is a constant with this number in every element.
    pub fn is_all(&self, operand: &Operand, number: f64) -> bool {
        let holds = |buffer: Tensor| {
            operand
                .view
                .offsets()
                .all(|offset| buffer.get(offset).to_f64() == number)
        };
        operand.view.len() <= LONGEST_TABLE && self.buffer_of(operand).is_some_and(holds)
    }

    fn read_argument(&self, index: usize) -> Lowered<Tensor> {
        let (operand, var) = (self.input(index)?, self.inputs[index].ok_or(Stop::Unread)?);
        let value = self.graph.borrow().value(operand.value).clone();
        let is_fit_to_guard = value.len() <= operand.view.len().max(MOST_GUARDED_FOR_A_PART);
        match value.origin {
            Origin::Input(argument) if is_fit_to_guard => self.guard(argument, operand.value),
            _ => Err(Stop::Needs(var)),
        }
    }

    /// An operand as a constant, if a few steps lead to it from small arguments. The plan is then guarded on those.
    pub fn evaluated(&self, operand: &Operand) -> Option<Operand> {
        self.evaluated_within(operand, DEEPEST_EVALUATION)
    }

    fn evaluated_within(&self, operand: &Operand, depth: usize) -> Option<Operand> {
        let value = self.graph.borrow().value(operand.value).clone();
        let whole = match value.origin {
            Origin::Constant { .. } => return Some(operand.clone()),
            _ if value.len() > MOST_EVALUATED || self.graph.borrow().is_watched(operand.value) => {
                return None;
            }
            Origin::Input(argument) => self.varying(self.guard(argument, operand.value).ok()?),
            Origin::Node(node) => {
                let node = self.graph.borrow().node(node).clone();
                let read = node
                    .operands
                    .iter()
                    .map(|operand| self.evaluated_within(operand, depth.checked_sub(1)?));
                let operands = read.collect::<Option<_>>().filter(|_| node.results.len() == 1)?;
                self.graph
                    .borrow_mut()
                    .add(node.primitive, operands, value.dtype, &value.shape)
                    .ok()?
            }
        };
        self.buffer_of(&whole)
            .map(|_| whole.with_view(operand.view.clone()))
    }

    /// Reads an argument, whose value in the graph is `id`, and guards the plan on its contents.
    fn guard(&self, argument: usize, id: ValueId) -> Lowered<Tensor> {
        if self
            .padding
            .as_ref()
            .is_some_and(|padding| padding.borrow().varies(argument))
        {
            return Err(Stop::Unpadded);
        }
        let (mut graph, mut reader) = (self.graph.borrow_mut(), self.reader.borrow_mut());
        let value = graph.value(id);
        if let Some((_, buffer)) = reader
            .guards
            .contents
            .iter()
            .find(|(guarded, _)| *guarded == argument)
        {
            return Ok(buffer.clone());
        }
        let fits = |buffer: &Tensor| buffer.dtype() == value.dtype && buffer.len() == value.len();
        let buffer = (reader.read)(argument).filter(fits).ok_or(Stop::Unread)?;
        reader.guards.contents.push((argument, buffer.clone()));
        reader
            .just_read
            .push((id, graph.varying_constant(buffer.clone()).value));
        Ok(buffer)
    }

    /// Guards the plan on an argument of one integer being in a range, if it is in that range now.
    pub fn assume_within(&self, argument: usize, range: RangeInclusive<i64>) -> Lowered<bool> {
        let holds = range.contains(&self.peek(argument)?);
        if holds {
            self.reader.borrow_mut().guards.ranges.push((argument, range));
        }
        Ok(holds)
    }

    /// What an argument of one integer is now. It guards nothing.
    pub(super) fn peek(&self, argument: usize) -> Lowered<i64> {
        let buffer = (self.reader.borrow_mut().read)(argument).filter(|buffer| buffer.len() == 1);
        Ok(buffer.ok_or(Stop::Unread)?.get(0).to_i128() as i64)
    }

    /// An operand's elements, if it is a constant.
    pub fn known(&self, operand: &Operand) -> Lowered<Option<Tensor>> {
        Ok(self.graph.borrow().known(operand)?)
    }

    /// The operator that is being lowered.
    pub fn operator(&self) -> Source {
        self.graph.borrow().source().clone()
    }

    pub fn constant(&self, tensor: Tensor) -> Operand {
        self.graph.borrow_mut().constant(tensor)
    }

    /// A constant that depends on the inputs' sizes, so that generated code takes it as an argument.
    pub fn varying(&self, tensor: Tensor) -> Operand {
        self.graph.borrow_mut().varying_constant(tensor)
    }

    /// A size, or a number that comes from one, as a scalar.
    pub fn sized(&self, dtype: DType, number: f64) -> Operand {
        self.varying(Tensor::from_scalar(Scalar::from_f64(dtype, number)))
    }

    /// A varying constant with one axis, whose elements `entry` gives.
    pub fn table(&self, dtype: DType, len: usize, entry: &dyn Fn(usize) -> Scalar) -> Lowered {
        if len > LONGEST_TABLE {
            invalid!("it needs a table of {len} positions, and the limit is {LONGEST_TABLE}");
        }
        let fill = |bytes: &mut [u8]| {
            (0..len).for_each(|index| entry(index).cast(dtype).write(bytes, index));
            Ok::<_, ProgramError>(())
        };
        Ok(self.varying(Tensor::build(dtype, &[len], fill)?))
    }

    forward! {
        filled(value: Scalar, shape: &[usize]) -> Operand;
        reshape(x: &Operand, shape: &[usize]) -> Operand;
        dense(x: &Operand) -> Operand;
        deferred(x: &Operand) -> Operand;
        cast(x: &Operand, dtype: DType) -> Operand;
        convert(x: &Operand, dtype: DType) -> Operand;
        widened(x: &Operand) -> Operand;
        unary(op: UnaryOp, x: &Operand) -> Operand;
        binary(op: BinaryOp, left: &Operand, right: &Operand) -> Operand;
        select(condition: &Operand, then: &Operand, otherwise: &Operand) -> Operand;
        reduce(op: ReduceOp, x: &Operand, axes: &[usize], keep_axes: bool) -> Operand;
        scan(x: &Operand) -> Operand;
        matmul(left: &Operand, right: &Operand) -> Operand;
        conv(input: &Operand, weights: &Operand, window: Window, groups: usize) -> Operand;
        conv_with(input: &Operand, weights: &Operand, params: ConvParams) -> Operand;
        quantized_matmul(left: &Operand, weight: &QuantizedWeight) -> Operand;
        dequantized(weight: &QuantizedWeight, k: usize) -> Operand;
        nibbles(bytes: &Operand) -> Operand;
        attention(operands: &AttentionOperands, softmax: Softmax) -> Operand;
        pool(op: ReduceOp, input: &Operand, window: Window) -> Operand;
        gather(data: &Operand, indices: &[(Operand, IndexedAxis)]) -> Operand;
        take(data: &Operand, axis: usize, indices: &Operand) -> Operand;
        scatter(
            data: &Operand, updates: &Operand, base: View, indices: &[(Operand, IndexedAxis)], combine: Option<ReduceOp>
        ) -> Operand;
        concat(parts: &[Operand], axis: usize) -> Operand;
        arg_sort(x: &Operand, count: usize, descending: bool) -> Operand;
        opaque(id: u32, operands: &[Operand], results: &[(DType, Shape)]) -> Vec<Operand>;
    }

    pub fn broadcast(&self, x: &Operand, shape: &[usize]) -> Lowered {
        Ok(self.graph.borrow().broadcast(x, shape)?)
    }
}
