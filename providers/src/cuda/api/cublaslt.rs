//! cuBLASLt's matmuls, with their bias and addend.

use std::ffi::{c_int, c_void};
use std::ptr::{null, with_exposed_provenance_mut as pointer};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t as Attribute;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t as Preference;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t as LayoutAttribute;
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t, cublasLtEpilogue_t, cublasLtHandle_t as Handle, cublasLtMatmulAlgo_t,
    cublasLtMatmulDesc_t as Description, cublasLtMatmulHeuristicResult_t, cublasLtMatmulPreference_t,
    cublasLtMatrixLayout_t as Layout, cublasLtReductionScheme_t, cudaDataType, cudaStream_t,
};
use cudarc::driver::sys::CUstream;
use placewise_program::region::MatMulSizes;
use placewise_program::tensor::DType;
use rustc_hash::FxHashMap;

use super::{Operands, Optional, Owned, Search};
use crate::contract::Fault;

super::functions! {
    cublasLtCreate(*mut Handle);
    cublasLtDestroy(Handle);
    cublasLtMatmulDescCreate(*mut Description, cublasComputeType_t, cudaDataType);
    cublasLtMatmulDescDestroy(Description);
    cublasLtMatmulDescSetAttribute(Description, Attribute, *const c_void, usize);
    cublasLtMatrixLayoutCreate(*mut Layout, cudaDataType, u64, u64, i64);
    cublasLtMatrixLayoutDestroy(Layout);
    cublasLtMatrixLayoutSetAttribute(Layout, LayoutAttribute, *const c_void, usize);
    cublasLtMatmulPreferenceCreate(*mut cublasLtMatmulPreference_t);
    cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t);
    cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t, Preference, *const c_void, usize);
    cublasLtMatmulAlgoGetHeuristic(
        Handle, Description, Layout, Layout, Layout, Layout, cublasLtMatmulPreference_t, c_int,
        *mut cublasLtMatmulHeuristicResult_t, *mut c_int
    );
    cublasLtMatmul(
        Handle, Description, *const c_void, *const c_void, Layout, *const c_void, Layout, *const c_void,
        *const c_void, Layout, *mut c_void, Layout, *const cublasLtMatmulAlgo_t, *mut c_void, usize, cudaStream_t
    );
}

/// The matmuls whose descriptors are kept for the next region of the same sizes.
const MOST_KEPT: usize = 1024;

/// A batch of matrices, with one axis of stride 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub is_column_major: bool,
    /// The stride of the other axis.
    pub pitch: usize,
    pub batch_stride: usize,
    /// In bytes, of the first element.
    pub alignment: u32,
}

/// `result = left × right + bias + addend`, where the result and the addend are dense and row-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    pub sizes: MatMulSizes,
    pub operand_type: DType,
    /// Also that of the bias and the addend. The sums are `f32` for half types, and `i32` for bytes.
    pub result_type: DType,
    /// Whether `f32` operands may be rounded to TF32.
    pub tf32: bool,
    pub left: Matrix,
    pub right: Matrix,
    pub has_bias: bool,
    pub workspace_bytes: usize,
    /// Which of the library's suggestions to take, from 0. If it has fewer, its last is taken.
    pub suggestion: usize,
}

pub struct CublasLt {
    api: Functions,
    pub version: u64,
    prepared: Mutex<FxHashMap<Gemm, Arc<PreparedGemm>>>,
    handle: Owned<Handle>,
}

/// The library is column-major, so it is asked for the transpose: `rightᵀ × leftᵀ`.
pub struct PreparedGemm {
    gemm: Gemm,
    /// Each run writes its bias's address here.
    description: Mutex<Owned<Description>>,
    /// Of the right operand, the left one and the result.
    layouts: [Owned<Layout>; 3],
    algorithm: cublasLtMatmulAlgo_t,
}

fn check(status: u32) -> Result<(), Fault> {
    if status == 0 {
        Ok(())
    } else {
        Err(Fault::Failed(format!("cuBLASLt failed with status {status}")))
    }
}

/// # Safety
///
/// The object is live, and `V` is the attribute's type.
unsafe fn set<O, A, V>(
    setter: unsafe extern "C" fn(*mut O, A, *const c_void, usize) -> u32,
    object: &Owned<*mut O>,
    attribute: A,
    value: V,
) -> Result<(), Fault> {
    // SAFETY: the caller's promise.
    check(unsafe { setter(object.raw(), attribute, (&raw const value).cast(), size_of::<V>()) })
}

fn data_type(dtype: DType) -> cudaDataType {
    match dtype {
        DType::F64 => cudaDataType::CUDA_R_64F,
        DType::F16 => cudaDataType::CUDA_R_16F,
        DType::BF16 => cudaDataType::CUDA_R_16BF,
        DType::I8 => cudaDataType::CUDA_R_8I,
        DType::I32 => cudaDataType::CUDA_R_32I,
        _ => cudaDataType::CUDA_R_32F,
    }
}

impl Gemm {
    fn sum_type(&self) -> DType {
        if self.result_type.is_half() {
            DType::F32
        } else {
            self.result_type
        }
    }
}

impl CublasLt {
    /// The device's context must be current, here and in the other methods.
    pub fn load(search: &Search) -> Result<Self, Fault> {
        let unavailable = |cause: String| Optional::CublasLt.unavailable(search.cuda, &cause);
        let names = search.versions(|cuda| super::file_name("cublasLt", cuda));
        let library = super::open(&search.folders, &names).map_err(unavailable)?;
        let api = Functions::resolve(library).map_err(unavailable)?;
        let version = super::read_version(library, "cublasLtGetVersion").map_err(unavailable)?;
        // SAFETY: the functions are a pair.
        let handle = unsafe { Owned::new(api.cublasLtDestroy, |handle| check((api.cublasLtCreate)(handle))) };
        let handle = handle.map_err(|fault| unavailable(fault.to_string()))?;
        Ok(Self {
            api,
            version,
            prepared: Mutex::default(),
            handle,
        })
    }

    pub fn prepare(&self, gemm: &Gemm) -> Result<Arc<PreparedGemm>, Fault> {
        let mut kept = self.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(prepared) = kept.get(gemm) {
            return Ok(prepared.clone());
        }
        let prepared = Arc::new(
            self.describe(gemm)
                .map_err(|fault| Fault::Prepare(fault.to_string()))?,
        );
        if kept.len() == MOST_KEPT {
            kept.clear();
        }
        kept.insert(*gemm, prepared.clone());
        Ok(prepared)
    }

    fn describe(&self, gemm: &Gemm) -> Result<PreparedGemm, Fault> {
        let (api, MatMulSizes { m, k, n, .. }) = (&self.api, gemm.sizes);
        let compute = match gemm.sum_type() {
            DType::F64 => cublasComputeType_t::CUBLAS_COMPUTE_64F,
            DType::I32 => cublasComputeType_t::CUBLAS_COMPUTE_32I,
            _ if gemm.tf32 => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        // SAFETY: the functions are a pair, and each value has its attribute's type.
        let description = unsafe {
            let create = |made| {
                check((api.cublasLtMatmulDescCreate)(
                    made,
                    compute,
                    data_type(gemm.sum_type()),
                ))
            };
            let (made, setter) = (
                Owned::new(api.cublasLtMatmulDescDestroy, create)?,
                api.cublasLtMatmulDescSetAttribute,
            );
            set(
                setter,
                &made,
                Attribute::CUBLASLT_MATMUL_DESC_TRANSA,
                i32::from(gemm.right.is_column_major),
            )?;
            set(
                setter,
                &made,
                Attribute::CUBLASLT_MATMUL_DESC_TRANSB,
                i32::from(gemm.left.is_column_major),
            )?;
            if gemm.has_bias {
                let bias = cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS;
                set(setter, &made, Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, bias)?;
            }
            made
        };
        let result = Matrix {
            is_column_major: false,
            pitch: n,
            batch_stride: m * n,
            alignment: 256,
        };
        let layouts = [
            self.layout(gemm, gemm.operand_type, gemm.right, k, n)?,
            self.layout(gemm, gemm.operand_type, gemm.left, m, k)?,
            self.layout(gemm, gemm.result_type, result, m, n)?,
        ];
        let algorithm = self.choose(gemm, &description, &layouts)?;
        Ok(PreparedGemm {
            gemm: *gemm,
            description: Mutex::new(description),
            layouts,
            algorithm,
        })
    }

    fn layout(
        &self,
        gemm: &Gemm,
        dtype: DType,
        matrix: Matrix,
        rows: usize,
        columns: usize,
    ) -> Result<Owned<Layout>, Fault> {
        let (api, data_type) = (&self.api, data_type(dtype));
        let (inner, outer) = if matrix.is_column_major {
            (rows, columns)
        } else {
            (columns, rows)
        };
        let (inner, outer, pitch) = (inner as u64, outer as u64, matrix.pitch as i64);
        // SAFETY: the functions are a pair, and each value has its attribute's type.
        unsafe {
            let create = |made| {
                check((api.cublasLtMatrixLayoutCreate)(
                    made, data_type, inner, outer, pitch,
                ))
            };
            let (made, setter) = (
                Owned::new(api.cublasLtMatrixLayoutDestroy, create)?,
                api.cublasLtMatrixLayoutSetAttribute,
            );
            let (count, stride) = (gemm.sizes.batch as i32, matrix.batch_stride as i64);
            set(
                setter,
                &made,
                LayoutAttribute::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                count,
            )?;
            set(
                setter,
                &made,
                LayoutAttribute::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                stride,
            )?;
            Ok(made)
        }
    }

    /// The library suggests algorithms in a fixed order, so one offer gives the same bits in every process.
    fn choose(
        &self,
        gemm: &Gemm,
        description: &Owned<Description>,
        layouts: &[Owned<Layout>; 3],
    ) -> Result<cublasLtMatmulAlgo_t, Fault> {
        let (api, [right, left, result]) = (&self.api, layouts.each_ref().map(Owned::raw));
        let in_workspace = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        // SAFETY: the objects are live, each value has its attribute's type, and zeros are a valid result.
        unsafe {
            let create = |made| check((api.cublasLtMatmulPreferenceCreate)(made));
            let preference = Owned::new(api.cublasLtMatmulPreferenceDestroy, create)?;
            let setter = api.cublasLtMatmulPreferenceSetAttribute;
            set(
                setter,
                &preference,
                Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                gemm.workspace_bytes,
            )?;
            set(
                setter,
                &preference,
                Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                in_workspace,
            )?;
            set(
                setter,
                &preference,
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                gemm.right.alignment,
            )?;
            set(
                setter,
                &preference,
                Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                gemm.left.alignment,
            )?;
            let mut suggestions =
                vec![std::mem::zeroed::<cublasLtMatmulHeuristicResult_t>(); gemm.suggestion + 1];
            let mut found = 0;
            check((api.cublasLtMatmulAlgoGetHeuristic)(
                self.handle.raw(),
                description.raw(),
                right,
                left,
                result,
                result,
                preference.raw(),
                suggestions.len() as c_int,
                suggestions.as_mut_ptr(),
                &raw mut found,
            ))?;
            suggestions.truncate(found as usize);
            suggestions
                .last()
                .map(|suggestion| suggestion.algo)
                .ok_or_else(|| Fault::Failed("cuBLASLt has no algorithm".into()))
        }
    }

    /// # Safety
    ///
    /// The addresses are of device memory that holds what the matmul describes, until the stream has run it.
    pub unsafe fn run(
        &self,
        prepared: &PreparedGemm,
        at: Operands<usize>,
        stream: CUstream,
    ) -> Result<(), Fault> {
        let scale = |one: bool| -> *const c_void {
            static SINGLES: [f32; 2] = [0.0, 1.0];
            static DOUBLES: [f64; 2] = [0.0, 1.0];
            static INTEGERS: [i32; 2] = [0, 1];
            match prepared.gemm.sum_type() {
                DType::I32 => (&raw const INTEGERS[usize::from(one)]).cast(),
                DType::F64 => (&raw const DOUBLES[usize::from(one)]).cast(),
                _ => (&raw const SINGLES[usize::from(one)]).cast(),
            }
        };
        let description = prepared
            .description
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let [right, left, result] = prepared.layouts.each_ref().map(Owned::raw);
        let bias = at
            .bias
            .map_or(null(), |bias| pointer::<c_void>(bias).cast_const());
        // SAFETY: the caller's promise, and the descriptors are live.
        unsafe {
            let setter = self.api.cublasLtMatmulDescSetAttribute;
            set(
                setter,
                &description,
                Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                bias,
            )?;
            check((self.api.cublasLtMatmul)(
                self.handle.raw(),
                description.raw(),
                scale(true),
                pointer(at.right),
                right,
                pointer(at.left),
                left,
                scale(at.addend.is_some()),
                pointer(at.addend.unwrap_or(at.result)),
                result,
                pointer(at.result),
                result,
                &raw const prepared.algorithm,
                pointer(at.workspace),
                prepared.gemm.workspace_bytes,
                stream.cast(),
            ))
        }
    }
}
