//! Why a plan is as it is: one screen, one region, or a page.

mod choices;
mod detail;
mod fold;
mod page;
mod reasons;
mod schedule;
mod screen;
mod verdict;

use std::fmt::{self, Write};

use placewise_placement::{
    Analysis, Candidate, CheckError, Device, DeviceId, MemoryId, Plan, Problem, RegionId, Step, Transfer,
};

use crate::error::{Error, Result};
use crate::text;
use detail::Detail;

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
pub struct Explanation<'a>(Vec<Account<'a>>);

impl<'a> Explanation<'a> {
    /// Checks the plan and those of its program's other stages.
    pub fn new(plan: &'a Plan) -> Result<Self> {
        let accounts: Result<_, CheckError> = plan.stages().into_iter().map(Account::new).collect();
        accounts.map(Self).map_err(Error::options)
    }

    /// One screen: the verdict, the costliest regions and copies, and why they are where they are.
    pub fn text(&self) -> String {
        text::inert(&screen::render(&self.0)).into_owned()
    }

    /// Every candidate of the regions that have this name, or an operator of this name, and why each won or lost. Part
    /// of a name will do if one region has it.
    pub fn region(&self, name: &str) -> Result<String> {
        Ok(text::inert(&region(&self.0, name)?).into_owned())
    }

    /// One HTML page that needs no other file.
    pub fn html(&self, title: &str) -> String {
        page::render(title, &self.0)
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
    /// Each region's predicted time in one call.
    region_ns: Vec<u64>,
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

    /// A step that covers several regions is timed only as a whole.
    fn measured_ns(&self, region: RegionId) -> Option<u64> {
        self.step(region)
            .measured_ns
            .filter(|_| self.step(region).span == 1)
    }

    fn route(&self, transfer: &Transfer) -> String {
        let [from, to] =
            [transfer.from, transfer.to].map(|memory| text::clipped(&self.problem[memory].name, 20));
        format!("{from} → {to}")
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
        .map(|&(account, region)| Detail::of_region(account, region, true).to_string());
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
