//! Writes a group's members as a kernel.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::assemble::Boundary;
use super::group::{Group, Member};
use super::space::Cuts;
use crate::graph::{Graph, IndexedAxis, MapOp, Operand, Origin, Primitive, SourceId, ValueId};
use crate::region::{Access, Code, Instruction, Kernel, Level, Op, Register, Slot};
use crate::tensor::{DType, Scalar, View};

struct Emitter<'a> {
    graph: &'a Graph,
    boundary: &'a mut Boundary,
    /// 1 without rows.
    row_len: usize,
    accumulator: Option<ValueId>,
    instructions: Vec<Instruction>,
    accesses: Vec<Access>,
    parameters: SmallVec<[Scalar; 2]>,
    indexed: SmallVec<[(IndexedAxis, SourceId); 1]>,
    computed: FxHashMap<ValueId, Register>,
    literals: FxHashMap<Scalar, Register>,
    loaded: SmallVec<[(ValueId, &'a View, Register); 4]>,
}

pub(super) fn kernel(graph: &Graph, group: &Group, boundary: &mut Boundary) -> Kernel {
    let row_len = if group.has_reduction { group.row_len } else { 1 };
    let mut emitter = Emitter::new(graph, boundary, row_len, group.members.len());
    emitter.accumulator = group.anchor.map(|anchor| graph[anchor].result());
    for member in group.members.iter().rev() {
        let is_row_level = group.has_reduction && group.is_row_level(graph, member);
        emitter.member(member, if is_row_level { Level::Row } else { Level::Element });
    }
    emitter.finish(group.elements)
}

/// A kernel that copies an operand to part of an output. Both views have one shape.
pub(super) fn copy(graph: &Graph, from: &Operand, slot: Slot, to: &View, boundary: &mut Boundary) -> Kernel {
    let read = from.view.coalesced();
    let mut emitter = Emitter::new(graph, boundary, 1, 1);
    let register = emitter.operand(from, &read);
    emitter.store(register, slot, to.coalesced(), Level::Element);
    emitter.finish(to.len())
}

impl<'a> Emitter<'a> {
    fn new(graph: &'a Graph, boundary: &'a mut Boundary, row_len: usize, primitives: usize) -> Self {
        Self {
            graph,
            boundary,
            row_len,
            accumulator: None,
            instructions: Vec::with_capacity(2 * primitives + 2),
            accesses: Vec::new(),
            parameters: SmallVec::new(),
            indexed: SmallVec::new(),
            computed: FxHashMap::with_capacity_and_hasher(primitives, Default::default()),
            literals: FxHashMap::default(),
            loaded: SmallVec::new(),
        }
    }

    fn member(&mut self, member: &'a Member, level: Level) {
        let node = &self.graph[member.node];
        let dtype = self.graph[node.result()].dtype;
        let tables = usize::from(matches!(node.primitive, Primitive::Gather { .. }));
        let read = node.operands.iter().zip(&member.reads).skip(tables);
        let mut arguments: SmallVec<[Register; 3]> =
            read.map(|(operand, view)| self.operand(operand, view)).collect();
        let register = match &node.primitive {
            Primitive::Map(MapOp::Cast) if node.operands[0].dtype == dtype => arguments[0],
            Primitive::Map(op) => self.push(Op::Map(*op), arguments, dtype, level),
            Primitive::Reduce { op, .. } => {
                if self.instructions[arguments[0].index()].level != Level::Element {
                    arguments = smallvec![self.push(Op::Map(MapOp::Cast), arguments, dtype, Level::Element)];
                }
                self.push(Op::Reduce(*op), arguments, dtype, Level::Row)
            }
            Primitive::Gather { axes } => {
                let slot = self.boundary.input(node.operands[0].value);
                let access = self.access(slot, dtype, member.reads[0].clone());
                let first_axis = self.indexed.len() as u16;
                self.indexed.extend(axes.iter().map(|&axis| (axis, node.source)));
                self.push(Op::Gather { access, first_axis }, arguments, dtype, level)
            }
            other => unreachable!("{} is never a member", other.name()),
        };
        self.computed.insert(node.result(), register);
        if member.is_stored {
            let slot = self.boundary.output(node.result());
            self.store(register, slot, member.position.clone(), level);
        }
    }

    fn operand(&mut self, operand: &Operand, read: &'a View) -> Register {
        if let Some(&register) = self.computed.get(&operand.value) {
            return register;
        }
        let scalar = match &self.graph[operand.value].origin {
            Origin::Constant { tensor, varies } if read.distinct_len() == 1 => {
                Some((tensor.get(read.offset), *varies))
            }
            _ => None,
        };
        if let Some((literal, false)) = scalar {
            return self.literal(literal);
        }
        if let Some(&(.., register)) = self
            .loaded
            .iter()
            .find(|&&(value, view, _)| value == operand.value && view == read)
        {
            return register;
        }
        let register = match scalar {
            Some((parameter, _)) => {
                self.parameters.push(parameter);
                self.push(
                    Op::Parameter(self.parameters.len() as u16 - 1),
                    smallvec![],
                    operand.dtype,
                    Level::Uniform,
                )
            }
            None => self.load(operand, read),
        };
        self.loaded.push((operand.value, read, register));
        register
    }

    fn literal(&mut self, literal: Scalar) -> Register {
        if let Some(&register) = self.literals.get(&literal) {
            return register;
        }
        let register = self.push(Op::Literal(literal), smallvec![], literal.dtype(), Level::Uniform);
        self.literals.insert(literal, register);
        register
    }

    fn load(&mut self, operand: &Operand, read: &View) -> Register {
        let slot = if self.accumulator == Some(operand.value) {
            Slot::Accumulator
        } else {
            self.boundary.input(operand.value)
        };
        let rests_along_row = read
            .axes()
            .next_back()
            .is_some_and(|(size, stride)| stride == 0 && size >= self.row_len);
        let level = if self.row_len > 1 && rests_along_row {
            Level::Row
        } else {
            Level::Element
        };
        let access = self.access(slot, operand.dtype, read.clone());
        self.push(Op::Load(access), smallvec![], operand.dtype, level)
    }

    fn store(&mut self, register: Register, slot: Slot, view: View, level: Level) {
        let dtype = self.instructions[register.index()].dtype;
        let access = self.access(slot, dtype, view);
        self.push(Op::Store(access), smallvec![register], dtype, level);
    }

    fn access(&mut self, slot: Slot, dtype: DType, view: View) -> u16 {
        self.accesses.push(Access { slot, dtype, view });
        self.accesses.len() as u16 - 1
    }

    fn push(&mut self, op: Op, arguments: SmallVec<[Register; 3]>, dtype: DType, level: Level) -> Register {
        self.instructions.push(Instruction {
            op,
            arguments,
            dtype,
            level,
        });
        Register(self.instructions.len() as u16 - 1)
    }

    /// Splits the space only where a view that reaches memory needs it.
    fn finish(mut self, elements: usize) -> Kernel {
        let mut cuts = Cuts::default();
        cuts.add(elements);
        cuts.add(self.row_len);
        for access in &self.accesses {
            cuts.add_view(&access.view);
        }
        let shape = cuts.shape();
        for access in &mut self.accesses {
            access.view = access
                .view
                .reshaped(&shape)
                .expect("a member joins only if its views fit the space");
        }
        Kernel {
            code: Arc::new(Code {
                instructions: self.instructions,
            }),
            row_axes: cuts.axes_within(self.row_len),
            shape,
            accesses: self.accesses,
            parameters: self.parameters,
            indexed: self.indexed,
        }
    }
}
