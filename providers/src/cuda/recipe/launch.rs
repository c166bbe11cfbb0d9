//! One launch of a generated kernel: its source, and its arguments in the order that the template declares them.

use std::ops::Range;

use placewise_cost_model::Work;
use placewise_program::graph::{IndexedAxis, SourceId};
use placewise_program::tensor::{DType, View};
use smallvec::SmallVec;

use super::{Buffer, Builder, Outcome, Place, Step, unsupported};
use crate::cuda::api::tensor_map::{MAP_WORDS, TensorMap};
use crate::cuda::source::{Define, Source, Template};

/// CUDA passes 4 KB of arguments.
pub const MOST_WORDS: usize = 512;

/// Sizes and positions below this leave room for a 32-bit index to run a little past them.
const NARROW_REACH: usize = 1 << 30;

#[derive(Clone, Debug)]
pub struct Launch {
    pub source: Source,
    pub blocks: usize,
    pub shared_bytes: usize,
    pub words: Vec<u64>,
    /// The words that are offsets, each with the buffer whose address is added to it.
    pub pointers: SmallVec<[(u16, Buffer); 8]>,
    /// What the first words describe on a GPU that has the TMA, each with its tensor's first element.
    pub tensor_maps: Vec<(TensorMap, Place)>,
    /// The largest size or position that the kernel works with.
    reach: usize,
}

impl Launch {
    pub(super) fn new(template: Template, blocks: usize) -> Self {
        Self {
            source: Source {
                template,
                defines: Vec::with_capacity(20),
                generated: None,
            },
            blocks,
            shared_bytes: 0,
            words: Vec::with_capacity(64),
            pointers: SmallVec::new(),
            tensor_maps: Vec::new(),
            reach: 0,
        }
    }

    pub fn text(&self) -> String {
        self.source.text(self.words.len())
    }

    pub(super) fn define(&mut self, name: &'static str, number: impl Into<usize>) -> &mut Self {
        self.source.defines.push((name, Define::Number(number.into())));
        self
    }

    pub(super) fn define_as(&mut self, name: &'static str, value: Define) -> &mut Self {
        self.source.defines.push((name, value));
        self
    }

    pub(super) fn define_type(&mut self, name: &'static str, dtype: DType) -> &mut Self {
        self.define_as(name, Define::Type(dtype))
    }

    /// Notes a number that the kernel will work out.
    pub(super) fn reaches(&mut self, reach: usize) -> &mut Self {
        self.reach = self.reach.max(reach);
        self
    }

    /// Notes how far a view's positions lie from its first.
    pub(super) fn spans(&mut self, view: &View) -> &mut Self {
        self.reaches(
            view.axes()
                .map(|(size, stride)| (size - 1) * stride.unsigned_abs())
                .sum(),
        )
    }

    pub(super) fn word(&mut self, word: u64) -> &mut Self {
        self.words.push(word);
        self
    }

    pub(super) fn flag(&mut self, flag: bool) -> &mut Self {
        self.word(flag.into())
    }

    pub(super) fn size(&mut self, size: usize) -> &mut Self {
        self.reaches(size).word(size as u64)
    }

    pub(super) fn stride(&mut self, stride: isize) -> &mut Self {
        self.word(stride as u64)
    }

    pub(super) fn divisor(&mut self, size: usize) -> &mut Self {
        let (multiplier, shift) = reciprocal(size.min(NARROW_REACH) as u32);
        self.size(size)
            .word(u64::from(multiplier) | u64::from(shift) << 32)
    }

    pub(super) fn pointer(&mut self, place: impl Into<Place>) -> &mut Self {
        let place = place.into();
        self.pointers.push((self.words.len() as u16, place.buffer));
        self.word(place.offset as u64)
    }

    /// Tensor maps come before all other arguments.
    pub(super) fn tensor_map(&mut self, map: TensorMap, place: Place) {
        self.tensor_maps.push((map, place));
        self.words.extend([0; MAP_WORDS]);
    }

    /// Some axes of views of one shape, after as many axes of size 1 as make up `rank`.
    pub(super) fn axes<'a>(
        &mut self,
        views: impl Iterator<Item = &'a View> + Clone,
        axes: Range<usize>,
        rank: usize,
    ) -> &mut Self {
        for _ in axes.len()..rank {
            self.divisor(1).words.extend(views.clone().map(|_| 0));
        }
        for axis in axes {
            self.divisor(views.clone().next().map_or(1, |view| view.shape[axis]));
            self.words
                .extend(views.clone().map(|view| view.strides[axis] as u64));
        }
        self
    }

    pub(super) fn indexed(&mut self, axis: IndexedAxis, source: SourceId) -> &mut Self {
        self.reaches(axis.extent.saturating_mul(axis.stride.unsigned_abs()));
        self.size(axis.extent).stride(axis.stride).word(source.0.into())
    }

    pub(super) fn status(&mut self) -> &mut Self {
        self.pointer(Buffer::Claim).pointer(Buffer::Record)
    }
}

impl Builder {
    pub(super) fn launch(&mut self, mut launch: Launch, work: Work) -> Outcome {
        if !launch.tensor_maps.is_empty() {
            // The arguments are padded to a tensor map's alignment.
            launch.words.resize(launch.words.len().next_multiple_of(8), 0);
        }
        if launch.words.len() > MOST_WORDS {
            return unsupported("it has too many axes and operands for one CUDA kernel");
        }
        if i32::try_from(launch.blocks).is_err() {
            return unsupported("it has too many elements for one CUDA kernel");
        }
        launch.define_type(
            "Index",
            if launch.reach < NARROW_REACH {
                DType::I32
            } else {
                DType::I64
            },
        );
        self.push(Step::Launch(launch), work);
        Ok(())
    }
}

/// For `n` below 2³¹, `n / size` is `((n × multiplier >> 32) + n) >> shift`.
fn reciprocal(size: u32) -> (u32, u32) {
    let power = size.next_power_of_two();
    (
        ((u64::from(power - size) << 32) / u64::from(size) + 1) as u32,
        power.trailing_zeros(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_by_the_reciprocal_divides() {
        for size in (1..300).chain([4095, 4096, 4097, 1_000_003, (1 << 30) - 1, 1 << 30]) {
            let (multiplier, shift) = reciprocal(size);
            let last_multiple = i32::MAX as u32 / size * size;
            for n in [
                0,
                1,
                size - 1,
                size,
                size + 1,
                last_multiple - 1,
                last_multiple,
                i32::MAX as u32,
            ] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / size, "{n} / {size}");
            }
        }
    }
}
