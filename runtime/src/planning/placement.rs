//! A solved plan, read back into the engine's own ids.

use std::ops::Range;
use std::sync::Arc;

use placewise_placement::{Name, Plan, Problem, SetupId};

use super::problem::{StageProblem, build};
use super::setups::saturating_sum;
use super::{Adherence, PlanningInput, PricedOffer};
use crate::devices::{DeviceId, MemoryId};
use crate::error::Result;
use crate::memory::ResidentKey;

/// What a plan chose. It has no size in it, so it can serve other shapes.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Decision {
    /// In order. Together they cover each region once.
    pub launches: Vec<Choice>,
    /// The launches of each of the plan's steps. Several are a captured graph.
    pub steps: Vec<Range<usize>>,
    pub transfers: Vec<Transfer>,
    /// The memory that state is kept in.
    pub state_memory: MemoryId,
    /// Whether devices and links are to work at once.
    pub is_concurrent: bool,
}

/// One chosen offer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    pub regions: Range<usize>,
    pub device: DeviceId,
    pub offer: &'static str,
}

/// A copy of a value between two memories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub value: Transferred,
    pub from: MemoryId,
    pub to: MemoryId,
    pub before_step: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transferred {
    /// This position among the stage's values.
    Value(usize),
    /// This position among the stage's weights.
    StreamedWeight(usize),
    /// It is uploaded when the plan is prepared, as any weight is that a launch finds no copy of.
    ResidentWeight,
}

/// A decision for one stage, with what it is expected to cost.
pub(crate) struct Placement {
    pub decision: Arc<Decision>,
    pub predicted_ns: u64,
    /// The prediction before the session corrected it.
    pub estimated_ns: u64,
    /// `None` if the decision was made for a nearby shape.
    pub solution: Option<Solution>,
}

/// The planner's own plan behind a decision, and what its readers need besides.
#[derive(Clone)]
pub(crate) struct Solution {
    pub plan: Arc<Plan>,
    pub adherence: Adherence,
    /// The cheapest set-up that the plan chose not to pay. Plan again once the calls would repay it.
    pub skipped_setup_ns: Option<u64>,
    pub(super) notes: Vec<Name>,
    /// For each memory, the set-up that stands for the padding of its arena.
    pub(super) paddings: Vec<(MemoryId, SetupId)>,
}

/// A placement with all that is needed to prepare it.
pub(crate) struct Proposal {
    pub placement: Placement,
    /// One for each of the decision's launches.
    pub offers: Vec<PricedOffer>,
    /// The one-off cost that is left to pay before it can run.
    pub unpaid_ns: u64,
}

/// A stage's problem, ready for the planner, with what is needed to read its plan.
pub(crate) struct Formulation<'a> {
    pub problem: Problem,
    source: StageProblem<'a>,
    adherence: Adherence,
}

impl Solution {
    /// The same with a later plan's costs, if that plan differs in nothing else.
    pub fn with_costs_of(&self, later: Arc<Plan>) -> Option<Self> {
        let outline = |plan: &Plan| {
            let steps: Vec<_> = plan.steps.iter().map(|step| step.candidate).collect();
            let copies: Vec<_> = plan
                .transfers
                .iter()
                .map(|copy| (copy.value, copy.to, copy.before_step, copy.count))
                .collect();
            (
                plan.problem.candidates().len(),
                plan.problem.setups().len(),
                steps,
                copies,
            )
        };
        (outline(&self.plan) == outline(&later)).then(|| Self {
            plan: later,
            ..self.clone()
        })
    }
}

impl Choice {
    pub(super) fn of(priced: &PricedOffer) -> Self {
        Self {
            regions: priced.regions.clone(),
            device: priced.device,
            offer: priced.offer.name,
        }
    }
}

impl Decision {
    pub(super) fn chooses(&self, priced: &PricedOffer) -> bool {
        let position = self
            .launches
            .binary_search_by_key(&priced.regions.start, |choice| choice.regions.start);
        position.is_ok_and(|position| self.launches[position] == Choice::of(priced))
    }
}

impl<'a> Formulation<'a> {
    pub(super) fn new(mut source: StageProblem<'a>, adherence: Adherence) -> Result<Self> {
        let problem = build(std::mem::take(&mut source.builder))?;
        Ok(Self {
            problem,
            source,
            adherence,
        })
    }

    /// `plan` solves this problem, perhaps with corrected costs.
    pub fn read(&self, plan: Arc<Plan>) -> Proposal {
        let source = &self.source;
        let offered = &source.candidates.offers;
        let mut chosen = Vec::with_capacity(source.input.stage.regions.len());
        let mut steps = Vec::with_capacity(plan.steps.len());
        for step in &plan.steps {
            let (first, index) = (chosen.len(), step.candidate.index());
            match index.checked_sub(offered.len()) {
                Some(graph) => chosen.extend(&source.graphs[graph]),
                None => chosen.push(index),
            }
            steps.push(first..chosen.len());
        }
        let offers: Vec<_> = chosen.iter().map(|&index| offered[index].clone()).collect();
        let transfers = plan.transfers.iter().map(|transfer| Transfer {
            value: match transfer
                .value
                .index()
                .checked_sub(source.input.stage.values.len())
            {
                None => Transferred::Value(transfer.value.index()),
                Some(weight) if transfer.count > 0 => Transferred::StreamedWeight(source.streamable[weight]),
                Some(_) => Transferred::ResidentWeight,
            },
            from: source.memories[transfer.from.index()],
            to: source.memories[transfer.to.index()],
            before_step: transfer.before_step,
        });
        let decision = Decision {
            launches: offers.iter().map(Choice::of).collect(),
            steps,
            transfers: transfers.collect(),
            state_memory: source.state_memory,
            is_concurrent: source.is_concurrent,
        };
        let (predicted_ns, estimated_ns) = (plan.predicted_ns, self.estimated_ns(&plan));
        let setups_ns = plan.setups.iter().map(|paid| plan.problem[paid.setup].cost_ns);
        let unpaid_ns = saturating_sum(setups_ns.chain([self.unpaid_weights_ns(&plan)]));
        let paddings = source
            .memories
            .iter()
            .filter_map(|&memory| Some((memory, source.paddings[memory]?)));
        let solution = Solution {
            adherence: self.adherence,
            skipped_setup_ns: self.skipped_setup_ns(&plan, &chosen),
            notes: source.candidates.notes.clone(),
            paddings: paddings.collect(),
            plan,
        };
        let placement = Placement {
            decision: Arc::new(decision),
            predicted_ns,
            estimated_ns,
            solution: Some(solution),
        };
        Proposal {
            placement,
            offers,
            unpaid_ns,
        }
    }

    /// A plan's time by the stated costs, if its parts overlap as much as they do by its own.
    fn estimated_ns(&self, plan: &Plan) -> u64 {
        let warm_copies = || plan.transfers.iter().filter(|copy| copy.count > 0);
        let steps = plan
            .steps
            .iter()
            .map(|step| self.problem[step.candidate].cost.total_ns());
        let copies = warm_copies().map(|copy| self.problem[copy.link].transfer_ns(copy.bytes));
        let stated_ns = saturating_sum(steps.chain(copies).flatten());
        let steps = plan.steps.iter().map(|step| step.predicted_ns);
        let corrected_ns = saturating_sum(steps.chain(warm_copies().map(|copy| copy.predicted_ns)));
        (stated_ns as f64 * (plan.predicted_ns.max(1) as f64 / corrected_ns.max(1) as f64)) as u64
    }

    /// Uploading or pinning the weights that are values of the problem. The two take about as long.
    fn unpaid_weights_ns(&self, plan: &Plan) -> u64 {
        let source = &self.source;
        let PlanningInput { stage, machine, .. } = source.input;
        let unpaid_ns = |transfer: &placewise_placement::Transfer| {
            let position = source.streamable[transfer.value.index().checked_sub(stage.values.len())?];
            let weight = stage.graph[stage.weights()[position]].constant()?.id();
            let key = if transfer.count > 0 {
                ResidentKey::Pinned(weight)
            } else {
                ResidentKey::Weight(weight)
            };
            let device = machine.owner_of(source.memories[transfer.to.index()]);
            (!source.done.has(device.id, key)).then(|| device.rates.upload.nanoseconds(transfer.bytes) as u64)
        };
        saturating_sum(plan.transfers.iter().filter_map(unpaid_ns))
    }

    fn skipped_setup_ns(&self, plan: &Plan, chosen: &[usize]) -> Option<u64> {
        let source = &self.source;
        // A capture is cheap, so it is weighed again at the first chance.
        if !source.graphs.is_empty() && plan.steps.iter().all(|step| step.span == 1) {
            return Some(0);
        }
        let mut unpaid_ns = source.unpaid_ns.clone();
        for &index in chosen {
            unpaid_ns[index] = 0;
        }
        let rivals = source.candidates.offers.iter().zip(unpaid_ns);
        let rivals = rivals.filter(|(priced, unpaid_ns)| priced.is_valid() && *unpaid_ns > 0);
        rivals
            .map(|(_, unpaid_ns)| unpaid_ns)
            .chain(source.candidates.skipped_start_up_ns)
            .min()
    }
}
