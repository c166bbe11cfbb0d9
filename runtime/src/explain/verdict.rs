//! The plan as a whole: where it runs, what it beats, and how far that can be trusted.

use placewise_placement::{CostSource, Plan, StopReason, UnplannedWork};
use serde::Serialize;

use super::{Account, total};
use crate::text;

pub const OBJECTIVE: &str = "The objective, which the planner minimises and in which losses are counted, adds to a warm \
    call a premium on uncertain costs and its share of one-off costs.";

/// A stage, or work between stages, over a whole call.
#[derive(Serialize)]
pub struct Part {
    pub name: String,
    /// The position of its account, if it is a stage.
    stage: Option<usize>,
    pub runs: u64,
    ns: u64,
    pub predicted: String,
    pub measured: String,
    pub bytes: String,
}

/// A placement of every stage, or why there is none.
pub struct Placement {
    pub label: String,
    pub cost: Result<Totals, String>,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub predicted_ns: u64,
    pub objective_ns: u64,
    /// Whether any stage's plan is not proved best.
    pub is_estimate: bool,
    /// Regions that had to stay on another device.
    left_elsewhere: usize,
}

impl Totals {
    fn and(self, account: &Account<'_>, plan: &Plan) -> Self {
        Self {
            predicted_ns: self
                .predicted_ns
                .saturating_add(account.in_call(plan.predicted_ns)),
            objective_ns: self
                .objective_ns
                .saturating_add(account.in_call(plan.objective_ns)),
            is_estimate: self.is_estimate || plan.stop != StopReason::Optimal,
            ..self
        }
    }

    pub fn of(accounts: &[Account<'_>]) -> Self {
        accounts.iter().fold(Self::default(), |totals, account| {
            totals.and(account, account.plan)
        })
    }
}

pub fn headline(accounts: &[Account<'_>]) -> String {
    let used: Vec<_> = device_names(accounts)
        .into_iter()
        .map(|name| (name, regions_on(accounts, name)))
        .filter(|&(_, count)| count > 0)
        .collect();
    let place = match &used[..] {
        [] => "Nothing needs computing".into(),
        [(name, _)] => format!("Everything runs on {}", text::clipped(name, 20)),
        _ => {
            let parts = used.iter().map(|&(name, count)| {
                format!("{} ({})", text::clipped(name, 20), text::counted(count, "region"))
            });
            format!("Split between {}", parts.collect::<Vec<_>>().join(" and "))
        }
    };
    let predicted = text::time(Totals::of(accounts).predicted_ns);
    if accounts.iter().any(|account| account.plan.partial) {
        return format!(
            "Only the first stage is planned until the model runs. {place} there: {predicted} for that stage."
        );
    }
    let measured = measured_ns(accounts)
        .map(|ns| format!(", {} measured", text::time(ns)))
        .unwrap_or_default();
    let runs = total(accounts.iter().map(|account| account.plan.runs));
    let stages = match (accounts.len(), runs) {
        (_, ..=1) => String::new(),
        (stages, _) if stages as u64 == runs => format!(", over {stages} stages"),
        (stages, _) => format!(", over {runs} runs of {}", text::counted(stages, "stage")),
    };
    format!("{place}: {predicted} a call predicted{measured}{stages}.")
}

/// The whole call's, with what it did between its stages.
pub fn measured_ns(accounts: &[Account<'_>]) -> Option<u64> {
    let stages = accounts
        .iter()
        .filter_map(|account| Some(account.in_call(account.plan.measured_ns?)));
    stages
        .chain(unplanned(accounts).map(|work| work.measured_ns))
        .reduce(u64::saturating_add)
}

pub fn unplanned<'a>(accounts: &[Account<'a>]) -> impl Iterator<Item = &'a UnplannedWork> {
    accounts.iter().flat_map(|account| &account.plan.unplanned)
}

/// The longest first. A call that is one run of one stage has none.
pub fn parts(accounts: &[Account<'_>]) -> Vec<Part> {
    let stages = accounts.iter().enumerate().map(|(position, account)| Part {
        name: account.stage_name(),
        stage: Some(position),
        runs: account.plan.runs,
        ns: account.call_ns(),
        predicted: text::time(account.in_call(account.plan.predicted_ns)),
        measured: account
            .plan
            .measured_ns
            .map(|ns| text::time(account.in_call(ns)))
            .unwrap_or_default(),
        bytes: String::new(),
    });
    let between = unplanned(accounts).map(|work| Part {
        name: format!(
            "{}, {}",
            text::clipped(&work.name, 40),
            text::clipped(&work.place, 44)
        ),
        stage: None,
        runs: work.count,
        ns: work.measured_ns,
        predicted: String::new(),
        measured: text::time(work.measured_ns),
        bytes: if work.bytes > 0 {
            text::bytes(work.bytes)
        } else {
            String::new()
        },
    });
    let mut parts: Vec<_> = stages.chain(between).collect();
    parts.sort_by_key(|part| std::cmp::Reverse(part.ns));
    if total(parts.iter().map(|part| part.runs)) < 2 {
        parts.clear();
    }
    parts
}

/// A paragraph on how sure the search is and where its costs came from, then each of the plan's own notes.
pub fn remarks(accounts: &[Account<'_>]) -> Vec<String> {
    let mut remarks = vec![certainty(accounts)];
    remarks.extend(sources(accounts));
    if let Some(calls) = accounts
        .first()
        .and_then(|account| account.problem.expected_calls())
    {
        remarks.push(format!(
            "One-off costs are spread over {}.",
            text::counted(calls as usize, "call")
        ));
    }
    let mut remarks = vec![remarks.join(" ")];
    let notes = accounts.iter().flat_map(|account| &account.plan.notes);
    for note in notes.map(|note| format!("Note: {}.", text::clipped(note.trim_end_matches('.'), 200))) {
        if !remarks.contains(&note) && remarks.len() < 10 {
            remarks.push(note);
        }
    }
    remarks
}

/// This plan, and then all that can run on each device. With one device there is only the first.
pub fn placements(accounts: &[Account<'_>]) -> Vec<Placement> {
    let mut placements = vec![Placement {
        label: "this plan".into(),
        cost: Ok(Totals::of(accounts)),
    }];
    let names = device_names(accounts);
    for name in names.iter().filter(|_| names.len() > 1) {
        let cost = accounts.iter().try_fold(Totals::default(), |totals, account| {
            and_all_on(totals, account, name)
        });
        let regions: usize = accounts
            .iter()
            .map(|account| account.problem.regions().len())
            .sum();
        let cost = cost.and_then(|totals| match totals.left_elsewhere {
            left if left > 0 && left == regions => Err("no region may run there".into()),
            _ => Ok(totals),
        });
        let but = match cost {
            Ok(Totals {
                left_elsewhere: count @ 1..,
                ..
            }) => {
                format!("but {} ", text::counted(count, "region"))
            }
            _ => String::new(),
        };
        placements.push(Placement {
            label: format!("all {but}on {}", text::clipped(name, 20)),
            cost,
        });
    }
    placements
}

fn and_all_on(totals: Totals, account: &Account<'_>, name: &str) -> Result<Totals, String> {
    let plan = match account.devices().find(|(_, device)| device.name == name) {
        Some((device, _)) => &account
            .analysis
            .all_on(device)
            .map_err(|error| error.to_string())?,
        None => account.plan,
    };
    let elsewhere: usize = plan
        .steps
        .iter()
        .filter(|step| step.device != name)
        .map(|step| step.span as usize)
        .sum();
    Ok(Totals {
        left_elsewhere: totals.left_elsewhere + elsewhere,
        ..totals.and(account, plan)
    })
}

pub fn device_names<'a>(accounts: &[Account<'a>]) -> Vec<&'a str> {
    let mut names = Vec::new();
    for (_, device) in accounts.iter().flat_map(Account::devices) {
        if !names.contains(&device.name.as_str()) {
            names.push(device.name.as_str());
        }
    }
    names
}

fn regions_on(accounts: &[Account<'_>], name: &str) -> usize {
    let steps = accounts.iter().flat_map(|account| &account.plan.steps);
    steps
        .filter(|step| step.device == name)
        .map(|step| step.span as usize)
        .sum()
}

fn certainty(accounts: &[Account<'_>]) -> String {
    let bound = total(
        accounts
            .iter()
            .map(|account| account.in_call(account.plan.lower_bound_ns)),
    );
    let gap = text::time(Totals::of(accounts).objective_ns.saturating_sub(bound));
    match accounts
        .iter()
        .map(|account| account.plan.stop)
        .find(|&stop| stop != StopReason::Optimal)
    {
        None => "No plan is cheaper at these costs: that is proved.".into(),
        Some(StopReason::Session) => format!(
            "It was kept or tried on its measured times; the estimates allow a plan up to {gap} cheaper."
        ),
        Some(_) => format!("The search was cut short: a plan up to {gap} cheaper may exist."),
    }
}

fn sources(accounts: &[Account<'_>]) -> Option<String> {
    let used = |source| {
        accounts.iter().any(|account| {
            account
                .plan
                .steps
                .iter()
                .any(|step| account.problem[step.candidate].cost.source == source)
        })
    };
    let known = [
        CostSource::Observation,
        CostSource::Calibration,
        CostSource::Prior,
        CostSource::Synthetic,
    ];
    let names: Vec<_> = known
        .into_iter()
        .filter(|&source| used(source))
        .map(source_name)
        .collect();
    (!names.is_empty()).then(|| format!("The costs come from {}.", names.join(" and ")))
}

pub fn source_name(source: CostSource) -> &'static str {
    match source {
        CostSource::Observation => "timed calls",
        CostSource::Calibration => "calibration",
        CostSource::Synthetic => "made-up figures",
        _ => "priors",
    }
}
