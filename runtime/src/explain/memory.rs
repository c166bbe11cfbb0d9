//! "How much memory do I need?": a call's time against a memory's limit.

use placewise_placement::{CurvePoint, MemoryId, StopReason};
use serde::Serialize;

use super::Account;
use super::verdict::Totals;
use crate::text;

#[derive(Serialize)]
pub struct Curve {
    pub memory: String,
    pub points: Vec<Point>,
}

#[derive(Serialize)]
pub struct Point {
    limit_bytes: u64,
    /// `None` if no plan was found.
    call_ns: Option<u64>,
    pub limit: String,
    pub time: String,
    pub remark: &'static str,
}

/// One for each memory whose limit binds in the stage that takes the longest.
pub fn curves(accounts: &[Account<'_>]) -> Vec<Curve> {
    let Some(account) = accounts.iter().max_by_key(|account| account.call_ns()) else {
        return Vec::new();
    };
    let others_ns = Totals::of(accounts)
        .predicted_ns
        .saturating_sub(account.in_call(account.plan.predicted_ns));
    let curve = |memory: MemoryId| {
        let stated = &account.problem[memory];
        let point = |CurvePoint {
                         capacity_bytes, plan, ..
                     }: CurvePoint| {
            let call_ns = plan
                .as_ref()
                .map(|plan| others_ns.saturating_add(account.in_call(plan.predicted_ns)));
            Point {
                limit_bytes: capacity_bytes.saturating_sub(stated.exempt_bytes),
                call_ns,
                limit: account.as_limit(memory, capacity_bytes),
                time: call_ns.map_or("-".into(), text::time),
                remark: match plan {
                    _ if stated.capacity_bytes == Some(capacity_bytes) => "this plan",
                    None => "no plan found",
                    Some(plan) if plan.stop == StopReason::Optimal => "",
                    Some(_) => "estimate",
                },
            }
        };
        let points: Vec<_> = account
            .analysis
            .memory_curve(memory)
            .into_iter()
            .map(point)
            .collect();
        (!points.is_empty()).then(|| Curve {
            memory: account.memory_name(memory),
            points,
        })
    };
    (0..account.problem.memories().len())
        .map(MemoryId::new)
        .filter_map(curve)
        .collect()
}
