//! Program points: the places where a stage can begin, in the program itself or in the body of one of its loops.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use placewise_program::source::{self, Cursor};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::padding::Padder;
use crate::sync::lock;

pub(super) struct ProgramPoint {
    /// Unique for the life of the process.
    pub id: u64,
    /// The id of the point at which its program or loop body starts.
    pub routine: u64,
    pub program: source::Program,
    pub cursor: Cursor,
    /// The stages that have been run from here.
    pub calls: AtomicU64,
    /// Where a routine starts, what decides whether a call is padded.
    pub padder: Option<Padder>,
}

/// One function's points. Stages that end at equal cursors share a point, and so the plans from there on.
pub(super) struct ProgramPoints {
    pub start: Arc<ProgramPoint>,
    later: Mutex<FxHashMap<PointKey, Weak<ProgramPoint>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct PointKey {
    routine: u64,
    cursor: Cursor,
    /// Whether it is the start of the body of the loop that ends at the cursor.
    is_loop_body: bool,
}

impl ProgramPoint {
    /// With no `routine`, it starts one.
    fn new(routine: Option<u64>, program: &source::Program, cursor: Cursor) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::new(Self {
            id,
            routine: routine.unwrap_or(id),
            program: program.clone(),
            padder: routine.is_none().then(|| Padder::new(program)),
            cursor,
            calls: AtomicU64::new(0),
        })
    }

    /// Whether it starts the routine that starts at `start`, padded or not.
    pub fn is_like(&self, start: &Self) -> bool {
        self.routine == start.routine && self.cursor.is_start()
    }

    /// The same in every process, so that a saved session finds it again.
    pub fn fingerprint(&self) -> u64 {
        hash_of((self.program.fingerprint(), self.cursor.position()))
    }
}

impl ProgramPoints {
    pub fn new(program: &source::Program) -> Self {
        Self {
            start: ProgramPoint::new(None, program, Cursor::default()),
            later: Mutex::default(),
        }
    }

    /// The point at a cursor of `from`'s routine.
    pub fn at(&self, from: &ProgramPoint, cursor: &Cursor) -> Arc<ProgramPoint> {
        let key = PointKey {
            routine: from.routine,
            cursor: cursor.clone(),
            is_loop_body: false,
        };
        self.get_or_make(key, || {
            ProgramPoint::new(Some(from.routine), &from.program, cursor.clone())
        })
    }

    /// The start of one of the loops of `from`'s routine.
    pub fn loop_body(&self, from: &ProgramPoint, repeat: &source::Loop) -> Arc<ProgramPoint> {
        let key = PointKey {
            routine: from.routine,
            cursor: repeat.next.clone(),
            is_loop_body: true,
        };
        self.get_or_make(key, || ProgramPoint::new(None, &repeat.body, Cursor::default()))
    }

    fn get_or_make(&self, key: PointKey, make: impl FnOnce() -> Arc<ProgramPoint>) -> Arc<ProgramPoint> {
        let mut points = lock(&self.later);
        if let Some(point) = points.get(&key).and_then(Weak::upgrade) {
            return point;
        }
        if points.len() == points.capacity() {
            points.retain(|_, point| point.strong_count() > 0);
        }
        let point = make();
        points.insert(key, Arc::downgrade(&point));
        point
    }
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
