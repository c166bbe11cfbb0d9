//! GPUs that are not at hand, on a stand-in driver. It runs no kernel, so nothing here looks at a result.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use placewise::{DType, Engine, EngineBuilder, ErrorKind, Input, Plan, Program, Tensor, WarningKind};
use placewise_providers::cuda::{CudaOptions, CudaProvider};
use tempfile::TempDir;

const RTX_3060: &str = "cuda:0";
const GTX_1080: &str = "cuda:1";
const V100: &str = "cuda:2";
const RTX_5090: &str = "cuda:3";
const ORIN: &str = "cuda:5";
const WITH_DISPLAY: &str = "cuda:6";
const GIB: u64 = 1 << 30;

/// A folder with a CUDA 13 driver and some versions of NVRTC.
struct Installation(TempDir);

impl Installation {
    fn new(nvrtc_versions: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for version in nvrtc_versions {
            let library = folder.path().join(format!("libnvrtc.so.{}", &version[..2]));
            let status = Command::new("rustc")
                .args(["--edition=2024", "--crate-type=cdylib", "-o"])
                .arg(&library)
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/stand_in/nvidia.rs"))
                .env("NVRTC_VERSION", version)
                .status();
            assert!(status.unwrap().success());
            std::fs::copy(library, folder.path().join("libcuda.so.1")).unwrap();
        }
        Self(folder)
    }

    fn engine(&self, devices: &str) -> EngineBuilder {
        Engine::builder()
            .library_folder(self.0.path())
            .devices(devices)
            .expected_calls(u64::MAX)
            .tiering(false)
    }

    /// What `placewise devices` would say that a GPU lacks.
    fn missing(&self, device: &str) -> String {
        let statuses = self.engine("cpu").build().unwrap().devices();
        let status = statuses.iter().find(|status| status.name == device).unwrap();
        status
            .missing
            .iter()
            .map(|missing| format!("{missing}\n"))
            .collect()
    }

    fn plan_product(&self, devices: &str, dtype: DType, side: usize) -> Plan {
        let mut builder = Program::builder();
        let x = builder.input("x", dtype, &[side.into(), side.into()]).unwrap();
        let square = builder.matmul(x, x).unwrap();
        builder.output("square", square).unwrap();
        let engine = self.engine(devices).build().unwrap();
        let function = engine.compile(&builder.finish().unwrap()).unwrap();
        function
            .call()
            .input(0, Input::placeholder(dtype, &[side, side]))
            .plan()
            .unwrap()
    }

    /// Has the driver's next call of one kind fail.
    fn fail_next(&self, variable: &str, status: u32) {
        // SAFETY: the stand-in has no initialiser, and the variable has this type.
        unsafe {
            let driver = libloading::Library::new(self.0.path().join("libcuda.so.1")).unwrap();
            (**driver.get::<*const AtomicU32>(variable).unwrap()).store(status, Relaxed);
        }
    }
}

#[test]
fn prices_and_capacities_follow_what_the_driver_reports() {
    let installation = Installation::new(&["13.0"]);
    // At its peak it does 100 billion multiply-adds a second in `f64`, and 64 times as many in `f32`.
    let seconds = |dtype| installation.plan_product(RTX_3060, dtype, 8192).steps[0].predicted_ns as f64 / 1e9;
    assert!(
        (5.0..20.0).contains(&seconds(DType::F64)),
        "{}",
        seconds(DType::F64)
    );
    assert!(
        (0.08..0.25).contains(&seconds(DType::F32)),
        "{}",
        seconds(DType::F32)
    );

    // A plan states a capacity only where it could bind.
    let capacity = |device| {
        let plan = installation.plan_product(&format!("cpu,{device}"), DType::F32, 24_000);
        plan.problem.memories()[1].capacity_bytes
    };
    assert_eq!(capacity(RTX_3060), Some(4 * GIB / 16 * 15));
    assert_eq!(capacity(ORIN), Some(2 * GIB / 16 * 15));

    let device = |dtype| {
        installation
            .plan_product(&format!("cpu,{WITH_DISPLAY}"), dtype, 8192)
            .steps[0]
            .device
            .to_string()
    };
    assert_eq!([device(DType::F32), device(DType::F64)], [WITH_DISPLAY, "cpu"]);
}

#[test]
fn a_gpu_is_told_which_library_it_needs() {
    let newest = Installation::new(&["13.0"]);
    assert!(
        newest
            .missing(GTX_1080)
            .contains("compute capability 6.1; CUDA needs 7.0")
    );
    assert_eq!(
        newest.engine(GTX_1080).build().unwrap_err().kind(),
        ErrorKind::DeviceMissing
    );
    assert!(newest.missing(V100).contains("nvidia-cuda-nvrtc-cu12"));
    assert!(
        !Installation::new(&["12.6", "13.0"])
            .missing(V100)
            .contains("NVRTC")
    );
    let too_old = Installation::new(&["12.6"]).missing(RTX_5090);
    assert!(too_old.contains("version 12.6 does not compile for sm_120") && too_old.contains("--upgrade"));
}

#[test]
fn code_for_tegra_is_given_to_no_other_gpu() {
    let installation = Installation::new(&["12.8"]);
    let provider = CudaProvider::new(CudaOptions {
        library_folders: vec![installation.0.path().to_owned()],
        ..CudaOptions::default()
    });
    for (architecture, target) in [(103, "sm_100"), (101, "sm_101"), (89, "sm_89"), (121, "sm_120")] {
        assert!(
            provider
                .compile("", architecture)
                .unwrap()
                .ends_with(target.as_bytes())
        );
    }
}

#[test]
fn a_voided_capture_is_no_failure_and_a_contained_error_loses_the_device() {
    let installation = Installation::new(&["13.0"]);
    let mut builder = Program::builder();
    let x = builder.input("x", DType::F32, &[64.into(), 64.into()]).unwrap();
    let power = (0..8).fold(x, |power, _| builder.matmul(power, x).unwrap());
    builder.output("power", power).unwrap();
    let engine = installation.engine(RTX_3060).frozen(true).build().unwrap();
    let function = engine.compile(&builder.finish().unwrap()).unwrap();
    let x = Tensor::new(&[0f32; 64 * 64], &[64, 64]).unwrap();
    let call = || function.run(&[x.view().unwrap().into()]).map(drop);

    installation.fail_next("NEXT_CAPTURE_STATUS", 901);
    for expected_replays in [0, 0, 1, 2] {
        call().unwrap();
        assert_eq!(engine.counters().graphs_replayed, expected_replays);
    }

    let other = engine.compile(function.program()).unwrap();
    installation.fail_next("NEXT_LAUNCH_STATUS", 226);
    assert!(other.run(&[x.view().unwrap().into()]).is_err());
    assert!(
        engine
            .take_warnings()
            .iter()
            .any(|warning| warning.kind == WarningKind::DeviceSetAside)
    );
}

#[test]
fn the_callers_memory_is_read_where_it_lies_if_it_is_aligned() {
    let installation = Installation::new(&["13.0"]);
    let engine = installation.engine("cuda").build().unwrap();
    let cuda = engine.cuda("cuda").unwrap();
    let whole = std::sync::Arc::new(Tensor::new(&[1.0f32, 2.0, 3.0], &[3]).unwrap());
    let address = cuda.read(&whole).unwrap();
    // SAFETY: each is part of `whole`, which is its owner, and the target has room.
    let (first, last) = unsafe {
        let borrow = |address| cuda.borrow(DType::F32, &[2], address, whole.clone()).unwrap();
        (borrow(address), borrow(address + 4))
    };
    assert_eq!(cuda.read(&first).unwrap(), address);
    assert!(cuda.read(&last).unwrap().is_multiple_of(256));
    assert_eq!(std::sync::Arc::strong_count(&whole), 2);

    let mut target = Tensor::zeros(DType::F32, &[2]).unwrap();
    // SAFETY: the target is as large, and is borrowed exclusively.
    cuda.write(&mut target, |address| unsafe {
        cuda.copy_to_address(&last, address)
    })
    .unwrap();
    assert_eq!(first.as_slice::<f32>().unwrap(), [1.0, 2.0]);
    assert_eq!(target.as_slice::<f32>().unwrap(), [2.0, 3.0]);
    drop(first);
    assert_eq!(std::sync::Arc::strong_count(&whole), 1);
}
