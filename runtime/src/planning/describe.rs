//! Adds to a plan what only its readers need, and a call has no time for.

use std::sync::Arc;

use placewise_placement::{Analysis, CandidateId, CostSource, Guard, Name, Plan, RegionId, SetupId};
use placewise_program::graph::Primitive;
use placewise_program::region::Region;
use placewise_program::tensor::View;

use super::Task;
use super::draft::build;
use crate::Result;

/// What a plan does not say itself.
#[derive(Clone, Default)]
pub(crate) struct Remarks {
    pub notes: Vec<Name>,
    /// The set-up that stands for a memory's padding, and the most that a call really allocates in that memory.
    pub peaks: Vec<(SetupId, u64)>,
}

/// A region goes by its product, gather or reduction if it has one, and otherwise by its last operator.
pub(crate) fn region_name(region: &Region) -> Arc<str> {
    let weight = |primitive: &Primitive| match primitive {
        Primitive::MatMul | Primitive::Conv { .. } => 3,
        Primitive::Gather { .. } => 2,
        Primitive::Map(_) => 0,
        _ => 1,
    };
    let nodes = region.nodes.iter().map(|&node| &region.graph[node]);
    let heaviest = nodes.max_by_key(|node| weight(&node.primitive));
    heaviest.map_or_else(|| "region".into(), |node| region.graph[node.source].name.clone())
}

/// The plan with its regions' operators, its candidates' guards, its notes, and a peak memory that is never below
/// the real one.
pub(crate) fn describe(plan: &Plan, task: &Task, remarks: &Remarks) -> Result<Plan> {
    let mut builder = plan.problem.clone().into_builder();
    for (index, region) in task.regions.iter().enumerate() {
        let operators = region
            .sources()
            .into_iter()
            .map(|source| task.graph[source].name.clone().into());
        builder.region_mut(RegionId::new(index)).operators = operators.collect();
    }
    for (index, stated) in plan
        .problem
        .candidates()
        .iter()
        .enumerate()
        .filter(|(_, candidate)| candidate.span == 1)
    {
        let region = &task.regions[stated.region.index()];
        let inputs = task
            .reads(region)
            .zip(0..)
            .flat_map(|(value, input)| input_guards(task, region, value, input));
        let places = (0..task.reads(region).count() as u32).map(|input| Guard::Residency {
            input,
            memory: stated.reads,
        });
        let guarded = inputs
            .chain(places)
            .fold(stated.clone(), |candidate, guard| candidate.with_guard(guard));
        *builder.candidate_mut(CandidateId::new(index)) = guarded;
    }
    if let Some(Ok(analysis)) = remarks.peaks.first().map(|_| Analysis::new(plan)) {
        for &(padding, allocated) in &remarks.peaks {
            let padding = builder.setup_mut(padding);
            padding.resident_bytes += allocated.saturating_sub(analysis.peak_bytes(padding.memory));
        }
    }
    let mut described = plan.clone();
    (described.problem, described.stage) = (build(builder)?, task.label.clone());
    described.notes.extend(remarks.notes.iter().cloned());
    let weights: usize = task
        .graph
        .values
        .iter()
        .filter_map(|value| value.constant())
        .map(|weight| weight.bytes().len())
        .sum();
    if weights >= 1 << 20 {
        described.notes.push(
            format!(
                "the host's memory leaves out the program's own {} MiB of weights",
                weights >> 20
            )
            .into(),
        );
    }
    if plan
        .steps
        .iter()
        .any(|step| plan.problem[step.candidate].cost.source == CostSource::Prior)
    {
        described
            .notes
            .push("some costs are built-in priors; `placewise calibrate` measures this machine".into());
    }
    Ok(described)
}

/// What every candidate of a region takes for granted about one input: its type, about its size, and its layout.
fn input_guards(task: &Task, region: &Region, value: usize, input: u32) -> [Guard; 3] {
    let id = task.values[value];
    let (value, elements) = (&task.graph[id], task.graph[id].len() as u64);
    let operands = region.nodes.iter().flat_map(|&node| &task.graph[node].operands);
    let is_in_order = |view: &View| view.is_contiguous() || view.distinct_len() < view.len();
    let is_dense = operands
        .filter(|operand| operand.value == id)
        .all(|operand| is_in_order(&operand.view));
    [
        Guard::ElementType {
            input,
            name: value.dtype.name().into(),
        },
        Guard::SizeRange {
            input,
            min: elements / 2,
            max: elements.saturating_mul(2),
        },
        Guard::Layout {
            input,
            name: if is_dense { "row_major" } else { "strided" }.into(),
        },
    ]
}
