//! One HTML page that needs nothing else. The figures are put into words here, and its scripts only draw them.
//!
//! `types.d.ts` describes the data.

mod graph;
mod timeline;

use std::collections::HashSet;

use placewise_placement::RegionId;
use serde_json::{Value, json};

use super::fold::{self, Fold};
use super::summary::Summary;
use super::verdict::{self, Totals};
use super::{Account, total};
use crate::text;
use graph::Graph;
use timeline::Timeline;

const SCRIPTS: [&str; 5] = [
    include_str!("elements.js"),
    include_str!("charts.js"),
    include_str!("timeline.js"),
    include_str!("graph.js"),
    include_str!("page.js"),
];
/// Saying why a region is on no other device takes solves, so only the costliest do, and the costliest on each device.
const REASONED_REGIONS: usize = 10;
const SHOWN_FOLDS: usize = 12;

pub fn render(title: &str, accounts: &[Account<'_>], summary: &Summary) -> String {
    let timelines: Vec<_> = accounts.iter().map(Timeline::of).collect();
    let stages = accounts.iter().zip(&timelines).zip(reasoned_regions(accounts));
    let graphs: Vec<_> = stages
        .map(|((account, timeline), reasoned)| Graph::new(account, timeline, &reasoned))
        .collect();
    let stages = (0..accounts.len())
        .map(|position| stage(&accounts[position], &timelines[position], &graphs[position]));
    let data = json!({
        "title": text::clipped(title, 120),
        "headline": summary.headline,
        "facts": summary.facts,
        "remarks": summary.methods.iter().chain(&summary.remarks).collect::<Vec<_>>(),
        "parts": verdict::parts(accounts),
        "costliest": costliest(accounts, &graphs),
        "placements": placements(accounts, summary),
        "objective": verdict::OBJECTIVE,
        "curves": summary.curves,
        "stages": stages.collect::<Vec<_>>(),
    });
    // Without a `<`, no name can end the script element. The data goes in last, so it is never searched.
    let data = text::inert(&data.to_string()).replace('<', "\\u003c");
    include_str!("page.html")
        .replace("{style}", include_str!("page.css"))
        .replace("{script}", &SCRIPTS.join("\n"))
        .replacen("{data}", &data, 1)
}

fn position_of(accounts: &[Account<'_>], account: &Account<'_>) -> usize {
    accounts
        .iter()
        .position(|each| std::ptr::eq(each.plan, account.plan))
        .unwrap_or(0)
}

/// For each stage.
fn reasoned_regions(accounts: &[Account<'_>]) -> Vec<HashSet<RegionId>> {
    let folds = fold::regions(accounts);
    let mut members: Vec<_> = folds.iter().flat_map(|fold| &fold.0).collect();
    members.sort_by_key(|member| std::cmp::Reverse(member.measured_ns.unwrap_or(member.predicted_ns)));
    let costliest = members.iter().take(REASONED_REGIONS).map(|member| &member.item);
    let mut devices = HashSet::new();
    let first_on_device = folds
        .iter()
        .map(Fold::first)
        .filter(|(account, region)| devices.insert(&account.step(*region).device));
    let mut reasoned = vec![HashSet::new(); accounts.len()];
    for &(account, region) in costliest.chain(first_on_device) {
        reasoned[position_of(accounts, account)].insert(region);
    }
    reasoned
}

/// Regions and copies with their repeated layers folded, the slowest first.
fn costliest(accounts: &[Account<'_>], graphs: &[Graph<'_>]) -> Vec<Value> {
    fn row<T>(fold: &Fold<'_, T>, place: String, stage: usize, node: Option<usize>) -> (u64, Value) {
        let row = json!({
            "name": text::clipped(&fold.name(), 200),
            "repeats": fold.repeats(),
            "place": place,
            "predicted": text::time(fold.predicted_ns()),
            "measured": fold.measured_ns().map(text::time).unwrap_or_default(),
            "stage": stage,
            "node": node,
        });
        (fold.time_ns(), row)
    }
    let mut rows = Vec::new();
    for fold in fold::regions(accounts).iter().take(SHOWN_FOLDS) {
        let &(account, region) = fold.first();
        let (stage, device) = (
            position_of(accounts, account),
            text::clipped(&account.step(region).device, 20),
        );
        rows.push(row(
            fold,
            device,
            stage,
            Some(graphs[stage].region_nodes[region.index()]),
        ));
    }
    for fold in fold::transfers(accounts).iter().take(SHOWN_FOLDS) {
        let &(account, transfer) = fold.first();
        let stage = position_of(accounts, account);
        let index = account.plan.transfers.element_offset(transfer);
        rows.push(row(
            fold,
            account.route(transfer),
            stage,
            index.and_then(|index| graphs[stage].transfer_nodes[index]),
        ));
    }
    rows.sort_by_key(|&(ns, _)| std::cmp::Reverse(ns));
    rows.into_iter().take(SHOWN_FOLDS).map(|(_, row)| row).collect()
}

fn stage(account: &Account<'_>, timeline: &Timeline, graph: &Graph<'_>) -> Value {
    let regions = account.regions().map(|region| {
        (
            Some(graph.region_nodes[region.index()]),
            account.region_ns[region.index()],
            account.measured_ns(region),
        )
    });
    let copies = account
        .plan
        .transfers
        .iter()
        .zip(&graph.transfer_nodes)
        .map(|(copy, &node)| (node, copy.predicted_ns, copy.measured_ns));
    let timings = regions
        .chain(copies)
        .filter_map(|(node, predicted_ns, measured_ns)| {
            Some(json!({ "node": node?, "predicted_ns": predicted_ns, "measured_ns": measured_ns? }))
        });
    let foremost = account
        .regions()
        .max_by_key(|region| account.region_ns[region.index()]);
    json!({
        "name": account.stage_name(),
        "ns": account.plan.predicted_ns,
        "time": text::time(account.plan.predicted_ns),
        "lanes": account.problem.devices().len(),
        "tracks": timeline.tracks,
        "memories": timeline.memories(account),
        "timings": timings.collect::<Vec<_>>(),
        "foremost": foremost.map(|region| graph.region_nodes[region.index()]),
        "nodes": graph.nodes,
        "edges": graph.edges,
    })
}

fn placements(accounts: &[Account<'_>], summary: &Summary) -> Vec<Value> {
    let own_ns = Totals::of(accounts).objective_ns;
    let rows = summary.placements.iter().enumerate().map(|(position, placement)| match &placement.cost {
        Ok(totals) => json!({
            "label": format!("{}{}", placement.label, if totals.is_estimate && position > 0 { " (estimate)" } else { "" }),
            "warm": text::time(totals.predicted_ns),
            "objective": text::time(totals.objective_ns),
            "ratio": text::ratio(totals.objective_ns, own_ns),
        }),
        Err(cause) => {
            let label = format!("{}: {}", placement.label, text::clipped(cause, 200));
            json!({ "label": label, "warm": "", "objective": "", "ratio": "" })
        }
    });
    let bound_ns = total(
        accounts
            .iter()
            .map(|account| account.in_call(account.plan.lower_bound_ns)),
    );
    let bound = json!({
        "label": "lower bound: no plan can cost less",
        "warm": "",
        "objective": text::time(bound_ns),
        "ratio": text::ratio(bound_ns, own_ns),
    });
    rows.chain([bound]).collect()
}
