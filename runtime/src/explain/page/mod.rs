//! One HTML page that needs nothing else. The figures are put into words here, and its scripts only draw them.

mod graph;

use serde_json::{Value, json};

use super::{Account, verdict};
use crate::text;
use graph::{Graph, lane_of};

const SCRIPTS: [&str; 4] = [
    include_str!("elements.js"),
    include_str!("charts.js"),
    include_str!("graph.js"),
    include_str!("page.js"),
];

pub fn render(title: &str, accounts: &[Account<'_>]) -> String {
    let data = json!({
        "title": text::clipped(title, 120),
        "headline": verdict::headline(accounts),
        "verdict": verdict::remarks(accounts),
        "stages": accounts.iter().enumerate().map(|(position, account)| stage(position, account)).collect::<Vec<_>>(),
    });
    // Without a `<`, no name can end the script element. The data goes in last, so it is never searched.
    let data = text::inert(&data.to_string()).replace('<', "\\u003c");
    include_str!("page.html")
        .replace("{style}", include_str!("page.css"))
        .replace("{script}", &SCRIPTS.join("\n"))
        .replacen("{data}", &data, 1)
}

fn stage(position: usize, account: &Account<'_>) -> Value {
    let graph = Graph::new(account);
    let plan = account.plan;
    let steps = plan.steps.iter().map(|step| {
        (
            Some(graph.region_nodes[step.region.index()]),
            step.predicted_ns,
            step.measured_ns,
        )
    });
    let copies = plan
        .transfers
        .iter()
        .zip(&graph.transfer_nodes)
        .map(|(copy, &node)| (node, copy.predicted_ns, copy.measured_ns));
    let timings = steps
        .chain(copies)
        .filter_map(|(node, predicted_ns, measured_ns)| {
            Some(json!({ "node": node?, "predicted_ns": predicted_ns, "measured_ns": measured_ns? }))
        });
    let costliest = account
        .regions()
        .max_by_key(|region| account.region_ns[region.index()]);
    json!({
        "name": plan.stage.as_ref().map_or_else(|| format!("stage {}", position + 1), |name| text::clipped(name, 80)),
        "lanes": account.devices().map(|(_, device)| text::clipped(&device.name, 24)).collect::<Vec<_>>(),
        "placements": placements(account),
        "memories": memories(account),
        "timings": timings.collect::<Vec<_>>(),
        "region_nodes": graph.region_nodes,
        "foremost": costliest.map(|region| graph.region_nodes[region.index()]),
        "nodes": graph.nodes,
        "edges": graph.edges,
    })
}

fn placements(account: &Account<'_>) -> Vec<Value> {
    let bar = |label: &str, ns: u64| {
        let ratio = text::ratio(ns, account.plan.objective_ns);
        json!({ "label": label, "ns": ns, "figure": format!("{} · {ratio}", text::time(ns)) })
    };
    let placements = verdict::placements(std::slice::from_ref(account));
    let bars = placements.iter().map(|placement| match &placement.cost {
        Ok(totals) => bar(&placement.label, totals.objective_ns),
        Err(cause) => json!({ "label": format!("{}: {}", placement.label, text::clipped(cause, 200)), "ns": 0, "figure": "" }),
    });
    bars.chain([bar("lower bound", account.plan.lower_bound_ns)])
        .collect()
}

fn memories(account: &Account<'_>) -> Vec<Value> {
    let charts = account.memory_use().map(|(id, bytes)| {
        let memory = &account.problem[id];
        let peak = text::bytes(bytes.iter().copied().max().unwrap_or(0));
        let limit = memory
            .capacity_bytes
            .map(|capacity| format!(" of {}", text::bytes(capacity)))
            .unwrap_or_default();
        json!({
            "label": format!("{}: peak {peak}{limit}", text::clipped(&memory.name, 24)),
            "lane": lane_of(account, id),
            "capacity": memory.capacity_bytes,
            "bytes": bytes,
        })
    });
    charts.collect()
}
