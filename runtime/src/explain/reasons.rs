//! "Why not on that device?", answered by solving with the region there, and by what would have to change to move it.

use std::collections::HashSet;

use placewise_placement::{
    Analysis, CandidateId, Change, Counterfactual, DeviceId, Forced, MemoryId, Pin, Plan, Reason, RegionId,
    StopReason, Transfer, units,
};

use super::{Account, advice, figure, shares};
use crate::sync::lock;
use crate::text;

/// Why a region does not run on one device.
#[derive(Clone)]
pub struct WhyNot {
    pub sentence: String,
    /// The candidate that it would use there, with what the plan would lose.
    pub nearest: Option<(CandidateId, Loss)>,
}

/// How much higher another plan's objective is.
#[derive(Clone, Copy)]
pub struct Loss {
    pub nanoseconds: i64,
    pub is_proved: bool,
}

impl Loss {
    pub fn of(forced: &Forced) -> Self {
        Self {
            nanoseconds: forced.loss_ns,
            is_proved: forced.is_proved,
        }
    }

    /// What follows "the plan would".
    pub fn words(self, account: &Account<'_>) -> String {
        let amount = figure(self.nanoseconds.unsigned_abs(), self.is_proved);
        match self.nanoseconds {
            1.. => format!("lose {amount}"),
            _ if self.is_gain(account) => format!("gain {amount}"),
            _ if self.is_proved => "lose nothing".into(),
            _ => "cost about the same".into(),
        }
    }

    /// The planner itself stops within 1% of its bound, so a smaller estimate is no gain.
    fn is_gain(self, account: &Account<'_>) -> bool {
        let noise_ns = if self.is_proved {
            0
        } else {
            account.plan.objective_ns / 100
        };
        self.nanoseconds < 0 && self.nanoseconds.unsigned_abs() > noise_ns
    }
}

/// One for each device that the region does not run on. Each takes some solves.
pub fn why_not_elsewhere(account: &Account<'_>, region: RegionId) -> Vec<WhyNot> {
    let others = account
        .devices()
        .filter(|&(device, _)| device != account.chosen(region).device);
    let mut known = lock(&account.why_not);
    others
        .map(|(device, _)| {
            known
                .entry((region, device))
                .or_insert_with(|| why_not(account, region, device))
                .clone()
        })
        .collect()
}

/// Why a candidate can be in no plan.
pub fn obstacle(account: &Account<'_>, reason: &Reason) -> String {
    match reason {
        Reason::Guard(cause) => format!("ruled out, as {}", text::clipped(cause, 300)),
        Reason::NoSupport(cause) => text::clipped(cause, 300),
        Reason::LostDevice => "the device is lost".into(),
        Reason::Pinned => "a pin is in the way".into(),
        &Reason::Memory(memory) => {
            let limit = account.problem[memory]
                .capacity_bytes
                .map(|bytes| format!("the {} of ", account.as_limit(memory, bytes)));
            format!(
                "it does not fit in {}{}",
                limit.unwrap_or_default(),
                account.memory_name(memory)
            )
        }
        Reason::Impossible(cause) => text::clipped(cause, 300),
        _ => "rejected".into(),
    }
}

fn why_not(account: &Account<'_>, region: RegionId, device: DeviceId) -> WhyNot {
    let forced = account.analysis.forced(region, Pin::Device(device));
    let causes = account.analysis.causes(region, device);
    let mut sentence = format!("Not on {}: ", text::clipped(&account.problem[device].name, 20));
    match &forced {
        Ok(forced) => {
            sentence += &match constraint(account, region, &causes) {
                Some(constraint) => format!("{constraint}. It "),
                None => "it ".into(),
            };
            sentence += &comparison(account, region, forced);
        }
        Err(reason) => {
            sentence += obstacle(account, reason).trim_end_matches('.');
            if let (&Reason::Memory(memory), []) = (reason, &causes[..]) {
                sentence += &with_room(account, region, device, memory).unwrap_or_default();
            }
        }
    }
    sentence += ".";
    let conditions: Vec<_> = causes
        .iter()
        .take(3)
        .map(|cause| advice::condition(account, &cause.change))
        .collect();
    if !conditions.is_empty() {
        let is_proved = causes.iter().all(|cause| cause.plan.stop == StopReason::Optimal);
        let lead = if is_proved { "It" } else { "By estimate, it" };
        sentence += &format!(" {lead} would move there {}.", conditions.join(", or "));
    }
    let nearest = |forced: Forced| {
        (
            forced.plan.steps[forced.plan.step_of(region)].candidate,
            Loss::of(&forced),
        )
    };
    WhyNot {
        sentence,
        nearest: forced.ok().map(nearest),
    }
}

/// What a region that does not fit would take, where more memory alone would not move it.
fn with_room(account: &Account<'_>, region: RegionId, device: DeviceId, memory: MemoryId) -> Option<String> {
    let unlimited = account
        .analysis
        .with_change(&Change::Capacity { memory, bytes: None })?;
    let forced = Analysis::new(&unlimited)
        .ok()?
        .forced(region, Pin::Device(device))
        .ok()?;
    let peak = account.as_limit(
        memory,
        units::rounded_up(Analysis::new(&forced.plan).ok()?.peak_bytes(memory)),
    );
    Some(format!(
        ". It would fit in {peak}, but the plan would then {}",
        Loss::of(&forced).words(account)
    ))
}

/// The pin or the full memory that keeps a region where it is, if one does.
fn constraint(account: &Account<'_>, region: RegionId, causes: &[Counterfactual]) -> Option<String> {
    if account.problem[region].pin.is_some() {
        return Some("it is pinned".into());
    }
    causes.iter().find_map(|cause| match cause.change {
        Change::Capacity { memory, .. } => {
            let (name, room) = (
                account.memory_name(memory),
                account.as_limit(memory, account.problem[memory].capacity_bytes?),
            );
            let peak = account.analysis.peak(memory).filter(|peak| peak.bytes > 0);
            let held = peak.map(|peak| format!(", and is fullest {}", text::clipped(&peak.to_string(), 400)));
            Some(format!(
                "{name} has room for only {room}{}",
                held.unwrap_or_default()
            ))
        }
        _ => None,
    })
}

/// The region's time on the device of a forced plan, by the quickest candidate there.
fn time_there(account: &Account<'_>, region: RegionId, other: &Plan) -> u64 {
    let (problem, step) = (account.problem, &other.steps[other.step_of(region)]);
    let candidates = problem.candidates_of(region).iter().map(|&id| &problem[id]);
    let rivals = candidates.filter(|rival| {
        rival.device == problem[step.candidate].device && rival.span == 1 && rival.ruled_out.is_none()
    });
    let times = rivals.filter_map(|rival| rival.cost.total_ns()?.checked_mul(problem[region].executions));
    times.fold(
        shares(problem, step)[region.index() - step.region.index()],
        u64::min,
    )
}

fn comparison(account: &Account<'_>, region: RegionId, forced: &Forced) -> String {
    let other = &forced.plan;
    let (there_ns, here_ns) = (
        time_there(account, region, other),
        account.region_ns[region.index()],
    );
    let mut sentence = format!(
        "would take {} there against {} here",
        text::time(there_ns),
        text::time(here_ns)
    );
    sentence += &own_upload(account, region, other).unwrap_or_default();
    let needs = extra_needs(account, other, there_ns.saturating_sub(here_ns));
    if !needs.is_empty() {
        let conjunction = if there_ns < here_ns { "but" } else { "and" };
        sentence += &format!(", {conjunction} it needs {}", needs.join(" and "));
    }
    let has_moved = |&each: &RegionId| {
        each != region && account.step(each).device != other.steps[other.step_of(each)].device
    };
    let moving = match account.regions().filter(has_moved).count() {
        0 => "The".into(),
        moved => format!("With {} moved too, the", text::counted(moved, "other region")),
    };
    let loss = Loss::of(forced);
    let is_missed = loss.is_gain(account) && account.problem[region].pin.is_none();
    let remedy = if is_missed {
        ", which a pin would secure"
    } else {
        ""
    };
    format!("{sentence}. {moving} plan would {}{remedy}", loss.words(account))
}

/// The upload inside a candidate that reads the host's memory, when that is most of its time.
fn own_upload(account: &Account<'_>, region: RegionId, other: &Plan) -> Option<String> {
    let problem = account.problem;
    let cost = problem[other.steps[other.step_of(region)].candidate].cost;
    if time_there(account, region, other) < cost.upload_ns {
        return None;
    }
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
