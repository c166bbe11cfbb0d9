//! How graphs are divided, and that the division keeps what providers rely on.

use std::collections::HashSet;

use placewise_program::fuse::{FusionOptions, partition, partition_with};
use placewise_program::graph::{BinaryOp, NodeId, UnaryOp};
use placewise_program::reference::evaluate_nodes;
use placewise_program::region::{Kernel, Level, Op, Region, Slot};
use placewise_program::tensor::{DType, Tensor};
use placewise_tests::patterns;
use placewise_tests::random::{Case, CaseBuilder, random_case};

fn bodies(case: Case) -> Vec<&'static str> {
    partition(case.graph)
        .iter()
        .map(|region| region.body.name())
        .collect()
}

#[test]
fn patterns_of_models_fuse() {
    assert_eq!(bodies(patterns::attention(2, 3, 5, 7, 4)), ["attention"]);
    assert_eq!(bodies(patterns::layers(4, 8, 16)), ["matmul", "matmul"]);
    assert_eq!(bodies(patterns::pooled_lookup(4, 3, 8)), ["reduction"]);
    assert_eq!(bodies(patterns::normalisation(4, 100)), ["reduction"]);
    assert_eq!(bodies(patterns::convolution(3, 4, 5, 3, 1)), ["convolution"]);
}

#[test]
fn long_rows_are_read_again_and_never_stored() {
    let regions = partition(patterns::normalisation(2, 50_000).graph);
    let written: Vec<usize> = regions
        .iter()
        .map(|region| region.graph[region.outputs[0]].len())
        .collect();
    assert_eq!(written, [2, 2, 100_000]);
    assert!(regions.iter().all(|region| region.outputs.len() == 1));
}

#[test]
fn kernels_stay_within_their_bounds() {
    let mut case = CaseBuilder::new(0);
    let mut value = case.input(DType::F32, &[8]);
    for step in 0..5000 {
        value = if step < 100 {
            let other = case.input(DType::F32, &[8]);
            case.graph.binary(BinaryOp::Add, &value, &other).unwrap()
        } else {
            case.graph.unary(UnaryOp::Tanh, &value).unwrap()
        };
    }
    let regions = partition(case.finish("chain", &[value]).graph);
    assert!(regions.len() < 12);
    for region in &regions {
        assert!(region.nodes.len() <= Kernel::MOST_PRIMITIVES);
        assert!(region.body.kernels()[0].accesses.len() <= Kernel::MOST_ACCESSES);
    }
}

#[test]
fn code_does_not_depend_on_sizes() {
    let code = |case: Case| partition(case.graph)[0].body.kernels()[0].code.clone();
    assert_eq!(
        code(patterns::pooled_lookup(4, 3, 8)),
        code(patterns::pooled_lookup(9, 5, 32))
    );
}

#[test]
fn fusion_can_be_switched_off() {
    let graph = patterns::attention(2, 3, 5, 7, 4).graph;
    let regions = partition_with(
        graph.clone(),
        FusionOptions {
            keep_separate: true,
            ..FusionOptions::default()
        },
    );
    assert_eq!(regions.len(), graph.nodes.len());
}

#[test]
fn random_divisions_are_well_formed() {
    for case in (0..2000).map(random_case).chain(patterns::edges()) {
        let graph = &case.graph;
        let mut ready: HashSet<_> = graph.inputs.iter().copied().collect();
        for region in partition(graph.clone()) {
            assert!(
                region
                    .inputs
                    .iter()
                    .all(|&input| ready.contains(&input) || graph[input].constant().is_some())
            );
            assert!(
                region.outputs.iter().all(|&output| ready.insert(output)),
                "{}",
                case.name
            );
            for part in region.operations().iter().chain([&region]) {
                part.body
                    .kernels()
                    .iter()
                    .for_each(|kernel| check_kernel(&case.name, part, kernel));
            }
        }
        assert!(
            graph.outputs.iter().all(|output| ready.contains(output)),
            "{}",
            case.name
        );
    }
}

fn check_kernel(name: &str, region: &Region, kernel: &Kernel) {
    let code = &kernel.code;
    let reduces = code
        .instructions
        .iter()
        .any(|instruction| matches!(instruction.op, Op::Reduce(_)));
    assert_eq!(reduces, kernel.row_axes > 0, "{name}");
    assert!(
        code.schedule().passes.len() == 1 || kernel.row_len() <= Kernel::LONGEST_REVISITED_ROW,
        "{name}"
    );
    for instruction in &code.instructions {
        let finest = instruction
            .arguments
            .iter()
            .map(|&argument| code[argument].level)
            .max();
        match instruction.op {
            Op::Reduce(_) => {
                assert_eq!(
                    (instruction.level, finest),
                    (Level::Row, Some(Level::Element)),
                    "{name}"
                )
            }
            _ => assert!(finest <= Some(instruction.level), "{name}"),
        }
        let (Op::Load(access) | Op::Store(access)) = instruction.op else {
            continue;
        };
        let access = &kernel.accesses[usize::from(access)];
        let len = region
            .value(access.slot)
            .map_or(kernel.elements(), |value| value.len());
        assert!(
            access.view.shape == kernel.shape && access.view.fits(len),
            "{name}"
        );
        assert!(
            access.slot != Slot::Accumulator || access.view.is_whole(len),
            "{name}"
        );
        let along_row = &access.view.strides[kernel.shape.len() - kernel.row_axes..];
        assert!(
            instruction.level == Level::Element || along_row.iter().all(|&stride| stride == 0),
            "{name}"
        );
        if matches!(instruction.op, Op::Store(_)) {
            let count = if instruction.level == Level::Row {
                kernel.rows()
            } else {
                kernel.elements()
            };
            assert_eq!(access.view.distinct_len(), count, "{name}");
        }
    }
}

#[test]
fn a_region_s_rows_can_be_worked_out_apart() {
    let mut divided = HashSet::new();
    let models = [
        patterns::layers(6, 8, 16),
        patterns::normalisation(6, 100),
        patterns::convolution(3, 4, 5, 3, 1),
    ];
    for case in (0..300).map(random_case).chain(models) {
        let graph = &case.graph;
        let input =
            |value| case.inputs[graph.inputs.iter().position(|&input| input == value).unwrap()].bytes();
        let Ok(results) = evaluate_nodes(graph, (0..graph.nodes.len() as u32).map(NodeId), input) else {
            continue;
        };
        let whole = |value| results.get(&value).map_or_else(|| input(value), Tensor::bytes);
        for region in partition(graph.clone()) {
            let Some((rows, part)) = region
                .rows()
                .and_then(|rows| rows.fewer(rows.count - 1).map(|part| (rows, part)))
            else {
                continue;
            };
            let all_but_the_first = |value| {
                let bytes = whole(value);
                if rows.divides(value) {
                    &bytes[bytes.len() / rows.count..]
                } else {
                    bytes
                }
            };
            let own = &part.region;
            let given = |value| {
                all_but_the_first(
                    region.inputs[part.inputs[own.inputs.iter().position(|&input| input == value).unwrap()]],
                )
            };
            let found = evaluate_nodes(&own.graph, own.nodes.iter().copied(), given).unwrap();
            assert_eq!(own.outputs.len(), region.outputs.len());
            for (output, &position) in own.outputs.iter().zip(&part.outputs) {
                assert!(
                    found[output].bytes() == all_but_the_first(region.outputs[position]),
                    "{}",
                    case.name
                );
            }
            divided.insert(region.body.name());
        }
    }
    for body in ["elementwise", "reduction", "matmul", "convolution"] {
        assert!(divided.contains(body), "no {body} was divided");
    }
}
