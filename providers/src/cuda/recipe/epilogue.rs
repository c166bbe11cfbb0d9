//! The epilogues that cuBLASLt and cuDNN can apply themselves, and the small kernels that finish a result for them.

use std::sync::Arc;

use placewise_program::graph::{BinaryOp, MapOp};
use placewise_program::region::derived::{copy_kernel, store_accumulator};
use placewise_program::region::{Access, Code, Instruction, Kernel, Level, Op, Register, Slot};
use placewise_program::tensor::{DType, Scalar, View};

use super::{Builder, Outcome};

/// `result = sums + bias + addend`, rounded once. All three have one type, and the result and the addend are dense.
#[derive(Clone, Debug)]
pub(super) struct LibraryEpilogue {
    pub result: Access,
    /// One element for each column.
    pub bias: Option<Access>,
    pub addend: Option<Access>,
    /// Whether a ReLU follows. Rounding keeps signs, so it may come after the rounding.
    is_rectified: bool,
}

/// The argument of a cast between a half type and the type that it is computed in, or else the register itself.
fn before_cast(code: &Code, register: Register) -> Register {
    let instruction = &code[register];
    match instruction.arguments[..] {
        [argument] if instruction.op == Op::Map(MapOp::Cast) => {
            let types = [instruction.dtype, code[argument].dtype];
            let is_of_a_half = types.contains(&DType::F32) && types.iter().any(|dtype| dtype.is_half());
            if is_of_a_half { argument } else { register }
        }
        _ => register,
    }
}

/// The `x` of `max(x, 0)`.
fn before_relu(code: &Code, register: Register) -> Option<Register> {
    let instruction = &code[register];
    let &[x, floor] = &instruction.arguments[..] else {
        return None;
    };
    let is_zero = matches!(code[floor].op, Op::Literal(scalar) if scalar.bits() == 0);
    (instruction.op == Op::Map(MapOp::Binary(BinaryOp::Max)) && is_zero).then_some(x)
}

/// What a register adds up, if it adds no more than three loads.
fn summands(epilogue: &Kernel, sum: Register) -> Option<Vec<&Access>> {
    let (code, mut terms, mut unvisited) = (&epilogue.code, Vec::new(), vec![sum]);
    while let Some(register) = unvisited.pop() {
        if code[register].op == Op::Map(MapOp::Binary(BinaryOp::Add)) {
            unvisited.extend(&code[register].arguments);
        } else if let Op::Load(access) = code[before_cast(code, register)].op {
            terms.push(&epilogue.accesses[usize::from(access)]);
        } else {
            return None;
        }
        if terms.len() + unvisited.len() > 3 {
            return None;
        }
    }
    Some(terms)
}

impl LibraryEpilogue {
    /// `result` is dense.
    pub fn store(result: &Access) -> Self {
        Self {
            result: result.clone(),
            bias: None,
            addend: None,
            is_rectified: false,
        }
    }

    /// Finds the form in an epilogue whose accumulator has rows of `columns`. The bias may still have another type.
    fn find(epilogue: &Kernel, columns: usize) -> Option<Self> {
        let code = &epilogue.code;
        let (store, rest) = code.instructions.split_last()?;
        let Op::Store(target) = store.op else { return None };
        let result = &epilogue.accesses[usize::from(target)];
        let is_dense = |access: &Access| access.view.is_whole(epilogue.elements());
        if !is_dense(result)
            || rest
                .iter()
                .any(|instruction| matches!(instruction.op, Op::Store(_)))
        {
            return None;
        }
        let mut sum = store.arguments[0];
        let mut is_rectified = false;
        if result.dtype.is_half() {
            sum = before_cast(code, sum);
            if let Some(x) = before_relu(code, sum) {
                (sum, is_rectified) = (x, true);
            }
        }
        let mut found = Self {
            is_rectified,
            ..Self::store(result)
        };
        let mut accumulators = 0;
        for term in summands(epilogue, sum)? {
            let rows = term.view.reshaped(&[epilogue.elements() / columns, columns]);
            let is_bias =
                term.view.offset == 0 && columns > 1 && rows.is_some_and(|rows| rows.strides[..] == [0, 1]);
            if term.slot == Slot::Accumulator {
                accumulators += 1;
            } else if is_bias && found.bias.is_none() {
                found.bias = Some(Access {
                    view: View::dense(&[columns]),
                    ..*term
                });
            } else if is_dense(term) && term.dtype == result.dtype && found.addend.is_none() {
                found.addend = Some(term.clone());
            } else {
                return None;
            }
        }
        (accumulators == 1).then_some(found)
    }
}

impl Builder {
    /// The epilogue in the libraries' form, if it has that form and stores one of these types.
    pub(super) fn library_epilogue(
        &mut self,
        epilogue: &Kernel,
        columns: usize,
        types: &[DType],
    ) -> Option<LibraryEpilogue> {
        let mut found =
            LibraryEpilogue::find(epilogue, columns).filter(|found| types.contains(&found.result.dtype))?;
        if let Some(bias) = &mut found.bias
            && bias.dtype != found.result.dtype
        {
            *bias = self.narrowed_weight(bias, found.result.dtype)?;
        }
        Some(found)
    }

    /// Lets `call` apply all but the ReLU, which a kernel applies: neither library's is promised to keep NaN.
    pub(super) fn with_library_epilogue(
        &mut self,
        epilogue: &LibraryEpilogue,
        call: impl FnOnce(&mut Self, &LibraryEpilogue) -> Outcome,
    ) -> Outcome {
        if !epilogue.is_rectified {
            return call(self, epilogue);
        }
        let sums = LibraryEpilogue {
            result: self.temporary(epilogue.result.dtype, &epilogue.result.view.shape),
            ..epilogue.clone()
        };
        call(self, &sums)?;
        self.fused(&rectify_halves(&sums.result, &epilogue.result))
    }
}

fn instruction(op: Op, arguments: &[u16], dtype: DType) -> Instruction {
    Instruction {
        op,
        arguments: arguments.iter().copied().map(Register).collect(),
        dtype,
        level: if matches!(op, Op::Literal(_)) {
            Level::Uniform
        } else {
            Level::Element
        },
    }
}

fn rectify_halves(from: &Access, to: &Access) -> Kernel {
    let instructions = vec![
        instruction(Op::Load(0), &[], from.dtype),
        instruction(Op::Map(MapOp::Cast), &[0], DType::F32),
        instruction(Op::Literal(Scalar::of(0f32)), &[], DType::F32),
        instruction(Op::Map(MapOp::Binary(BinaryOp::Max)), &[1, 2], DType::F32),
        instruction(Op::Map(MapOp::Cast), &[3], to.dtype),
        instruction(Op::Store(1), &[4], to.dtype),
    ];
    Kernel {
        code: Arc::new(Code { instructions }),
        ..copy_kernel(from, to)
    }
}

/// The epilogue that stores an accumulator of one type as another.
pub(super) fn store_converted(accumulator: DType, to: &Access) -> Kernel {
    let instructions = vec![
        instruction(Op::Load(0), &[], accumulator),
        instruction(Op::Map(MapOp::Cast), &[0], to.dtype),
        instruction(Op::Store(1), &[1], to.dtype),
    ];
    let mut kernel = store_accumulator(to);
    kernel.code = Arc::new(Code { instructions });
    kernel.accesses[0].dtype = accumulator;
    kernel
}
