//! Cuts a smaller network out of a larger one: some variables, some of their labels, and the slots that
//! they could overfill.

use std::ops::Range;

use crate::lists::Lists;
use crate::network::{Demand, FORBIDDEN, Incidence, Network, Pair};

const OUTSIDE: u32 = u32::MAX;

/// A network whose pairs are unique and run from an earlier variable to a later one. In each slot, each
/// variable's least demand is zero.
pub(super) struct Part {
    pub network: Network,
    /// The whole's variable behind each of the part's.
    pub variables: Vec<u32>,
    /// The whole's label behind each of the part's.
    pub labels: Lists<u32>,
    /// The whole's slots behind each of the part's.
    pub slots: Vec<Range<usize>>,
}

impl Part {
    /// Writes the part's labels into the whole's.
    pub fn lift(&self, own: &[u32], whole: &mut [u32]) {
        for (position, (&variable, &label)) in self.variables.iter().zip(own).enumerate() {
            whole[variable as usize] = self.labels.get(position)[label as usize];
        }
    }

    /// The whole's labels as the part's, if it has them all.
    pub fn project(&self, whole: &[u32]) -> Option<Vec<u32>> {
        let own = |(position, &variable): (usize, &u32)| {
            self.labels
                .get(position)
                .iter()
                .position(|&label| label == whole[variable as usize])
                .map(|own| own as u32)
        };
        self.variables.iter().enumerate().map(own).collect()
    }
}

/// Cuts parts out of one network, each in time that grows with the part alone.
pub(super) struct Cutter {
    pub incidence: Lists<Incidence>,
    /// Each variable's position in the part being cut.
    positions: Vec<u32>,
}

impl Cutter {
    pub fn new(network: &Network) -> Self {
        Self {
            incidence: network.incidence(),
            positions: vec![OUTSIDE; network.variables()],
        }
    }

    /// The part with `variables` free, in that order, and the rest held at their `labels`. `free` is what
    /// `labels` leave in each slot. Costs that involve no free variable are left out. `None` if it is plain
    /// that nothing fits.
    pub fn cut(
        &mut self,
        whole: &Network,
        variables: Vec<u32>,
        labels: &[u32],
        free: &[i128],
        allows: impl Fn(usize, usize) -> bool,
    ) -> Option<Part> {
        for (&variable, position) in variables.iter().zip(0..) {
            self.positions[variable as usize] = position;
        }
        let mut part = Part {
            network: Network::default(),
            variables,
            labels: Lists::default(),
            slots: Vec::new(),
        };
        let has_labels = self.add_variables(whole, labels, allows, &mut part);
        if has_labels {
            self.add_pairs(whole, &mut part);
        }
        for &variable in &part.variables {
            self.positions[variable as usize] = OUTSIDE;
        }
        (has_labels && (whole.limits.is_empty() || add_demands(whole, labels, free, &mut part)))
            .then_some(part)
    }

    fn add_variables(
        &self,
        whole: &Network,
        labels: &[u32],
        allows: impl Fn(usize, usize) -> bool,
        part: &mut Part,
    ) -> bool {
        let mut costs = Vec::new();
        for variable in part.variables.iter().map(|&variable| variable as usize) {
            costs.clear();
            costs.extend_from_slice(whole.unary.get(variable));
            for end in self
                .incidence
                .get(variable)
                .iter()
                .filter(|end| self.positions[end.other as usize] == OUTSIDE)
            {
                let cost = whole.view(end);
                let held = labels[end.other as usize] as usize;
                for (label, sum) in costs.iter_mut().enumerate() {
                    *sum += cost(label, held);
                }
            }
            let kept = (0..costs.len()).filter(|&label| costs[label] < FORBIDDEN && allows(variable, label));
            part.labels.push(kept.map(|label| label as u32));
            let kept = part.labels.get(part.labels.len() - 1);
            if kept.is_empty() {
                return false;
            }
            part.network
                .add_variable(kept.iter().map(|&label| costs[label as usize]));
        }
        true
    }

    fn add_pairs(&self, whole: &Network, part: &mut Part) {
        let mut later: Vec<(u32, Incidence)> = Vec::new();
        let mut table = Vec::new();
        for (first, &variable) in (0..).zip(&part.variables) {
            let ends = self
                .incidence
                .get(variable as usize)
                .iter()
                .map(|end| (self.positions[end.other as usize], *end));
            later.clear();
            later.extend(ends.filter(|&(second, _)| second > first && second != OUTSIDE));
            later.sort_unstable_by_key(|&(second, _)| second);
            for parallel in later.chunk_by(|a, b| a.0 == b.0) {
                let second = parallel[0].0;
                let (rows, columns) = (part.labels.get(first as usize), part.labels.get(second as usize));
                table.clear();
                table.resize(rows.len() * columns.len(), 0.0);
                for (_, end) in parallel {
                    let cost = whole.view(end);
                    for (sums, &row) in table.chunks_exact_mut(columns.len()).zip(rows) {
                        for (sum, &column) in sums.iter_mut().zip(columns) {
                            *sum += cost(row as usize, column as usize);
                        }
                    }
                }
                if table.iter().any(|&cost| cost != 0.0) {
                    part.network.pairs.push(Pair { first, second });
                    part.network.tables.push(table.iter().copied());
                }
            }
        }
    }
}

/// Gives the part a slot for each stretch of the whole's that its labels could overfill. False if even their
/// least demands do.
fn add_demands(whole: &Network, labels: &[u32], free: &[i128], part: &mut Part) -> bool {
    let variables = part.variables.iter().map(|&variable| variable as usize);
    let demands = variables.enumerate().flat_map(|(position, variable)| {
        let own = part.labels.get(position).iter().chain([&labels[variable]]);
        own.flat_map(move |&label| whole.demands_of(variable, label as usize))
    });
    let mut cuts: Vec<u32> = Vec::new();
    sorted_ends(demands, &mut cuts);
    let profile = Profile::of(whole, labels, part, &cuts);

    // A stretch's slot is the number of binding stretches before it.
    let mut slot_at = Vec::with_capacity(cuts.len());
    let (mut released, mut most) = (0, 0);
    for (stretch, ends) in cuts.windows(2).enumerate() {
        slot_at.push(part.slots.len() as u32);
        released += profile.released[stretch];
        most += profile.most[stretch];
        let slots = ends[0] as usize..ends[1] as usize;
        if most == 0 && released >= 0 {
            continue;
        }
        let room = free[slots.clone()]
            .iter()
            .min()
            .map_or(0, |least| least + released);
        let Ok(limit) = u64::try_from(room) else {
            return false;
        };
        if most > room {
            part.network.limits.push(limit);
            part.slots.push(slots);
        }
    }
    slot_at.push(part.slots.len() as u32);
    if part.slots.is_empty() {
        return true;
    }
    for position in 0..part.variables.len() {
        for (label, index) in part.network.unary.range(position).enumerate() {
            let binding = profile
                .excess
                .get(index)
                .iter()
                .filter(|excess| slot_at[excess.from] < slot_at[excess.until]);
            if binding.clone().any(|excess| excess.bytes > i128::from(u64::MAX)) {
                part.network.unary.get_mut(position)[label] = FORBIDDEN;
            }
            part.network.demands.push(binding.map(|excess| Demand {
                from: slot_at[excess.from],
                until: slot_at[excess.until],
                bytes: excess.bytes as u64,
            }));
        }
    }
    true
}

fn sorted_ends<'a>(demands: impl Iterator<Item = &'a Demand>, ends: &mut Vec<u32>) {
    ends.clear();
    for demand in demands {
        // A variable's labels mostly share their intervals.
        if !ends.ends_with(&[demand.from, demand.until]) {
            ends.extend([demand.from, demand.until]);
        }
    }
    ends.sort_unstable();
    ends.dedup();
}

/// What a label demands above its variable's least demand, between two cuts.
struct Excess {
    from: usize,
    until: usize,
    bytes: i128,
}

/// A part's demands over the stretches between the slots where any of them starts or ends.
struct Profile {
    /// A list for each label.
    excess: Lists<Excess>,
    /// The change at each cut in what the held labels demand above the least.
    released: Vec<i128>,
    /// The change at each cut in the sum of the largest excesses.
    most: Vec<i128>,
}

impl Profile {
    fn of(whole: &Network, labels: &[u32], part: &Part, cuts: &[u32]) -> Self {
        let mut this = Self {
            excess: Lists::default(),
            released: vec![0; cuts.len()],
            most: vec![0; cuts.len()],
        };
        let mut ends = Vec::new();
        let mut usage = Vec::new();
        let mut places = Vec::new();
        let mut least = Vec::new();
        for (position, &variable) in part.variables.iter().enumerate() {
            let kept = part.labels.get(position);
            let rows = || {
                kept.iter()
                    .chain([&labels[variable as usize]])
                    .map(|&label| whole.demands_of(variable as usize, label as usize))
            };
            sorted_ends(rows().flatten(), &mut ends);
            let width = ends.len();
            usage.clear();
            usage.resize((kept.len() + 1) * width, 0i128);
            for (row, demands) in usage.chunks_exact_mut(width.max(1)).zip(rows()) {
                for demand in demands {
                    row[ends.partition_point(|&end| end < demand.from)] += i128::from(demand.bytes);
                    row[ends.partition_point(|&end| end < demand.until)] -= i128::from(demand.bytes);
                }
                for stretch in 1..width {
                    row[stretch] += row[stretch - 1];
                }
            }
            places.clear();
            places.extend(ends.iter().map(|end| cuts.partition_point(|cut| cut < end)));
            least.clear();
            for (stretch, span) in places.windows(2).enumerate() {
                let column = (0..kept.len()).map(|label| usage[label * width + stretch]);
                let (low, high) = column.fold((i128::MAX, 0), |(low, high), bytes| {
                    (low.min(bytes), high.max(bytes))
                });
                least.push(low);
                for (changes, bytes) in [
                    (&mut this.released, usage[kept.len() * width + stretch]),
                    (&mut this.most, high),
                ] {
                    changes[span[0]] += bytes - low;
                    changes[span[1]] -= bytes - low;
                }
            }
            for label in 0..kept.len() {
                let stretches = places.windows(2).zip(&least).zip(&usage[label * width..]);
                this.excess.push(
                    stretches
                        .map(|((span, low), bytes)| Excess {
                            from: span[0],
                            until: span[1],
                            bytes: bytes - low,
                        })
                        .filter(|excess| excess.bytes > 0),
                );
            }
        }
        this
    }
}
