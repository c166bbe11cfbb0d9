//! Decides when a call is padded: which axes, and to what capacities.
//!
//! State that a program appends to is always padded, since it then grows in place. Other inputs are padded once their
//! shapes have changed often, and only while the work wasted on a shape has cost less than planning for it would.

use std::hash::{Hash, Hasher};
use std::sync::Mutex;

use lru::LruCache;
use placewise_program::source::{Cache, Dim, Extent, Extents, Program};
use placewise_program::tensor::Shape;
use rustc_hash::{FxBuildHasher, FxHasher};
use smallvec::{SmallVec, smallvec};

use super::EngineInner;
use super::cache::CachedPlan;
use super::guards::StageCall;
use super::points::hash_of;
use crate::sync::lock;
use crate::tensor::Input;

pub(super) const SMALLEST_CACHE_CAPACITY: usize = 64;
/// The plans that are made for exact shapes before padding is weighed.
const EXACT_PLANS_FIRST: u32 = 8;
/// About what it takes to lower and prepare for a new shape, with a nearby shape's decision.
const PLANNING_NS_PER_REGION: f64 = 30_000.0;
/// About what padding adds to a call: a fixed part, and the copies in and out.
const PADDING_NS: f64 = 4_000.0;
const PADDING_NS_PER_BYTE: f64 = 0.3;
/// The calls that are left exact after a padded one has had to be run again.
const PAUSE_CALLS: u32 = 64;
const REMEMBERED: usize = 256;

pub(super) struct Padder {
    caches: Vec<Cache>,
    /// By [`Sizes::pattern`].
    verdicts: Mutex<LruCache<u64, Verdict, FxBuildHasher>>,
    history: Mutex<Option<History>>,
}

/// A call's shapes in terms of symbols.
pub(super) struct Sizes {
    /// For each input. It is empty for one that has no padded axis.
    pub extents: Vec<Extents>,
    pub symbols: Vec<usize>,
    /// Whether the one symbol is the length of the program's caches.
    pub grows: bool,
    /// Equal for calls that differ in nothing but the symbols.
    pub pattern: u64,
}

/// What lowering has said about a pattern of sizes.
#[derive(Clone)]
pub(super) enum Verdict {
    Exact,
    Padded {
        /// For each symbol, the room that it needs beyond its value.
        headroom: Vec<usize>,
        /// The calls that are still to be left exact.
        paused_for: u32,
    },
}

/// The exact plans that have been made.
struct History {
    plans: u32,
    /// The last one's input shapes, time and regions.
    shapes: Vec<Shape>,
    predicted_ns: u64,
    regions: usize,
    /// For each axis of each input, whether it has had another size.
    varies: Vec<SmallVec<[bool; 4]>>,
    /// What padding has wasted on each shape, by its hash.
    wasted_ns: LruCache<u64, f64, FxBuildHasher>,
}

impl Padder {
    pub fn new(program: &Program) -> Self {
        let is_open = |cache: &Cache| {
            let dims = program.inputs()[cache.input].dims.as_deref();
            dims.is_none_or(|dims| {
                cache
                    .axis_of(dims.len())
                    .is_some_and(|axis| !matches!(dims[axis], Dim::Fixed(_)))
            })
        };
        Self {
            caches: program.caches().into_iter().filter(is_open).collect(),
            verdicts: Mutex::new(LruCache::unbounded_with_hasher(FxBuildHasher)),
            history: Mutex::default(),
        }
    }

    /// The sizes of a call whose caches are all tensors.
    #[inline]
    pub fn for_state(&self, call: &StageCall<'_>) -> Option<Sizes> {
        let is_tensor = |cache: &Cache| {
            call.arguments
                .get(cache.input)
                .is_some_and(|input| input.tensor().is_some())
        };
        (!self.caches.is_empty() && self.caches.iter().all(is_tensor)).then(|| self.of_caches(call))?
    }

    /// The sizes of a call that no exact plan serves, if padding it is the cheaper way.
    #[cold]
    pub fn for_new_shapes(&self, engine: &EngineInner, call: &StageCall<'_>) -> Option<Sizes> {
        let mut history = lock(&self.history);
        let history = history
            .as_mut()
            .filter(|history| history.plans >= EXACT_PLANS_FIRST)?;
        let devices = &engine.executor.devices;
        let has_limit = devices
            .iter()
            .any(|device| devices.limit_of(device.memory).is_some());
        if engine.options.is_frozen || has_limit || !history.has_ranks_of(call) {
            return None;
        }
        let sizes = match self.of_caches(call) {
            Some(sizes) if !self.is_refused(&sizes) => sizes,
            _ => history.of_varying_axes(call)?,
        };
        history.should_pad(call, &sizes).then_some(sizes)
    }

    pub fn note_exact_plan(&self, call: &StageCall<'_>, plan: &CachedPlan) {
        let mut known = lock(&self.history);
        let shapes: Vec<Shape> = call.arguments.iter().map(|input| input.shape().into()).collect();
        let mut history = known
            .take()
            .filter(|history| history.has_ranks_of(call))
            .unwrap_or_else(|| History {
                plans: 0,
                varies: shapes.iter().map(|shape| smallvec![false; shape.len()]).collect(),
                shapes: shapes.clone(),
                predicted_ns: 0,
                regions: 0,
                wasted_ns: LruCache::unbounded_with_hasher(FxBuildHasher),
            });
        let sizes = history.shapes.iter().flatten().zip(shapes.iter().flatten());
        for (varies, (old, new)) in history.varies.iter_mut().flatten().zip(sizes) {
            *varies |= old != new;
        }
        *known = Some(History {
            plans: history.plans.saturating_add(1),
            shapes,
            predicted_ns: plan.placement.predicted_ns,
            regions: plan.stage.lowered.regions.len(),
            ..history
        });
    }

    /// The capacities for these sizes, or `None` if the call is to be exact. `judge` is asked once for each pattern.
    pub fn capacities(&self, sizes: &Sizes, judge: impl FnOnce() -> Verdict) -> Option<Vec<usize>> {
        if !lock(&self.verdicts).contains(&sizes.pattern) {
            let verdict = judge();
            put(&mut lock(&self.verdicts), sizes.pattern, verdict);
        }
        match lock(&self.verdicts).get_mut(&sizes.pattern)? {
            Verdict::Padded {
                headroom,
                paused_for: 0,
            } => Some(sizes.capacities(headroom)),
            Verdict::Padded { paused_for, .. } => {
                *paused_for -= 1;
                None
            }
            Verdict::Exact => None,
        }
    }

    /// Leaves the next calls of this pattern exact.
    pub fn pause(&self, sizes: &Sizes) {
        if let Some(Verdict::Padded { paused_for, .. }) = lock(&self.verdicts).get_mut(&sizes.pattern) {
            *paused_for = PAUSE_CALLS;
        }
    }

    fn is_refused(&self, sizes: &Sizes) -> bool {
        matches!(lock(&self.verdicts).peek(&sizes.pattern), Some(Verdict::Exact))
    }

    pub fn is_cache(&self, input: usize) -> bool {
        self.caches
            .binary_search_by_key(&input, |cache| cache.input)
            .is_ok()
    }

    /// The symbol is the length of the shortest cache. An axis of another input follows it if it is as long as the past
    /// and the new tokens, as a mask is. That is only a guess, and any guess gives right results.
    fn of_caches(&self, call: &StageCall<'_>) -> Option<Sizes> {
        let (arguments, declared) = (call.arguments, call.point.program.inputs());
        let along = |cache: &Cache| {
            let shape = arguments.get(cache.input)?.shape();
            cache.axis_of(shape.len()).map(|axis| (axis, shape[axis]))
        };
        let axes: Vec<_> = self.caches.iter().map(along).collect::<Option<_>>()?;
        let past = axes
            .iter()
            .map(|&(_, size)| size)
            .min()
            .filter(|_| arguments.len() == declared.len())?;
        let following = |size: usize| {
            Some(Extent {
                symbol: 0,
                offset: (size - past) as i64,
            })
        };
        let mut extents = vec![Extents::new(); arguments.len()];
        for (cache, &(axis, size)) in self.caches.iter().zip(&axes) {
            extents[cache.input] = smallvec![None; arguments[cache.input].shape().len()];
            extents[cache.input][axis] = following(size);
        }
        let others: SmallVec<[usize; 4]> = (0..arguments.len())
            .filter(|&input| !self.is_cache(input))
            .collect();
        let is_token_count = |count: usize| {
            others
                .iter()
                .any(|&input| arguments[input].shape().contains(&count))
        };
        for &input in &others {
            let shape = arguments[input].shape();
            let dim = declared[input].dims.as_ref().and_then(|dims| dims.last());
            if let Some(&size) = shape.last().filter(|_| !matches!(dim, Some(Dim::Fixed(_))))
                && size > past
                && is_token_count(size - past)
            {
                extents[input] = smallvec![None; shape.len()];
                extents[input][shape.len() - 1] = following(size);
            }
        }
        Sizes::new(arguments, extents, vec![past], true)
    }
}

impl Sizes {
    /// `None` if an input that would be padded is empty.
    fn new(arguments: &[Input<'_>], extents: Vec<Extents>, symbols: Vec<usize>, grows: bool) -> Option<Self> {
        let mut pattern = FxHasher::default();
        grows.hash(&mut pattern);
        for (argument, extents) in arguments.iter().zip(&extents) {
            if !extents.is_empty() && argument.shape().contains(&0) {
                return None;
            }
            (argument.dtype(), argument.shape().len()).hash(&mut pattern);
            for (axis, size) in argument.shape().iter().enumerate() {
                extents
                    .get(axis)
                    .copied()
                    .flatten()
                    .ok_or(size)
                    .hash(&mut pattern);
            }
        }
        (!symbols.is_empty()).then(|| Self {
            extents,
            symbols,
            grows,
            pattern: pattern.finish(),
        })
    }

    pub fn capacities(&self, headroom: &[usize]) -> Vec<usize> {
        let smallest = if self.grows { SMALLEST_CACHE_CAPACITY } else { 2 };
        let needed = self
            .symbols
            .iter()
            .zip(headroom)
            .map(|(size, more)| size.saturating_add(*more));
        needed
            .map(|size| size.max(smallest).checked_next_power_of_two().unwrap_or(size))
            .collect()
    }

    /// An input's shape at these capacities.
    pub fn padded_shape(&self, input: usize, shape: &[usize], capacities: &[usize]) -> Shape {
        let extent = |axis: usize| self.extents[input].get(axis).copied().flatten();
        (0..shape.len())
            .map(|axis| extent(axis).map_or(shape[axis], |extent| capacities[extent.symbol]))
            .collect()
    }
}

impl History {
    fn has_ranks_of(&self, call: &StageCall<'_>) -> bool {
        self.shapes
            .iter()
            .map(Shape::len)
            .eq(call.arguments.iter().map(|input| input.shape().len()))
    }

    /// The axes that have varied are padded, and those of one size share a symbol.
    fn of_varying_axes(&self, call: &StageCall<'_>) -> Option<Sizes> {
        let (mut extents, mut symbols) = (vec![Extents::new(); call.arguments.len()], Vec::new());
        for ((argument, varies), extents) in call.arguments.iter().zip(&self.varies).zip(&mut extents) {
            if !varies.contains(&true) {
                continue;
            }
            for (&size, &varies) in argument.shape().iter().zip(varies) {
                if varies && !symbols.contains(&size) {
                    symbols.push(size);
                }
                let symbol = symbols.iter().position(|&known| varies && known == size);
                extents.push(symbol.map(|symbol| Extent { symbol, offset: 0 }));
            }
        }
        Sizes::new(call.arguments, extents, symbols, false)
    }

    /// Adds what padding would waste in this call to its shape's total, and weighs that against planning.
    fn should_pad(&mut self, call: &StageCall<'_>, sizes: &Sizes) -> bool {
        let capacities = sizes.capacities(&vec![0; sizes.symbols.len()]);
        let (mut waste_ns, mut last) = (PADDING_NS, sizes.symbols.clone());
        for (input, argument) in call
            .arguments
            .iter()
            .enumerate()
            .filter(|(input, _)| !sizes.extents[*input].is_empty())
        {
            let elements: f64 = sizes
                .padded_shape(input, argument.shape(), &capacities)
                .iter()
                .map(|&size| size as f64)
                .product();
            waste_ns += PADDING_NS_PER_BYTE * elements * argument.dtype().size() as f64;
            for (extent, &size) in sizes.extents[input].iter().zip(&self.shapes[input]) {
                if let Some(extent) = extent {
                    last[extent.symbol] = size.max(1);
                }
            }
        }
        // Attention reads only a cache's extent. Other work is taken to grow with each symbol.
        if !sizes.grows {
            let growth = |sizes: &[usize]| {
                sizes
                    .iter()
                    .zip(&last)
                    .map(|(&new, &old)| new as f64 / old as f64)
                    .product::<f64>()
            };
            waste_ns += self.predicted_ns as f64 * (growth(&capacities) - growth(&sizes.symbols));
        }
        let shape = hash_of((sizes.pattern, &sizes.symbols));
        waste_ns += self.wasted_ns.peek(&shape).copied().unwrap_or(0.0);
        put(&mut self.wasted_ns, shape, waste_ns);
        waste_ns < PLANNING_NS_PER_REGION * (self.regions + 1) as f64
    }
}

/// The caches start unbounded, so that a program that is never padded allocates none.
fn put<T>(cache: &mut LruCache<u64, T, FxBuildHasher>, key: u64, value: T) {
    cache.put(key, value);
    if cache.len() > REMEMBERED {
        cache.pop_lru();
    }
}
