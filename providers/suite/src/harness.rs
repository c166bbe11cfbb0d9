//! Runs one offer on one device, with no runtime in between.

use placewise_contract::{Allocation, Buffers, Device, Executable, Fault, MemorySpace, Offer, Queue, Span};
use placewise_program::region::Region;
use placewise_program::tensor::Tensor;

/// As a float it is huge, and as a bool it is neither true nor false.
pub const POISON: u8 = 0x7b;

/// How the prepared work is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Directly,
    Replayed,
}

/// A provider's own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Host,
    Device,
    /// A device's, in which a value starts at the start of its allocation.
    WholeBuffers,
}

impl Memory {
    fn or_host(self, space: MemorySpace) -> Self {
        if space == MemorySpace::Host {
            Self::Host
        } else {
            self
        }
    }
}

/// A value's bytes between two margins of poison, in the host's memory and perhaps in a device's.
struct Buffer {
    host: Vec<u64>,
    margin: usize,
    bytes: usize,
    on_device: Option<Box<dyn Allocation>>,
}

impl Buffer {
    fn new(
        device: &dyn Device,
        memory: Memory,
        contents: Option<&[u8]>,
        bytes: usize,
    ) -> Result<Self, Fault> {
        let margin = match memory {
            // In the host's memory nothing more than the element's alignment is promised.
            Memory::Host => Span::ALIGNMENT + 8,
            Memory::Device => Span::ALIGNMENT,
            Memory::WholeBuffers => 0,
        };
        let mut host = vec![u64::from_ne_bytes([POISON; 8]); (margin + bytes + Span::ALIGNMENT).div_ceil(8)];
        if let Some(contents) = contents {
            bytemuck::cast_slice_mut(&mut host)[margin..][..bytes].copy_from_slice(contents);
        }
        let on_device = (memory != Memory::Host)
            .then(|| device.allocate(size_of_val(&host[..])))
            .transpose()?;
        Ok(Self {
            host,
            margin,
            bytes,
            on_device,
        })
    }

    fn host_span(&mut self) -> Span {
        Span::of_mut(bytemuck::cast_slice_mut(&mut self.host))
    }

    fn span(&mut self) -> Span {
        let whole = self.on_device.as_ref().map(|allocation| allocation.span());
        whole
            .unwrap_or_else(|| self.host_span())
            .part(self.margin, self.bytes)
    }

    fn contents(&self) -> Vec<u8> {
        let (before, rest) = bytemuck::cast_slice::<_, u8>(&self.host).split_at(self.margin);
        let (contents, after) = rest.split_at(self.bytes);
        assert!(
            before.iter().chain(after).all(|&byte| byte == POISON),
            "memory beside a buffer was written"
        );
        contents.to_vec()
    }
}

/// The bytes of each output.
pub fn run_offer(
    device: &dyn Device,
    own: Memory,
    region: &Region,
    offer: &Offer,
    inputs: &[Tensor],
    start: Start,
) -> Result<Vec<Vec<u8>>, Fault> {
    let executable = device.prepare(region.into(), offer)?;
    let mut buffers = Vec::new();
    for (tensor, &value) in inputs.iter().zip(&region.inputs) {
        let memory = if region.graph[value].constant().is_some() {
            own
        } else {
            own.or_host(offer.reads)
        };
        buffers.push(Buffer::new(
            device,
            memory,
            Some(tensor.bytes()),
            tensor.bytes().len(),
        )?);
    }
    for &value in &region.outputs {
        buffers.push(Buffer::new(
            device,
            own.or_host(offer.writes),
            offer.is_in_place.then(|| inputs[0].bytes()),
            region.graph[value].bytes(),
        )?);
    }
    let scratch = device.allocate(offer.scratch_bytes.max(1))?;
    let spans: Vec<_> = buffers.iter_mut().map(Buffer::span).collect();
    let (input_spans, outputs) = spans.split_at(inputs.len());
    let mut queue = device.queue()?;
    let given = Buffers {
        inputs: input_spans,
        outputs,
        scratch: scratch.span(),
    };
    // SAFETY: the buffers are as the offer asks, and outlive the wait below.
    let queued = unsafe { queue_all(&mut *queue, &*executable, &mut buffers, given, start) };
    let waited = queue.wait();
    queue.end_call();
    queued.and(waited)?;
    for (buffer, tensor) in buffers.iter().zip(inputs) {
        assert!(buffer.contents() == tensor.bytes(), "an input was written");
    }
    Ok(buffers[inputs.len()..].iter().map(Buffer::contents).collect())
}

/// Returns the recording, if there is one, to be kept until the wait.
unsafe fn queue_all(
    queue: &mut dyn Queue,
    executable: &dyn Executable,
    buffers: &mut [Buffer],
    given: Buffers<'_>,
    start: Start,
) -> Result<Option<Box<dyn Executable>>, Fault> {
    let spans = |buffer: &mut Buffer| Some((buffer.on_device.as_ref()?.span(), buffer.host_span()));
    let mirrored: Vec<_> = buffers.iter_mut().filter_map(spans).collect();
    // SAFETY: the caller's promise. Each pair of spans is one buffer's two copies.
    unsafe {
        let recording =
            (start == Start::Replayed).then(|| queue.capture(&mut |queue| executable.run(queue, given)));
        let recording = recording.transpose()?;
        mirrored
            .iter()
            .try_for_each(|&(on_device, on_host)| queue.upload(on_host, on_device))?;
        queue.wait()?;
        recording.as_deref().unwrap_or(executable).run(queue, given)?;
        mirrored
            .iter()
            .try_for_each(|&(on_device, on_host)| queue.download(on_device, on_host))?;
        Ok(recording)
    }
}
