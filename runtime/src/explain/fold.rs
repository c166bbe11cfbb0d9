//! Repeated layers as one row: things that are alike, and whose names differ only in their numbers.

use std::collections::HashMap;
use std::hash::Hash;

use placewise_placement::{RegionId, Transfer};

use super::{Account, total};

/// A region or a copy, with its times over a whole call.
pub struct Member<'a, T> {
    pub item: T,
    pub name: &'a str,
    /// How often a call runs its stage.
    pub count: u64,
    pub predicted_ns: u64,
    pub measured_ns: Option<u64>,
}

/// Members in the order that they run, never empty.
pub struct Fold<'a, T>(pub Vec<Member<'a, T>>);

/// Groups the members that have the same `likeness` and pattern of name, the costliest group first.
pub fn fold<'a, T, K: Hash + Eq>(members: impl Iterator<Item = (K, Member<'a, T>)>) -> Vec<Fold<'a, T>> {
    let (mut folds, mut positions) = (Vec::new(), HashMap::new());
    for (likeness, member) in members {
        let pattern: Vec<_> = pieces(member.name)
            .map(|piece| (!piece[0].is_ascii_digit()).then_some(piece))
            .collect();
        let position = *positions.entry((likeness, pattern)).or_insert(folds.len());
        if position == folds.len() {
            folds.push(Fold(Vec::new()));
        }
        folds[position].0.push(member);
    }
    folds.sort_by_cached_key(|fold| std::cmp::Reverse(fold.time_ns()));
    folds
}

pub type RegionFold<'a> = Fold<'a, (&'a Account<'a>, RegionId)>;
pub type TransferFold<'a> = Fold<'a, (&'a Account<'a>, &'a Transfer)>;

pub fn regions<'a>(accounts: &'a [Account<'a>]) -> Vec<RegionFold<'a>> {
    let regions = accounts
        .iter()
        .flat_map(|account| account.regions().map(move |region| (account, region)));
    fold(regions.map(|(account, id)| {
        let (region, step) = (&account.problem[id], account.step(id));
        let values = region.inputs.iter().chain(&region.outputs);
        let sizes: Vec<u64> = values.map(|&value| account.problem[value].bytes).collect();
        let member = Member {
            item: (account, id),
            name: &region.name,
            count: account.plan.runs,
            predicted_ns: account.in_call(account.region_ns[id.index()]),
            measured_ns: account.measured_ns(id).map(|ns| account.in_call(ns)),
        };
        ((step.device.as_str(), step.kind, sizes), member)
    }))
}

/// Copies of resident weights are made once, and so are left out.
pub fn transfers<'a>(accounts: &'a [Account<'a>]) -> Vec<TransferFold<'a>> {
    let transfers = accounts.iter().flat_map(|account| {
        account
            .plan
            .transfers
            .iter()
            .map(move |transfer| (account, transfer))
    });
    fold(
        transfers
            .filter(|(_, transfer)| transfer.count > 0)
            .map(|(account, transfer)| {
                let member = Member {
                    item: (account, transfer),
                    name: &account.problem[transfer.value].name,
                    count: account.plan.runs,
                    predicted_ns: account.in_call(transfer.predicted_ns),
                    measured_ns: transfer.measured_ns.map(|ns| account.in_call(ns)),
                };
                ((account.route(transfer), transfer.bytes), member)
            }),
    )
}

impl<T> Fold<'_, T> {
    pub fn first(&self) -> &T {
        &self.0[0].item
    }

    /// The members' name, with `*` for each number in which they differ.
    pub fn name(&self) -> String {
        let mut shared: Vec<&[u8]> = pieces(self.0[0].name).collect();
        for member in &self.0[1..] {
            for (kept, _) in shared
                .iter_mut()
                .zip(pieces(member.name))
                .filter(|(kept, piece)| *kept != piece)
            {
                *kept = b"*";
            }
        }
        String::from_utf8_lossy(&shared.concat()).into_owned()
    }

    /// `×6`, or nothing for one member that runs once.
    pub fn repeats(&self) -> String {
        match total(self.0.iter().map(|member| member.count)) {
            1 => String::new(),
            count => format!("×{count}"),
        }
    }

    /// As measured if it was, and otherwise as predicted.
    pub fn time_ns(&self) -> u64 {
        self.measured_ns().unwrap_or_else(|| self.predicted_ns())
    }

    pub fn predicted_ns(&self) -> u64 {
        total(self.0.iter().map(|member| member.predicted_ns))
    }

    /// Only if every member was measured.
    pub fn measured_ns(&self) -> Option<u64> {
        self.0
            .iter()
            .try_fold(0u64, |sum, member| Some(sum.saturating_add(member.measured_ns?)))
    }
}

/// Alternating runs of digits and of other text.
fn pieces(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_like_members_fold_and_only_differing_numbers_are_starred() {
        let members = [
            ("é.0/fc1", 'a', 5),
            ("é.0/fc2", 'b', 7),
            ("é.10/fc1", 'a', 5),
            ("head", 'a', 1),
        ];
        let folds = fold(members.into_iter().map(|(name, likeness, predicted_ns)| {
            (
                likeness,
                Member {
                    item: (),
                    name,
                    count: 1,
                    predicted_ns,
                    measured_ns: None,
                },
            )
        }));
        let rows: Vec<_> = folds
            .iter()
            .map(|fold| format!("{} {}", fold.name(), fold.predicted_ns()))
            .collect();
        assert_eq!(rows, ["é.*/fc1 10", "é.0/fc2 7", "head 1"]);
    }
}
