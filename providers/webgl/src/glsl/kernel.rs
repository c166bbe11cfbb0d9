//! A fused kernel as one shader for each reduction and one for each store. Each works out again what it needs of the rest.

use std::collections::HashMap;

use placewise_contract::{
    BinaryOp, DType, Instruction, Kernel, MapOp, Op, Region, Register, Scalar, Slot, UnaryOp, Unsupported,
    View,
};

use super::{Place, Recipe, Shader, unsupported};

/// A kernel, with the reductions that have been drawn so far.
struct Scope<'a> {
    kernel: &'a Kernel,
    reductions: HashMap<Register, Place>,
}

impl Recipe {
    pub(super) fn kernel(
        &mut self,
        region: &Region,
        kernel: &Kernel,
        accumulator: Option<Place>,
    ) -> Result<(), Unsupported> {
        let mut scope = Scope {
            kernel,
            reductions: HashMap::new(),
        };
        let (outer, row) = kernel.shape.split_at(kernel.shape.len() - kernel.row_axes);
        for register in kernel.code.registers() {
            let (instruction, mut shader) = (
                &kernel.code[register],
                Shader {
                    accumulator,
                    ..Shader::default()
                },
            );
            match instruction.op {
                Op::Reduce(_) if instruction.dtype != DType::F32 => {
                    return unsupported("reductions but of f32");
                }
                Op::Reduce(op) => {
                    let coordinates = [
                        Shader::coordinates("at", outer),
                        Shader::coordinates("index", row),
                    ]
                    .concat();
                    shader.fold(op, kernel.row_len(), |shader| {
                        scope.write(shader, instruction.arguments[0], &coordinates)
                    })?;
                    scope
                        .reductions
                        .insert(register, self.draw_temporary(shader, kernel.rows())?);
                }
                Op::Store(access) => {
                    let access = &kernel.accesses[usize::from(access)];
                    let Slot::Output(output) = access.slot else {
                        return unsupported("stores but to outputs");
                    };
                    let elements = region
                        .outputs()
                        .nth(output as usize)
                        .map_or(0, |value| value.byte_len() / 4);
                    if access.view.distinct_len() != elements
                        || access.view.strides.iter().any(|&stride| stride < 0)
                    {
                        return unsupported("stores to part of a value, or backwards");
                    }
                    let coordinates = Shader::coordinates_in("at", &access.view);
                    let value = scope.write(&mut shader, instruction.arguments[0], &coordinates)?;
                    shader.line(format_args!("return {value};"));
                    self.draw(shader, Place::Output(output as usize), elements)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn name(register: Register) -> String {
    format!("r{}", register.0)
}

impl Scope<'_> {
    /// Writes a register and those that it needs, at these coordinates, and returns its name.
    fn write(
        &self,
        shader: &mut Shader,
        wanted: Register,
        coordinates: &[String],
    ) -> Result<String, Unsupported> {
        let code = &self.kernel.code;
        let mut is_needed = vec![false; code.instructions.len()];
        is_needed[usize::from(wanted.0)] = true;
        for register in code.registers().rev() {
            if is_needed[usize::from(register.0)] && !self.reductions.contains_key(&register) {
                for argument in &code[register].arguments {
                    is_needed[usize::from(argument.0)] = true;
                }
            }
        }
        for register in code
            .registers()
            .filter(|register| is_needed[usize::from(register.0)])
        {
            let value = self.value(shader, register, coordinates)?;
            shader.line(format_args!(
                "{} {} = {value};",
                type_name(code[register].dtype)?,
                name(register)
            ));
        }
        Ok(name(wanted))
    }

    fn value(
        &self,
        shader: &mut Shader,
        register: Register,
        coordinates: &[String],
    ) -> Result<String, Unsupported> {
        let (kernel, instruction) = (self.kernel, &self.kernel.code[register]);
        match instruction.op {
            Op::Literal(scalar) => literal(scalar),
            Op::Parameter(position) => literal(kernel.parameters[usize::from(position)]),
            Op::Load(access) => shader.load(&kernel.accesses[usize::from(access)], coordinates),
            Op::Reduce(_) => {
                let rows = View::dense(&kernel.shape[..kernel.shape.len() - kernel.row_axes]);
                Ok(shader.load_from(self.reductions[&register], &Shader::position(&rows, coordinates)))
            }
            Op::Map(op) => self.map(op, instruction),
            _ => unsupported("gathers"),
        }
    }

    fn map(&self, op: MapOp, instruction: &Instruction) -> Result<String, Unsupported> {
        let names: Vec<_> = instruction.arguments.iter().copied().map(name).collect();
        let last = &self.kernel.code[instruction.arguments[names.len() - 1]];
        let x = &names[0];
        match (op, last.dtype) {
            (MapOp::Select, _) => Ok(format!("{x} ? {} : {}", names[1], names[2])),
            (MapOp::Cast, DType::F32) if instruction.dtype == DType::Bool => Ok(format!("!Equal({x}, 0.0)")),
            (MapOp::Cast, _) => Ok(format!("{}({x})", type_name(instruction.dtype)?)),
            (MapOp::Unary(UnaryOp::Not), DType::Bool) => Ok(format!("!{x}")),
            (MapOp::Binary(BinaryOp::And), DType::Bool) => Ok(format!("{x} && {}", names[1])),
            (MapOp::Binary(BinaryOp::Or), DType::Bool) => Ok(format!("{x} || {}", names[1])),
            (MapOp::Unary(op), DType::F32) => unary(op, x),
            // GLSL's own power is not exact for whole numbers.
            (MapOp::Binary(BinaryOp::Pow), DType::F32) if last.op == Op::Literal(Scalar::of(2f32)) => {
                Ok(format!("{x} * {x}"))
            }
            (MapOp::Binary(op), DType::F32) => binary(op, x, &names[1]),
            (op, dtype) => unsupported(format_args!("{op:?} for {dtype}")),
        }
    }
}

fn type_name(dtype: DType) -> Result<&'static str, Unsupported> {
    match dtype {
        DType::F32 => Ok("float"),
        DType::Bool => Ok("bool"),
        other => unsupported(format_args!("{other} arithmetic")),
    }
}

pub(super) fn literal(scalar: Scalar) -> Result<String, Unsupported> {
    match scalar.dtype() {
        DType::F32 => Ok(format!("uintBitsToFloat({:#x}u)", scalar.bits())),
        other => Ok(format!("{}({})", type_name(other)?, scalar.bits())),
    }
}

fn unary(op: UnaryOp, x: &str) -> Result<String, Unsupported> {
    use UnaryOp::*;
    Ok(match op {
        Neg => format!("-{x}"),
        Abs => format!("abs({x})"),
        Floor => format!("floor({x})"),
        Ceil => format!("ceil({x})"),
        Round => format!("roundEven({x})"),
        Sign | Sqrt | Exp | Log | Sigmoid | Tanh | Erf => format!("{op:?}({x})"),
        _ => return unsupported(format_args!("{op:?}")),
    })
}

pub(super) fn binary(op: BinaryOp, a: &str, b: &str) -> Result<String, Unsupported> {
    use BinaryOp::*;
    Ok(match op {
        Add => format!("{a} + {b}"),
        Sub => format!("{a} - {b}"),
        Mul => format!("{a} * {b}"),
        Div => format!("{a} / {b}"),
        Min | Max | Equal | Less | LessOrEqual => format!("{op:?}({a}, {b})"),
        _ => return unsupported(format_args!("{op:?}")),
    })
}
