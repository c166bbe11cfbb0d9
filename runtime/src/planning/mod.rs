//! From a stage's regions to a prepared script: offers, prices, a problem, a checked plan.

mod decide;
mod describe;
mod draft;
mod graphs;
mod joined;
mod links;
mod menu;
mod saved;
mod task;
mod widening;

use std::ops::Range;
use std::sync::Arc;

use placewise_placement::{Cost, Name, Plan};
use placewise_providers::contract::{Fault, Offer};

pub(crate) use decide::{Decided, Wish, decide};
pub(crate) use describe::{Remarks, describe, region_name};
pub(crate) use joined::Joining;
pub(crate) use menu::blockers;
pub(crate) use task::{Argument, Goal, Pins, Role, Task};
pub(crate) use widening::Widening;

use crate::Implementation;
use crate::engine::{Failure, Shared, members};
use crate::script::{Script, Setback};

/// About what a run costs besides its steps: checking guards, finding buffers and handing over outputs. It is charged
/// to the first step, in estimates and in timings.
pub(crate) const CALL_NS: u64 = 450;

/// A candidate's cost, with [`CALL_NS`] if it begins at the first region.
fn with_call(mut cost: Cost, region: usize) -> Cost {
    if region == 0 {
        cost.queue_ns = cost.queue_ns.saturating_add(CALL_NS);
    }
    cost
}

/// One way to run one region, or a run of them, with its price.
#[derive(Clone)]
pub(crate) struct Way {
    pub site: usize,
    pub region: usize,
    pub offer: Offer,
    /// The embedder's code, if that is what runs.
    pub own: Option<Implementation>,
    pub cost: Cost,
    pub ruled_out: Option<Name>,
    pub joining: Joining,
}

/// What a plan chose, with no size in it, so that it can serve other shapes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Decision {
    /// For each region, a site and the name of one of its offers.
    pub choices: Vec<(usize, &'static str)>,
    /// The regions of each step. Several are a captured run, or a joined one.
    pub steps: Vec<Range<usize>>,
    pub moves: Vec<Move>,
    /// The memory that state is kept in.
    pub home: usize,
}

/// A copy of one of the task's values between two memories, one of which is the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub value: usize,
    pub from: usize,
    pub to: usize,
    pub before_step: usize,
}

/// A decision that is ready to run.
pub(crate) struct Prepared {
    pub script: Arc<Script>,
    pub decision: Arc<Decision>,
    /// `None` if the decision was made for another shape.
    pub plan: Option<Arc<Plan>>,
    pub remarks: Remarks,
    pub predicted_ns: u64,
    /// The least one-off cost that stands between it and a candidate that it passed over.
    pub rival_setup_ns: Option<u64>,
}

impl Decided {
    /// Starts its devices and prepares its regions. `None` means that this taught the engine something, such as that
    /// a device or a library is missing, and that it should decide again.
    pub fn prepare(mut self, engine: &Shared, task: &Arc<Task>) -> Result<Option<Prepared>, Failure> {
        if self.start_devices(engine) {
            return Ok(None);
        }
        match std::mem::take(&mut self.outline).prepare(engine, task, &self.ways) {
            Ok(script) => Ok(Some(self.with_script(Arc::new(script)))),
            Err(Setback {
                site,
                region: Some(region),
                fault: fault @ (Fault::Prepare(_) | Fault::Unavailable { setup: Some(_), .. }),
            }) => {
                let offer = &self.ways[region].offer;
                let key = match fault {
                    Fault::Unavailable { setup: Some(key), .. }
                        if offer.setups.iter().any(|setup| setup.key == key) =>
                    {
                        key
                    }
                    _ => menu::fingerprint(
                        self.ways[region].run().map_or(&task.regions[region], |run| run),
                        offer,
                    ),
                };
                engine.ban(&engine.sites[site], key, &fault);
                Ok(None)
            }
            Err(Setback { site, fault, .. }) => Err(Failure::on(site, fault)),
        }
    }

    /// With a script that was prepared for an equal decision.
    pub fn with_script(self, script: Arc<Script>) -> Prepared {
        let Self {
            decision,
            plan,
            remarks,
            predicted_ns,
            rival_setup_ns,
            ..
        } = self;
        Prepared {
            script,
            decision,
            plan,
            remarks,
            predicted_ns,
            rival_setup_ns,
        }
    }

    /// Whether any had not been started.
    fn start_devices(&self, engine: &Shared) -> bool {
        let Decision {
            choices, moves, home, ..
        } = &*self.decision;
        let used = choices
            .iter()
            .map(|choice| choice.0)
            .chain(moves.iter().map(|copy| copy.from.max(copy.to)));
        let sites =
            members(used.fold(1 << home, |sites, site| sites | 1 << site)).map(|index| &engine.sites[index]);
        sites
            .filter(|site| site.running().is_none())
            .map(|site| drop(engine.start(site)))
            .count()
            > 0
    }
}
