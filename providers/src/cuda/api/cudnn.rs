//! cuDNN's convolution.

use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::{Mutex, PoisonError};

use cudarc::cudnn::sys::{
    self, cudaStream_t, cudnnActivationDescriptor_t as Activation, cudnnActivationMode_t,
    cudnnConvolutionDescriptor_t as Window, cudnnConvolutionFwdAlgo_t as Algorithm, cudnnConvolutionMode_t,
    cudnnDataType_t, cudnnFilterDescriptor_t as Filter, cudnnHandle_t as Handle, cudnnMathType_t,
    cudnnNanPropagation_t, cudnnTensorDescriptor_t as Tensor, cudnnTensorFormat_t,
};
use cudarc::driver::sys::CUstream;
use placewise_program::graph::Layout;
use placewise_program::tensor::DType;
use smallvec::SmallVec;

use super::{Operands, Optional, Owned, Search};
use crate::contract::Fault;

super::functions! {
    cudnnCreate(*mut Handle);
    cudnnDestroy(Handle);
    cudnnSetStream(Handle, cudaStream_t);
    cudnnCreateTensorDescriptor(*mut Tensor);
    cudnnDestroyTensorDescriptor(Tensor);
    cudnnSetTensorNdDescriptorEx(Tensor, cudnnTensorFormat_t, cudnnDataType_t, c_int, *const c_int);
    cudnnCreateFilterDescriptor(*mut Filter);
    cudnnDestroyFilterDescriptor(Filter);
    cudnnSetFilterNdDescriptor(Filter, cudnnDataType_t, cudnnTensorFormat_t, c_int, *const c_int);
    cudnnCreateConvolutionDescriptor(*mut Window);
    cudnnDestroyConvolutionDescriptor(Window);
    cudnnSetConvolutionNdDescriptor(
        Window, c_int, *const c_int, *const c_int, *const c_int, cudnnConvolutionMode_t, cudnnDataType_t
    );
    cudnnSetConvolutionGroupCount(Window, c_int);
    cudnnSetConvolutionMathType(Window, cudnnMathType_t);
    cudnnGetConvolutionForwardWorkspaceSize(Handle, Tensor, Filter, Window, Tensor, Algorithm, *mut usize);
    cudnnCreateActivationDescriptor(*mut Activation);
    cudnnDestroyActivationDescriptor(Activation);
    cudnnSetActivationDescriptor(Activation, cudnnActivationMode_t, cudnnNanPropagation_t, f64);
    cudnnConvolutionBiasActivationForward(
        Handle, *const c_void, Tensor, *const c_void, Filter, *const c_void, Window, Algorithm, *mut c_void, usize,
        *const c_void, Tensor, *const c_void, Tensor, *const c_void, Activation, Tensor, *mut c_void
    );
    cudnnConvolutionForward(
        Handle, *const c_void, Tensor, *const c_void, Filter, *const c_void, Window, Algorithm, *mut c_void, usize,
        *const c_void, Tensor, *mut c_void
    );
}

pub type Sizes = SmallVec<[c_int; 5]>;

/// A convolution of dense tensors over two or three axes, padded alike at both ends, with sums in `f32`.
#[derive(Clone, Debug)]
pub struct Convolution {
    /// Of all the tensors.
    pub dtype: DType,
    /// The order in which all of them are stored. Their sizes are always listed with the channels first.
    pub layout: Layout,
    pub input: Sizes,
    pub weights: Sizes,
    pub result: Sizes,
    pub pads: Sizes,
    pub strides: Sizes,
    pub dilations: Sizes,
    pub groups: c_int,
    /// Only a convolution with a bias can have an addend.
    pub has_bias: bool,
    pub tf32: bool,
    pub workspace_bytes: usize,
}

pub struct Cudnn {
    api: Functions,
    pub version: u64,
    /// A handle serves one thread at a time.
    handle: Mutex<Owned<Handle>>,
}

pub struct PreparedConvolution {
    input: Owned<Tensor>,
    weights: Owned<Filter>,
    window: Owned<Window>,
    result: Owned<Tensor>,
    bias: Option<Bias>,
    algorithm: Algorithm,
    workspace_bytes: usize,
}

struct Bias {
    tensor: Owned<Tensor>,
    /// The identity.
    activation: Owned<Activation>,
}

fn check(status: u32) -> Result<(), Fault> {
    if status == 0 {
        Ok(())
    } else {
        Err(Fault::Failed(format!("cuDNN failed with status {status}")))
    }
}

impl Cudnn {
    /// The device's context must be current, here and in the other methods.
    pub fn load(search: &Search) -> Result<Self, Fault> {
        let unavailable = |cause: String| Optional::Cudnn.unavailable(search.cuda, &cause);
        let open = |stem| super::open(&search.folders, &[super::file_name(stem, 9)]).map_err(unavailable);
        let library = open("cudnn")?;
        let api = Functions::resolve(library).map_err(unavailable)?;
        // cuDNN loads its parts, and the cuBLASLt of its own CUDA, when it needs them. It aborts if it cannot.
        for part in [
            "cudnn_graph",
            "cudnn_ops",
            "cudnn_cnn",
            "cudnn_engines_precompiled",
            "cudnn_heuristic",
        ] {
            open(part)?;
        }
        // Windows finds these only if they are loaded already. Some builds do without them.
        for part in ["cudnn_adv", "cudnn_engines_runtime_compiled"]
            .into_iter()
            .filter(|_| cfg!(windows))
        {
            _ = open(part);
        }
        let read_version = |function| super::read_version(library, function).map_err(unavailable);
        let cuda = read_version("cudnnGetCudartVersion")? as u32 / 1000;
        if cuda > search.cuda {
            return Err(unavailable(format!("it is built for CUDA {cuda}")));
        }
        super::open(&search.folders, &[super::file_name("cublasLt", cuda)]).map_err(unavailable)?;
        // SAFETY: the functions are a pair.
        let handle = unsafe { Owned::new(api.cudnnDestroy, |handle| check((api.cudnnCreate)(handle))) };
        Ok(Self {
            api,
            version: read_version("cudnnGetVersion")?,
            handle: Mutex::new(handle.map_err(|fault| unavailable(fault.to_string()))?),
        })
    }

    pub fn prepare(&self, convolution: &Convolution) -> Result<PreparedConvolution, Fault> {
        let mut prepared = self
            .describe(convolution)
            .map_err(|fault| Fault::Prepare(fault.to_string()))?;
        // Winograd's and Fourier's transforms are left out: they lose digits, and spread infinities.
        for algorithm in [
            Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
            Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
        ] {
            // Only the first of them adds a bias.
            if convolution.has_bias && algorithm == Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM {
                break;
            }
            prepared.algorithm = algorithm;
            if self
                .workspace_bytes(&prepared)
                .is_ok_and(|bytes| bytes <= convolution.workspace_bytes)
            {
                return Ok(prepared);
            }
        }
        Err(Fault::Prepare(
            "cuDNN has no algorithm for this convolution".into(),
        ))
    }

    fn describe(&self, convolution: &Convolution) -> Result<PreparedConvolution, Fault> {
        let (api, rank) = (&self.api, convolution.input.len() as c_int);
        let data_type = match convolution.dtype {
            DType::F16 => cudnnDataType_t::CUDNN_DATA_HALF,
            DType::BF16 => cudnnDataType_t::CUDNN_DATA_BFLOAT16,
            _ => cudnnDataType_t::CUDNN_DATA_FLOAT,
        };
        let format = match convolution.layout {
            Layout::ChannelsFirst => cudnnTensorFormat_t::CUDNN_TENSOR_NCHW,
            Layout::ChannelsLast => cudnnTensorFormat_t::CUDNN_TENSOR_NHWC,
        };
        let math = if convolution.dtype.is_half() {
            cudnnMathType_t::CUDNN_TENSOR_OP_MATH
        } else if convolution.tf32 {
            cudnnMathType_t::CUDNN_DEFAULT_MATH
        } else {
            cudnnMathType_t::CUDNN_FMA_MATH
        };
        // SAFETY: each pair of functions makes and destroys one kind of object, and each list has its stated length.
        unsafe {
            let tensor = |sizes: &Sizes| {
                let create = |made| check((api.cudnnCreateTensorDescriptor)(made));
                let made = Owned::new(api.cudnnDestroyTensorDescriptor, create)?;
                check((api.cudnnSetTensorNdDescriptorEx)(
                    made.raw(),
                    format,
                    data_type,
                    rank,
                    sizes.as_ptr(),
                ))
                .map(|()| made)
            };
            let create = |made| check((api.cudnnCreateFilterDescriptor)(made));
            let (weights, sizes) = (
                Owned::new(api.cudnnDestroyFilterDescriptor, create)?,
                &convolution.weights,
            );
            check((api.cudnnSetFilterNdDescriptor)(
                weights.raw(),
                data_type,
                format,
                rank,
                sizes.as_ptr(),
            ))?;
            let create = |made| check((api.cudnnCreateConvolutionDescriptor)(made));
            let window = Owned::new(api.cudnnDestroyConvolutionDescriptor, create)?;
            check((api.cudnnSetConvolutionNdDescriptor)(
                window.raw(),
                rank - 2,
                convolution.pads.as_ptr(),
                convolution.strides.as_ptr(),
                convolution.dilations.as_ptr(),
                cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
                cudnnDataType_t::CUDNN_DATA_FLOAT,
            ))?;
            check((api.cudnnSetConvolutionGroupCount)(
                window.raw(),
                convolution.groups,
            ))?;
            check((api.cudnnSetConvolutionMathType)(window.raw(), math))?;
            let mut bias = None;
            if convolution.has_bias {
                let mut sizes = Sizes::from_elem(1, convolution.result.len());
                sizes[1] = convolution.result[1];
                let create = |made| check((api.cudnnCreateActivationDescriptor)(made));
                let activation = Owned::new(api.cudnnDestroyActivationDescriptor, create)?;
                check((api.cudnnSetActivationDescriptor)(
                    activation.raw(),
                    cudnnActivationMode_t::CUDNN_ACTIVATION_IDENTITY,
                    cudnnNanPropagation_t::CUDNN_NOT_PROPAGATE_NAN,
                    0.0,
                ))?;
                bias = Some(Bias {
                    tensor: tensor(&sizes)?,
                    activation,
                });
            }
            Ok(PreparedConvolution {
                bias,
                input: tensor(&convolution.input)?,
                weights,
                window,
                result: tensor(&convolution.result)?,
                algorithm: Algorithm::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
                workspace_bytes: convolution.workspace_bytes,
            })
        }
    }

    fn workspace_bytes(&self, prepared: &PreparedConvolution) -> Result<usize, Fault> {
        let (handle, mut bytes) = (self.handle.lock().unwrap_or_else(PoisonError::into_inner), 0);
        // SAFETY: the descriptors are live, and the pointer is to a live integer.
        check(unsafe {
            (self.api.cudnnGetConvolutionForwardWorkspaceSize)(
                handle.raw(),
                prepared.input.raw(),
                prepared.weights.raw(),
                prepared.window.raw(),
                prepared.result.raw(),
                prepared.algorithm,
                &raw mut bytes,
            )
        })?;
        Ok(bytes)
    }

    /// # Safety
    ///
    /// The addresses are of device memory that holds what the convolution describes, until the stream has run it.
    pub unsafe fn run(
        &self,
        prepared: &PreparedConvolution,
        at: Operands<usize>,
        stream: CUstream,
    ) -> Result<(), Fault> {
        let handle = self.handle.lock().unwrap_or_else(PoisonError::into_inner);
        let (one, zero) = (1f32, 0f32);
        // SAFETY: the caller's promise, and the descriptors are live.
        unsafe {
            check((self.api.cudnnSetStream)(handle.raw(), stream.cast()))?;
            if let (Some(bias), Some(bias_address)) = (&prepared.bias, at.bias) {
                let addend_scale = if at.addend.is_some() { one } else { zero };
                return check((self.api.cudnnConvolutionBiasActivationForward)(
                    handle.raw(),
                    (&raw const one).cast(),
                    prepared.input.raw(),
                    pointer(at.left),
                    prepared.weights.raw(),
                    pointer(at.right),
                    prepared.window.raw(),
                    prepared.algorithm,
                    pointer(at.workspace),
                    prepared.workspace_bytes,
                    (&raw const addend_scale).cast(),
                    prepared.result.raw(),
                    pointer(at.addend.unwrap_or(at.result)),
                    bias.tensor.raw(),
                    pointer(bias_address),
                    bias.activation.raw(),
                    prepared.result.raw(),
                    pointer(at.result),
                ));
            }
            check((self.api.cudnnConvolutionForward)(
                handle.raw(),
                (&raw const one).cast(),
                prepared.input.raw(),
                pointer(at.left),
                prepared.weights.raw(),
                pointer(at.right),
                prepared.window.raw(),
                prepared.algorithm,
                pointer(at.workspace),
                prepared.workspace_bytes,
                (&raw const zero).cast(),
                prepared.result.raw(),
                pointer(at.result),
            ))
        }
    }
}
