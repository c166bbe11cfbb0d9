//! What a plan streams, divides and has tuned, and what limits a plan whose devices and links work at once.

use std::collections::BTreeMap;

use placewise_placement::{Lifetime, MemoryId, Resource, StopReason, Transfer, ValueId};

use super::{Account, figure, total};
use crate::text;

/// For each memory that is too small for them, where the weights are.
pub fn weights(account: &Account<'_>) -> Vec<String> {
    let memories = (1..account.problem.memories().len()).map(MemoryId::new);
    memories
        .filter_map(|memory| weights_in(account, memory))
        .collect()
}

/// The chosen candidates' notes, such as that one is divided or was tuned, each once with its regions.
pub fn methods(accounts: &[Account<'_>]) -> Vec<String> {
    const MOST_SHOWN: usize = 4;
    let mut regions = BTreeMap::<&str, Vec<&str>>::new();
    for Account { plan, problem, .. } in accounts {
        for candidate in plan.steps.iter().map(|step| &problem[step.candidate]) {
            for note in &candidate.notes {
                let names = problem.regions()[candidate.regions()]
                    .iter()
                    .map(|region| region.name.as_str());
                regions.entry(note).or_default().extend(names);
            }
        }
    }
    let sentence = |(note, names): (&str, Vec<&str>)| {
        format!(
            "{}: {}.",
            text::listed(names.into_iter().map(text::quoted), 1),
            text::clipped(note, 200)
        )
    };
    regions.into_iter().take(MOST_SHOWN).map(sentence).collect()
}

/// The busiest resource, in a plan whose devices and links work at once.
pub fn bottleneck(account: &Account<'_>) -> Option<String> {
    let name = |name: &str| text::clipped(name, 20);
    let mut loads = account.analysis.loads().into_iter().filter_map(|load| {
        let resource = match load.resource {
            Resource::Device(device) => name(&account.problem[device].name),
            Resource::Link { from, to } => format!(
                "the link {} → {}",
                name(&account.problem[from].name),
                name(&account.problem[to].name)
            ),
            _ => return None,
        };
        Some((resource, text::percent(load.busy_ns, account.plan.predicted_ns)))
    });
    let (busiest, share) = loads.next().filter(|_| account.problem.is_concurrent())?;
    let others: Vec<_> = loads
        .map(|(resource, share)| format!("{resource} ({share})"))
        .collect();
    let beside = match others.len() {
        0 => String::new(),
        _ => format!(" Also busy: {}.", text::listed(others, 4)),
    };
    Some(format!("{busiest} is busy for {share} of a call.{beside}"))
}

/// Where the weights are that could stream to a memory, and how the two ways of doing without room compare.
fn weights_in(account: &Account<'_>, memory: MemoryId) -> Option<String> {
    let Account { plan, problem, .. } = *account;
    let values = (0..problem.values().len()).map(ValueId::new);
    let weights = values.filter(|&id| problem[id].evictable && problem[id].lifetime == Lifetime::Weight);
    let (mut resident, mut streamed, mut elsewhere) = (Vec::new(), Vec::new(), Vec::new());
    for id in weights {
        match plan
            .transfers
            .iter()
            .find(|transfer| transfer.value == id && transfer.to == memory)
        {
            Some(Transfer { count: 0, .. }) => resident.push(id),
            Some(_) => streamed.push(id),
            None => elsewhere.push(id),
        }
    }
    let capacity = problem[memory]
        .capacity_bytes
        .filter(|_| !(streamed.is_empty() && elsewhere.is_empty()))?;
    let bytes = |ids: &[ValueId]| text::bytes(total(ids.iter().map(|&id| problem[id].bytes)));
    let name = text::clipped(&problem[memory].name, 20);
    let mut remark = format!(
        "{name} has room for {}. Of the weights, {} stay there, {} stream to it on every call, and {} are read elsewhere.",
        text::bytes(capacity),
        bytes(&resident),
        bytes(&streamed),
        bytes(&elsewhere),
    );
    for (ids, subject) in [(&streamed, "that stream"), (&elsewhere, "read elsewhere")] {
        if let Some((link_ns, host_ns)) = link_and_host_ns(account, memory, ids) {
            let (link, host) = (text::time(link_ns), text::time(host_ns));
            remark +=
                &format!(" Those {subject} take {link} to cross the link, and {host} to use on the host.");
        }
    }
    if !streamed.is_empty()
        && let Ok(split) = account.analysis.without_streaming()
    {
        remark += &format!(
            " With no streaming, a call would take {}.",
            figure(split.predicted_ns, split.stop == StopReason::Optimal)
        );
    }
    Some(remark)
}

/// The time to copy some weights to a memory, and that of their readers on the host. `None` if either cannot be done.
fn link_and_host_ns(account: &Account<'_>, memory: MemoryId, weights: &[ValueId]) -> Option<(u64, u64)> {
    let problem = account.problem;
    let link_ns = |&id: &ValueId| {
        let links = problem
            .links()
            .iter()
            .filter(|link| link.to == memory && problem[id].starts_in.contains(link.from));
        links.filter_map(|link| link.transfer_ns(problem[id].bytes)).min()
    };
    let mut readers: Vec<_> = weights
        .iter()
        .flat_map(|&id| problem.readers(id))
        .copied()
        .collect();
    readers.sort_unstable();
    readers.dedup();
    let host_ns = |&region| {
        let candidates = problem.candidates_of(region).iter().map(|&id| &problem[id]);
        let on_host = candidates.filter(|candidate| !candidate.kind.is_provider() && candidate.span == 1);
        on_host.filter_map(|candidate| candidate.cost.total_ns()).min()
    };
    let links: Vec<_> = weights.iter().map(link_ns).collect::<Option<_>>()?;
    let hosts: Vec<_> = readers.iter().map(host_ns).collect::<Option<_>>()?;
    (!weights.is_empty()).then(|| (total(links.into_iter()), total(hosts.into_iter())))
}
