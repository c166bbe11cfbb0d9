//! Follows the extents of [padded](crate::source::Padding) axes through a stage's operators.
//!
//! An operator takes part by asking for its inputs' [`Context::extents`] and giving its outputs'. One that does not,
//! and meets a padded input, stops the lowering, and the caller then lowers for exact sizes. So an operator is right
//! by default.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::{Affine, Context, Ints, Lowered, Stop};
use crate::ProgramError;
use crate::graph::{BinaryOp, MapOp, Operand, Primitive, ReduceOp};
use crate::source::{Extent, Extents, Padding, VarId};
use crate::tensor::{DType, MAX_RANK, Scalar, Tensor};

#[derive(Default)]
pub(super) struct PaddingState {
    symbols: Vec<Symbol>,
    /// For each of the program's inputs, whether it is padded.
    padded_inputs: Vec<bool>,
    variables: FxHashMap<VarId, Extents>,
    /// The inputs whose extents the current step has asked for.
    consulted: SmallVec<[usize; 8]>,
    /// What it has given for its outputs. The last entry stands for any further ones.
    given: SmallVec<[Extents; 3]>,
    /// Each extent as an `I64` of the graph.
    sizes: FxHashMap<Extent, Operand>,
    /// Each is one `Bool`.
    expectations: Vec<Operand>,
    /// What [`Context::expect_size`] has covered, since every layer of a decoder asks the same.
    expected_sizes: FxHashSet<(Operand, Affine)>,
}

struct Symbol {
    operand: Operand,
    capacity: usize,
    now: i64,
    /// The values that the graph is right for.
    lowest: i64,
    highest: i64,
    headroom: usize,
}

impl PaddingState {
    /// The guard on each symbol's argument.
    pub fn ranges(self) -> impl Iterator<Item = (usize, RangeInclusive<i64>)> {
        let ranges = self
            .symbols
            .into_iter()
            .map(|symbol| symbol.lowest..=symbol.highest);
        (self.padded_inputs.len()..).zip(ranges)
    }

    /// Whether an argument's contents change with the symbols, so that no plan may be guarded on them.
    pub fn varies(&self, argument: usize) -> bool {
        self.padded_inputs.get(argument).copied().unwrap_or(true)
    }

    /// The symbol that a number follows, if it follows one.
    fn symbol_of(&self, number: Affine) -> Option<usize> {
        number.argument?.checked_sub(self.padded_inputs.len())
    }
}

impl Context<'_> {
    /// `symbols` are the graph's inputs after the program's own.
    pub fn begin_padding(
        &mut self,
        padding: &Padding,
        inputs: &[VarId],
        symbols: Vec<Operand>,
    ) -> Lowered<()> {
        let mut state = PaddingState {
            padded_inputs: padding.inputs.iter().map(|extents| !extents.is_empty()).collect(),
            ..PaddingState::default()
        };
        for (position, (operand, &capacity)) in symbols.into_iter().zip(&padding.capacities).enumerate() {
            state.symbols.push(Symbol {
                operand,
                capacity,
                now: self.peek(inputs.len() + position)?,
                lowest: 0,
                highest: capacity as i64,
                headroom: 0,
            });
        }
        for (&var, extents) in inputs.iter().zip(&padding.inputs) {
            if !extents.is_empty() {
                state.variables.insert(var, extents.clone());
            }
        }
        self.padding = Some(RefCell::new(state));
        let extents: FxHashSet<_> = padding.inputs.iter().flatten().flatten().collect();
        for &extent in extents {
            self.to_extent(self.form_of(extent))?;
        }
        Ok(())
    }

    pub fn is_padding(&self) -> bool {
        self.padding.is_some()
    }

    /// Only for a caller that has met an extent.
    fn state(&self) -> &RefCell<PaddingState> {
        self.padding.as_ref().expect("only a padded stage has extents")
    }

    pub fn extents_of(&self, var: VarId) -> Option<Extents> {
        self.padding.as_ref()?.borrow().variables.get(&var).cloned()
    }

    pub fn is_padded(&self, input: usize) -> bool {
        self.padded_input(input).is_some()
    }

    fn padded_input(&self, input: usize) -> Option<Extents> {
        self.extents_of((*self.inputs.get(input)?)?)
    }

    /// One entry for each axis of an input. Asking promises that the operator heeds them.
    pub fn extents(&self, input: usize) -> Extents {
        let Some(extents) = self.padded_input(input) else {
            let levels = self.quantized(input).map(|form| &form.levels);
            return smallvec![None; levels.or_else(|| self.optional(input)).map_or(0, Operand::rank)];
        };
        self.state().borrow_mut().consulted.push(input);
        extents
    }

    /// Gives the extents of the next output, and of any after it that get none. Unless the stage is padded, `rule` is
    /// not called.
    pub fn give_extents(&self, rule: impl FnOnce() -> Lowered<Extents>) -> Lowered<()> {
        if let Some(state) = &self.padding {
            let extents = rule()?;
            state.borrow_mut().given.push(extents);
        }
        Ok(())
    }

    /// Ends a step whose outputs have been bound.
    pub fn bind_extents(&mut self) -> Lowered<()> {
        let Some(state) = &self.padding else {
            return Ok(());
        };
        let consulted = std::mem::take(&mut state.borrow_mut().consulted);
        let given = std::mem::take(&mut state.borrow_mut().given);
        for input in (0..self.input_count()).filter(|&input| self.is_padded(input)) {
            if !consulted.contains(&input) || given.is_empty() {
                return Err(Stop::Unpadded);
            }
        }
        for (position, var) in self.outputs.iter().enumerate() {
            let Some(var) = *var else { continue };
            match given.get(position).or(given.last()) {
                Some(extents) if extents.iter().any(Option::is_some) => self.bind_padded(var, extents)?,
                _ => self.fold_sizes(var)?,
            }
        }
        Ok(())
    }

    fn bind_padded(&self, var: VarId, extents: &Extents) -> Lowered<()> {
        let shape = self.get(var).map_or(&[][..], Operand::shape);
        let fits = |(extent, &size): (&Option<Extent>, &usize)| {
            extent.is_none_or(|extent| self.capacity(extent) == size)
        };
        if shape.len() != extents.len() || !extents.iter().zip(shape).all(fits) {
            return Err(Stop::Unpadded);
        }
        self.state().borrow_mut().variables.insert(var, extents.clone());
        Ok(())
    }

    /// Makes a constant of a short list that was computed from the symbols and does not change with them, such as a
    /// fixed size picked from a shape.
    fn fold_sizes(&mut self, var: VarId) -> Lowered<()> {
        let is_short = |list: &&Operand| list.view.len() <= MAX_RANK && self.buffer_of(list).is_none();
        let Some(list) = self.plain(var).filter(is_short) else {
            return Ok(());
        };
        let folded = match list.dtype {
            DType::Bool => self
                .compared(list)?
                .map(|flags| Tensor::from_slice(list.shape(), &flags)),
            DType::I64 => {
                let fixed = |form: Affine| form.argument.is_none().then_some(form.offset);
                let forms = self.affine_forms(list);
                let numbers: Option<Ints> = forms.and_then(|forms| forms.into_iter().map(fixed).collect());
                numbers.map(|numbers| Tensor::from_slice(list.shape(), &numbers))
            }
            _ => None,
        };
        if let Some(tensor) = folded {
            let constant = self.varying(tensor);
            self.set(var, constant);
        }
        Ok(())
    }

    /// The results of a comparison of sizes, which the plan is then guarded on.
    fn compared(&self, flags: &Operand) -> Lowered<Option<Vec<bool>>> {
        let producer = self.graph.borrow().value(flags.value).producer();
        let Some(node) = producer.map(|node| self.graph.borrow().node(node).clone()) else {
            return Ok(None);
        };
        let (Primitive::Map(MapOp::Binary(op)), [left, right]) = (node.primitive, &node.operands[..]) else {
            return Ok(None);
        };
        let (Some(left), Some(right), true) =
            (self.size_forms(left), self.size_forms(right), op.is_comparison())
        else {
            return Ok(None);
        };
        let mut results = Vec::new();
        for (left, right) in flags.view.offsets().map(|at| (left[at], right[at])) {
            results.push(match op {
                _ if left.minus(right).is_none() => return Ok(None),
                BinaryOp::Less => !self.is_at_most(right, left)?,
                BinaryOp::LessOrEqual => self.is_at_most(left, right)?,
                _ => self.is_at_most(left, right)? && self.is_at_most(right, left)?,
            });
        }
        Ok(Some(results))
    }

    /// The elements of a short list, if each is a constant or follows a symbol.
    pub fn size_forms(&self, list: &Operand) -> Option<Vec<Affine>> {
        let state = self
            .padding
            .as_ref()
            .filter(|_| list.view.len() <= MAX_RANK)?
            .borrow();
        let is_size = |form: &Affine| form.argument.is_none() || state.symbol_of(*form).is_some();
        self.affine_forms(list).filter(|forms| forms.iter().all(is_size))
    }

    /// Compares two sizes as they are now, and guards the plan on the outcome.
    pub fn is_at_most(&self, left: Affine, right: Affine) -> Lowered<bool> {
        if left.argument.is_none() && right.argument.is_none() {
            return Ok(left.offset <= right.offset);
        }
        let slopes = Affine { offset: 0, ..right }
            .minus(Affine { offset: 0, ..left })
            .ok_or(Stop::Unpadded)?;
        // It holds where `slope × symbol + offset >= 0`.
        let (slope, offset) = (
            i128::from(slopes.slope),
            i128::from(right.offset) - i128::from(left.offset),
        );
        let mut state = self.state().borrow_mut();
        let Some(symbol) = state.symbol_of(slopes) else {
            return Ok(offset >= 0);
        };
        let symbol = &mut state.symbols[symbol];
        let holds = slope * i128::from(symbol.now) + offset >= 0;
        let (slope, offset) = if holds {
            (slope, offset)
        } else {
            (-slope, -offset - 1)
        };
        let bound = offset.div_euclid(slope.abs());
        if slope > 0 {
            symbol.lowest = (-bound).max(symbol.lowest.into()) as i64;
        } else {
            symbol.highest = bound.min(symbol.highest.into()) as i64;
        }
        Ok(holds)
    }

    pub fn capacity(&self, extent: Extent) -> usize {
        self.state().borrow().symbols[extent.symbol].capacity
    }

    pub fn form_of(&self, extent: Extent) -> Affine {
        Affine {
            argument: Some(self.state().borrow().padded_inputs.len() + extent.symbol),
            slope: 1,
            offset: extent.offset,
        }
    }

    /// A size that follows a symbol as the extent of an axis. The plan is guarded on its being from 1 to the capacity.
    pub fn to_extent(&self, size: Affine) -> Lowered<Extent> {
        let symbol = self.state().borrow().symbol_of(size).filter(|_| size.slope == 1);
        let extent = Extent {
            symbol: symbol.ok_or(Stop::Unpadded)?,
            offset: size.offset,
        };
        if !self.is_at_most(Affine::constant(1), size)? {
            return Err(Stop::Unpadded);
        }
        if !self.is_at_most(size, Affine::constant(self.capacity(extent) as i64))? {
            let size = self.state().borrow().symbols[extent.symbol]
                .now
                .saturating_add(size.offset) as usize;
            return Err(ProgramError::CapacityExceeded {
                symbol: extent.symbol,
                size,
            }
            .into());
        }
        let headroom = &mut self.state().borrow_mut().symbols[extent.symbol].headroom;
        *headroom = size.offset.max(*headroom as i64) as usize;
        Ok(extent)
    }

    /// See [`PaddedResults::headroom`](crate::source::PaddedResults::headroom).
    pub fn headroom(&self) -> Vec<usize> {
        self.state()
            .borrow()
            .symbols
            .iter()
            .map(|symbol| symbol.headroom)
            .collect()
    }

    /// An extent that is `more` positions longer.
    pub fn grown(&self, extent: Extent, more: usize) -> Lowered<Extent> {
        let size = self.form_of(extent).plus(Affine::constant(more as i64));
        self.to_extent(size.ok_or(Stop::Unpadded)?)
    }

    /// A size as an `I64` with no axes.
    pub fn size_operand(&self, size: Affine) -> Lowered {
        let number = |number: i64| self.varying(Tensor::from_scalar(Scalar::of(number)));
        if size.argument.is_none() {
            return Ok(number(size.offset));
        }
        let symbol = self.state().borrow().symbol_of(size).ok_or(Stop::Unpadded)?;
        let (key, own) = (
            Extent {
                symbol,
                offset: size.offset,
            },
            self.state().borrow().symbols[symbol].operand.clone(),
        );
        if size.slope != 1 {
            return self.add(&self.mul(&own, &number(size.slope))?, &number(size.offset));
        }
        if size.offset == 0 {
            return Ok(own);
        }
        if let Some(known) = self.state().borrow().sizes.get(&key) {
            return Ok(known.clone());
        }
        let sum = self.add(&own, &number(size.offset))?;
        self.state().borrow_mut().sizes.insert(key, sum.clone());
        Ok(sum)
    }

    /// Takes for granted that every element of a `Bool` holds. Each call checks it, and is run again with exact sizes if
    /// one does not.
    pub fn expect(&self, condition: &Operand) -> Lowered<()> {
        let axes: Vec<_> = (0..condition.rank()).collect();
        let all = self.reduce(ReduceOp::Min, condition, &axes, false)?;
        self.state().borrow_mut().expectations.push(all);
        Ok(())
    }

    /// Expects every element of an input to be this size.
    pub fn expect_size(&self, input: usize, size: Affine) -> Lowered<()> {
        let numbers = self.input(input)?;
        if self
            .state()
            .borrow_mut()
            .expected_sizes
            .insert((numbers.clone(), size))
        {
            self.expect(&self.equal(&self.cast(numbers, DType::I64)?, &self.size_operand(size)?)?)?;
        }
        Ok(())
    }

    /// One `Bool` for all that has been expected.
    pub fn expectations(&self) -> Lowered<Option<Operand>> {
        let mut each = std::mem::take(&mut self.state().borrow_mut().expectations).into_iter();
        let first = each.next();
        first
            .map(|first| each.try_fold(first, |all, next| self.and(&all, &next)))
            .transpose()
    }
}
