//! The plan as a whole: where it runs, what it beats, and how far that can be trusted.

use placewise_placement::{CostSource, Plan, StopReason};

use super::{Account, total};
use crate::text;

/// A placement of every stage, or why there is none.
pub struct Placement {
    pub label: String,
    pub cost: Result<Totals, String>,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub predicted_ns: u64,
    pub objective_ns: u64,
    /// Regions that had to stay on another device.
    left_elsewhere: usize,
}

impl Totals {
    fn and(self, plan: &Plan) -> Self {
        Self {
            predicted_ns: self.predicted_ns.saturating_add(plan.predicted_ns),
            objective_ns: self.objective_ns.saturating_add(plan.objective_ns),
            ..self
        }
    }

    pub fn of(accounts: &[Account<'_>]) -> Self {
        accounts
            .iter()
            .fold(Self::default(), |totals, account| totals.and(account.plan))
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
    let measured = accounts
        .iter()
        .filter_map(|account| account.plan.measured_ns)
        .reduce(u64::saturating_add);
    let measured = measured
        .map(|ns| format!(", {} measured", text::time(ns)))
        .unwrap_or_default();
    format!(
        "{place}: {} a call predicted{measured}.",
        text::time(Totals::of(accounts).predicted_ns)
    )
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
    if accounts.len() > 1 {
        remarks.push(format!("The figures are sums over {} stages.", accounts.len()));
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
        ..totals.and(plan)
    })
}

fn device_names<'a>(accounts: &[Account<'a>]) -> Vec<&'a str> {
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
    let bound = total(accounts.iter().map(|account| account.plan.lower_bound_ns));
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
