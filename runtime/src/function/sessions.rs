//! The engine's one session, shared so that solving for one key delays no other.
//!
//! A thread claims its key, takes what is known about it out of the session, works on that with no lock held, and
//! merges it back.

use std::sync::{Arc, Mutex};

use placewise_placement::{
    Advice, Invalidation, Observation, Plan, PlanKey, Problem, Session, SessionOptions, SolveError,
};

use super::PlanOptions;
use crate::error::{Error, Result};
use crate::sync::{Claim, SingleFlight, lock};

pub(crate) struct Sessions {
    session: Mutex<Session>,
    in_use: SingleFlight<PlanKey>,
    /// Each stage holds a clone, so that they are counted.
    room: Room,
}

/// Keeps room for one key in the session. A stage whose key was forgotten would be planned again on every call.
#[derive(Clone, Default)]
pub(super) struct Room(Arc<()>);

/// What the session makes of a timed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It wants another plan to run.
    Replan,
    /// It needs more calls timed.
    Unsettled,
    Settled,
}

impl Sessions {
    pub(super) fn new(options: &PlanOptions, saved: Option<&str>) -> Result<Self> {
        let mut session_options = SessionOptions::default();
        session_options.frozen = options.is_frozen;
        session_options.capacity = options.cached_plans.saturating_mul(2);
        let mut session = Session::with_options(session_options);
        if let Some(json) = saved {
            session.restore(json).map_err(Error::options)?;
        }
        Ok(Self {
            session: Mutex::new(session),
            in_use: SingleFlight::default(),
            room: Room::default(),
        })
    }

    pub(super) fn reserve(&self) -> Room {
        lock(&self.session).grow(2 * Arc::strong_count(&self.room.0));
        self.room.clone()
    }

    pub(super) fn plan(&self, key: PlanKey, problem: &Problem) -> Result<Arc<Plan>, SolveError> {
        self.with_key(key, self.in_use.claim(key), |session| session.plan(key, problem))
    }

    /// The sample is dropped if another thread is solving for the same key, since it is not worth waiting for.
    pub(super) fn observe(&self, key: PlanKey, observation: Observation<'_>) -> Verdict {
        let Some(claim) = self.in_use.try_claim(key) else {
            return Verdict::Unsettled;
        };
        self.with_key(key, claim, |session| match session.observe(key, observation) {
            Advice::Replan => Verdict::Replan,
            _ if session.is_settled(key) => Verdict::Settled,
            _ => Verdict::Unsettled,
        })
    }

    /// `None` too while another thread is working on the key.
    pub(super) fn current(&self, key: PlanKey) -> Option<Arc<Plan>> {
        lock(&self.session).current(key)
    }

    /// Forgets a key's timings and its choice.
    pub(super) fn forget(&self, key: PlanKey) {
        self.with_key(key, self.in_use.claim(key), |session| {
            session.invalidate(Invalidation::All)
        });
    }

    /// Waits for the keys that are in use, so that none is left out.
    pub fn save(&self) -> String {
        let session = lock(&self.session);
        let (mut whole, in_use) = (session.clone(), self.in_use.claimed());
        drop(session);
        for key in in_use {
            whole.merge(self.with_key(key, self.in_use.claim(key), |session| session.clone()));
        }
        whole.save()
    }

    fn with_key<T>(
        &self,
        key: PlanKey,
        _claim: Claim<'_, PlanKey>,
        act: impl FnOnce(&mut Session) -> T,
    ) -> T {
        let mut own = lock(&self.session).split_off(key);
        let outcome = act(&mut own);
        lock(&self.session).merge(own);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use placewise_placement::{Candidate, CandidateKind, Cost, Region};

    use super::*;

    #[test]
    fn a_key_that_is_being_solved_delays_no_other_and_is_still_saved() {
        let mut builder = Problem::builder();
        let region = builder.add_region(Region::new("work"));
        builder.add_candidate(Candidate::new(
            "only",
            region,
            CandidateKind::CpuLibrary,
            Cost::execution(100),
        ));
        let problem = builder.build().unwrap();
        let sessions = Sessions::new(&PlanOptions::default(), None).unwrap();
        let (slow, quick) = (PlanKey::new(1111, 0), PlanKey::new(2222, 0));
        sessions.plan(slow, &problem).unwrap();

        let (has_begun, begun) = mpsc::channel();
        let (finish, may_finish) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let sessions = &sessions;
            scope.spawn(move || {
                sessions.with_key(slow, sessions.in_use.claim(slow), |_| {
                    has_begun.send(()).unwrap();
                    _ = may_finish.recv();
                });
            });
            begun.recv().unwrap();
            sessions.plan(quick, &problem).unwrap();
            let verdicts: Vec<_> = (0..8)
                .map(|_| sessions.observe(quick, Observation::call(100)))
                .collect();
            assert_eq!(verdicts.last(), Some(&Verdict::Settled));
            assert_eq!(sessions.observe(slow, Observation::call(100)), Verdict::Unsettled);
            let saving = scope.spawn(|| sessions.save());
            drop(finish);
            let saved = saving.join().unwrap();
            assert!(saved.contains("1111") && saved.contains("2222"), "{saved}");
        });
    }
}
