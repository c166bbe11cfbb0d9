//! Changes that would move a region or shorten a call, in the user's units.

use placewise_placement::{Change, Counterfactual, StopReason};

use super::verdict::Totals;
use super::{Account, figure};
use crate::text;

const MOST_SHOWN: usize = 3;

/// Such as `with 120 MB in cuda:0 (40.0 MB more)`.
pub fn condition(account: &Account<'_>, change: &Change) -> String {
    let problem = account.problem;
    match *change {
        Change::Capacity {
            memory,
            bytes: Some(bytes),
        } => {
            let more = bytes.saturating_sub(problem[memory].capacity_bytes.unwrap_or(0));
            format!(
                "with {} in {} ({} more)",
                account.as_limit(memory, bytes),
                account.memory_name(memory),
                text::bytes(more)
            )
        }
        Change::FasterLinks(2) => "with a link twice as fast".into(),
        Change::FasterLinks(factor) => format!("with a link {factor} times as fast"),
        Change::ExpectedCalls(calls) => format!("with one-off costs spread over {calls} calls"),
        Change::Resident { value, memory } => {
            format!(
                "with the input {} already in {}",
                text::quoted(&problem[value].name),
                account.memory_name(memory)
            )
        }
        Change::Kept { value, memory } => {
            format!(
                "with the output {} kept in {}",
                text::quoted(&problem[value].name),
                account.memory_name(memory)
            )
        }
        Change::NoPins => "with no pins".into(),
        Change::Allowed(ref reason) => {
            format!(
                "with the candidates that are ruled out ({})",
                text::clipped(reason, 160)
            )
        }
        _ => format!("with {change:?}"),
    }
}

/// What would shorten a call. Only the stage that takes the longest is solved again.
pub fn of_call(accounts: &[Account<'_>]) -> Vec<String> {
    let Some(account) = accounts.iter().max_by_key(|account| account.call_ns()) else {
        return Vec::new();
    };
    let others_ns = Totals::of(accounts)
        .predicted_ns
        .saturating_sub(account.in_call(account.plan.predicted_ns));
    let subject = if account.plan.partial {
        "this stage"
    } else {
        "a warm call"
    };
    let sentence = |Counterfactual { change, plan, .. }: &Counterfactual| {
        let call_ns = others_ns.saturating_add(account.in_call(plan.predicted_ns));
        let condition = condition(account, change).replacen('w', "W", 1);
        format!(
            "{condition}, {subject} would take {}.",
            figure(call_ns, plan.stop == StopReason::Optimal)
        )
    };
    account
        .analysis
        .improvements()
        .iter()
        .take(MOST_SHOWN)
        .map(sentence)
        .collect()
}
