//! Turns a placement into ops and buffers. It needs no device, so it also says what a plan would really allocate.

use placewise_program::graph::{Origin, ValueId};
use placewise_program::tensor::Tensor;
use placewise_providers::contract::Span;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::arena::{self, Tenant};
use super::{Base, Launch, Op, Slot, side_by_side};
use crate::engine::{HOST, MOST_SITES, Shared, members};
use crate::memory::capacity_for;
use crate::planning::{Decision, Move, Role, Task, Way};

/// A script without its executables and weights.
#[derive(Default)]
pub(crate) struct Outline {
    pub(super) ops: Vec<Op>,
    pub(super) launches: Vec<Launch>,
    pub(super) bases: Vec<Base>,
    pub(super) slots: Vec<Slot>,
    /// Each weight, with its base and its memory.
    pub(super) weights: Vec<(usize, usize, Tensor)>,
    /// The most bytes that a call has the engine hold in each memory.
    pub bytes: [u64; MOST_SITES],
}

/// One value in one memory, or one region's scratch.
struct Copy {
    memory: usize,
    bytes: usize,
    /// `None` for a part of the arena.
    base: Option<usize>,
}

struct Writer<'a> {
    engine: &'a Shared,
    task: &'a Task,
    home: usize,
    outline: Outline,
    copies: Vec<Copy>,
    /// For each value of the graph, its copies.
    copies_of: Vec<SmallVec<[usize; 2]>>,
    /// The copy behind each slot.
    slots: Vec<usize>,
    output_positions: FxHashMap<ValueId, usize>,
    /// The copies that are being downloaded, each with its site.
    arriving: Vec<(usize, usize)>,
    /// The sites with work that has not been waited for.
    busy: u32,
}

impl Outline {
    /// `ways` has the chosen way of each region.
    pub fn new(engine: &Shared, task: &Task, decision: &Decision, ways: &[Way]) -> Self {
        let outline = Self {
            ops: Vec::with_capacity(ways.len()),
            launches: Vec::with_capacity(ways.len()),
            // Base 0 serves the regions that need no scratch.
            bases: vec![Base::Fixed(Span::default())],
            slots: Vec::new(),
            weights: Vec::new(),
            bytes: [0; MOST_SITES],
        };
        let mut writer = Writer {
            engine,
            task,
            home: decision.home,
            outline,
            copies: vec![Copy {
                memory: HOST,
                bytes: 0,
                base: Some(0),
            }],
            copies_of: vec![SmallVec::new(); task.graph.values.len()],
            slots: Vec::new(),
            output_positions: task.graph.outputs.iter().copied().zip(0..).collect(),
            arriving: Vec::new(),
            busy: 0,
        };
        writer.write_ops(decision, ways);
        if engine.settings.concurrent_regions > 1 && engine.sites[HOST].limit.is_none() {
            side_by_side::group(
                &mut writer.outline,
                &writer.slots,
                ways,
                engine.settings.concurrent_regions,
            );
        }
        writer.count_setups(ways);
        writer.lay_out()
    }
}

impl Writer<'_> {
    fn write_ops(&mut self, decision: &Decision, ways: &[Way]) {
        let mut moves = decision.moves.iter().enumerate().peekable();
        for (step, regions) in decision.steps.iter().enumerate() {
            while let Some((transfer, next)) = moves.next_if(|(_, next)| next.before_step <= step) {
                self.transfer(transfer, next);
            }
            regions
                .clone()
                .for_each(|region| self.launch(step, &ways[region]));
            self.busy |= 1 << ways[regions.start].site;
            let is_alone = regions.len() == 1 || ways[regions.start].run().is_some();
            self.outline.ops.push(if is_alone {
                Op::Launch(regions.start)
            } else {
                Op::Replay(regions.clone())
            });
        }
        moves.for_each(|(transfer, next)| self.transfer(transfer, next));
        members(self.busy & !(1 << HOST)).for_each(|site| self.wait(site));
        let graph = &self.task.graph;
        for (position, _) in graph
            .outputs
            .iter()
            .enumerate()
            .filter(|(_, value)| graph[**value].constant().is_some())
        {
            self.outline.bases.push(Base::Output {
                position,
                memory: HOST,
                bytes: 0,
            });
        }
    }

    fn transfer(&mut self, transfer: usize, &Move { value, from, to, .. }: &Move) {
        let value = self.task.values[value];
        let (source, target) = (self.read(value, from), self.copy_of(value, to));
        let (site, is_upload) = (from.max(to), from == HOST);
        self.outline.ops.push(Op::Copy {
            transfer,
            site,
            is_upload,
            slot: self.slots.len(),
        });
        self.slots.extend([source, target]);
        self.busy |= 1 << site;
        if !is_upload {
            self.arriving.push((target, site));
        }
    }

    fn launch(&mut self, step: usize, way: &Way) {
        let (region, site) = (way.work(self.task), &self.engine.sites[way.site]);
        let (inputs, outputs) = region.map_or((&[][..], &[][..]), |region| (&region.inputs, &region.outputs));
        let (reads, writes) = (site.resolve(way.offer.reads), site.resolve(way.offer.writes));
        let first = self.slots.len();
        for &input in inputs {
            let is_weight = self.task.graph[input].constant().is_some();
            let copy = self.read(input, if is_weight { site.memory } else { reads });
            self.slots.push(copy);
        }
        for &output in outputs {
            let copy = self.copy_of(output, writes);
            self.slots.push(copy);
        }
        self.slots.push(if way.offer.scratch_bytes == 0 {
            0
        } else {
            self.copies.len()
        });
        if way.offer.scratch_bytes > 0 {
            self.copies.push(Copy {
                memory: site.memory,
                bytes: way.offer.scratch_bytes,
                base: None,
            });
        }
        let (slots, inputs) = (first..self.slots.len(), inputs.len());
        self.outline.launches.push(Launch {
            site: way.site,
            step,
            slots,
            inputs,
            reads,
            writes,
            run: way.run().cloned(),
        });
    }

    /// The copy of a value, once it has arrived. The host waits for a device only here and at the end.
    fn read(&mut self, value: ValueId, memory: usize) -> usize {
        let copy = self.copy_of(value, memory);
        if let Some(&(_, site)) = self.arriving.iter().find(|(arriving, _)| *arriving == copy) {
            self.wait(site);
        }
        copy
    }

    fn wait(&mut self, site: usize) {
        self.outline.ops.push(Op::Wait(site));
        self.arriving.retain(|&(_, from)| from != site);
        self.busy &= !(1 << site);
    }

    fn copy_of(&mut self, id: ValueId, memory: usize) -> usize {
        if let Some(&copy) = self.copies_of[id.index()]
            .iter()
            .find(|&&copy| self.copies[copy].memory == memory)
        {
            return copy;
        }
        let (value, index) = (&self.task.graph[id], self.outline.bases.len());
        let bytes = value.bytes();
        let base = match &value.origin {
            Origin::Constant { tensor, .. } => {
                self.outline.weights.push((index, memory, tensor.clone()));
                Some(Base::Fixed(Span::default()))
            }
            &Origin::Input(position) => {
                let argument = self.task.arguments[position];
                if argument.starts_in(self.home) & 1 << memory != 0 {
                    Some(Base::Argument { position, memory })
                } else {
                    // A copy that stayed would change the next call's guards, and so perhaps its plan.
                    let stays = argument.role == Role::Kept && !self.engine.settings.is_frozen;
                    stays.then_some(Base::ArgumentCopy {
                        position,
                        memory,
                        bytes,
                    })
                }
            }
            Origin::Node(_) => self.output_positions.get(&id).and_then(|&position| {
                let is_kept = self.task.goals[position]
                    .memory(self.home)
                    .is_none_or(|goal| goal == memory);
                is_kept.then_some(Base::Output {
                    position,
                    memory,
                    bytes,
                })
            }),
        };
        let is_the_callers = memory == HOST && matches!(base, Some(Base::Fixed(_) | Base::Argument { .. }));
        if base.is_some() && !is_the_callers {
            self.count_buffer(memory, bytes);
        }
        self.outline.bases.extend(base);
        self.copies.push(Copy {
            memory,
            bytes,
            base: base.map(|_| index),
        });
        self.copies_of[id.index()].push(self.copies.len() - 1);
        self.copies.len() - 1
    }

    fn count_buffer(&mut self, memory: usize, bytes: usize) {
        self.count(
            memory,
            capacity_for(bytes, self.engine.sites[memory].limit.is_some()),
        );
    }

    fn count(&mut self, memory: usize, bytes: usize) {
        self.outline.bytes[memory] = self.outline.bytes[memory].saturating_add(bytes as u64);
    }

    fn count_setups(&mut self, ways: &[Way]) {
        let setups = ways
            .iter()
            .flat_map(|way| way.offer.setups.iter().map(move |setup| (way.site, setup)));
        let resident = setups.filter(|(_, setup)| setup.resident_bytes > 0);
        let distinct: FxHashMap<_, _> = resident
            .map(|(site, setup)| ((site, setup.key), setup.resident_bytes))
            .collect();
        for ((site, _), bytes) in distinct {
            self.count(self.engine.sites[site].memory, bytes as usize);
        }
    }

    /// The first and the last moment at which each copy is needed. Each region of a replayed run is a moment.
    fn lifetimes(&self) -> Vec<(usize, usize)> {
        let Outline { ops, launches, .. } = &self.outline;
        let mut lifetimes = vec![(usize::MAX, 0); self.copies.len()];
        let mut need = |slot: usize, from: usize, until: usize| {
            let (first, last) = &mut lifetimes[self.slots[slot]];
            (*first, *last) = (from.min(*first), until.max(*last));
        };
        let mut next_wait = [0; MOST_SITES];
        let mut time = ops.len() + launches.len();
        for op in ops.iter().rev() {
            time -= 1;
            match *op {
                Op::Wait(site) => next_wait[site] = time,
                // A device may touch the host's side of a copy until it is waited for.
                Op::Copy {
                    site,
                    is_upload,
                    slot,
                    ..
                } => {
                    need(slot, time, if is_upload { next_wait[site] } else { time });
                    need(slot + 1, time, if is_upload { time } else { next_wait[site] });
                }
                Op::Replay(ref regions) => {
                    for launch in launches[regions.clone()].iter().rev() {
                        launch.slots.clone().for_each(|slot| need(slot, time, time));
                        time -= 1;
                    }
                }
                _ => op
                    .regions()
                    .flat_map(|at| launches[at].slots.clone())
                    .for_each(|slot| need(slot, time, time)),
            }
        }
        lifetimes
    }

    fn lay_out(mut self) -> Outline {
        let lifetimes = self.lifetimes();
        let mut places: Vec<_> = self
            .copies
            .iter()
            .map(|copy| (copy.base.unwrap_or(0), 0))
            .collect();
        let in_arenas = self.copies.iter().filter(|copy| copy.base.is_none());
        for memory in members(in_arenas.fold(0, |memories, copy| memories | 1 << copy.memory)) {
            let is_here =
                |&copy: &usize| self.copies[copy].base.is_none() && self.copies[copy].memory == memory;
            let copies: Vec<_> = (0..self.copies.len()).filter(is_here).collect();
            let tenant = |&copy: &usize| Tenant {
                bytes: self.copies[copy].bytes,
                first: lifetimes[copy].0,
                last: lifetimes[copy].1,
            };
            let largest = self.engine.sites[memory].provider.largest_arena_bytes();
            let layout = arena::lay_out(&copies.iter().map(tenant).collect::<Vec<_>>(), largest);
            for (copy, (block, offset)) in copies.into_iter().zip(layout.places) {
                places[copy] = (self.outline.bases.len() + block, offset);
            }
            for bytes in layout.blocks {
                self.outline.bases.push(Base::Arena { memory, bytes });
                self.count_buffer(memory, bytes);
            }
        }
        let slot = |&copy: &usize| Slot {
            base: places[copy].0,
            offset: places[copy].1,
            bytes: self.copies[copy].bytes,
        };
        self.outline.slots = self.slots.iter().map(slot).collect();
        self.outline
    }
}
