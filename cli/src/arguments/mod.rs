//! The commands and their options. The doc comments here are the text of `--help`.

mod values;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};

/// Runs ONNX models where they are cheapest, on the CPU or a GPU, and says why.
#[derive(Debug, Parser)]
#[command(name = "placewise", version)]
pub enum Command {
    /// Print the plan for a model or a placement problem as JSON, without running it
    Plan(PlanArguments),
    /// Replay a plan against its problem and report every fault
    Check {
        #[arg(value_name = "PLAN.json")]
        plan: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct PlanArguments {
    /// An ONNX model; or a placement problem, if its name ends in .json or --format is given
    #[arg(value_name = "MODEL.onnx|PROBLEM.json")]
    pub file: PathBuf,
    /// The problem's format [default: native]
    #[arg(long, help_heading = "Problems", ignore_case = true)]
    pub format: Option<ProblemFormat>,
    /// Keep improving the plan for this long, reading the file included [default: a fixed amount of work]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, help_heading = "Problems")]
    pub time_limit: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum ProblemFormat {
    #[default]
    Native,
    Runmat,
    Iopddl,
}
