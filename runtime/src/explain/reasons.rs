//! "Why not on that device?", answered by planning again with the nearest miss there and comparing.

use std::collections::HashSet;

use placewise_placement::{MemoryId, Plan, Reason, RegionId, Rejection, Transfer};

use super::{Account, shares};
use crate::text;

/// A sentence for each device that the region does not run on. Each may cost a solve.
pub fn why_not_elsewhere(account: &Account<'_>, region: RegionId) -> Vec<String> {
    let rejections = ranked(account, region);
    let others = account
        .devices()
        .filter(|&(device, _)| device != account.chosen(region).device);
    let sentences = others.map(|(id, device)| {
        let nearest = rejections.iter().find(|rejection| rejection.device == id);
        let cause = nearest.map_or_else(
            || "no candidate is offered there".into(),
            |nearest| why_not(account, region, nearest),
        );
        format!(
            "Not on {}: {}.",
            text::clipped(&device.name, 20),
            cause.trim_end_matches('.')
        )
    });
    sentences.collect()
}

/// A region's rejections, from the nearest miss on.
pub fn ranked(account: &Account<'_>, region: RegionId) -> Vec<Rejection> {
    let mut rejections = account.analysis.rejections(region);
    rejections.sort_by_key(|rejection| match rejection.reason {
        Reason::Loses {
            at_least_ns,
            at_most_ns,
        } => (0, at_most_ns.unwrap_or(i64::MAX), at_least_ns),
        Reason::Memory(_) => (1, 0, 0),
        _ => (2, 0, 0),
    });
    rejections
}

pub fn outcome(account: &Account<'_>, reason: &Reason) -> String {
    match reason {
        Reason::Loses {
            at_least_ns,
            at_most_ns,
        } => {
            format!("the plan would {}", loss(*at_least_ns, *at_most_ns))
        }
        Reason::Guard(cause) => format!("ruled out, as {}", text::clipped(cause, 300)),
        Reason::NoSupport(cause) => text::clipped(cause, 300),
        Reason::LostDevice => "the device is lost".into(),
        Reason::Pinned => "the region is pinned".into(),
        Reason::Memory(memory) => {
            let memory = &account.problem[*memory];
            let limit = memory
                .capacity_bytes
                .map(|bytes| format!("the {} of ", text::bytes(bytes)))
                .unwrap_or_default();
            format!("it does not fit in {limit}{}", text::clipped(&memory.name, 20))
        }
        Reason::Impossible(cause) => text::clipped(cause, 300),
        _ => "rejected".into(),
    }
}

/// One figure if it is known exactly, and otherwise a range. Only a plan that is not the best can gain.
fn loss(at_least_ns: i64, at_most_ns: Option<i64>) -> String {
    let [least, most] = [at_least_ns, at_most_ns.unwrap_or(0)].map(|ns| text::time(ns.unsigned_abs()));
    match (at_least_ns, at_most_ns) {
        (0, Some(0)) => "lose nothing".into(),
        (0.., Some(_)) if at_most_ns == Some(at_least_ns) => format!("lose {least}"),
        (0.., Some(_)) => format!("lose {least} to {most}"),
        (0.., None) => format!("lose {least} or more"),
        (_, None) => format!("gain {least} at most"),
        (_, Some(1..)) => format!("lose up to {most} or gain up to {least}"),
        _ if at_most_ns == Some(at_least_ns) => format!("gain {least}"),
        _ => format!("gain {most} to {least}"),
    }
}

fn why_not(account: &Account<'_>, region: RegionId, nearest: &Rejection) -> String {
    match (nearest.candidate, &nearest.reason) {
        (Some(candidate), Reason::Loses { .. }) => match account.analysis.alternative(candidate) {
            Ok(other) => comparison(account, region, &other),
            Err(error) => text::clipped(&error.to_string(), 300),
        },
        (_, reason) => outcome(account, reason),
    }
}

fn comparison(account: &Account<'_>, region: RegionId, other: &Plan) -> String {
    let step = &other.steps[other.step_of(region)];
    let there_ns = shares(account.problem, step)[region.index() - step.region.index()];
    let here_ns = account.region_ns[region.index()];
    let mut sentence = format!(
        "it would take {} there against {} here",
        text::time(there_ns),
        text::time(here_ns)
    );

    sentence += &own_upload(account, region, other).unwrap_or_default();
    let needs = extra_needs(account, other, there_ns.saturating_sub(here_ns));
    if !needs.is_empty() {
        sentence += &format!(
            ", {} it needs {}",
            if there_ns < here_ns { "but" } else { "and" },
            needs.join(" and ")
        );
    }
    let device_in_other = |region| &other.steps[other.step_of(region)].device;
    let moved = account
        .regions()
        .filter(|&each| each != region && account.step(each).device != *device_in_other(each))
        .count();
    let moving = if moved > 0 {
        format!("With {} moved too, the", text::counted(moved, "other region"))
    } else {
        "The".into()
    };
    let over = |ns: u64| ns.checked_signed_diff(account.plan.objective_ns);
    format!(
        "{sentence}. {moving} plan would {}",
        loss(
            over(other.lower_bound_ns).unwrap_or(i64::MIN),
            over(other.objective_ns)
        )
    )
}

/// The upload inside a candidate that reads the host's memory, when that is most of its time.
fn own_upload(account: &Account<'_>, region: RegionId, other: &Plan) -> Option<String> {
    let problem = account.problem;
    let cost = problem[other.steps[other.step_of(region)].candidate].cost;
    let largest = problem[region]
        .inputs
        .iter()
        .map(|&value| &problem[value])
        .max_by_key(|value| value.bytes)?;
    (cost.upload_ns > cost.total_ns()? / 2).then(|| {
        format!(
            ", most of it the upload of {} ({})",
            text::quoted(&largest.name),
            text::bytes(largest.bytes)
        )
    })
}

/// The largest copies and set-ups that only `other` has, leaving out those that are small beside the rest
/// or beside `slower_by_ns`.
fn extra_needs(account: &Account<'_>, other: &Plan, slower_by_ns: u64) -> Vec<String> {
    const MOST_NAMED: usize = 2;
    let copied: HashSet<_> = account
        .plan
        .transfers
        .iter()
        .map(|transfer| (transfer.value, transfer.to))
        .collect();
    let paid: HashSet<_> = account.plan.setups.iter().map(|paid| paid.setup).collect();
    let copies = other
        .transfers
        .iter()
        .filter(|transfer| !copied.contains(&(transfer.value, transfer.to)));
    let setups = other
        .setups
        .iter()
        .filter(|new| !paid.contains(&new.setup))
        .map(|new| {
            let name = text::quoted(&account.problem[new.setup].name);
            (
                new.objective_ns,
                format!("the set-up {name} ({} a call)", text::time(new.objective_ns)),
            )
        });
    let mut needs: Vec<_> = copies
        .map(|transfer| (transfer.objective_ns, copy(account, transfer)))
        .chain(setups)
        .collect();
    needs.sort_by_key(|&(ns, _)| std::cmp::Reverse(ns));
    let negligible = needs.first().map_or(0, |&(ns, _)| ns).max(slower_by_ns) / 10;
    needs
        .into_iter()
        .take_while(|&(ns, _)| ns > negligible)
        .take(MOST_NAMED)
        .map(|(_, need)| need)
        .collect()
}

fn copy(account: &Account<'_>, transfer: &Transfer) -> String {
    let direction = match (transfer.from, transfer.to) {
        (MemoryId::HOST, _) => "upload",
        (_, MemoryId::HOST) => "download",
        _ => "copy",
    };
    let name = text::quoted(&account.problem[transfer.value].name);
    format!(
        "the {direction} of {name} ({}, {})",
        text::bytes(transfer.bytes),
        text::time(transfer.objective_ns)
    )
}
