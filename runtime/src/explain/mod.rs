//! Why a plan is as it is: one screen, one region, or a page.

mod advice;
mod choices;
mod detail;
mod fold;
mod memory;
mod page;
mod reasons;
mod schedule;
mod screen;
mod summary;
mod verdict;

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::{Mutex, OnceLock};

use placewise_placement::{
    Analysis, Candidate, CheckError, Device, DeviceId, MemoryId, Plan, Problem, RegionId, Step, Transfer,
};

use crate::error::{Error, Result};
use crate::text;
use detail::{Depth, Detail};
use reasons::WhyNot;
use summary::Summary;

/// Says why a plan is as it is, in the words of `placewise explain`. The wording may change between releases.
///
/// ```
/// use placewise::{DType, Engine, Explanation, Input, Program};
///
/// let mut builder = Program::builder();
/// let x = builder.input("x", DType::F32, &["n".into()])?;
/// let y = builder.sqrt(x)?;
/// builder.output("y", y)?;
/// let function = Engine::cpu().compile(&builder.finish()?)?;
/// let plan = function.call().input("x", Input::placeholder(DType::F32, &[1000])).plan()?;
/// assert!(Explanation::new(&plan)?.text().contains("cpu"));
/// # Ok::<(), placewise::Error>(())
/// ```
pub struct Explanation<'a> {
    accounts: Vec<Account<'a>>,
    /// It takes many solves, and the text and the page share it.
    summary: OnceLock<Summary>,
}

impl<'a> Explanation<'a> {
    /// Checks the plan and those of its program's other stages.
    pub fn new(plan: &'a Plan) -> Result<Self> {
        let accounts: Result<Vec<_>, CheckError> = plan.stages().into_iter().map(Account::new).collect();
        let mut accounts = accounts.map_err(Error::options)?;
        if let Some(last) = accounts.last_mut() {
            last.is_last = !plan.partial && last.plan.runs == 1;
        }
        Ok(Self {
            accounts,
            summary: OnceLock::new(),
        })
    }

    /// One screen: where the time goes, why, and what to change, and then the costliest regions and copies.
    pub fn text(&self) -> String {
        text::inert(&screen::render(&self.accounts, self.summary())).into_owned()
    }

    /// Every candidate of the regions that have this name, or an operator of this name, and why each won or lost. Part
    /// of a name will do if one region has it.
    pub fn region(&self, name: &str) -> Result<String> {
        Ok(text::inert(&region(&self.accounts, name)?).into_owned())
    }

    /// One HTML page that needs no other file.
    pub fn html(&self, title: &str) -> String {
        page::render(title, &self.accounts, self.summary())
    }

    fn summary(&self) -> &Summary {
        self.summary.get_or_init(|| Summary::of(&self.accounts))
    }
}

impl fmt::Debug for Explanation<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Explanation").finish_non_exhaustive()
    }
}

/// One stage's plan, which the checker has passed, with what is worked out about it.
pub(crate) struct Account<'a> {
    plan: &'a Plan,
    problem: &'a Problem,
    analysis: Analysis<'a>,
    /// Each region's predicted time in one run of the stage.
    region_ns: Vec<u64>,
    /// Whether its outputs go to the caller, and to no later stage or trip.
    is_last: bool,
    why_not: Mutex<HashMap<(RegionId, DeviceId), WhyNot>>,
}

impl<'a> Account<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self, CheckError> {
        let (analysis, problem) = (Analysis::new(plan)?, &plan.problem);
        let region_ns = plan.steps.iter().flat_map(|step| shares(problem, step));
        Ok(Self {
            plan,
            problem,
            analysis,
            region_ns: region_ns.collect(),
            is_last: false,
            why_not: Mutex::default(),
        })
    }

    fn regions(&self) -> impl Iterator<Item = RegionId> + use<> {
        (0..self.problem.regions().len()).map(RegionId::new)
    }

    fn devices(&self) -> impl Iterator<Item = (DeviceId, &'a Device)> + use<'a> {
        (0..).map(DeviceId::new).zip(self.problem.devices())
    }

    fn step(&self, region: RegionId) -> &'a Step {
        &self.plan.steps[self.plan.step_of(region)]
    }

    fn chosen(&self, region: RegionId) -> &'a Candidate {
        &self.problem[self.step(region).candidate]
    }

    fn measured_ns(&self, region: RegionId) -> Option<u64> {
        let step = self.step(region);
        match step.span {
            1 => step.measured_ns,
            _ => step
                .regions_measured_ns
                .get(region.index() - step.region.index())
                .copied(),
        }
    }

    /// A time of one run of the stage, over all its runs in a call.
    fn in_call(&self, nanoseconds: u64) -> u64 {
        nanoseconds.saturating_mul(self.plan.runs)
    }

    /// Its part of a call: as measured if it was, and otherwise as predicted.
    fn call_ns(&self) -> u64 {
        self.in_call(self.plan.measured_ns.unwrap_or(self.plan.predicted_ns))
    }

    fn stage_name(&self) -> String {
        self.plan
            .stage
            .as_ref()
            .map_or("the program's start".into(), |name| text::clipped(name, 60))
    }

    fn memory_name(&self, memory: MemoryId) -> String {
        text::clipped(&self.problem[memory].name, 20)
    }

    /// A size in a memory as the user's limit counts it.
    fn as_limit(&self, memory: MemoryId, bytes: u64) -> String {
        text::bytes(bytes.saturating_sub(self.problem[memory].exempt_bytes))
    }

    /// Such as `70.4 MB of 80.0 MB`.
    fn peak_of_limit(&self, memory: MemoryId, peak_bytes: u64) -> String {
        let stated = &self.problem[memory];
        match (stated.capacity_bytes, stated.exempt_bytes) {
            (None, _) => text::bytes(peak_bytes),
            (Some(capacity), 0) => format!("{} of {}", text::bytes(peak_bytes), text::bytes(capacity)),
            (Some(capacity), exempt) => format!(
                "{} of {} (and {} that the limit does not count)",
                text::bytes(peak_bytes),
                self.as_limit(memory, capacity),
                text::bytes(exempt)
            ),
        }
    }

    fn route(&self, transfer: &Transfer) -> String {
        format!(
            "{} → {}",
            self.memory_name(transfer.from),
            self.memory_name(transfer.to)
        )
    }

    /// The bytes in use over time, for every memory that the plan uses.
    fn memory_use(&self) -> impl Iterator<Item = (MemoryId, Vec<u64>)> {
        let memories = (0..self.problem.memories().len()).map(MemoryId::new);
        let used = memories.map(|memory| (memory, self.analysis.memory_use(memory)));
        used.filter(|(_, bytes)| bytes.iter().any(|&bytes| bytes > 0))
    }
}

/// A step's time divided among its regions, in proportion to what each would take alone on that device.
fn shares(problem: &Problem, step: &Step) -> Vec<u64> {
    let candidate = &problem[step.candidate];
    let alone_ns = |region: usize| {
        let offers = problem
            .candidates_of(RegionId::new(region))
            .iter()
            .map(|&id| &problem[id]);
        let comparable = offers.filter(|offer| offer.span == 1 && offer.device == candidate.device);
        u128::from(
            comparable
                .filter_map(|offer| offer.cost.total_ns())
                .min()
                .unwrap_or(0)
                .max(1),
        )
    };
    let weights: Vec<u128> = candidate.regions().map(alone_ns).collect();
    let total: u128 = weights.iter().sum();
    weights
        .iter()
        .map(|weight| (u128::from(step.predicted_ns) * weight / total) as u64)
        .collect()
}

/// A time that is marked as an estimate unless it is proved.
fn figure(nanoseconds: u64, is_proved: bool) -> String {
    let mark = if is_proved { "" } else { "an estimated " };
    format!("{mark}{}", text::time(nanoseconds))
}

fn total(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}

fn region(accounts: &[Account<'_>], wanted: &str) -> Result<String> {
    const MOST_SHOWN: usize = 8;
    let regions = || {
        accounts
            .iter()
            .flat_map(|account| account.regions().map(move |region| (account, region)))
    };
    let find = |matches: &dyn Fn(&str) -> bool| -> Vec<_> {
        regions()
            .filter(|&(account, region)| names(account, region).any(matches))
            .collect()
    };
    let mut found = find(&|name| name == wanted);
    if found.is_empty() {
        let lowered = wanted.to_lowercase();
        found = find(&|name| name.to_lowercase().contains(&lowered));
        if found.len() != 1 {
            let partial = found
                .iter()
                .map(|(account, region)| text::quoted(&account.problem[*region].name));
            let likely = text::closest(
                wanted,
                regions().flat_map(|(account, region)| names(account, region)),
            );
            let hint = match likely {
                _ if !found.is_empty() => {
                    format!(
                        ", and {} match it in part: {}",
                        found.len(),
                        text::listed(partial, 6)
                    )
                }
                Some(likely) => format!(": did you mean {}?", text::quoted(likely)),
                None => String::new(),
            };
            return Err(Error::options(format!(
                "no region or operator is named {}{hint}",
                text::quoted(wanted)
            )));
        }
    }
    let details = found
        .iter()
        .take(MOST_SHOWN)
        .map(|&(account, region)| Detail::of_region(account, region, Depth::Candidates).to_string());
    let mut report = details.collect::<Vec<_>>().join("\n");
    if found.len() > MOST_SHOWN {
        let _ = writeln!(
            report,
            "\n{} more have that name; the page shows them all.",
            found.len() - MOST_SHOWN
        );
    }
    Ok(report)
}

fn names<'a>(account: &Account<'a>, region: RegionId) -> impl Iterator<Item = &'a str> + use<'a> {
    let region = &account.problem[region];
    std::iter::once(&region.name)
        .chain(&region.operators)
        .map(|name| name.as_str())
}
