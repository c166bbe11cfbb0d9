//! What a plan does about a memory that is too small, and what limits a plan whose devices and links work at once.

use placewise_placement::{Lifetime, MemoryId, Resource, Transfer, ValueId};

use super::{Account, total};
use crate::text;

/// Nothing for a serial plan that evicts nothing.
pub fn remarks(account: &Account<'_>) -> Vec<String> {
    let memories = (1..account.problem.memories().len()).map(MemoryId::new);
    let mut remarks: Vec<_> = memories.filter_map(|memory| weights(account, memory)).collect();
    remarks.extend(loads(account));
    remarks
}

fn loads(account: &Account<'_>) -> Option<String> {
    let name = |name: &str| text::clipped(name, 20);
    let loads = account.analysis.loads().into_iter().filter_map(|load| {
        let resource = match load.resource {
            Resource::Device(device) => name(&account.problem[device].name),
            Resource::Link { from, to } => format!(
                "the link {} → {}",
                name(&account.problem[from].name),
                name(&account.problem[to].name)
            ),
            _ => return None,
        };
        Some(format!(
            "{resource} for {} ({})",
            text::time(load.busy_ns),
            text::percent(load.busy_ns, account.plan.predicted_ns)
        ))
    });
    let listed = || {
        format!(
            "Devices and links work at once. A call keeps busy {}.",
            text::listed(loads, 4)
        )
    };
    (account.problem.is_concurrent() && !account.plan.steps.is_empty()).then(listed)
}

/// Where the weights are that could stream to a memory, and how the two ways of doing without room compare.
fn weights(account: &Account<'_>, memory: MemoryId) -> Option<String> {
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
            text::time(split.predicted_ns)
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
