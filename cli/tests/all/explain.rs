//! The text of `explain`, for problems whose costs are made up and so never change.

use std::fs::File;
use std::io::Read;

use placewise_placement::CandidateKind::{CpuLibrary, ProviderFusion, ProviderGraph};
use placewise_placement::*;

use crate::support::{Folder, fixture};

/// Regions in a row, each reading the one before, on a host and a GPU.
struct Chain {
    builder: ProblemBuilder,
    gpu: DeviceId,
    vram: MemoryId,
    start: SetupId,
    last: ValueId,
}

impl Chain {
    fn new(input: &'static str, bytes: u64) -> Self {
        let mut builder = Problem::builder();
        let vram = builder.add_memory(Memory::new("cuda:0").with_capacity(1_000_000_000));
        let gpu = builder.add_device(Device::new("cuda:0", vram));
        builder.add_link(Link::new(MemoryId::HOST, vram, 5_000, 10_000_000_000));
        builder.add_link(Link::new(vram, MemoryId::HOST, 5_000, 10_000_000_000));
        let start = builder.add_setup(Setup::new("start cuda:0", 250_000_000));
        let last = builder.add_value(Value::new(input, bytes).starting_in(MemoryId::HOST));
        Self {
            builder,
            gpu,
            vram,
            start,
            last,
        }
    }

    /// Adds a region with its times in microseconds. Without a second, the GPU cannot run it.
    fn then(&mut self, name: &str, bytes: u64, host_us: u64, gpu_us: Option<u64>) -> RegionId {
        let output = self.builder.add_value(Value::new(format!("{name}/out"), bytes));
        let mut region = Region::new(name.to_owned())
            .reading([self.last])
            .writing([output]);
        if gpu_us.is_none() {
            region = region.unsupported_on(self.gpu, "it has no sort");
        }
        let region = self
            .builder
            .add_region(region.with_operators([name.to_owned(), format!("{name}/Relu")]));
        self.builder.add_candidate(Candidate::new(
            "blas",
            region,
            CpuLibrary,
            Cost::execution(host_us * 1000),
        ));
        if let Some(gpu_us) = gpu_us {
            self.offer_gpu(Candidate::new(
                "fused",
                region,
                ProviderFusion,
                Cost::execution(gpu_us * 1000),
            ));
        }
        self.last = output;
        region
    }

    fn offer_gpu(&mut self, candidate: Candidate) {
        self.builder
            .add_candidate(candidate.on(self.gpu, self.vram).with_setup(self.start));
    }

    fn solve(mut self) -> Plan {
        self.builder.value_mut(self.last).ends_in = MemoryId::HOST.into();
        solve(&self.builder.build().unwrap()).unwrap()
    }
}

fn transcript(plan: &Plan, commands: &[&str]) -> String {
    let folder = Folder::new();
    folder.write("plan.json", plan.to_json());
    folder.transcript(commands)
}

#[test]
fn a_split_plan_with_repeated_layers() {
    let mut chain = Chain::new("table", 512_000_000);
    let lookup = chain.then("lookup", 2_000_000, 1_200, Some(50));
    let guarded = Candidate::new("aligned", lookup, ProviderFusion, Cost::execution(30_000));
    chain.offer_gpu(guarded.ruled_out_by("input 0 is not aligned"));
    for layer in 0..12 {
        chain.then(&format!("/layer.{layer}/attention"), 2_000_000, 4_000, Some(60));
        chain.then(
            &format!("/layer.{layer}/feed_forward"),
            2_000_000,
            9_000,
            Some(110),
        );
    }
    chain.then("top_k", 4_000, 300, None);
    let mut plan = chain.solve();
    plan.measured_ns = Some(4_100_000);
    plan.steps
        .iter_mut()
        .for_each(|step| step.measured_ns = Some(step.predicted_ns * 11 / 10));
    plan.transfers
        .iter_mut()
        .for_each(|transfer| transfer.measured_ns = Some(transfer.predicted_ns * 9 / 10));
    insta::assert_snapshot!(transcript(
        &plan,
        &[
            "explain plan.json",
            "explain plan.json --region lookup/Relu",
            "explain plan.json --region TOP",
            "explain plan.json --region attention",
            "explain plan.json --region lokup",
        ]
    ));
}

#[test]
fn one_call_does_not_repay_starting_the_gpu_and_a_large_value_does_not_fit() {
    let mut chain = Chain::new("x", 1_000_000);
    chain.then("expand", 3_000_000_000, 9_000, Some(900));
    chain.then("shrink", 1_000_000, 7_000, Some(700));
    chain.then("product", 1_000_000, 40_000, Some(400));
    chain.builder.set_expected_calls(1);
    insta::assert_snapshot!(transcript(
        &chain.solve(),
        &["explain plan.json", "explain plan.json --region expand"]
    ));
}

#[test]
fn a_graph_step_is_shared_out_and_hostile_names_stay_text() {
    let mut chain = Chain::new("\x1b]0;title\x07", 1_000);
    let first = chain.then("\x1b[31mred\nline", 1_000, 900, Some(30));
    chain.then("<b>\"入力\"\u{202e}", 1_000, 900, Some(10));
    chain.offer_gpu(Candidate::new("graph", first, ProviderGraph, Cost::execution(20_000)).covering(2));
    let text = transcript(
        &chain.solve(),
        &["explain plan.json", "explain plan.json --region red"],
    );
    assert!(!text.contains(['\x1b', '\x07', '\u{202e}']));
    insta::assert_snapshot!(text);
}

#[test]
fn a_damaged_plan_is_not_explained() {
    let mut chain = Chain::new("x", 1_000);
    chain.then("product", 1_000, 900, Some(30));
    let mut plan = chain.solve();
    plan.transfers.pop();
    let text = transcript(&plan, &["explain plan.json"]);
    assert!(
        text.contains("error: plan.json: the plan has") && text.ends_with("[2]\n\n"),
        "{text}"
    );
}

#[test]
fn a_plan_that_streams_its_weights() {
    let folder = Folder::new().with("plans/decoder_v2.json");
    insta::assert_snapshot!(folder.transcript(&["check decoder_v2.json", "explain decoder_v2.json"]));
}

#[test]
fn a_pin_a_missing_library_and_an_input_that_could_be_resident_are_named() {
    let mut chain = Chain::new("table", 512_000_000);
    chain.then("lookup", 2_000_000, 1_200, Some(50));
    let product = chain.then("product", 2_000_000, 90_000, Some(4_000));
    let library = Candidate::new("library", product, ProviderFusion, Cost::execution(900_000));
    chain.offer_gpu(library.ruled_out_by("cuBLASLt was not found"));
    let pinned = chain.then("normalise", 2_000_000, 2_000, Some(20));
    chain.builder.pin(pinned, Pin::Device(DeviceId::HOST));
    let commands = [
        "explain plan.json",
        "explain plan.json --region normalise",
        "explain plan.json --dim n=1",
    ];
    insta::assert_snapshot!(transcript(&chain.solve(), &commands));
}

#[test]
fn a_model_is_explained_as_its_plan_is() {
    let folder = Folder::new().with("recommender.onnx").with("profiles/gpu.json");
    let options = "--dim rows=2000000 --dim batch=8192 --profile gpu.json";
    let planned = folder.succeed(&format!("plan recommender.onnx {options}"));
    let plan = planned.json();
    assert_eq!(plan["steps"][0]["name"], "gather_0");
    let copy = &plan["transfers"][0];
    assert_eq!(
        [&copy["name"], &copy["from_name"], &copy["to_name"]],
        ["reducemean_1", "host", "cuda:0"]
    );
    folder.write("plan.json", &planned.stdout);
    let explained = folder.succeed(&format!("explain recommender.onnx {options}"));
    assert_eq!(explained.stdout, folder.succeed("explain plan.json").stdout);
}

/// The plan is that of `Xenova/all-MiniLM-L6-v2` for 32 sequences of 128 tokens, with `gpu.json` and `cuda=80MB`.
#[test]
fn an_encoder_under_a_memory_limit() {
    let (folder, mut json) = (Folder::new(), Vec::new());
    let mut archive = zip::ZipArchive::new(File::open(fixture("plans/minilm_80mb.zip")).unwrap()).unwrap();
    archive.by_index(0).unwrap().read_to_end(&mut json).unwrap();
    folder.write("plan.json", json);
    insta::assert_snapshot!(folder.transcript(&["explain plan.json"]));
}

#[test]
fn a_model_is_inspected_and_the_commands_are_completed() {
    let folder = Folder::new();
    insta::assert_snapshot!(folder.transcript(&["inspect lookup.onnx", "inspect default.onnx"]));
    let inputs = &folder.succeed("inspect lookup.onnx --json").json()["inputs"];
    assert_eq!(inputs[0]["shape"], serde_json::json!(["rows", 3]));
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(
            folder
                .succeed(&format!("completions {shell}"))
                .stdout
                .contains("memory-limit")
        );
    }
}
