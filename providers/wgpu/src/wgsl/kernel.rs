//! A fused kernel's instructions as WGSL statements.

use placewise_contract::{Kernel, Level, Op, Register, Slot, Unsupported};

use super::Recipe;
use super::shader::{Shader, emit};

/// What the instructions being written can see.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub kernel: &'a Kernel,
    /// Of the element, or of the row.
    pub coordinates: &'a [String],
    /// The accumulator's element, if it is in a register rather than in memory.
    pub accumulator: Option<&'a str>,
    /// The condition that is true in the one thread that is to store.
    pub stores_if: &'a str,
    /// The condition that is false in a thread which runs only to meet the others at barriers, on values that it made up.
    pub is_live: &'a str,
}

pub(super) fn name(register: Register) -> String {
    format!("r{}", register.0)
}

impl<'a> Scope<'a> {
    pub fn new(kernel: &'a Kernel, coordinates: &'a [String]) -> Self {
        Self {
            kernel,
            coordinates,
            accumulator: None,
            stores_if: "true",
            is_live: "true",
        }
    }

    /// Writes an instruction other than a reduction.
    pub fn write(self, shader: &mut Shader, register: Register) -> Result<(), Unsupported> {
        let Kernel {
            code,
            accesses,
            parameters,
            indexed,
            ..
        } = self.kernel;
        let instruction = &code[register];
        let names: Vec<_> = instruction.arguments.iter().copied().map(name).collect();
        let type_of = |argument: usize| code[instruction.arguments[argument]].dtype;
        let value = match instruction.op {
            Op::Literal(scalar) => shader.scalar(scalar),
            Op::Parameter(position) => shader.scalar(parameters[usize::from(position)]),
            Op::Load(access) => match (&accesses[usize::from(access)], self.accumulator) {
                (access, Some(accumulator)) if access.slot == Slot::Accumulator => accumulator.into(),
                (access, _) => shader.load_at(access, self.coordinates),
            },
            Op::Gather { access, first_axis } => {
                let access = &accesses[usize::from(access)];
                let mut at = shader.position(&access.view, self.coordinates);
                for (argument, index) in names.iter().enumerate() {
                    let (axis, operator_id) = indexed[usize::from(first_axis) + argument];
                    at = shader.indexed_position(
                        &at,
                        index,
                        type_of(argument),
                        axis,
                        operator_id,
                        self.is_live,
                    );
                }
                shader.load(access, &at)
            }
            Op::Map(op) => {
                let arguments: Vec<_> = names.iter().map(String::as_str).collect();
                shader.map(op, &arguments, type_of(names.len() - 1), instruction.dtype)?
            }
            Op::Store(access) => {
                let access = &accesses[usize::from(access)];
                emit!(shader, "if {} {{", self.stores_if);
                let at = shader.position(&access.view, self.coordinates);
                shader.store(access.slot, access.dtype, &at, &names[0]);
                shader.line("}");
                return Ok(());
            }
            Op::Reduce(_) => return Err(Unsupported("a reduction stands outside its row".into())),
            other => return Err(Unsupported(format!("WGSL has no {other:?}").into())),
        };
        emit!(shader, "let {} = {value};", name(register));
        Ok(())
    }

    pub fn write_all(
        self,
        shader: &mut Shader,
        registers: impl IntoIterator<Item = Register>,
    ) -> Result<(), Unsupported> {
        registers
            .into_iter()
            .try_for_each(|register| self.write(shader, register))
    }

    pub fn write_uniforms(self, shader: &mut Shader) -> Result<(), Unsupported> {
        let code = &self.kernel.code;
        self.write_all(
            shader,
            code.registers()
                .filter(|&register| code[register].level == Level::Uniform),
        )
    }
}

/// Writes all of a kernel that has no rows, for the element of this index.
pub(super) fn write_element(
    shader: &mut Shader,
    kernel: &Kernel,
    index: &str,
    accumulator: Option<&str>,
) -> Result<(), Unsupported> {
    let coordinates = shader.coordinates(index, &kernel.shape);
    Scope {
        accumulator,
        ..Scope::new(kernel, &coordinates)
    }
    .write_all(shader, kernel.code.registers())
}

/// The bytes that an epilogue moves when its accumulator is in registers.
pub(super) fn epilogue_bytes(epilogue: &Kernel) -> usize {
    let accumulator = epilogue
        .accesses
        .iter()
        .find(|access| access.slot == Slot::Accumulator);
    epilogue.traffic_bytes() - accumulator.map_or(0, |access| epilogue.elements() * access.dtype.size())
}

impl Recipe {
    pub(super) fn kernel(&mut self, kernel: &Kernel) -> Result<(), Unsupported> {
        if kernel.row_axes > 0 {
            return self.rows(kernel);
        }
        let mut shader = self.shader();
        shader.begin_elements(kernel.elements());
        write_element(&mut shader, kernel, "element", None)?;
        self.add(shader, 1, kernel.traffic_bytes())
    }
}
