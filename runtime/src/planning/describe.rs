//! Adds to a plan what only its readers need, and a call has no time for.

use std::sync::Arc;

use placewise_placement::{Analysis, Candidate, CandidateId, CostSource, Guard, Plan, RegionId};
use placewise_program::graph::{Primitive, ValueId};
use placewise_program::region::Region;
use placewise_program::tensor::View;

use super::bucketing::nearby;
use super::problem::build;
use super::{LoweredStage, Solution};
use crate::devices::PerMemory;
use crate::error::Result;
use crate::text;

/// A region goes by its matmul, convolution, gather or reduction if it has one, and otherwise by its last operator.
pub(crate) fn region_name(region: &Region) -> Arc<str> {
    let rank = |primitive: &Primitive| match primitive {
        _ if is_heavy(primitive) => 3,
        Primitive::Gather { .. } => 2,
        Primitive::Map(_) => 0,
        _ => 1,
    };
    let nodes = region.nodes.iter().map(|&node| &region.graph[node]);
    match nodes.max_by_key(|node| rank(&node.primitive)) {
        Some(heaviest) => region.graph[heaviest.source].name.clone(),
        None => "region".into(),
    }
}

/// Whether a primitive is a matmul or is built on one.
pub(super) fn is_heavy(primitive: &Primitive) -> bool {
    matches!(
        primitive,
        Primitive::MatMul | Primitive::QuantizedMatMul(_) | Primitive::Conv(_) | Primitive::Attention(_)
    )
}

/// The plan with its regions' operators, its candidates' guards and its notes. Its peak in each memory is raised to
/// `allocated_bytes`, which is what its schedule really takes there.
pub(crate) fn describe(
    solution: &Solution,
    stage: &LoweredStage,
    allocated_bytes: &PerMemory<u64>,
) -> Result<Plan> {
    let plan = &*solution.plan;
    let mut builder = plan.problem.clone().into_builder();
    for (index, region) in stage.regions.iter().enumerate() {
        let operators = region
            .sources()
            .into_iter()
            .map(|source| stage.graph[source].name.clone().into());
        builder.region_mut(RegionId::new(index)).operators = operators.collect();
    }
    for (index, candidate) in plan.problem.candidates().iter().enumerate() {
        if candidate.span == 1 {
            *builder.candidate_mut(CandidateId::new(index)) = with_input_guards(candidate, stage);
        }
    }
    if !solution.paddings.is_empty()
        && let Ok(analysis) = Analysis::new(plan)
    {
        for &(memory, padding) in &solution.paddings {
            let padding = builder.setup_mut(padding);
            padding.resident_bytes +=
                allocated_bytes[memory].saturating_sub(analysis.peak_bytes(padding.memory));
        }
    }
    let mut described = plan.clone();
    described.problem = build(builder)?;
    described.add_names();
    described.stage = stage.spec.label.clone();
    described.notes.extend(solution.notes.iter().cloned());
    let weights = stage.graph.values.iter().filter_map(|value| value.constant());
    let listed = plan.problem.values()[stage.values.len()..]
        .iter()
        .map(|weight| weight.bytes);
    let unlisted = weights.map(|weight| weight.bytes().len() as u64).sum::<u64>() - listed.sum::<u64>();
    if unlisted >= 1 << 20 {
        described.notes.push(
            format!(
                "the host's memory leaves out the program's own {} of weights",
                text::bytes(unlisted)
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

/// Adds what every candidate takes for granted about its inputs: their types, rough sizes, layouts and memory.
fn with_input_guards(candidate: &Candidate, stage: &LoweredStage) -> Candidate {
    let region = &stage.regions[candidate.region.index()];
    let mut guards = Vec::new();
    for (position, input) in stage.reads(region).zip(0..) {
        let id = stage.values[position];
        let elements = nearby(stage.graph[id].len() as u64);
        let layout = if reads_in_order(region, id) {
            "row_major"
        } else {
            "strided"
        };
        guards.extend([
            Guard::ElementType {
                input,
                name: stage.graph[id].dtype.name().into(),
            },
            Guard::SizeRange {
                input,
                min: *elements.start(),
                max: *elements.end(),
            },
            Guard::Layout {
                input,
                name: layout.into(),
            },
        ]);
    }
    let inputs = 0..stage.reads(region).count() as u32;
    guards.extend(inputs.map(|input| Guard::Residency {
        input,
        memory: candidate.reads,
    }));
    guards.into_iter().fold(candidate.clone(), Candidate::with_guard)
}

/// Whether every view that a region has of a value is contiguous or a broadcast.
fn reads_in_order(region: &Region, value: ValueId) -> bool {
    let is_in_order = |view: &View| view.is_contiguous() || view.distinct_len() < view.len();
    let operands = region.nodes.iter().flat_map(|&node| &region.graph[node].operands);
    operands
        .filter(|operand| operand.value == value)
        .all(|operand| is_in_order(&operand.view))
}
