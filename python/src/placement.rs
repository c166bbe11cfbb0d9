//! The planner alone. Problems and plans cross as JSON.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use placewise::Explanation;
use placewise::placement::{
    self, Advice, CandidateId, Invalidation, Observation, PlanKey, Problem, SessionOptions, SolveError,
    Solver,
};
use pyo3::prelude::*;

use crate::detached;
use crate::errors::{Error, FormatError, NoPlanError};
use crate::signals::Signals;

fn malformed(cause: impl ToString) -> PyErr {
    FormatError::new_err(cause.to_string())
}

fn unsolved(error: SolveError) -> PyErr {
    match error {
        SolveError::Check(_) => Error::new_err(error.to_string()),
        _ => NoPlanError::new_err(error.to_string()),
    }
}

#[pyclass(frozen, module = "placewise._native")]
pub struct Plan(Arc<placement::Plan>);

impl Plan {
    pub fn inner(&self) -> &placement::Plan {
        &self.0
    }
}

impl From<placement::Plan> for Plan {
    fn from(plan: placement::Plan) -> Self {
        Self(Arc::new(plan))
    }
}

#[pymethods]
impl Plan {
    /// Reads a plan, and checks it.
    #[new]
    fn new(py: Python<'_>, json: &[u8]) -> PyResult<Self> {
        py.detach(|| {
            let plan = placement::Plan::from_json(json).map_err(malformed)?;
            placement::check(&plan).map_err(malformed)?;
            Ok(plan.into())
        })
    }

    fn to_json(&self, py: Python<'_>) -> String {
        py.detach(|| self.0.to_json())
    }

    fn text(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || Ok(Explanation::new(&self.0)?.text()))
    }

    fn region(&self, py: Python<'_>, name: &str) -> PyResult<String> {
        detached(py, || Explanation::new(&self.0)?.region(name))
    }

    fn html(&self, py: Python<'_>, title: &str) -> PyResult<String> {
        detached(py, || Ok(Explanation::new(&self.0)?.html(title)))
    }
}

#[pyfunction]
pub fn solve(py: Python<'_>, problem: &[u8], time_limit: Option<f64>) -> PyResult<Plan> {
    let (signals, started) = (Signals::new(), Instant::now());
    let is_late = || time_limit.is_some_and(|limit| started.elapsed().as_secs_f64() >= limit);
    let should_stop = || signals.should_stop() || is_late();
    let mut solver = Solver::new().stop_when(&should_stop);
    if time_limit.is_some() {
        solver = solver.with_work_limit(u64::MAX);
    }
    let plan = py.detach(|| {
        solver
            .solve(&Problem::from_json(problem).map_err(malformed)?)
            .map_err(unsolved)
    });
    signals.finish()?;
    plan.map(Plan::from)
}

/// A `PlanKey` of `placewise/placement.py`.
#[derive(FromPyObject, Clone, Copy)]
struct Key {
    program: u64,
    signature: u64,
    provider: u64,
    policy: u64,
}

impl From<Key> for PlanKey {
    fn from(key: Key) -> Self {
        Self::new(key.program, key.signature)
            .with_provider(key.provider)
            .with_policy(key.policy)
    }
}

#[pyclass(frozen, module = "placewise._native")]
pub struct Session(Mutex<placement::Session>);

impl Session {
    fn locked<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut placement::Session) -> T + Send) -> T {
        py.detach(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    fn should_replan(&self, py: Python<'_>, key: Key, observation: Observation<'_>) -> bool {
        self.locked(py, |session| {
            session.observe(key.into(), observation) == Advice::Replan
        })
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(capacity: usize, frozen: bool, clear_gain: f64, trial_share: f64) -> Self {
        let mut options = SessionOptions::default();
        options.capacity = capacity;
        options.frozen = frozen;
        options.clear_gain = clear_gain;
        options.trial_share = trial_share;
        Self(Mutex::new(placement::Session::with_options(options)))
    }

    fn plan(&self, py: Python<'_>, key: Key, problem: &[u8]) -> PyResult<Plan> {
        self.locked(py, |session| {
            let problem = Problem::from_json(problem).map_err(malformed)?;
            session.plan(key.into(), &problem).map(Plan).map_err(unsolved)
        })
    }

    fn observe(
        &self,
        py: Python<'_>,
        key: Key,
        elapsed_ns: u64,
        steps: Vec<u64>,
        transfers: Vec<u64>,
    ) -> bool {
        self.should_replan(
            py,
            key,
            Observation::call(elapsed_ns)
                .with_steps(&steps)
                .with_transfers(&transfers),
        )
    }

    fn observe_failure(&self, py: Python<'_>, key: Key, candidate: u32) -> bool {
        self.should_replan(
            py,
            key,
            Observation::failure(CandidateId::new(candidate as usize)),
        )
    }

    fn is_settled(&self, py: Python<'_>, key: Key) -> bool {
        self.locked(py, |session| session.is_settled(key.into()))
    }

    fn invalidate(&self, py: Python<'_>, key: Option<Key>) {
        let which = key.map_or(Invalidation::All, |key| Invalidation::Signature(key.into()));
        self.locked(py, |session| session.invalidate(which));
    }

    fn save(&self, py: Python<'_>) -> String {
        self.locked(py, |session| session.save())
    }

    fn restore(&self, py: Python<'_>, json: &[u8]) -> PyResult<()> {
        self.locked(py, |session| session.restore(json))
            .map_err(malformed)
    }
}
