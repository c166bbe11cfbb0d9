//! Generates `docs/operators.md` from the operator table and from what each provider offers.

use std::fmt::Write;

use placewise_program::ProgramError;
use placewise_program::fuse::partition;
use placewise_program::graph::{IndexedAxis, Operand, Primitive, ReduceOp, Window};
use placewise_program::onnx::limits::NEWEST_OPSET;
use placewise_program::onnx::operators;
use placewise_program::tensor::{DType, Shape, View};
use placewise_providers::contract::Provider;
use placewise_providers::cpu::CpuProvider;
use placewise_providers::cuda::CudaProvider;
use placewise_providers::ort::{ExecutionProvider, Optimization, OrtOptions, OrtProvider};
use placewise_tests::patterns::{self, DTYPES};
use placewise_tests::random::{Case, CaseBuilder};
use placewise_wgpu::WgpuProvider;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md");
const GENERATED_FROM: &str = "## Operators\n";

type Use = fn(&mut CaseBuilder, &Operand) -> Result<Operand, ProgramError>;

/// One use of each primitive that the edge cases leave out, on a value of shape `[1, 4, 4]`.
const USES: [Use; 9] = [
    |case, x| case.graph.reduce(ReduceOp::Sum, x, &[2], false),
    |case, x| case.graph.scan(x),
    |case, x| case.graph.matmul(x, x),
    |case, x| case.graph.conv(x, x, window(4, 1), 1),
    |case, x| case.graph.pool(ReduceOp::Max, x, window(2, 3)),
    |case, x| {
        let indices = case.indices(&[2], 4);
        case.graph.take(x, 2, &indices)
    },
    |case, x| {
        let indexed = [(
            case.indices(&[1, 4, 4], 16),
            IndexedAxis {
                extent: 16,
                stride: 1,
            },
        )];
        case.graph
            .scatter(x, x, View::from_axes(0, [(1, 0), (4, 0), (4, 0)]), &indexed, None)
    },
    |case, x| case.graph.concat(&[x.clone(), x.clone()], 1),
    |case, x| case.graph.arg_sort(x, 2, true),
];

fn window(size: usize, output: usize) -> Window {
    let [size, strides, dilations, pads_before, output] =
        [size, 1, 1, 0, output].map(|entry| Shape::from_slice(&[entry]));
    Window {
        size,
        strides,
        dilations,
        pads_before,
        output,
    }
}

fn cases() -> Vec<Case> {
    let built = |dtype: DType, build: Use| {
        let mut case = CaseBuilder::new(0);
        let x = case.input(dtype, &[1, 4, 4]);
        build(&mut case, &x)
            .ok()
            .map(|result| case.finish("one primitive", &[result]))
    };
    let uses = DTYPES
        .into_iter()
        .flat_map(|dtype| USES.into_iter().filter_map(move |build| built(dtype, build)));
    patterns::edges()
        .into_iter()
        .chain(uses)
        .chain(patterns::typed_parts())
        .collect()
}

/// For each node of each case: its primitive, the type that it reads, and whether the provider offers to run it.
fn answers(provider: &dyn Provider, cases: &[Case]) -> Vec<(Primitive, DType, bool)> {
    let regions = cases.iter().flat_map(|case| partition(case.graph.clone()));
    let answer = |single: placewise_program::region::Region| {
        let node = &single.graph[single.nodes[0]];
        (
            node.primitive.clone(),
            node.operands[0].dtype,
            provider.offer((&single).into(), &mut Vec::new()).is_ok(),
        )
    };
    regions
        .flat_map(|region| region.operations())
        .map(answer)
        .collect()
}

fn cell(answers: &[(Primitive, DType, bool)], primitive: &str) -> String {
    let has = |dtype: DType, is_offered: bool| {
        answers
            .iter()
            .any(|answer| (answer.0.name(), answer.1, answer.2) == (primitive, dtype, is_offered))
    };
    let lacking = |is_partly: bool| {
        let dtypes = DTYPES
            .into_iter()
            .filter(|&dtype| has(dtype, false) && has(dtype, true) == is_partly);
        dtypes
            .map(|dtype| dtype.to_string())
            .collect::<Vec<_>>()
            .join(", ")
    };
    match (lacking(false), lacking(true)) {
        (never, partly) if never.is_empty() && partly.is_empty() => "all".into(),
        (never, partly) if partly.is_empty() => format!("not {never}"),
        (never, partly) if never.is_empty() => format!("in part {partly}"),
        (never, partly) => format!("not {never}; in part {partly}"),
    }
}

fn tables() -> Result<String, std::fmt::Error> {
    let (all, mut text): (Vec<_>, _) = (operators().collect(), String::from(GENERATED_FROM));
    writeln!(
        text,
        "\nThere are {}. Each standard one is taken in every version from opset 9 to {NEWEST_OPSET}.\n",
        all.len()
    )?;
    writeln!(text, "| Family | Operators | Lowered to |\n| --- | --- | --- |")?;
    for family in all.chunk_by(|a, b| a.family == b.family) {
        let names: Vec<_> = family.iter().map(|operator| operator.name).collect();
        writeln!(
            text,
            "| {} | {} | {} |",
            family[0].family,
            names.join(", "),
            family[0].primitives.join(", ")
        )?;
    }

    let options = OrtOptions {
        shares_threads: true,
        library: "unused".into(),
        threads: 1,
        optimization: Optimization::Full,
    };
    let ort = OrtProvider::new(ExecutionProvider::Cpu, options);
    let providers: [&dyn Provider; 4] = [
        &CpuProvider::new(Default::default()),
        &CudaProvider::default(),
        &WgpuProvider::default(),
        &ort,
    ];
    let cases = cases();
    let answers = providers.map(|provider| answers(provider, &cases));
    let mut primitives: Vec<_> = answers[0].iter().map(|answer| answer.0.name()).collect();
    primitives.sort_unstable();
    primitives.dedup();
    writeln!(
        text,
        "\n## Providers\n\nThe element types on which each provider runs each primitive. \"In part\" means"
    )?;
    writeln!(
        text,
        "that it declines some of the primitive's functions. What it declines runs on another device.\n"
    )?;
    writeln!(
        text,
        "| Primitive | {} |",
        providers
            .map(|provider| format!("`{}`", provider.name()))
            .join(" | ")
    )?;
    writeln!(text, "{}|", "| --- ".repeat(providers.len() + 1))?;
    for primitive in primitives {
        let cells = answers.each_ref().map(|answers| cell(answers, primitive));
        writeln!(text, "| {primitive} | {} |", cells.join(" | "))?;
    }
    Ok(text)
}

#[test]
fn the_page_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let current = page.split(GENERATED_FROM).next().unwrap().to_owned() + &tables().unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == current,
        "run this test with UPDATE_DOCS=1"
    );
}
