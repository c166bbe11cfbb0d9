//! Finds out whether attention's mask is causal, from the constants and comparisons that it is made of.
//!
//! Every operand here has the five axes of the scores, so its last two coordinates are a query and a key.

use rustc_hash::FxHashMap;

use crate::graph::{BinaryOp, Graph, MapOp, Operand, UnaryOp};
use crate::tensor::View;

/// A key whose bias is this or less has no weight beside a key whose bias is 0. It is the lowest `f16`.
const HIDDEN: f64 = -65504.0;
/// Bounds the work on a mask that is made by a long chain of operators.
const DEEPEST: usize = 10;

/// Which keys a mask shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Visible {
    /// Query `i` sees no key after `i + offset`. It is `usize::MAX` if nothing is known to be hidden.
    pub offset: usize,
    /// Whether it sees all the others, unchanged.
    pub is_exact: bool,
}

impl Visible {
    const UNKNOWN: Self = Self {
        offset: usize::MAX,
        is_exact: false,
    };

    fn exactly(offset: usize) -> Self {
        Self {
            offset,
            is_exact: true,
        }
    }
}

/// An integer that is `start + query × per_query + key × per_key`.
#[derive(Clone, Copy)]
struct Affine {
    start: i128,
    per_query: i128,
    per_key: i128,
}

pub(super) struct Masks<'a> {
    graph: &'a Graph,
    /// Every layer reads the same constant, which may be large.
    scanned: FxHashMap<(Operand, bool), Visible>,
}

impl<'a> Masks<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            scanned: FxHashMap::default(),
        }
    }

    /// For a bias that is added to the scores.
    pub fn of_bias(&mut self, bias: &Operand) -> Visible {
        let bias = self.graph.before_casts(bias);
        let Some((MapOp::Select, parts)) = self.graph.map_behind(&bias) else {
            return self.of_constant(&bias, true);
        };
        match [&parts[1], &parts[2]].map(|part| self.graph.number(part)) {
            [Some(0.0), Some(fill)] => self.of_fill(&parts[0], true, fill),
            [Some(fill), Some(0.0)] => self.of_fill(&parts[0], false, fill),
            _ => Visible::UNKNOWN,
        }
    }

    /// For scores that stay where `condition` is `shown`, and become `fill` elsewhere.
    pub fn of_fill(&mut self, condition: &Operand, shown: bool, fill: f64) -> Visible {
        let visible = self.of_condition(condition, shown, DEEPEST);
        // With a finite fill, a query that is shown no key attends to all of them, later ones included.
        if fill == f64::NEG_INFINITY || fill <= HIDDEN && visible.is_exact {
            visible
        } else {
            Visible::UNKNOWN
        }
    }

    fn of_condition(&mut self, condition: &Operand, shown: bool, depth: usize) -> Visible {
        let condition = self.graph.before_casts(condition);
        let (Some((op, parts)), 1..) = (self.graph.map_behind(&condition), depth) else {
            return self.of_constant(&condition, shown);
        };
        match (op, shown) {
            (MapOp::Unary(UnaryOp::Not), _) => self.of_condition(&parts[0], !shown, depth - 1),
            (MapOp::Binary(BinaryOp::And), true) | (MapOp::Binary(BinaryOp::Or), false) => {
                let [a, b] = [0, 1].map(|at| self.of_condition(&parts[at], shown, depth - 1));
                Visible {
                    offset: a.offset.min(b.offset),
                    is_exact: a.is_exact && b.is_exact,
                }
            }
            (MapOp::Binary(op @ (BinaryOp::Less | BinaryOp::LessOrEqual)), _) => {
                let (low, high) = if shown {
                    (&parts[0], &parts[1])
                } else {
                    (&parts[1], &parts[0])
                };
                self.of_comparison(low, high, (op == BinaryOp::Less) == shown)
                    .unwrap_or(Visible::UNKNOWN)
            }
            (MapOp::Binary(BinaryOp::Equal), _) => match self.graph.number(&parts[1]) {
                Some(number) => self.of_numbers(&parts[0], number, shown, depth - 1),
                None => Visible::UNKNOWN,
            },
            (MapOp::Cast, _) => self.of_numbers(&parts[0], 0.0, !shown, depth - 1),
            _ => Visible::UNKNOWN,
        }
    }

    /// For a choice between two numbers, as a triangle of ones is, that shows the keys where being `number` is `shown`.
    fn of_numbers(&mut self, numbers: &Operand, number: f64, shown: bool, depth: usize) -> Visible {
        let Some((MapOp::Select, parts)) = self.graph.map_behind(numbers) else {
            return Visible::UNKNOWN;
        };
        match [&parts[1], &parts[2]].map(|part| self.graph.number(part).map(|own| own == number)) {
            [Some(first), Some(second)] if first != second => {
                self.of_condition(&parts[0], first == shown, depth)
            }
            _ => Visible::UNKNOWN,
        }
    }

    /// For `low <= high`, or `low < high`.
    fn of_comparison(&self, low: &Operand, high: &Operand, is_strict: bool) -> Option<Visible> {
        let (low, high) = (self.affine(low)?, self.affine(high)?);
        let offset = usize::try_from(high.start - low.start - i128::from(is_strict)).ok()?;
        (high.per_query - low.per_query == 1 && high.per_key - low.per_key == -1)
            .then(|| Visible::exactly(offset))
    }

    fn affine(&self, operand: &Operand) -> Option<Affine> {
        let tensor = self.graph[operand.value]
            .constant()
            .filter(|_| operand.dtype.is_integer())?;
        let view = &operand.view;
        let at = |offset: usize| tensor.get(offset).to_i128();
        let start = at(view.offset);
        let step = |axis: usize| {
            if view.shape[axis] > 1 {
                at(view.offset.wrapping_add_signed(view.strides[axis])) - start
            } else {
                0
            }
        };
        let (per_query, per_key) = (step(3), step(4));
        let mut elements = distinct_elements(view);
        let holds = elements.all(|(query, key, offset)| {
            at(offset) == start + query as i128 * per_query + key as i128 * per_key
        });
        holds.then_some(Affine {
            start,
            per_query,
            per_key,
        })
    }

    /// For a constant bias, or a constant condition that shows the keys where it is `shown`.
    fn of_constant(&mut self, mask: &Operand, shown: bool) -> Visible {
        let Some(tensor) = self.graph[mask.value].constant() else {
            return Visible::UNKNOWN;
        };
        let shows = |offset: usize| match tensor.get(offset).to_f64() {
            number if !mask.dtype.is_float() => Some((number != 0.0) == shown),
            0.0 => Some(true),
            number => (number <= HIDDEN).then_some(false),
        };
        let scan = || {
            if distinct_elements(&mask.view).all(|(.., offset)| shows(offset) == Some(true)) {
                return Visible::exactly(usize::MAX);
            }
            let first_row = View::from_axes(mask.view.offset, mask.view.axes().skip(4));
            let seen = first_row
                .offsets()
                .take_while(|&offset| shows(offset) == Some(true))
                .count();
            let repeats = mask
                .view
                .axes()
                .skip(3)
                .any(|(size, stride)| size > 1 && stride == 0);
            let is_causal = |(query, key, offset)| shows(offset) == Some(key < query + seen);
            if seen > 0 && !repeats && distinct_elements(&mask.view).all(is_causal) {
                Visible::exactly(seen - 1)
            } else {
                Visible::UNKNOWN
            }
        };
        *self.scanned.entry((mask.clone(), shown)).or_insert_with(scan)
    }
}

/// Each `(query, key, position)` of a view, without the repeats along axes of stride 0.
fn distinct_elements(view: &View) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
    let once = |(size, stride): (usize, isize)| (if stride == 0 { 1 } else { size }, stride);
    let view = View::from_axes(view.offset, view.axes().map(once));
    let (queries, keys) = (view.shape[3], view.shape[4]);
    view.offsets()
        .enumerate()
        .map(move |(at, offset)| (at / keys % queries, at % keys, offset))
}
