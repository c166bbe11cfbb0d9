//! All that is known about one region, copy or value. `--region` prints it, and the page shows it on a click.

use std::fmt;

use placewise_placement::{Lifetime, MemorySet, RegionId, Transfer, ValueId};
use serde::Serialize;

use super::choices::{self, Choice};
use super::{Account, reasons, summary};
use crate::text::{self, Table};

const NAME_WIDTH: usize = 200;

/// A short label and its text.
pub type Fact = (&'static str, String);

/// What is solved for in order to describe a region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Nothing,
    /// Why it is on no other device.
    Devices,
    /// That, and what the plan would lose by each candidate.
    Candidates,
}

#[derive(Default, Serialize)]
pub struct Detail {
    title: String,
    reasons: Vec<String>,
    facts: Vec<Fact>,
    choices: Vec<Choice>,
}

impl Detail {
    pub fn of_region(account: &Account<'_>, id: RegionId, depth: Depth) -> Self {
        let (region, step) = (&account.problem[id], account.step(id));
        let mut facts = vec![("Predicted", text::time(account.region_ns[id.index()]))];
        facts.extend(account.measured_ns(id).map(|ns| ("Measured", text::time(ns))));
        if step.span > 1 {
            let measured = step
                .measured_ns
                .map(|ns| format!(", {} measured", text::time(ns)))
                .unwrap_or_default();
            let whole = format!(
                "{} regions as one: {} predicted{measured}",
                step.span,
                text::time(step.predicted_ns)
            );
            facts.push(("Its step", whole));
        }
        if account.plan.runs > 1 {
            facts.push((
                "Its stage",
                format!(
                    "runs {} times a call; these are the times of one run",
                    account.plan.runs
                ),
            ));
        }
        if region.executions > 1 {
            facts.push(("Runs", format!("{} times a call", region.executions)));
        }
        if !region.operators.is_empty() {
            facts.push((
                "Operators",
                text::listed(
                    region
                        .operators
                        .iter()
                        .map(|name| text::clipped(name, NAME_WIDTH)),
                    24,
                ),
            ));
        }
        facts.extend([
            ("Reads", values(account, &region.inputs)),
            ("Writes", values(account, &region.outputs)),
        ]);
        let why_not = match depth {
            Depth::Nothing => Vec::new(),
            _ => reasons::why_not_elsewhere(account, id),
        };
        Self {
            title: format!(
                "{} runs on {}",
                text::clipped(&region.name, NAME_WIDTH),
                text::clipped(&step.device, 20)
            ),
            choices: choices::of_region(account, id, &why_not, depth),
            reasons: why_not.into_iter().map(|why| why.sentence).collect(),
            facts,
        }
    }

    pub fn of_transfer(account: &Account<'_>, transfer: &Transfer) -> Self {
        let link = &account.problem[transfer.link];
        let mut facts = vec![
            ("Size", text::bytes(transfer.bytes)),
            ("Predicted", text::time(transfer.predicted_ns)),
        ];
        facts.extend(transfer.measured_ns.map(|ns| ("Measured", text::time(ns))));
        if transfer.count > 1 {
            facts.push(("Made", format!("{} times a call", transfer.count)));
        }
        facts.push((
            "Link",
            format!(
                "{}/s, after {}",
                text::bytes(link.bytes_per_second),
                text::time(link.latency_ns)
            ),
        ));
        facts.push(("Needed by", needed_by(account, transfer, 24, NAME_WIDTH)));
        let name = text::clipped(&account.problem[transfer.value].name, NAME_WIDTH);
        Self {
            title: format!("{name} is copied {}", account.route(transfer)),
            reasons: summary::why_streamed(account, transfer).into_iter().collect(),
            facts,
            ..Self::default()
        }
    }

    /// For an input or an output.
    pub fn of_value(account: &Account<'_>, id: ValueId) -> Self {
        let (problem, value) = (account.problem, &account.problem[id]);
        let memories = |set: MemorySet| {
            text::listed(
                set.iter().map(|memory| text::clipped(&problem[memory].name, 20)),
                8,
            )
        };
        let mut facts = vec![("Size", text::bytes(value.bytes))];
        facts.extend((!value.starts_in.is_empty()).then(|| ("Starts in", memories(value.starts_in))));
        facts.extend((!value.ends_in.is_empty()).then(|| ("Ends in", memories(value.ends_in))));
        let readers = problem
            .readers(id)
            .iter()
            .map(|&reader| text::clipped(&problem[reader].name, NAME_WIDTH));
        facts.extend((readers.len() > 0).then(|| ("Read by", text::listed(readers, 24))));
        Self {
            title: text::clipped(&value.name, NAME_WIDTH),
            facts,
            ..Self::default()
        }
    }
}

/// The first `shown` of those that a copy is made for.
pub fn needed_by(account: &Account<'_>, transfer: &Transfer, shown: usize, width: usize) -> String {
    let readers = account.analysis.readers(transfer);
    let mut names: Vec<_> = readers
        .iter()
        .map(|&reader| text::clipped(&account.problem[reader].name, width))
        .collect();
    if account.problem[transfer.value].ends_in.contains(transfer.to) {
        names.push(
            if account.is_last {
                "the caller"
            } else {
                "what follows the stage"
            }
            .into(),
        );
    }
    if names.is_empty() {
        "a further copy".into()
    } else {
        text::listed(names, shown)
    }
}

fn values(account: &Account<'_>, values: &[ValueId]) -> String {
    let described = values.iter().map(|&value| &account.problem[value]).map(|value| {
        let weight = if value.lifetime == Lifetime::Weight {
            " weight"
        } else {
            ""
        };
        format!(
            "{} ({}{weight})",
            text::clipped(&value.name, NAME_WIDTH),
            text::bytes(value.bytes)
        )
    });
    text::listed(described, 12)
}

impl fmt::Display for Detail {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}.", self.title)?;
        self.reasons
            .iter()
            .try_for_each(|reason| formatter.write_str(&text::wrapped("", reason)))?;
        writeln!(formatter)?;
        let of_chosen = self
            .choices
            .iter()
            .filter(|choice| choice.chosen)
            .flat_map(|choice| &choice.facts);
        for (name, value) in self.facts.iter().chain(of_chosen) {
            formatter.write_str(&text::wrapped(&format!("{name:11}"), value))?;
        }
        let mut table = Table::new(&["Device", "Kind", "Candidate", ">Time", ">One-off", "Outcome"]);
        for Choice {
            device,
            kind,
            identity,
            time,
            one_off,
            outcome,
            ..
        } in &self.choices
        {
            table.add(
                [
                    device,
                    *kind,
                    &text::clipped(identity, 24),
                    time,
                    one_off,
                    outcome,
                ]
                .map(str::to_owned),
            );
        }
        write!(formatter, "\n{table}")
    }
}
