//! ONNX Runtime's execution providers, and how each is registered.

use ort::ep::{self, ArbitrarilyConfigurableExecutionProvider, ExecutionProvider as _};
use ort::memory::AllocationDevice;
use ort::session::builder::SessionBuilder;

use crate::contract::Precision;

/// One of ONNX Runtime's back ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExecutionProvider {
    Cpu,
    Cuda,
    TensorRt,
    OpenVino,
    CoreMl,
    DirectMl,
    Rocm,
    WebGpu,
}

impl ExecutionProvider {
    pub const ALL: [Self; 8] = [
        Self::Cpu,
        Self::Cuda,
        Self::TensorRt,
        Self::OpenVino,
        Self::CoreMl,
        Self::DirectMl,
        Self::Rocm,
        Self::WebGpu,
    ];

    /// As in plans and in `--device`.
    pub fn device_name(self) -> &'static str {
        match self {
            Self::Cpu => "ort:cpu",
            Self::Cuda => "ort:cuda",
            Self::TensorRt => "ort:tensorrt",
            Self::OpenVino => "ort:openvino",
            Self::CoreMl => "ort:coreml",
            Self::DirectMl => "ort:directml",
            Self::Rocm => "ort:rocm",
            Self::WebGpu => "ort:webgpu",
        }
    }

    /// What ONNX Runtime calls it, and whether the loaded library was built with it.
    pub(super) fn look_up(self) -> (&'static str, bool) {
        fn look_up<E: ep::ExecutionProvider>() -> (&'static str, bool) {
            (E::NAME, E::is_available().unwrap_or(false))
        }
        match self {
            Self::Cpu => look_up::<ep::CPU>(),
            Self::Cuda => look_up::<ep::CUDA>(),
            Self::TensorRt => look_up::<ep::TensorRT>(),
            Self::OpenVino => look_up::<ep::OpenVINO>(),
            Self::CoreMl => look_up::<ep::CoreML>(),
            Self::DirectMl => look_up::<ep::DirectML>(),
            Self::Rocm => look_up::<ep::ROCm>(),
            Self::WebGpu => look_up::<ep::WebGPU>(),
        }
    }

    /// Whether any build of ONNX Runtime for this operating system has it.
    pub fn exists_on_this_system(self) -> bool {
        match self {
            Self::Cpu | Self::WebGpu => true,
            Self::Cuda | Self::TensorRt | Self::OpenVino => cfg!(any(target_os = "linux", windows)),
            Self::CoreMl => cfg!(target_vendor = "apple"),
            Self::DirectMl => cfg!(windows),
            Self::Rocm => cfg!(target_os = "linux"),
        }
    }

    /// What to do to have it, in words for the user.
    pub fn how_to_get(self) -> String {
        let package = match self {
            Self::Cpu | Self::CoreMl => "PyPI's onnxruntime",
            Self::Cuda | Self::TensorRt => "PyPI's onnxruntime-gpu",
            Self::OpenVino => "PyPI's onnxruntime-openvino",
            Self::DirectMl => "PyPI's onnxruntime-directml",
            Self::Rocm => "AMD's onnxruntime-rocm",
            Self::WebGpu => "PyPI's onnxruntime-webgpu",
        };
        format!("install {package}, and name its `onnxruntime/capi` folder with --ort-library")
    }

    /// Whether `F64` and integers keep all their bits on it.
    pub(super) fn has_every_type(self) -> bool {
        self == Self::Cpu
    }

    /// TensorRT rounds to TF32 by default, and ONNX Runtime has no option to stop it.
    pub(super) fn precision(self) -> Precision {
        if self == Self::TensorRt {
            Precision::Tf32
        } else {
            Precision::F32
        }
    }

    /// The name of its allocator of host memory that the device reads directly.
    pub(super) fn pinned_memory(self) -> Option<AllocationDevice<'static>> {
        match self {
            Self::Cuda | Self::TensorRt => Some(AllocationDevice::CUDA_PINNED),
            Self::Rocm => Some(AllocationDevice::HIP_PINNED),
            _ => None,
        }
    }

    /// Registers it, asking for full `f32` wherever less is the default and it can be asked for.
    pub(super) fn register(self, builder: &mut SessionBuilder, threads: usize) -> ort::Result<()> {
        match self {
            Self::Cpu => Ok(()),
            Self::Cuda => ep::CUDA::default().with_tf32(false).register(builder),
            Self::TensorRt => ep::TensorRT::default().register(builder),
            Self::OpenVino => {
                let settings = format!(
                    r#"{{"CPU": {{"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": "{threads}"}}}}"#
                );
                let provider = ep::OpenVINO::default().with_device_type("CPU");
                provider
                    .with_arbitrary_config("load_config", settings)
                    .register(builder)
            }
            Self::CoreMl => ep::CoreML::default()
                .with_model_format(ep::coreml::ModelFormat::MLProgram)
                .with_compute_units(ep::coreml::ComputeUnits::CPUAndGPU)
                .register(builder),
            Self::DirectMl => ep::DirectML::default().register(builder),
            Self::Rocm => ep::ROCm::default().register(builder),
            Self::WebGpu => ep::WebGPU::default().register(builder),
        }
    }
}
