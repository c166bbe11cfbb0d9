//! Turns traces into compiled functions, and calls them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use placewise::{DType, Dim, Engine, Fact, Function, Operator, Program, ProgramBuilder, Result, Tensor, Var};

use crate::builtin;
use crate::matrix::{Matrix, Node, Operation};

pub struct Runtime {
    engine: Engine,
    functions: HashMap<Vec<Instruction>, Function>,
    sums_may_round: Fact,
    cumsum: Operator,
}

/// One step of a trace. It holds no size and no number, so one function serves every trace of the same structure.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Instruction {
    /// For each axis, `None` if its size is 1, or else a number that axes of equal size share.
    Matrix([Option<usize>; 2]),
    Scalar,
    /// On the results of these earlier instructions.
    Apply(Operation, Vec<usize>),
}

#[derive(Default)]
struct Trace<'a> {
    instructions: Vec<Instruction>,
    /// The node of each instruction.
    nodes: Vec<&'a Rc<Node>>,
    sizes: Vec<usize>,
}

impl<'a> Trace<'a> {
    fn of(matrix: &'a Matrix) -> Self {
        let mut trace = Self::default();
        trace.add(matrix);
        trace
    }

    fn add(&mut self, Matrix(node): &'a Matrix) -> usize {
        if let Some(known) = self.nodes.iter().position(|known| Rc::ptr_eq(known, node)) {
            return known;
        }
        let instruction = match &**node {
            Node::Stored(tensor) => Instruction::Matrix([0, 1].map(|axis| self.symbol(tensor.shape()[axis]))),
            Node::Scalar(_) => Instruction::Scalar,
            Node::Traced(operation, operands) => Instruction::Apply(
                *operation,
                operands.iter().map(|operand| self.add(operand)).collect(),
            ),
        };
        self.instructions.push(instruction);
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn symbol(&mut self, size: usize) -> Option<usize> {
        if size != 1 && !self.sizes.contains(&size) {
            self.sizes.push(size);
        }
        self.sizes.iter().position(|&known| known == size)
    }
}

impl Runtime {
    pub fn new(engine: Engine) -> Self {
        let sums_may_round = Fact::new("sums may round");
        Self {
            engine,
            functions: HashMap::new(),
            cumsum: builtin::cumsum(&sums_may_round),
            sums_may_round,
        }
    }

    /// Computes a matrix, and leaves it on whichever device did that.
    pub fn force(&mut self, matrix: &Matrix) -> Result<Matrix> {
        self.evaluate(matrix).map(Matrix::stored)
    }

    /// Computes a matrix, and reads its elements in column-major order.
    pub fn elements(&mut self, matrix: &Matrix) -> Result<Vec<f64>> {
        Ok(self.evaluate(matrix)?.as_slice()?.to_vec())
    }

    pub fn set_exact_sums(&self, is_exact: bool) {
        self.sums_may_round.set_revision(is_exact.into());
    }

    pub fn compiled_traces(&self) -> usize {
        self.functions.len()
    }

    /// Why the function for a trace last needed a new plan.
    pub fn last_miss(&self, matrix: &Matrix) -> Option<String> {
        self.functions.get(&Trace::of(matrix).instructions)?.last_miss()
    }

    fn evaluate(&mut self, matrix: &Matrix) -> Result<Tensor> {
        let Trace {
            instructions, nodes, ..
        } = Trace::of(matrix);
        let function = match self.functions.entry(instructions) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let function = self.engine.compile(&translate(new.key(), &self.cumsum)?)?;
                new.insert(function)
            }
        };
        let inputs = nodes.iter().filter_map(|node| match &***node {
            Node::Stored(tensor) => Some(tensor.into()),
            Node::Scalar(value) => Some(placewise::Input::from(*value)),
            Node::Traced(..) => None,
        });
        let call = inputs
            .enumerate()
            .fold(function.call(), |call, (position, input)| {
                call.input(position, input)
            });
        call.keep("result").run()?.take("result")
    }
}

fn translate(instructions: &[Instruction], cumsum: &Operator) -> Result<Program> {
    let mut builder = Program::builder();
    let dim =
        |symbol: Option<usize>| symbol.map_or(Dim::Fixed(1), |symbol| format!("n{symbol}").as_str().into());
    let mut values: Vec<Var> = Vec::new();
    for (position, instruction) in instructions.iter().enumerate() {
        values.push(match instruction {
            Instruction::Matrix(axes) => {
                builder.input(&format!("matrix{position}"), DType::F64, &axes.map(dim))?
            }
            Instruction::Scalar => {
                let scalar = builder.input(&format!("scalar{position}"), DType::F64, &[])?;
                builder.reshape(scalar, &[1.into(), 1.into()])?
            }
            Instruction::Apply(operation, operands) => {
                let operands: Vec<_> = operands.iter().map(|&operand| values[operand]).collect();
                apply(&mut builder, *operation, &operands, cumsum)?
            }
        });
    }
    builder.output("result", values[values.len() - 1])?;
    builder.finish()
}

/// Every value is the transpose of the language's matrix.
fn apply(
    builder: &mut ProgramBuilder,
    operation: Operation,
    operands: &[Var],
    cumsum: &Operator,
) -> Result<Var> {
    match operation {
        Operation::Add => builder.add(operands[0], operands[1]),
        Operation::Sub => builder.sub(operands[0], operands[1]),
        Operation::Mul => builder.mul(operands[0], operands[1]),
        Operation::Div => builder.div(operands[0], operands[1]),
        Operation::Sqrt => builder.sqrt(operands[0]),
        Operation::MatMul => builder.matmul(operands[1], operands[0]),
        Operation::Sum => builder.sum(operands[0], &[0, 1], true),
        Operation::CumSum => {
            let dims = builder.dims(operands[0])?.to_vec();
            Ok(builder.apply(cumsum, operands, &[(DType::F64, &dims)])?[0])
        }
    }
}
