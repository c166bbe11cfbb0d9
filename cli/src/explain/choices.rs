//! A region's candidates, each with its cost and what became of it.

use placewise_placement::{CandidateId, Preparation, RegionId};
use serde::Serialize;

use super::verdict::source_name;
use super::{Account, reasons};
use crate::text;

#[derive(Default, Serialize)]
pub struct Choice {
    pub chosen: bool,
    pub device: String,
    pub kind: &'static str,
    pub identity: String,
    /// Of one execution.
    pub time: String,
    pub outcome: String,
    pub notes: Vec<String>,
}

/// The chosen candidate, then the others from the nearest miss on.
pub fn of_region(account: &Account<'_>, region: RegionId) -> Vec<Choice> {
    let chosen = Choice { chosen: true, ..choice(account, account.step(region).candidate, "chosen".into()) };
    let rejected = reasons::ranked(account, region).into_iter().map(|rejection| {
        let outcome = reasons::outcome(account, &rejection.reason);
        let device = text::clipped(&account.problem[rejection.device].name, 20);
        match rejection.candidate {
            Some(candidate) => choice(account, candidate, outcome),
            None => Choice { device, kind: "none", outcome, ..Choice::default() },
        }
    });
    [chosen].into_iter().chain(rejected).collect()
}

fn choice(account: &Account<'_>, id: CandidateId, outcome: String) -> Choice {
    let candidate = &account.problem[id];
    let time = text::time(candidate.cost.total_ns().unwrap_or(u64::MAX));
    Choice {
        chosen: false,
        device: text::clipped(&account.problem[candidate.device].name, 20),
        kind: candidate.kind.name(),
        identity: text::clipped(&candidate.identity, 128),
        time: if candidate.span > 1 { format!("{time} for {} regions", candidate.span) } else { time },
        outcome,
        notes: notes(account, id),
    }
}

fn notes(account: &Account<'_>, id: CandidateId) -> Vec<String> {
    let (problem, candidate) = (account.problem, &account.problem[id]);
    let cost = candidate.cost;
    let parts = cost.parts().filter(|&(_, ns)| ns > 0).map(|(part, ns)| format!("{part} {}", text::time(ns)));
    let confidence = format!("{:?}", cost.confidence).to_lowercase();
    let premium = cost.confidence.premium_basis_points() / 100;
    let mut notes = vec![
        format!("Cost: {}", text::listed(parts, 8)),
        format!("Source: {}; confidence: {confidence}, which adds {premium}%", source_name(cost.source)),
    ];
    if cost.scratch_bytes > 0 {
        notes.push(format!("Scratch: {}", text::bytes(cost.scratch_bytes)));
    }
    if candidate.reads != problem[candidate.device].memory {
        notes.push(format!("Reads its inputs in {}", text::clipped(&problem[candidate.reads].name, 20)));
    }
    if candidate.preparation != Preparation::Ready {
        notes.push(format!("State when planned: {}", format!("{:?}", candidate.preparation).to_lowercase()));
    }
    if !candidate.setups.is_empty() {
        let setups = candidate.setups.iter().map(|&setup| &problem[setup]);
        let setups =
            setups.map(|setup| format!("{} ({})", text::clipped(&setup.name, 60), text::time(setup.cost_ns)));
        notes.push(format!("Needs once: {}", text::listed(setups, 4)));
    }
    if !candidate.guards.is_empty() {
        let guards = candidate.guards.iter().map(|guard| text::clipped(&guard.guard.to_string(), 80));
        notes.push(format!("Assumes: {}", text::listed(guards, 4)));
    }
    notes.extend(candidate.notes.iter().take(8).map(|note| text::clipped(note, 200)));
    notes
}
