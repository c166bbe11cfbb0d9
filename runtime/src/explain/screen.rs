//! One screen: the summary, then memory, then the costliest stages, regions and copies.

use std::collections::BTreeMap;

use super::fold::{self, Fold, RegionFold};
use super::memory::Curve;
use super::summary::Summary;
use super::verdict::{self, Totals};
use super::{Account, choices, detail, reasons, total};
use crate::text::{self, Table};

const SHOWN_STAGES: usize = 6;
const SHOWN_REGIONS: usize = 8;
const SHOWN_TRANSFERS: usize = 4;
const SHOWN_REASONS: usize = 3;

pub fn render(accounts: &[Account<'_>], summary: &Summary) -> String {
    let whole_ns = Totals::of(accounts).predicted_ns;
    let regions = fold::regions(accounts);
    let paragraphs = |sentences: &[String]| {
        sentences
            .iter()
            .map(|sentence| text::wrapped("", sentence))
            .collect::<String>()
    };
    let facts = summary
        .facts
        .iter()
        .map(|(label, fact)| text::wrapped(&format!("{label:12}"), fact));
    let sections = [
        text::wrapped("", &summary.headline),
        facts.collect(),
        peak_memory(accounts) + &paragraphs(&summary.methods),
        summary
            .curves
            .iter()
            .map(curve_table)
            .collect::<Vec<_>>()
            .join("\n"),
        stage_table(accounts),
        region_table(&regions, whole_ns),
        transfer_table(accounts, whole_ns) + &one_off_costs(accounts),
        why(&regions, summary),
        placements(accounts, summary),
        paragraphs(&summary.remarks),
    ];
    sections
        .into_iter()
        .filter(|section| !section.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

fn curve_table(curve: &Curve) -> String {
    let mut table = Table::new(&[&format!(">Limit on {}", curve.memory), ">Warm call", ""]);
    for point in &curve.points {
        table.add([point.limit.clone(), point.time.clone(), point.remark.into()]);
    }
    table.to_string()
}

/// The stages and the work between them, the longest first.
fn stage_table(accounts: &[Account<'_>]) -> String {
    let parts = verdict::parts(accounts);
    let mut table = Table::new(&["Part of the call", ">Runs", ">Predicted", ">Measured", ">Bytes"]);
    for part in parts.iter().take(SHOWN_STAGES) {
        table.add([
            part.name.clone(),
            part.runs.to_string(),
            part.predicted.clone(),
            part.measured.clone(),
            part.bytes.clone(),
        ]);
    }
    if parts.len() > SHOWN_STAGES {
        table.add([format!("{} more", parts.len() - SHOWN_STAGES)]);
    }
    table.to_string()
}

/// Nothing if there is only one device.
fn placements(accounts: &[Account<'_>], summary: &Summary) -> String {
    if summary.placements.len() < 2 {
        return String::new();
    }
    let own_ns = Totals::of(accounts).objective_ns;
    let mut table = Table::new(&["Placement", ">Warm call", ">Objective", ">Ratio", ""]);
    for (position, placement) in summary.placements.iter().enumerate() {
        let cells = match &placement.cost {
            Ok(totals) => [
                text::time(totals.predicted_ns),
                text::time(totals.objective_ns),
                text::ratio(totals.objective_ns, own_ns),
                if totals.is_estimate && position > 0 {
                    "estimate".into()
                } else {
                    String::new()
                },
            ],
            Err(cause) => ["-".into(), "-".into(), "-".into(), text::clipped(cause, 200)],
        };
        table.add([vec![placement.label.clone()], cells.into()].concat());
    }
    table.to_string() + &text::wrapped("", verdict::OBJECTIVE)
}

fn peak_memory(accounts: &[Account<'_>]) -> String {
    let mut peaks = BTreeMap::new();
    for account in accounts {
        for (id, bytes) in account.memory_use() {
            let peak = bytes.into_iter().max().unwrap_or(0);
            let greatest = peaks
                .entry((id, account.memory_name(id)))
                .or_insert((peak, account));
            if peak > greatest.0 {
                *greatest = (peak, account);
            }
        }
    }
    let described = peaks
        .into_iter()
        .map(|((id, name), (peak, account))| format!("{} in {name}", account.peak_of_limit(id, peak)));
    text::wrapped("", &format!("Peak memory: {}.", text::listed(described, 8)))
}

fn region_table(folds: &[RegionFold<'_>], whole_ns: u64) -> String {
    let headings = [
        "Region",
        "",
        "Device",
        "Kind",
        ">Predicted",
        ">Share",
        ">Measured",
    ];
    costliest(&headings, folds, SHOWN_REGIONS, whole_ns, |fold| {
        let step = fold.first().0.step(fold.first().1);
        (
            vec![text::clipped(&step.device, 20), step.kind.to_string()],
            Vec::new(),
        )
    })
}

fn transfer_table(accounts: &[Account<'_>], whole_ns: u64) -> String {
    let folds = fold::transfers(accounts);
    if folds.is_empty() {
        let has_copies_between = verdict::unplanned(accounts).any(|work| work.bytes > 0);
        let scope = if has_copies_between {
            "Within its stages, the"
        } else {
            "The"
        };
        return format!("{scope} plan copies no value between memories in a warm call.\n");
    }
    let headings = [
        "Transfer",
        "",
        "Direction",
        ">Bytes",
        ">Predicted",
        ">Share",
        ">Measured",
        "Needed by",
    ];
    costliest(&headings, &folds, SHOWN_TRANSFERS, whole_ns, |fold| {
        let &(account, transfer) = fold.first();
        (
            vec![account.route(transfer), text::bytes(transfer.bytes)],
            vec![detail::needed_by(account, transfer, 1, 24)],
        )
    })
}

/// The first `shown` folds and a row for the rest. `cells` gives a row's two cells before its times, and any after.
fn costliest<T>(
    headings: &[&str],
    folds: &[Fold<'_, T>],
    shown: usize,
    whole_ns: u64,
    cells: impl Fn(&Fold<'_, T>) -> (Vec<String>, Vec<String>),
) -> String {
    let times = |folds: &[Fold<'_, T>]| {
        let predicted_ns = total(folds.iter().map(Fold::predicted_ns));
        let measured: Option<Vec<u64>> = folds.iter().map(Fold::measured_ns).collect();
        let measured = measured
            .map(|times| text::time(total(times.into_iter())))
            .unwrap_or_default();
        vec![
            text::time(predicted_ns),
            text::percent(predicted_ns, whole_ns),
            measured,
        ]
    };
    let mut table = Table::new(headings);
    // A last row that stood for one fold would take the place of its name.
    let (first, rest) = folds.split_at(if folds.len() <= shown + 1 {
        folds.len()
    } else {
        shown
    });
    for fold in first {
        let (before, after) = cells(fold);
        table.add(
            [
                vec![text::clipped(&fold.name(), 46), fold.repeats()],
                before,
                times(std::slice::from_ref(fold)),
                after,
            ]
            .concat(),
        );
    }
    if !rest.is_empty() {
        let label = format!("{} more", rest.iter().map(|fold| fold.0.len()).sum::<usize>());
        table.add([vec![label], vec![String::new(); 3], times(rest)].concat());
    }
    table.to_string()
}

fn one_off_costs(accounts: &[Account<'_>]) -> String {
    let costs = accounts.iter().flat_map(|Account { plan, problem, .. }| {
        let setups = plan
            .setups
            .iter()
            .map(|paid| (problem[paid.setup].name.as_str(), problem[paid.setup].cost_ns));
        let weights = plan.transfers.iter().filter(|transfer| transfer.count == 0);
        setups.chain(weights.map(|copy| {
            (
                "copy weights",
                problem[copy.link].transfer_ns(copy.bytes).unwrap_or(u64::MAX),
            )
        }))
    });
    let sentence = |(ns, named)| text::wrapped("", &format!("Paid once, {}: {named}.", text::time(ns)));
    choices::one_off_costs(costs).map(sentence).unwrap_or_default()
}

/// For the costliest region on each device, unless the summary has said it.
fn why(folds: &[RegionFold<'_>], summary: &Summary) -> String {
    let (mut devices, mut report) = (Vec::new(), String::new());
    for &(account, region) in folds.iter().map(Fold::first) {
        let device = &account.step(region).device;
        if devices.contains(&device) || devices.len() == SHOWN_REASONS || account.problem.devices().len() < 2
        {
            continue;
        }
        devices.push(device);
        let why_not = reasons::why_not_elsewhere(account, region);
        if why_not
            .iter()
            .all(|why| summary.facts.iter().any(|(_, fact)| *fact == why.sentence))
        {
            continue;
        }
        report += &format!(
            "{} runs on {}.\n",
            text::clipped(&account.problem[region].name, 70),
            text::clipped(device, 20)
        );
        report.extend(why_not.iter().map(|why| text::wrapped("  ", &why.sentence)));
    }
    report
}
