//! Sizes that reach the provider's own boundaries: its larger tiles, its split rows and its limits.

use placewise_program::fuse::partition;
use placewise_program::graph::{Operand, ReduceOp};
use placewise_program::tensor::{DType, Scalar};
use placewise_providers::contract::{Offer, Provider, Unsupported};
use placewise_tests::patterns;
use placewise_tests::random::{Case, CaseBuilder, tensor};
use placewise_wgpu::WgpuProvider;

use super::check;

pub fn case(name: &str, build: impl FnOnce(&mut CaseBuilder) -> Operand) -> Case {
    let mut case = CaseBuilder::new(3);
    let result = build(&mut case);
    case.finish(name, &[result])
}

pub fn offers(case: &Case) -> Result<Vec<Offer>, Unsupported> {
    let mut offers = Vec::new();
    for region in partition(case.graph.clone()) {
        WgpuProvider::default().offer((&region).into(), &mut offers)?;
    }
    Ok(offers)
}

#[test]
fn each_size_of_tile_agrees() {
    let matmul = |m: usize, k: usize, n: usize| {
        case(&format!("{m}x{k}x{n}"), |case| {
            let (left, right) = (
                case.input(DType::F32, &[128, m, k]),
                case.input(DType::F32, &[128, k, n]),
            );
            case.graph.matmul(&left, &right).unwrap()
        })
    };
    check(vec![matmul(100, 20, 72), matmul(97, 18, 3), matmul(2, 36, 124)]);
}

#[test]
fn long_rows_are_split_and_summed_accurately() {
    let reduction = |op, dtype, shape: &[usize], axis| {
        case(&format!("{op:?} of {dtype}{shape:?}"), |case| {
            let x = match dtype {
                DType::F32 => case.given(tensor(dtype, shape, |_| Scalar::of(0.1f32))),
                _ => case.input(dtype, shape),
            };
            case.graph.reduce(op, &x, &[axis], false).unwrap()
        })
    };
    check(vec![
        reduction(ReduceOp::Sum, DType::F32, &[1_000_003], 0),
        reduction(ReduceOp::Sum, DType::I64, &[3000, 37], 0),
        reduction(ReduceOp::Min, DType::I8, &[3, 20_000], 1),
        reduction(ReduceOp::Sum, DType::F64, &[20_000, 3], 0),
        case("scan", |case| {
            let x = case.given(tensor(DType::F32, &[2, 70_001], |_| Scalar::of(0.1f32)));
            case.graph.scan(&x).unwrap()
        }),
    ]);
}

#[test]
fn other_sizes_need_no_other_shader() {
    let keys = |case: Case| -> Vec<_> {
        offers(&case)
            .unwrap()
            .iter()
            .flat_map(|offer| &offer.setups)
            .map(|setup| setup.key)
            .collect()
    };
    assert_eq!(
        keys(patterns::layers(37, 48, 300)),
        keys(patterns::layers(90, 64, 128))
    );
    assert_eq!(
        keys(patterns::normalisation(3, 1500)),
        keys(patterns::normalisation(70, 11))
    );
}

#[test]
fn work_that_would_outlast_a_driver_is_declined() {
    let sort = case("sort", |case| {
        let x = case.input(DType::F32, &[70_000]);
        case.graph.arg_sort(&x, 5, false).unwrap()
    });
    assert!(offers(&sort).unwrap_err().0.contains("loop for longer"));
}

#[test]
fn idle_threads_report_no_index_that_they_made_up() {
    let picks = [(3, 10), (1, 70_000), (257, 3)].map(|(rows, len)| {
        case(&format!("the least of {rows}x{len} indices"), |case| {
            let (table, indices) = (case.input(DType::F32, &[10]), case.indices(&[rows, len], 10));
            let least = case.graph.reduce(ReduceOp::Min, &indices, &[1], false).unwrap();
            case.graph.take(&table, 0, &least).unwrap()
        })
    });
    check(picks.into());
}
