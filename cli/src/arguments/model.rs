//! The options that every command on a model takes.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::values;

#[derive(Debug, Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputArguments {
    /// Read the inputs from an archive, by their names
    #[arg(long, value_name = "IN.npz")]
    pub inputs: Option<PathBuf>,
    /// Read one input from a file; repeat it for each
    #[arg(long, value_name = "NAME=FILE.npy")]
    pub input: Vec<String>,
    /// Set a symbolic size, and draw seeded random values for the inputs that no file gives
    #[arg(long, value_name = "NAME=SIZE", value_parser = values::dimension)]
    pub dim: Vec<(String, usize)>,
    /// Plan as if these outputs came back as these inputs, such as 'past_key_values.*=present.*'
    #[arg(long, value_name = "INPUT=OUTPUT", value_parser = values::state)]
    pub state: Vec<(String, String)>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Placement")]
pub struct PlacementArguments {
    /// auto; a list to choose from, such as cuda,cpu; or one device that runs all it can [default: auto]
    #[arg(long, value_name = "DEVICES")]
    pub device: Option<String>,
    /// The calls that one-off costs are spread over [default: 1 for run, otherwise the steady state]
    #[arg(long, value_name = "N", value_parser = values::positive::<NonZero<u64>>)]
    pub runs: Option<NonZero<u64>>,
    /// The most that may be allocated on a device, such as cuda=2GiB
    #[arg(long, value_name = "DEVICE=SIZE", value_parser = values::memory_limit)]
    pub memory_limit: Vec<(String, u64)>,
    /// Put the nodes whose names match on a device; * matches any text
    #[arg(long, value_name = "PATTERN=DEVICE", value_parser = values::pin)]
    pub pin: Vec<(String, String)>,
    /// Let NVIDIA GPUs multiply f32 matrices in TF32: faster, with a 10-bit mantissa
    #[arg(long)]
    pub tf32: bool,
    /// Map the model's external weights in place of reading them; their files must not change meanwhile
    #[arg(long)]
    pub map_weights: bool,
    /// Take costs from this profile; `plan` then plans for the machine that it describes
    #[arg(long, value_name = "PROFILE.json")]
    pub profile: Option<PathBuf>,
    /// Give up if the model has not been planned, and run once, in this time
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub machine: MachineArguments,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Machine")]
pub struct MachineArguments {
    /// Host threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = values::positive::<NonZero<usize>>)]
    pub threads: Option<NonZero<usize>>,
    /// The folder of NVIDIA's libraries, such as site-packages/nvidia from pip's wheels
    #[arg(
        long,
        value_name = "FOLDER",
        env = "PLACEWISE_CUDA_LIBRARIES",
        hide_env_values = true, value_parser = values::path()
    )]
    pub cuda_libraries: Option<PathBuf>,
    /// ONNX Runtime's shared library, or its folder, such as site-packages/onnxruntime/capi
    #[arg(
        long,
        value_name = "PATH",
        env = "PLACEWISE_ORT_LIBRARY",
        hide_env_values = true, value_parser = values::path()
    )]
    pub ort_library: Option<PathBuf>,
    /// The same, but only for the operators that placewise lacks, whatever --device says
    #[arg(
        long,
        value_name = "PATH",
        env = "PLACEWISE_ORT_FALLBACK",
        hide_env_values = true, value_parser = values::path()
    )]
    pub ort_fallback: Option<PathBuf>,
    /// Where profiles and compiled kernels are kept [default: placewise in the user's cache folder]
    #[arg(long, value_name = "FOLDER", env = "PLACEWISE_CACHE", hide_env_values = true, value_parser = values::path())]
    pub cache: Option<PathBuf>,
    /// Neither read nor write the cache
    #[arg(long)]
    pub no_cache: bool,
}

/// A path from an option, unless it is empty, as a variable often is where it is meant to be unset.
pub fn named(path: &Option<PathBuf>) -> Option<&Path> {
    path.as_deref().filter(|path| !path.as_os_str().is_empty())
}

/// An option that was given and applies only to a model, which a problem or a plan would silently override.
pub fn model_option(inputs: &InputArguments, placement: &PlacementArguments) -> Option<&'static str> {
    let options = [
        ("--inputs", inputs.inputs.is_some()),
        ("--input", !inputs.input.is_empty()),
        ("--dim", !inputs.dim.is_empty()),
        ("--state", !inputs.state.is_empty()),
        ("--timeout", placement.timeout.is_some()),
        ("--device", placement.device.is_some()),
        ("--runs", placement.runs.is_some()),
        ("--memory-limit", !placement.memory_limit.is_empty()),
        ("--pin", !placement.pin.is_empty()),
        ("--profile", placement.profile.is_some()),
        ("--tf32", placement.tf32),
    ];
    options
        .into_iter()
        .find_map(|(option, given)| given.then_some(option))
}
