//! One screen: the verdict, then the costliest regions and copies, then why.

use std::collections::BTreeMap;

use placewise_placement::{RegionId, Transfer};

use super::fold::{Fold, Member, fold};
use super::verdict::{self, Totals};
use super::{Account, choices, detail, reasons, schedule, total};
use crate::text::{self, Table};

const SHOWN_REGIONS: usize = 8;
const SHOWN_TRANSFERS: usize = 4;
const SHOWN_REASONS: usize = 3;

type RegionFold<'a> = Fold<'a, (&'a Account<'a>, RegionId)>;

pub fn render(accounts: &[Account<'_>]) -> String {
    let whole_ns = Totals::of(accounts).predicted_ns;
    let regions = folded_regions(accounts);
    let verdict_lines = [vec![verdict::headline(accounts)], verdict::remarks(accounts)].concat();
    let sections = [
        verdict_lines.iter().map(|line| text::wrapped("", line)).collect(),
        placements(accounts) + &peak_memory(accounts),
        accounts
            .iter()
            .flat_map(schedule::remarks)
            .map(|remark| text::wrapped("", &remark))
            .collect(),
        region_table(&regions, whole_ns),
        transfer_table(accounts, whole_ns) + &one_off_costs(accounts),
        why(&regions),
    ];
    sections
        .into_iter()
        .filter(|section| !section.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

fn placements(accounts: &[Account<'_>]) -> String {
    let own_ns = Totals::of(accounts).objective_ns;
    let mut table = Table::new(&["Placement", ">Warm call", ">Objective", ">Ratio", ""]);
    for placement in verdict::placements(accounts) {
        match placement.cost {
            Ok(Totals {
                predicted_ns,
                objective_ns,
                ..
            }) => {
                table.add([
                    placement.label,
                    text::time(predicted_ns),
                    text::time(objective_ns),
                    text::ratio(objective_ns, own_ns),
                ]);
            }
            Err(cause) => table.add([
                placement.label,
                "-".into(),
                "-".into(),
                "-".into(),
                text::clipped(&cause, 200),
            ]),
        }
    }
    table.to_string()
}

fn peak_memory(accounts: &[Account<'_>]) -> String {
    let mut peaks = BTreeMap::new();
    for account in accounts {
        for (id, bytes) in account.memory_use() {
            let memory = &account.problem[id];
            let (peak, _) = peaks
                .entry((id, memory.name.as_str()))
                .or_insert((0, memory.capacity_bytes));
            *peak = bytes.into_iter().fold(*peak, u64::max);
        }
    }
    let described = peaks.into_iter().map(|((_, name), (peak, capacity))| {
        let limit = capacity
            .map(|capacity| format!(" of {}", text::bytes(capacity)))
            .unwrap_or_default();
        format!("{}{limit} in {}", text::bytes(peak), text::clipped(name, 20))
    });
    text::wrapped("", &format!("Peak memory: {}.", text::listed(described, 8)))
}

fn folded_regions<'a>(accounts: &'a [Account<'a>]) -> Vec<RegionFold<'a>> {
    let regions = accounts
        .iter()
        .flat_map(|account| account.regions().map(move |region| (account, region)));
    fold(regions.map(|(account, id)| {
        let (region, step) = (&account.problem[id], account.step(id));
        let sizes: Vec<u64> = region
            .inputs
            .iter()
            .chain(&region.outputs)
            .map(|&value| account.problem[value].bytes)
            .collect();
        let member = Member {
            item: (account, id),
            name: &region.name,
            predicted_ns: account.region_ns[id.index()],
            measured_ns: account.measured_ns(id),
        };
        ((step.device.as_str(), step.kind, sizes), member)
    }))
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

/// Copies of resident weights are made once, and so are left to [`one_off_costs`].
fn transfer_table(accounts: &[Account<'_>], whole_ns: u64) -> String {
    let transfers = accounts.iter().flat_map(|account| {
        account
            .plan
            .transfers
            .iter()
            .map(move |transfer| (account, transfer))
    });
    let folds = fold(
        transfers
            .filter(|(_, transfer)| transfer.count > 0)
            .map(|(account, transfer)| {
                let Transfer {
                    value,
                    bytes,
                    predicted_ns,
                    measured_ns,
                    ..
                } = *transfer;
                let member = Member {
                    item: (account, transfer),
                    name: &account.problem[value].name,
                    predicted_ns,
                    measured_ns,
                };
                ((account.route(transfer), bytes), member)
            }),
    );
    if folds.is_empty() {
        return "The plan copies no value between memories in a warm call.\n".into();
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
        let repeats = if fold.0.len() > 1 {
            format!("×{}", fold.0.len())
        } else {
            String::new()
        };
        let (before, after) = cells(fold);
        table.add(
            [
                vec![text::clipped(&fold.name(), 46), repeats],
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

/// For the costliest region on each device.
fn why(folds: &[RegionFold<'_>]) -> String {
    let (mut devices, mut report) = (Vec::new(), String::new());
    for &(account, region) in folds.iter().map(Fold::first) {
        let device = &account.step(region).device;
        if devices.contains(&device) || devices.len() == SHOWN_REASONS || account.problem.devices().len() < 2
        {
            continue;
        }
        devices.push(device);
        report += &format!(
            "{} runs on {}.\n",
            text::clipped(&account.problem[region].name, 70),
            text::clipped(device, 20)
        );
        report.extend(
            reasons::why_not_elsewhere(account, region)
                .iter()
                .map(|reason| text::wrapped("  ", reason)),
        );
    }
    report
}
