//! What the handles of one compiled program share.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use placewise_placement::{Plan, check};
use placewise_program::source::{self, Cursor};
use rustc_hash::{FxBuildHasher, FxHashMap};
use wildmatch::WildMatch;

use super::CompileOptions;
use super::background::Background;
use super::cache::Cache;
use super::foreign::ForeignModels;
use super::outputs::Labels;
use crate::engine::Shared;
use crate::planning::{Pins, Widening};
use crate::{Error, Program, Result, lock};

pub(crate) struct Compiled {
    pub(super) engine: Arc<Shared>,
    pub(super) program: Program,
    pub(super) labels: Arc<Labels>,
    pub(super) pins: Pins,
    pub(super) saved: Option<Arc<Plan>>,
    /// Tells it from the engine's other copies of the same program, whose timings are of other plans.
    pub(super) ordinal: u64,
    pub(super) start: Arc<Position>,
    pub cache: Mutex<Cache>,
    pub(super) widening: Mutex<Widening>,
    /// Held while a call makes a plan, so that threads that miss together make one.
    pub(super) planning: Mutex<()>,
    pub(super) background: Background,
    pub(super) foreign_models: ForeignModels,
    positions: Mutex<FxHashMap<(u64, bool, Cursor), Weak<Position>>>,
}

/// Where a stage begins: in the program itself, or in the body of one of its loops.
pub(super) struct Position {
    /// Unique for the life of the process.
    pub id: u64,
    /// Shared by all positions in one program or body.
    pub routine: u64,
    pub program: source::Program,
    pub cursor: Cursor,
    /// The stages that have been run from here.
    pub calls: AtomicU64,
}

impl Position {
    fn new(routine: Option<u64>, program: source::Program, cursor: Cursor) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::new(Self {
            id,
            routine: routine.unwrap_or(id),
            program,
            cursor,
            calls: AtomicU64::new(0),
        })
    }

    /// The same in every process, so that a saved session finds it again.
    pub fn fingerprint(&self) -> u64 {
        hash_of((self.program.fingerprint(), self.cursor.position()))
    }
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl Compiled {
    pub(super) fn new(engine: Arc<Shared>, program: &Program, options: CompileOptions) -> Result<Arc<Self>> {
        let mut program = program.clone();
        if let Some(names) = &options.outputs {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            program.0 = program.0.select_outputs(&names).map_err(Error::options)?;
        }
        if let Some(saved) = &options.saved {
            check(saved)
                .map_err(|faults| Error::options(format_args!("the saved plan is not valid: {faults}")))?;
        }
        let pin = |(pattern, device): &(String, String)| {
            let matcher = WildMatch::new(pattern);
            if !program.0.any_operator(&|source| matcher.matches(&source.name)) {
                return Err(Error::options(format_args!(
                    "the pin {pattern:?} matches no node's name"
                )));
            }
            Ok((matcher, engine.site_named(device)?.index))
        };
        let pins = Pins(options.pins.iter().map(pin).collect::<Result<_>>()?);
        let twins = engine
            .programs()
            .into_iter()
            .filter(|other| other.program.0.fingerprint() == program.0.fingerprint());
        let taken: rustc_hash::FxHashSet<_> = twins.map(|twin| twin.ordinal).collect();
        let ordinal = (0..).find(|ordinal| !taken.contains(ordinal)).unwrap_or(0);
        Ok(Self::assemble(engine, program, (pins, options.saved), ordinal))
    }

    /// The same function for a program that differs only in its weights.
    pub(super) fn with_program(&self, program: Program) -> Arc<Self> {
        let new = Self::assemble(
            self.engine.clone(),
            program,
            (self.pins.clone(), self.saved.clone()),
            self.ordinal,
        );
        new.start.calls.store(self.start.calls.load(Relaxed), Relaxed);
        let old = lock(&self.cache).scripts();
        lock(&new.cache).inherit(old);
        new
    }

    fn assemble(
        engine: Arc<Shared>,
        program: Program,
        (pins, saved): (Pins, Option<Arc<Plan>>),
        ordinal: u64,
    ) -> Arc<Self> {
        let names = program
            .0
            .outputs()
            .iter()
            .map(|output| output.name.clone())
            .collect();
        let compiled = Arc::new(Self {
            labels: Arc::new(Labels {
                engine: engine.clone(),
                names,
            }),
            start: Position::new(None, program.0.clone(), Cursor::default()),
            cache: Mutex::new(Cache::new(engine.settings.cached_plans)),
            widening: Mutex::default(),
            planning: Mutex::default(),
            background: Background::default(),
            foreign_models: ForeignModels::default(),
            positions: Mutex::default(),
            engine,
            program,
            pins,
            saved,
            ordinal,
        });
        compiled.engine.enrol(&compiled);
        compiled
    }

    /// The position that follows another at a cursor, or with `body`, the start of the loop that ends there. Stages
    /// that lead to equal cursors share one position, and so the plans from there on.
    pub(super) fn position(
        &self,
        from: &Position,
        cursor: &Cursor,
        body: Option<&source::Program>,
    ) -> Arc<Position> {
        let mut positions = lock(&self.positions);
        if positions.len() == positions.capacity() {
            positions.retain(|_, position| position.strong_count() > 0);
        }
        let known = positions
            .entry((from.routine, body.is_some(), cursor.clone()))
            .or_default();
        known.upgrade().unwrap_or_else(|| {
            let new = match body {
                Some(body) => Position::new(None, body.clone(), Cursor::default()),
                None => Position::new(Some(from.routine), from.program.clone(), cursor.clone()),
            };
            *known = Arc::downgrade(&new);
            new
        })
    }

    /// Drops the cached plans whose sets of sites match.
    pub fn forget(&self, reason: &str, matches: &dyn Fn(u32) -> bool) {
        lock(&self.widening).clear();
        let forgotten = lock(&self.cache).forget(reason, matches);
        drop(forgotten);
    }

    /// The calls that one-off costs are spread over, for a stage that one call is expected to run `trips` times.
    pub(super) fn expected_calls(&self, position: &Position, trips: u64) -> Option<u64> {
        match self.engine.settings.expected_calls {
            Some(u64::MAX) => None,
            Some(calls) => Some(calls.saturating_mul(trips.max(1))),
            None if self.engine.settings.is_frozen => None,
            None => Some(position.calls.load(Relaxed).max(trips).max(1)),
        }
    }
}
