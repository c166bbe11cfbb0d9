//! The commands and their options. The doc comments here are the text of `--help`.

mod model;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use clap_complete::Shell;

pub use model::{InputArguments, MachineArguments, PlacementArguments, model_option, named};
pub use values::byte_size;

/// Runs ONNX models where they are cheapest, on the CPU or a GPU, and says why.
#[derive(Debug, Parser)]
#[command(name = "placewise", version)]
pub enum Command {
    /// Run a model once, and print what ran where, what moved and how long it took
    Run(RunArguments),
    /// Time whole calls of a model, host to host, once its plan has settled
    Bench(BenchArguments),
    /// Print the plan for a model or a placement problem as JSON, without running it
    Plan(PlanArguments),
    /// Replay a plan against its problem and report every fault
    Check {
        /// A plan from `plan`, or from --plan
        #[arg(value_name = "PLAN.json")]
        plan: PathBuf,
    },
    /// Say where the time of a model or a plan goes, why, and what to change
    Explain(ExplainArguments),
    /// Describe a model: its inputs, outputs, weights and operators
    Inspect {
        /// An ONNX model
        #[arg(value_name = "MODEL.onnx")]
        model: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        machine: MachineArguments,
    },
    /// List the devices, and say how to get what is missing
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        machine: MachineArguments,
    },
    /// Measure this machine, so that later plans rest on its own rates
    Calibrate(CalibrateArguments),
    /// Print the script that completes these commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

/// What `run` and `bench` share.
#[derive(Debug, Args)]
pub struct CallArguments {
    /// An ONNX model
    #[arg(value_name = "MODEL.onnx")]
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: InputArguments,
    /// Write the outputs under their names; a lone output can go to a .npy file
    #[arg(long, short, value_name = "OUT.npz", help_heading = "Results")]
    pub output: Option<PathBuf>,
    /// Write the plan with its measured times, for `explain`
    #[arg(long, value_name = "PLAN.json", help_heading = "Results")]
    pub plan: Option<PathBuf>,
    /// Write a timeline of one call, which Perfetto opens
    #[arg(long, value_name = "TRACE.json", help_heading = "Results")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub placement: PlacementArguments,
    /// Follow a saved plan, after checking it against the model and the machine
    #[arg(
        long,
        value_name = "PLAN.json",
        conflicts_with = "pin",
        help_heading = "Placement"
    )]
    pub use_plan: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct RunArguments {
    /// Compare each region with the reference evaluator, and name the first that differs
    #[arg(long)]
    pub verify: bool,
    #[command(flatten)]
    pub call: CallArguments,
}

#[derive(Debug, Args)]
pub struct BenchArguments {
    /// How long to time calls for
    #[arg(long, value_name = "S", default_value = "1", value_parser = values::seconds)]
    pub seconds: Duration,
    /// Print the figures as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub call: CallArguments,
}

#[derive(Debug, Args)]
pub struct PlanArguments {
    /// An ONNX model; or a placement problem, if its name ends in .json or --format is given
    #[arg(value_name = "MODEL.onnx|PROBLEM.json")]
    pub file: PathBuf,
    #[command(flatten)]
    pub inputs: InputArguments,
    #[command(flatten)]
    pub placement: PlacementArguments,
    /// The problem's format [default: native]
    #[arg(long, help_heading = "Problems", ignore_case = true)]
    pub format: Option<ProblemFormat>,
    /// With --format runmat, use a device only if that beats all-host by the larger of 5 µs and 2.5%
    #[arg(long, help_heading = "Problems")]
    pub device_margin: bool,
    /// Keep improving the plan for this long, reading the file included [default: a fixed amount of work]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, help_heading = "Problems")]
    pub time_limit: Option<Duration>,
}

#[derive(Debug, Args)]
pub struct ExplainArguments {
    /// An ONNX model, whose name ends in .onnx; or a plan from `plan`, or from --plan
    #[arg(value_name = "MODEL.onnx|PLAN.json")]
    pub file: PathBuf,
    /// Show one region's candidates and why it is not elsewhere; the name of one of its operators will do
    #[arg(long, value_name = "NAME")]
    pub region: Option<String>,
    /// Also write a page that works offline, with a timeline, the graph and every candidate
    #[arg(long, value_name = "REPORT.html")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub inputs: InputArguments,
    #[command(flatten)]
    pub placement: PlacementArguments,
}

#[derive(Debug, Args)]
pub struct CalibrateArguments {
    /// Also write the profile here, for --profile on any machine
    #[arg(long, short, value_name = "PROFILE.json")]
    pub output: Option<PathBuf>,
    /// The devices to measure
    #[arg(long, value_name = "DEVICES", default_value = "auto")]
    pub device: String,
    #[command(flatten)]
    pub machine: MachineArguments,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum ProblemFormat {
    #[default]
    Native,
    Runmat,
    Iopddl,
}
