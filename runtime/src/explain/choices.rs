//! A region's candidates, each with its cost and what became of it.

use std::collections::{BTreeMap, HashSet};

use placewise_placement::{Candidate, CandidateId, Pin, Preparation, Reason, RegionId, Rejection};
use serde::Serialize;

use super::detail::{Depth, Fact};
use super::reasons::{Loss, WhyNot};
use super::verdict::source_name;
use super::{Account, reasons, total};
use crate::text;

#[derive(Default, Serialize)]
pub struct Choice {
    pub chosen: bool,
    pub device: String,
    pub kind: &'static str,
    pub identity: String,
    /// Of one execution.
    pub time: String,
    /// Of its set-ups, whether or not the plan needs them anyway.
    pub one_off: String,
    pub outcome: String,
    pub facts: Vec<Fact>,
}

/// The chosen candidate, then the others from the nearest miss on. `why_not` has losses that are known already.
pub fn of_region(account: &Account<'_>, region: RegionId, why_not: &[WhyNot], depth: Depth) -> Vec<Choice> {
    let mut rejected = Vec::new();
    for Rejection {
        candidate,
        device,
        reason,
        ..
    } in account.analysis.rejections_without_solving(region)
    {
        let Some(id) = candidate else {
            let device = text::clipped(&account.problem[device].name, 20);
            let outcome = reasons::obstacle(account, &reason);
            rejected.push((
                Rank::Impossible,
                Choice {
                    device,
                    kind: "none",
                    outcome,
                    ..Choice::default()
                },
            ));
            continue;
        };
        let known = why_not
            .iter()
            .filter_map(|why| why.nearest)
            .find(|&(nearest, _)| nearest == id);
        let loss = match (known, reason) {
            (Some((_, loss)), _) => Ok(Some(loss)),
            (
                _,
                Reason::Loses {
                    at_least_ns,
                    at_most_ns,
                },
            ) if at_most_ns == Some(at_least_ns) => Ok(Some(Loss {
                nanoseconds: at_least_ns,
                is_proved: true,
            })),
            (_, Reason::Loses { .. }) if depth == Depth::Candidates => account
                .analysis
                .forced(region, Pin::Candidate(id))
                .map(|forced| Some(Loss::of(&forced))),
            (_, Reason::Loses { .. }) => Ok(None),
            (_, reason) => Err(reason),
        };
        let (rank, outcome) = match loss {
            Ok(Some(loss)) => (
                Rank::Loses(loss.nanoseconds),
                format!("the plan would {}", loss.words(account)),
            ),
            Ok(None) => (
                Rank::Unsolved(account.problem[id].cost.total_ns()),
                "not chosen; --region solves for its loss".into(),
            ),
            Err(reason) => (Rank::Impossible, reasons::obstacle(account, &reason)),
        };
        rejected.push((rank, choice(account, id, outcome)));
    }
    rejected.sort_by_key(|&(rank, _)| rank);
    let chosen = Choice {
        chosen: true,
        ..choice(account, account.step(region).candidate, "chosen".into())
    };
    [chosen]
        .into_iter()
        .chain(rejected.into_iter().map(|(_, choice)| choice))
        .collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Loses(i64),
    /// With the candidate's own time.
    Unsolved(Option<u64>),
    Impossible,
}

fn choice(account: &Account<'_>, id: CandidateId, outcome: String) -> Choice {
    let candidate = &account.problem[id];
    let time = text::time(candidate.cost.total_ns().unwrap_or(u64::MAX));
    let one_off_ns = total(
        candidate
            .setups
            .iter()
            .map(|&setup| account.problem[setup].cost_ns),
    );
    Choice {
        chosen: false,
        device: text::clipped(&account.problem[candidate.device].name, 20),
        kind: candidate.kind.name(),
        identity: text::clipped(&candidate.identity, 128),
        time: if candidate.span > 1 {
            format!("{time} for {} regions", candidate.span)
        } else {
            time
        },
        one_off: if one_off_ns > 0 {
            text::time(one_off_ns)
        } else {
            String::new()
        },
        outcome,
        facts: facts(account, candidate),
    }
}

fn facts(account: &Account<'_>, candidate: &Candidate) -> Vec<Fact> {
    let (problem, cost) = (account.problem, candidate.cost);
    let parts = cost
        .parts()
        .filter(|&(_, ns)| ns > 0)
        .map(|(part, ns)| format!("{part} {}", text::time(ns)));
    let confidence = format!("{:?}", cost.confidence).to_lowercase();
    let premium = cost.confidence.premium_basis_points() / 100;
    let mut facts = vec![
        ("Cost", text::listed(parts, 8)),
        (
            "Source",
            format!(
                "{}; confidence: {confidence}, which adds {premium}%",
                source_name(cost.source)
            ),
        ),
    ];
    if cost.scratch_bytes > 0 {
        facts.push(("Scratch", text::bytes(cost.scratch_bytes)));
    }
    if candidate.reads != problem[candidate.device].memory {
        facts.push(("Reads from", text::clipped(&problem[candidate.reads].name, 20)));
    }
    if candidate.preparation != Preparation::Ready {
        facts.push((
            "State",
            format!("{:?} when planned", candidate.preparation).to_lowercase(),
        ));
    }
    let setups = candidate
        .setups
        .iter()
        .map(|&setup| (problem[setup].name.as_str(), problem[setup].cost_ns));
    facts.extend(one_off_costs(setups).map(|(_, named)| ("One-off", named)));
    if !candidate.guards.is_empty() {
        // Each region of a graph may state the same guard.
        let mut seen = HashSet::new();
        let guards = candidate
            .guards
            .iter()
            .map(|guard| text::clipped(&guard.guard.to_string(), 80));
        let guards = guards.filter(|guard| seen.insert(guard.clone()));
        facts.push(("Assumes", text::listed(guards, 4)));
    }
    facts.extend(
        candidate
            .notes
            .iter()
            .take(8)
            .map(|note| ("Note", text::clipped(note, 200))),
    );
    facts
}

/// The sum of some named one-off costs, and the largest of them in words. Those of one name count as one.
pub fn one_off_costs<'a>(costs: impl Iterator<Item = (&'a str, u64)>) -> Option<(u64, String)> {
    let mut by_name: BTreeMap<&str, u64> = BTreeMap::new();
    for (name, ns) in costs.filter(|&(_, ns)| ns > 0) {
        let sum = by_name.entry(name).or_default();
        *sum = sum.saturating_add(ns);
    }
    let mut costs: Vec<_> = by_name.into_iter().collect();
    costs.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    let named = costs
        .iter()
        .map(|&(name, ns)| format!("{} ({})", text::clipped(name, 60), text::time(ns)));
    (!costs.is_empty()).then(|| (total(costs.iter().map(|&(_, ns)| ns)), text::listed(named, 3)))
}
