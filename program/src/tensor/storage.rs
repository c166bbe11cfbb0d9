//! Dense, row-major host tensors that are shared and never change.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use half::{bf16, f16};
use prost::bytes::Bytes;

use super::{DType, Element, Scalar, Shape, element_count};
use crate::ProgramError;

/// Names a tensor's contents for the life of the process, so that packed and uploaded copies can be found again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId(pub u64);

/// A weight, a folded constant or a result of the reference evaluator. Clones share the elements.
#[derive(Clone)]
pub struct Tensor(Arc<Contents>);

/// A tensor that is not kept alive.
#[derive(Clone, Debug)]
pub struct WeakTensor(Weak<Contents>);

struct Contents {
    id: TensorId,
    dtype: DType,
    shape: Shape,
    bytes: usize,
    storage: Storage,
}

enum Storage {
    /// Words, so that every element type is aligned.
    Owned(Vec<u64>),
    /// Part of a file, aligned as words are.
    Mapped(Bytes),
}

impl Tensor {
    /// An `F32` tensor in a half type, or `None` if that type cannot hold every element.
    pub(crate) fn exactly_as(&self, half: DType) -> Result<Option<Self>, ProgramError> {
        let mut is_exact = true;
        let halves = Self::build(half, self.shape(), |bytes| {
            let singles: &[f32] = bytemuck::cast_slice(self.bytes());
            for (bits, &single) in bytemuck::cast_slice_mut(bytes).iter_mut().zip(singles) {
                let rounded;
                (*bits, rounded) = match half {
                    DType::F16 => (f16::from_f32(single).to_bits(), f16::from_f32(single).to_f32()),
                    _ => (bf16::from_f32(single).to_bits(), bf16::from_f32(single).to_f32()),
                };
                is_exact &= rounded == single;
            }
            Ok::<_, ProgramError>(())
        })?;
        Ok(is_exact.then_some(halves))
    }

    /// Allocates zeros and lets `fill` write the elements. Fails, rather than aborts, without the memory.
    pub fn build<E: From<ProgramError>>(
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let too_large = || ProgramError::TooLarge {
            dtype,
            shape: shape.to_vec(),
        };
        let bytes = element_count(shape)
            .and_then(|count| count.checked_mul(dtype.size()))
            .ok_or_else(too_large)?;
        let mut words = bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(8)).map_err(|()| too_large())?;
        fill(&mut bytemuck::cast_slice_mut(&mut words)[..bytes])?;
        Ok(Self::from_words(dtype, shape, bytes, words))
    }

    /// Copies `elements`, whose count must be that of `shape`.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Self {
        assert_eq!(
            element_count(shape),
            Some(elements.len()),
            "the elements do not fill the shape"
        );
        let bytes = size_of_val(elements);
        let mut words = vec![0u64; bytes.div_ceil(8)];
        bytemuck::cast_slice_mut::<u64, u8>(&mut words)[..bytes]
            .copy_from_slice(bytemuck::cast_slice(elements));
        Self::from_words(T::DTYPE, shape, bytes, words)
    }

    /// A tensor with no axes.
    pub fn from_scalar(value: Scalar) -> Self {
        let mut words = vec![0u64];
        value.write(bytemuck::cast_slice_mut(&mut words), 0);
        Self::from_words(value.dtype(), &[], value.dtype().size(), words)
    }

    /// `mapped` holds exactly the elements, and any bytes are valid for their type. `None` if it is not aligned.
    pub(crate) fn from_mapped(dtype: DType, shape: &[usize], mapped: Bytes) -> Option<Self> {
        let is_aligned = mapped.as_ptr().cast::<u64>().is_aligned();
        is_aligned.then(|| Self::new(dtype, shape, mapped.len(), Storage::Mapped(mapped)))
    }

    fn from_words(dtype: DType, shape: &[usize], bytes: usize, words: Vec<u64>) -> Self {
        Self::new(dtype, shape, bytes, Storage::Owned(words))
    }

    fn new(dtype: DType, shape: &[usize], bytes: usize, storage: Storage) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = TensorId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Self(Arc::new(Contents {
            id,
            dtype,
            shape: shape.into(),
            bytes,
            storage,
        }))
    }

    pub fn id(&self) -> TensorId {
        self.0.id
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn len(&self) -> usize {
        self.0.bytes / self.0.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.0.bytes == 0
    }

    /// The elements' bytes, aligned to 8.
    pub fn bytes(&self) -> &[u8] {
        match &self.0.storage {
            Storage::Owned(words) => &bytemuck::cast_slice(words)[..self.0.bytes],
            Storage::Mapped(bytes) => bytes,
        }
    }

    /// The elements, if they have the type `T`.
    pub fn elements<T: Element>(&self) -> Option<&[T]> {
        (T::DTYPE == self.dtype()).then(|| bytemuck::checked::try_cast_slice(self.bytes()).ok())?
    }

    /// The element at a row-major position.
    pub fn get(&self, index: usize) -> Scalar {
        Scalar::read(self.dtype(), self.bytes(), index)
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn downgrade(&self) -> WeakTensor {
        WeakTensor(Arc::downgrade(&self.0))
    }
}

impl WeakTensor {
    pub fn upgrade(&self) -> Option<Tensor> {
        self.0.upgrade().map(Tensor)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        write!(formatter, "{}{:?} ", self.dtype(), self.shape())?;
        let mut list = formatter.debug_list();
        list.entries(self.scalars().take(SHOWN));
        if self.len() > SHOWN {
            list.finish_non_exhaustive()
        } else {
            list.finish()
        }
    }
}
