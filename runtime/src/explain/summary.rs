//! What the text and the page both open with: where a call's time goes, why, and what to change.

use placewise_placement::{RegionId, Transfer};

use super::detail::Fact;
use super::memory::{self, Curve};
use super::verdict::{self, Placement, Totals};
use super::{Account, advice, fold, reasons, schedule};
use crate::text;

pub struct Summary {
    pub headline: String,
    /// A label is empty where the fact before goes on.
    pub facts: Vec<Fact>,
    /// What streams, is divided or was tuned.
    pub methods: Vec<String>,
    pub curves: Vec<Curve>,
    pub placements: Vec<Placement>,
    pub remarks: Vec<String>,
}

/// The regions, copies or work between stages that take the most of a call.
struct Slowest {
    time_ns: u64,
    name: String,
    why: Vec<String>,
}

impl Summary {
    pub fn of(accounts: &[Account<'_>]) -> Self {
        let whole_ns = verdict::measured_ns(accounts).unwrap_or(Totals::of(accounts).predicted_ns);
        let mut facts = Vec::new();
        let mut add = |label, sentences: Vec<String>| {
            let labels = std::iter::once(label).chain(std::iter::repeat(""));
            facts.extend(labels.zip(sentences));
        };
        if let Some(Slowest { time_ns, name, why }) = slowest(accounts) {
            let measured = if verdict::measured_ns(accounts).is_some() {
                " measured"
            } else {
                ""
            };
            let share = text::percent(time_ns.min(whole_ns), whole_ns);
            add(
                "Slowest",
                vec![format!("{name}: {}{measured} ({share}).", text::time(time_ns))],
            );
            add("Why", why);
            let longest = accounts.iter().max_by_key(|account| account.call_ns());
            add(
                "Bottleneck",
                Vec::from_iter(longest.and_then(schedule::bottleneck)),
            );
            add("To change", what_to_change(accounts));
        }
        let mut methods: Vec<_> = accounts.iter().flat_map(schedule::weights).collect();
        methods.extend(schedule::methods(accounts));
        Self {
            headline: verdict::headline(accounts),
            facts,
            methods,
            curves: memory::curves(accounts),
            placements: verdict::placements(accounts),
            remarks: verdict::remarks(accounts),
        }
    }
}

fn slowest(accounts: &[Account<'_>]) -> Option<Slowest> {
    let (regions, transfers) = (fold::regions(accounts), fold::transfers(accounts));
    let unplanned = verdict::unplanned(accounts).max_by_key(|work| work.measured_ns);
    let times = [
        regions.first().map(fold::Fold::time_ns),
        transfers.first().map(fold::Fold::time_ns),
        unplanned.map(|work| work.measured_ns),
    ];
    let time_ns = times.into_iter().max()??;
    let repeated = |name: String, repeats: String| {
        format!("{} {repeats}", text::clipped(&name, 70))
            .trim_end()
            .to_owned()
    };
    let (name, why) = if times[0] == Some(time_ns) {
        let &(account, region) = regions[0].first();
        let device = text::clipped(&account.step(region).device, 20);
        (
            format!(
                "{} on {device}",
                repeated(regions[0].name(), regions[0].repeats())
            ),
            why_there(account, region),
        )
    } else if times[1] == Some(time_ns) {
        let &(account, transfer) = transfers[0].first();
        let name = repeated(transfers[0].name(), transfers[0].repeats());
        (
            format!("the copy of {name}, {}", account.route(transfer)),
            why_copied(account, transfer),
        )
    } else {
        let work = unplanned?;
        let why = match work.bytes {
            0 => "The host runs this operator by itself, between two stages.",
            _ => {
                "The host reads conditions and sizes between stages, and a loop's values move to where its body runs."
            }
        };
        (
            format!(
                "{}, {}",
                text::clipped(&work.name, 70),
                text::clipped(&work.place, 44)
            ),
            vec![why.into()],
        )
    };
    Some(Slowest { time_ns, name, why })
}

fn why_there(account: &Account<'_>, region: RegionId) -> Vec<String> {
    match account.problem.devices() {
        [only] => vec![format!(
            "No device but {} was considered.",
            text::clipped(&only.name, 20)
        )],
        _ => reasons::why_not_elsewhere(account, region)
            .into_iter()
            .map(|why| why.sentence)
            .collect(),
    }
}

pub fn why_streamed(account: &Account<'_>, transfer: &Transfer) -> Option<String> {
    let capacity = account.problem[transfer.to]
        .capacity_bytes
        .filter(|_| account.plan.streams(transfer))?;
    let (room, name) = (
        account.as_limit(transfer.to, capacity),
        account.memory_name(transfer.to),
    );
    Some(format!(
        "The weights do not all fit in the {room} of {name}, so some are copied there on every call."
    ))
}

fn why_copied(account: &Account<'_>, transfer: &Transfer) -> Vec<String> {
    let (problem, to) = (account.problem, account.memory_name(transfer.to));
    if let Some(why) = why_streamed(account, transfer) {
        return vec![why];
    }
    let wanted = if account.is_last {
        format!("The caller wants it in {to}")
    } else {
        format!("It is needed in {to} after each run of its stage, as a loop's condition or a size is")
    };
    let (region, role) = match (
        account.analysis.readers(transfer).first(),
        problem.producer(transfer.value),
    ) {
        (Some(&reader), _) => (reader, "It is read".into()),
        (None, Some(producer)) => (producer, format!("{wanted}. It is made")),
        (None, None) => return vec![format!("{wanted}.")],
    };
    let (name, device) = (
        text::quoted(&problem[region].name),
        text::clipped(&account.step(region).device, 20),
    );
    [
        vec![format!("{role} by {name} on {device}.")],
        why_there(account, region),
    ]
    .concat()
}

fn what_to_change(accounts: &[Account<'_>]) -> Vec<String> {
    let mut advice = advice::of_call(accounts);
    if accounts.iter().any(|account| account.plan.partial) {
        advice.insert(0, "Explain a call that has run, to see all its stages.".into());
    }
    if advice.is_empty() {
        let is_mostly_loop = accounts
            .iter()
            .max_by_key(|account| account.call_ns())
            .is_some_and(|account| account.plan.runs > 1);
        advice.push(match verdict::device_names(accounts).len() {
            _ if is_mostly_loop => "Do more in each trip of the loop, and make fewer: each ends with a wait for its work.".into(),
            1 => "Make the slowest part smaller, or add a device: `placewise devices` says what is missing.".into(),
            _ => "Make the slowest part smaller. No change of memory, link, calls or pins was found to save 5%.".into(),
        });
    }
    advice
}
