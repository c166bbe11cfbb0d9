//! Tensor maps, which describe a tensor to Hopper's tensor memory accelerator (see `tma.cu`).

use std::ptr::with_exposed_provenance_mut as pointer;

use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave, CUtensorMapL2promotion,
    CUtensorMapSwizzle,
};

use super::driver::Functions;

/// The 64-bit words of an encoded map.
pub const MAP_WORDS: usize = 16;

/// A tensor, and the panel that one copy takes from it. Axes are listed innermost first.
#[derive(Clone, Copy, Debug)]
pub struct TensorMap {
    /// 1 or 2.
    pub element_bytes: usize,
    /// The elements in a row of a panel.
    pub panel_columns: u32,
    pub panel_rows: u32,
    pub tensor: MappedTensor,
}

#[derive(Clone, Copy, Debug)]
pub enum MappedTensor {
    /// Columns, rows and matrices. The columns are consecutive, so they have no stride here.
    Matrices { sizes: [u64; 3], byte_strides: [u64; 2] },
    /// Channels, width, height and images, with a row of a panel for each window.
    Images {
        sizes: [u64; 4],
        byte_strides: [u64; 3],
        /// Where the first window's corner is, from the image's first element.
        first_corner: [i32; 2],
        /// Where the last window's corner is, from the image's last element.
        last_corner: [i32; 2],
        window_strides: [u32; 2],
    },
}

impl TensorMap {
    /// Writes the map of the tensor at an address, which is not read. Returns the driver's status.
    pub fn encode(&self, api: &Functions, address: usize, words: &mut [u64]) -> u32 {
        let mut map = CUtensorMap {
            opaque: [0; MAP_WORDS],
        };
        let data_type = match self.element_bytes {
            1 => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
            _ => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        };
        let interleave = CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
        let swizzle = CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B;
        let promotion = CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
        let zero_fill = CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
        let status = match self.tensor {
            // SAFETY: the map is live and aligned, and each list has the length that a rank of 3 asks for.
            MappedTensor::Matrices { sizes, byte_strides } => unsafe {
                (api.cuTensorMapEncodeTiled)(
                    &raw mut map,
                    data_type,
                    3,
                    pointer(address),
                    sizes.as_ptr(),
                    byte_strides.as_ptr(),
                    [self.panel_columns, self.panel_rows, 1].as_ptr(),
                    [1; 3].as_ptr(),
                    interleave,
                    swizzle,
                    promotion,
                    zero_fill,
                )
            },
            MappedTensor::Images {
                sizes,
                byte_strides,
                first_corner,
                last_corner,
                window_strides,
            } => {
                // SAFETY: the same, for a rank of 4.
                unsafe {
                    (api.cuTensorMapEncodeIm2col)(
                        &raw mut map,
                        data_type,
                        4,
                        pointer(address),
                        sizes.as_ptr(),
                        byte_strides.as_ptr(),
                        first_corner.as_ptr(),
                        last_corner.as_ptr(),
                        self.panel_columns,
                        self.panel_rows,
                        [1, window_strides[0], window_strides[1], 1].as_ptr(),
                        interleave,
                        swizzle,
                        promotion,
                        zero_fill,
                    )
                }
            }
        };
        words.copy_from_slice(&map.opaque);
        status
    }
}
