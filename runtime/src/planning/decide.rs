//! Solves a task's problem, and makes sure that the plan fits in what would really be allocated.

use std::sync::Arc;

use placewise_placement::{CandidateId, Limit, Plan, SolveError, solve};

use super::draft::{Draft, build, usable_bytes};
use super::menu::Menu;
use super::{Decision, Move, Remarks, Task, Way, region_name};
use crate::engine::{HOST, MOST_SITES, Mode, Shared};
use crate::script::Outline;
use crate::{Error, ErrorKind, Result, lock};

/// What a plan is wanted for.
#[derive(Clone, Default)]
pub(crate) struct Wish {
    /// The calls that one-off costs are spread over; `None` is the steady state.
    pub calls: Option<u64>,
    /// Whether to price every device, even one that cannot win, for a reader or for feedback to weigh.
    pub is_thorough: bool,
    /// Whether this plan will be the one that is timed, so that the session should choose it.
    pub learns: bool,
    /// The memory that state is in, if it has moved since the task was made.
    pub home: Option<usize>,
    /// The decision that another thread is preparing, if this plan is to serve until then.
    pub being_prepared: Option<Arc<Decision>>,
}

impl Wish {
    /// One call's part of a one-off cost, which is `None` if it overflowed.
    pub fn share(&self, once_ns: Option<u64>) -> u64 {
        self.calls.map_or(0, |calls| once_ns.unwrap_or(u64::MAX) / calls)
    }
}

/// A checked decision that nothing has been done about yet.
pub(crate) struct Decided {
    pub decision: Arc<Decision>,
    pub(super) ways: Vec<Way>,
    pub(super) outline: Outline,
    /// `None` if the decision was made for another shape.
    pub plan: Option<Arc<Plan>>,
    pub remarks: Remarks,
    pub predicted_ns: u64,
    /// The one-off cost that is left to pay before it can run.
    pub unpaid_ns: u64,
    pub rival_setup_ns: Option<u64>,
}

pub(crate) fn decide(engine: &Shared, task: &Task, wish: &Wish) -> Result<Decided> {
    engine.tallies.plans_solved.add(1);
    let menu = Menu::collect(engine, task, wish)?;
    // The planner counts exact bytes, and an arena also has padding and holes. Where those pass a limit, the plan is
    // made again with less room.
    let mut margins = [0u64; MOST_SITES];
    loop {
        let mut draft = Draft::new(engine, task, &menu, wish, &margins)?;
        if task.saved.is_none() {
            draft.prefer_devices()?;
        }
        draft.choose_home(wish)?;
        match &task.saved {
            Some(saved) => draft.follow(saved)?,
            None => draft.offer_graphs()?,
        }
        let decided = draft.solve(wish)?;
        let Some((memory, excess, room)) = decided.outline.excess(engine) else {
            return Ok(decided);
        };
        if margins[memory] > room {
            let (name, bytes) = (&engine.sites[memory].name, decided.outline.bytes[memory]);
            let cause = format_args!("the program needs {bytes} bytes on {name}, which has room for {room}");
            return Err(Error::too_large(cause));
        }
        margins[memory] = margins[memory]
            .saturating_mul(2)
            .saturating_add(excess.max(room / 256));
    }
}

impl Outline {
    /// A memory that it does not fit in, by how many bytes, and that memory's room.
    pub(super) fn excess(&self, engine: &Shared) -> Option<(usize, u64, u64)> {
        engine
            .sites
            .iter()
            .filter(|site| self.bytes[site.index] > 0)
            .find_map(|site| {
                let installed = lock(&site.state).installed_bytes.map(usable_bytes);
                let room = site.limit.into_iter().chain(installed).min()?;
                Some((
                    site.index,
                    self.bytes[site.index]
                        .checked_sub(room)
                        .filter(|&excess| excess > 0)?,
                    room,
                ))
            })
    }
}

impl Draft<'_> {
    /// If the host is not among the allowed devices, it runs only what no other can run or has room for.
    fn prefer_devices(&mut self) -> Result<()> {
        if matches!(self.engine.mode, Mode::Auto | Mode::Listed { has_host: true }) {
            return Ok(());
        }
        let ways = &self.menu.ways;
        let mut leaves_host = vec![false; self.task.regions.len()];
        ways.iter()
            .for_each(|way| leaves_host[way.region] |= way.site != HOST && way.ruled_out.is_none());
        let is_broken = |way: &&Way| way.site != HOST && way.own.is_none() && !leaves_host[way.region];
        if let Some(way) = ways
            .iter()
            .find(is_broken)
            .filter(|_| self.engine.mode == Mode::Required)
        {
            let (device, region) = (
                &self.engine.sites[way.site].name,
                region_name(&self.task.regions[way.region]),
            );
            let cause = way.ruled_out.clone().unwrap_or_default();
            return Err(Error::new(
                ErrorKind::DeviceFailed,
                format_args!("{device} cannot run {region:?}: {cause}"),
            ));
        }
        let on_host = || ways.iter().enumerate().filter(|(_, way)| way.site == HOST);
        if self.has_capacity {
            const PENALTY_NS: u64 = 1 << 30;
            let mut reluctant = self.builder.clone();
            on_host().for_each(|(index, _)| {
                reluctant
                    .candidate_mut(CandidateId::new(index))
                    .cost
                    .downstream_ns = PENALTY_NS
            });
            let plan = solve(&build(reluctant)?).map_err(no_plan)?;
            let chosen = plan.steps.iter().map(|step| &ways[step.candidate.index()]);
            leaves_host = chosen
                .flat_map(|way| way.regions().map(|_| way.site != HOST))
                .collect();
        }
        for (index, way) in on_host() {
            if leaves_host[way.region] && self.task.pins.get(way.region) != Some(&Some(HOST)) {
                self.candidate_mut(index)
                    .ruled_out
                    .get_or_insert("cpu is not among the allowed devices".into());
            }
        }
        Ok(())
    }

    /// Tries each memory as the one that state stays in, counting the move there as a one-off cost.
    fn choose_home(&mut self, wish: &Wish) -> Result<()> {
        if !self.task.needs_home() || self.memories.len() == 1 {
            return Ok(());
        }
        let mut best = (u64::MAX, HOST);
        for home in self.memories.clone() {
            self.set_home(home);
            if let Ok(plan) = solve(&self.problem()?) {
                best = best.min((
                    plan.objective_ns
                        .saturating_add(wish.share(Some(self.moving_ns(wish)))),
                    home,
                ));
            }
        }
        self.set_home(best.1);
        Ok(())
    }

    /// The time to bring the state to the draft's home.
    fn moving_ns(&self, wish: &Wish) -> u64 {
        let state = self
            .task
            .arguments
            .iter()
            .zip(&self.task.graph.inputs)
            .filter(|(argument, _)| argument.settles());
        let each = state.map(|(argument, &value)| {
            let (holders, bytes) = (
                wish.home
                    .map_or(argument.holders, |home| argument.starts_in(home)),
                self.task.graph[value].bytes() as u64,
            );
            let (is_there, holder) = (holders & 1 << self.home != 0, holders.trailing_zeros() as usize);
            let download = self.state(holder).rates.download.nanoseconds(bytes);
            if is_there {
                0.0
            } else {
                download + self.state(self.home).rates.upload.nanoseconds(bytes)
            }
        });
        each.sum::<f64>() as u64
    }

    fn solve(mut self, wish: &Wish) -> Result<Decided> {
        let problem = build(std::mem::take(&mut self.builder))?;
        let plan = match wish.learns {
            true => lock(&self.engine.session).plan(self.task.key, &problem),
            false => solve(&problem).map(Arc::new),
        };
        Ok(self.read(plan.map_err(no_plan)?))
    }

    fn read(&self, plan: Arc<Plan>) -> Decided {
        let offered = &self.menu.ways;
        let mut chosen = Vec::with_capacity(self.task.regions.len());
        for index in plan.steps.iter().map(|step| step.candidate.index()) {
            match index.checked_sub(offered.len()) {
                Some(graph) => chosen.extend(&self.graphs[graph]),
                None => chosen.push(index),
            }
        }
        let ways: Vec<_> = chosen.iter().flat_map(|&index| offered[index].spread()).collect();
        let chosen: Vec<_> = chosen
            .iter()
            .flat_map(|&index| offered[index].regions().map(move |_| index))
            .collect();
        let moves = plan.transfers.iter().map(|transfer| Move {
            value: transfer.value.index(),
            from: self.memories[transfer.from.index()],
            to: self.memories[transfer.to.index()],
            before_step: transfer.before_step,
        });
        let decision = Decision {
            choices: ways.iter().map(|way| (way.site, way.offer.name)).collect(),
            steps: plan
                .steps
                .iter()
                .map(|step| plan.problem[step.candidate].regions())
                .collect(),
            moves: moves.collect(),
            home: self.home,
        };
        let rivals = offered.iter().zip(&self.unpaid_ns).enumerate();
        let rivals = rivals.filter(|&(index, (way, &unpaid))| {
            unpaid > 0 && chosen[way.region] != index && way.ruled_out.is_none()
        });
        let captures = self
            .graphs
            .first()
            .map(|_| 0)
            .filter(|_| plan.steps.iter().all(|step| step.span == 1));
        let outline = Outline::new(self.engine, self.task, &decision, &ways);
        let peaks = self
            .memories
            .iter()
            .filter_map(|&memory| Some((self.padding[memory]?, outline.bytes[memory])))
            .collect();
        Decided {
            outline,
            decision: Arc::new(decision),
            ways,
            remarks: Remarks {
                notes: self.menu.notes.clone(),
                peaks,
            },
            predicted_ns: plan.predicted_ns,
            unpaid_ns: plan
                .setups
                .iter()
                .map(|paid| plan.problem[paid.setup].cost_ns)
                .fold(0, u64::saturating_add),
            rival_setup_ns: rivals
                .map(|(_, (_, &unpaid))| unpaid)
                .chain(self.menu.skipped_start_ns)
                .chain(captures)
                .min(),
            plan: Some(plan),
        }
    }
}

fn no_plan(error: SolveError) -> Error {
    let is_memory =
        matches!(&error, SolveError::Infeasible(proof) if matches!(proof.limit, Limit::Memory(_)));
    if is_memory {
        Error::too_large(error)
    } else {
        Error::new(ErrorKind::NoPlan, error)
    }
}
