//! Writes a fused kernel as the function `generated`, which each template calls with its own walk.

use placewise_program::graph::{MapOp, ReduceOp};
use placewise_program::region::{Instruction, Level, Op, Register};
use placewise_program::tensor::DType;

use super::keeping::{Sweep, sweeps};
use super::{Generated, Step};

pub fn function(generated: &Generated) -> String {
    let code = &generated.code;
    let mut emitter = Emitter {
        generated,
        text: String::new(),
        reductions: 0,
    };
    emitter.line("template <class Walk> INLINE void generated(const Space& s, Walk& walk) {");
    emitter.line("Index row[ACCESSES] = {};\ns.rows.locate(walk.row, row);");
    let uniform: Vec<_> = code
        .registers()
        .filter(|&register| code[register].level == Level::Uniform)
        .collect();
    emitter.row_level(&uniform);
    let schedule = code.schedule();
    let held = generated
        .steps
        .iter()
        .position(|&step| step == Step::Held)
        .map(|access| access as u16);
    for (pass, sweep) in schedule.passes.iter().zip(sweeps(code, &schedule.passes, held)) {
        emitter.row_level(&pass.before);
        emitter.pass(&sweep);
    }
    emitter.row_level(&schedule.after);
    emitter.line("}");
    emitter.text
}

struct Emitter<'a> {
    generated: &'a Generated,
    text: String,
    /// The reductions joined so far.
    reductions: usize,
}

/// A load or a store of a pack.
struct Transfer {
    /// For a whole, aligned pack.
    whole: String,
    otherwise: String,
}

fn name(register: Register) -> String {
    format!("r{}", register.0)
}

/// A product of floats leaves their range long before its result does, so it is kept wide, as the reference's is.
fn total_type(op: ReduceOp, dtype: DType) -> DType {
    if op == ReduceOp::Product && dtype.is_float() {
        DType::F64
    } else {
        dtype
    }
}

impl Emitter<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.push_str(line.as_ref());
        self.text.push('\n');
    }

    fn row_level(&mut self, registers: &[Register]) {
        for &register in registers {
            let instruction = &self.generated.code[register];
            let dtype = instruction.dtype;
            self.line(match instruction.op {
                Op::Store(access) => {
                    let value = name(instruction.arguments[0]);
                    format!(
                        "if (walk.finishes && walk.leads) *s.at<{dtype}>({access}, row[{access}]) = {value};"
                    )
                }
                _ => self.definition(register),
            });
        }
    }

    fn pass(&mut self, sweep: &Sweep) {
        let code = &self.generated.code;
        let reductions = sweep
            .registers
            .iter()
            .filter_map(|&register| match code[register].op {
                Op::Reduce(op) => Some((register, op, total_type(op, code[register].dtype))),
                _ => None,
            });
        for (register, op, total) in reductions.clone() {
            self.line(format!(
                "{total} total{} = Fold{op:?}::identity<{total}>();",
                register.0
            ));
        }
        self.sweep(sweep);
        for (Register(number), op, _) in reductions {
            let (dtype, position) = (code[Register(number)].dtype, self.reductions);
            self.line(format!(
                "{dtype} r{number} = walk.template join<Fold{op:?}>(total{number}, {position});"
            ));
            self.reductions += 1;
        }
    }

    /// All loads of all the unrolled packs come first, so that they are in flight together.
    fn sweep(&mut self, sweep: &Sweep) {
        const EACH_PACK: &str = "#pragma unroll
for (int turn = 0; turn < UNROLL; turn++) {
const Index pack = first + turn * walk.step;
if (turn > 0 && pack >= walk.end) break;
Index (&at)[ACCESSES] = positions[turn], &count = counts[turn];";
        let code = &self.generated.code;
        self.line("#pragma unroll 1");
        self.line("for (Index first = walk.first; first < walk.end; first += UNROLL * walk.step) {");
        self.line("Index positions[UNROLL][ACCESSES], counts[UNROLL];");
        let (mut loads, mut stores) = (Vec::new(), Vec::new());
        for &register in &sweep.registers {
            match code[register].op {
                Op::Load(access) => loads.push(self.load(register, access)),
                Op::Store(access) => stores.push(self.store(register, access)),
                _ => continue,
            }
            self.line(format!(
                "Pack<{}, WIDTH> pack{}[UNROLL];",
                code[register].dtype, register.0
            ));
        }
        self.line(EACH_PACK);
        for access in 0..self.generated.steps.len() {
            self.line(format!("at[{access}] = row[{access}];"));
        }
        self.line("const Index left = (Index)s.last_size - s.packs.locate(pack, at) * WIDTH;");
        self.line("count = IS_WHOLE ? WIDTH : left;");
        self.transfers(&loads);
        self.line("}");
        self.line(EACH_PACK);
        self.elements(sweep);
        self.transfers(&stores);
        self.line("}\n}");
    }

    fn elements(&mut self, sweep: &Sweep) {
        if sweep.restored.is_some() {
            self.line("const auto restored = walk.load_accumulator(pack);");
        }
        self.line("Pack<f32, WIDTH> kept;\n#pragma unroll\nfor (int j = 0; j < WIDTH; j++) {");
        for &register in &sweep.registers {
            let restore = || format!("f32 {} = restored.element[j];", name(register));
            self.line(if sweep.restored == Some(register) {
                restore()
            } else {
                self.element(register)
            });
        }
        match sweep.kept {
            Some(kept) => self.line(format!(
                "kept.element[j] = {};\n}}\nwalk.store_accumulator(pack, kept);",
                name(kept)
            )),
            None => self.line("}"),
        }
    }

    fn transfers(&mut self, transfers: &[Transfer]) {
        self.line("if (IS_WHOLE || (s.is_aligned && count >= WIDTH)) {");
        for transfer in transfers {
            self.line(&transfer.whole);
        }
        self.line("} else {");
        for transfer in transfers {
            self.line(&transfer.otherwise);
        }
        self.line("}");
    }

    /// The arguments that reach an access's pack, when it is whole and aligned and when it may not be.
    fn reach(&self, access: u16, dtype: DType) -> [String; 2] {
        let pointer = format!("s.at<{dtype}>({access}, at[{access}])");
        let stepped = |count| format!("{pointer}, {}, {count}", self.step(access));
        match self.generated.steps[usize::from(access)] {
            Step::Consecutive => [pointer.clone(), stepped("count")],
            _ => [stepped("WIDTH"), stepped("count")],
        }
    }

    fn step(&self, access: u16) -> String {
        match self.generated.steps[usize::from(access)] {
            Step::Repeated => "0".into(),
            Step::Consecutive | Step::Held => "1".into(),
            Step::Strided => format!("s.step({access})"),
        }
    }

    fn load(&self, register: Register, access: u16) -> Transfer {
        let (dtype, number) = (self.generated.code[register].dtype, register.0);
        let [whole, otherwise] =
            self.reach(access, dtype)
                .map(|reach| match self.generated.steps[usize::from(access)] {
                    Step::Held => format!("pack{number}[turn] = walk.load_accumulator(pack);"),
                    _ => format!("pack{number}[turn] = Pack<{dtype}, WIDTH>::load({reach});"),
                });
        Transfer { whole, otherwise }
    }

    fn store(&self, register: Register, access: u16) -> Transfer {
        let (dtype, number) = (self.generated.code[register].dtype, register.0);
        let [whole, otherwise] =
            self.reach(access, dtype)
                .map(|reach| match self.generated.steps[usize::from(access)] {
                    Step::Held => format!("walk.store_accumulator(pack, pack{number}[turn]);"),
                    _ => format!("pack{number}[turn].store({reach});"),
                });
        Transfer { whole, otherwise }
    }

    /// The statement for element `j` of a pack.
    fn element(&self, register: Register) -> String {
        let (instruction, number) = (&self.generated.code[register], register.0);
        let argument = || name(instruction.arguments[0]);
        match instruction.op {
            Op::Store(_) => format!("pack{number}[turn].element[j] = {};", argument()),
            Op::Reduce(op) => {
                let (total, value) = (total_type(op, instruction.dtype), argument());
                format!(
                    "if (j < count) total{number} = Fold{op:?}::combine<{total}>(total{number}, {value});"
                )
            }
            _ => self.definition(register),
        }
    }

    fn definition(&self, register: Register) -> String {
        let instruction = &self.generated.code[register];
        let (dtype, is_element) = (instruction.dtype, instruction.level == Level::Element);
        let arguments: Vec<_> = instruction.arguments.iter().copied().map(name).collect();
        let value = match instruction.op {
            Op::Literal(scalar) => format!("from_bits<{dtype}>({:#x}ull)", scalar.bits()),
            Op::Parameter(position) => format!("from_bits<{dtype}>(s.parameter[{position}])"),
            Op::Load(_) if is_element => format!("pack{}[turn].element[j]", register.0),
            Op::Load(access) => format!("*s.at<{dtype}>({access}, row[{access}])"),
            Op::Gather { access, first_axis } => self.gather(instruction, access, first_axis),
            Op::Map(MapOp::Cast) => format!("cast<{dtype}>({})", arguments[0]),
            Op::Map(MapOp::Select) => format!("{} ? {} : {}", arguments[0], arguments[1], arguments[2]),
            Op::Map(MapOp::Unary(op)) => format!("{op:?}({})", arguments[0]),
            Op::Map(MapOp::Binary(op)) => format!("{op:?}({}, {})", arguments[0], arguments[1]),
            Op::Reduce(_) | Op::Store(_) => return String::new(),
        };
        // Registers are not `const`. NVRTC tries to evaluate a `const` initialiser along every path to it, which takes
        // time exponential in the depth of a kernel that reuses its values.
        format!("{dtype} {} = {value};", name(register))
    }

    fn gather(&self, instruction: &Instruction, access: u16, first_axis: u16) -> String {
        // Work on a pack's unused places, or on a row's partial results, must not report an index.
        let (mut position, reports) = match instruction.level {
            Level::Element => (
                format!("at[{access}] + (j < count ? j : 0) * {}", self.step(access)),
                "j < count",
            ),
            _ => (format!("row[{access}]"), "walk.finishes"),
        };
        for (axis, &index) in (first_axis..).zip(&instruction.arguments) {
            position += &format!(
                " + s.indexed[{axis}].resolve({}, s.status, {reports})",
                name(index)
            );
        }
        format!("*s.at<{}>({access}, {position})", instruction.dtype)
    }
}
