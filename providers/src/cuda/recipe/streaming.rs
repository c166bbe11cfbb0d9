//! Fused kernels that work on the host's memory: mapped when the values are small, and otherwise in chunks.

use placewise_program::region::{Access, Kernel, Op, Region};
use smallvec::SmallVec;

use super::fused::Division;
use super::{Buffer, Builder, Outcome, unsupported};
use crate::contract::Span;

/// The most that is mapped at once, beside any chunks.
pub const MAPPED_BYTES: usize = 512 << 10;

/// The size of a pinned buffer of the ring.
pub const CHUNK_BYTES: usize = 2 << 20;

/// How the host's values reach a fused kernel, whose first launch runs a range of its blocks for each chunk.
#[derive(Clone, Debug, Default)]
pub struct Streaming {
    /// Values that are mapped whole.
    pub whole: SmallVec<[Buffer; 4]>,
    pub streamed: SmallVec<[Streamed; 4]>,
    /// A chunk is a multiple of this many blocks, so that each starts aligned.
    pub granule: usize,
}

/// A value of which each block touches only its own, consecutive part.
#[derive(Clone, Copy, Debug)]
pub struct Streamed {
    pub buffer: Buffer,
    pub block_bytes: usize,
}

impl Streaming {
    /// The blocks in a chunk of about this many bytes; 0 if no chunk fits a buffer.
    pub fn chunk_blocks(&self, bytes: usize) -> usize {
        let granule_bytes = self.granule * self.streamed.iter().map(|value| value.block_bytes).sum::<usize>();
        let room = CHUNK_BYTES - self.streamed.len() * Span::ALIGNMENT;
        (bytes / granule_bytes).max(1).min(room / granule_bytes) * self.granule
    }
}

/// The elements of an access that each block takes, if blocks take them in order and share none.
fn block_len(kernel: &Kernel, division: &Division, access: &Access, len: usize) -> Option<usize> {
    let (rank, view) = (kernel.shape.len(), &access.view);
    if division.rows == 1 {
        let has_no_gaps = rank == 1 || kernel.shape[rank - 1].is_multiple_of(division.width);
        return (has_no_gaps && view.is_whole(len)).then_some(division.segment_packs * division.width);
    }
    if division.segments > 1 {
        return None;
    }
    let outer = view.permuted(&(0..rank - kernel.row_axes).collect::<SmallVec<[_; 4]>>());
    let has_one_for_each_row = outer.is_whole(len) && view.distinct_len() == len;
    let row_len = if view.is_whole(len) {
        Some(kernel.row_len())
    } else {
        has_one_for_each_row.then_some(1)
    };
    row_len.map(|row_len| row_len * division.rows_per_block())
}

impl Builder {
    pub(super) fn streaming(&mut self, region: &Region, kernel: &Kernel, in_chunks: bool) -> Outcome {
        let inputs = region.inputs.iter().zip((0..).map(Buffer::Input));
        let values = inputs.chain(region.outputs.iter().zip((0..).map(Buffer::Output)));
        let values = values.map(|(&id, buffer)| (&region.graph[id], buffer));
        let values = values.filter(|(value, _)| value.constant().is_none());
        let padded = |bytes: usize| bytes.next_multiple_of(Span::ALIGNMENT);
        if in_chunks
            != (values
                .clone()
                .map(|(value, _)| padded(value.bytes()))
                .sum::<usize>()
                > MAPPED_BYTES)
        {
            return unsupported("the values' size calls for the other way");
        }
        // Many short blocks keep the link full.
        let division = Division::new(kernel, 4);
        let (mut streaming, mut whole_bytes) = (
            Streaming {
                granule: 1,
                ..Streaming::default()
            },
            0,
        );
        let (mut uploaded, mut downloaded) = (0, 0);
        for (value, buffer) in values {
            *(if matches!(buffer, Buffer::Input(_)) {
                &mut uploaded
            } else {
                &mut downloaded
            }) += value.bytes();
            match self
                .streamed_len(kernel, &division, buffer, value.len())
                .filter(|_| in_chunks)
            {
                Some(len) => {
                    let block_bytes = len * value.dtype.size();
                    streaming.granule = streaming.granule.max(16 >> block_bytes.trailing_zeros().min(4));
                    streaming.streamed.push(Streamed { buffer, block_bytes });
                }
                None => {
                    whole_bytes += padded(value.bytes());
                    streaming.whole.push(buffer);
                }
            }
        }
        if whole_bytes > MAPPED_BYTES || in_chunks && streaming.chunk_blocks(CHUNK_BYTES) == 0 {
            return unsupported("its values cannot be taken in chunks");
        }
        self.divided(kernel, division)?;
        let work = &mut self.recipe.work[0];
        (work.uploaded_bytes, work.downloaded_bytes, work.synchronizes) =
            (uploaded as u64, downloaded as u64, true);
        // The first chunk's upload and the last one's download overlap nothing.
        work.launches = if in_chunks { 16 } else { 1 };
        self.recipe.streaming = Some(streaming);
        Ok(())
    }

    /// As [`block_len`], if all accesses to a buffer agree.
    fn streamed_len(
        &self,
        kernel: &Kernel,
        division: &Division,
        buffer: Buffer,
        len: usize,
    ) -> Option<usize> {
        let mut lens = kernel.code.instructions.iter().filter_map(|instruction| {
            let (Op::Load(at) | Op::Store(at) | Op::Gather { access: at, .. }) = instruction.op else {
                return None;
            };
            let (access, is_gather) = (
                &kernel.accesses[usize::from(at)],
                matches!(instruction.op, Op::Gather { .. }),
            );
            (self.place(access).buffer == buffer)
                .then(|| block_len(kernel, division, access, len).filter(|_| !is_gather))
        });
        let first = lens.next()?;
        first.filter(|_| lens.all(|other| other == first))
    }
}
