//! The trait through which another crate adds a device.

use placewise_placement::Cost;

use super::RegionView;

/// A device with a memory of its own. Pooling, residency, timing and fallback are done for it.
///
/// Each method has finished its work when it returns, and may be called from several threads at once. A buffer is
/// reused for values of any type that fit in it; a value lies dense and row-major from its start.
///
/// ```
/// use placewise::{Cost, DType, Engine, Kernel, Program, Provider, ProviderError, RegionView, TensorView};
///
/// /// A device that negates floats, and does nothing else.
/// struct Negator;
///
/// impl Provider for Negator {
///     type Buffer = Vec<u8>;
///
///     fn name(&self) -> &str {
///         "negator"
///     }
///
///     fn offer(&self, region: &RegionView) -> Result<Cost, String> {
///         let [node] = region.nodes().collect::<Vec<_>>()[..] else { return Err("it fuses nothing".into()) };
///         let is_plain = node.operands().all(|operand| operand.positions().eq(0..operand.value().byte_len() / 4));
///         if node.operation() == "neg" && node.result().dtype() == DType::F32 && is_plain {
///             Ok(Cost::execution(node.result().byte_len() as u64))
///         } else {
///             Err("it only negates f32".into())
///         }
///     }
///
///     fn prepare(&self, region: &RegionView) -> Result<Kernel<Vec<u8>>, ProviderError> {
///         let bytes: usize = region.outputs().map(|output| output.byte_len()).sum();
///         Ok(Box::new(move |inputs, outputs| {
///             for (from, to) in inputs[0][..bytes].as_chunks().0.iter().zip(outputs[0].as_chunks_mut().0) {
///                 *to = (-f32::from_ne_bytes(*from)).to_ne_bytes();
///             }
///             Ok(())
///         }))
///     }
///
///     fn allocate(&self, bytes: usize) -> Result<Vec<u8>, ProviderError> {
///         Ok(vec![0; bytes])
///     }
///
///     fn upload(&self, from: &[u8], to: &mut Vec<u8>) -> Result<(), ProviderError> {
///         Ok(to[..from.len()].copy_from_slice(from))
///     }
///
///     fn download(&self, from: &Vec<u8>, to: &mut [u8]) -> Result<(), ProviderError> {
///         Ok(to.copy_from_slice(&from[..to.len()]))
///     }
/// }
///
/// let mut builder = Program::builder();
/// let x = builder.input("x", DType::F32, &["n".into()])?;
/// let negated = builder.neg(x)?;
/// builder.output("negated", negated)?;
/// let engine = Engine::builder().provider(Negator).devices("negator").build()?;
/// let outputs = engine.compile(&builder.finish()?)?.run(&[TensorView::new(&[1.0f32, -2.0], &[2])?.into()])?;
/// assert_eq!(outputs[0].as_slice::<f32>()?, [-1.0, 2.0]);
/// assert_eq!(outputs.devices()[0].name, "negator:0");
/// # Ok::<(), placewise::Error>(())
/// ```
pub trait Provider: Send + Sync + 'static {
    /// An allocation in the device's memory, which is freed when it is dropped.
    type Buffer: Send + Sync + 'static;

    /// 1 to 32 of `a-z`, `0-9`, `_` and `-`. The device is `NAME:0`.
    fn name(&self) -> &str;

    /// What one run of a region would cost, without copies between memories, or why the device cannot run it. It
    /// should be quick, and give the same answer for the same region. Only the cost's total counts, and
    /// timed calls correct it.
    fn offer(&self, region: &RegionView) -> Result<Cost, String>;

    /// The code for a region that it offered to run. If this fails, the region goes elsewhere.
    fn prepare(&self, region: &RegionView) -> Result<Kernel<Self::Buffer>, ProviderError>;

    /// A buffer of at least this many bytes, which may hold anything.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer, ProviderError>;

    /// Copies bytes to the start of a buffer.
    fn upload(&self, from: &[u8], to: &mut Self::Buffer) -> Result<(), ProviderError>;

    /// Fills `to` from the start of a buffer.
    fn download(&self, from: &Self::Buffer, to: &mut [u8]) -> Result<(), ProviderError>;

    /// What a copy between the host and the device costs. Timed calls correct it.
    fn link(&self) -> Link {
        Link::new(5_000, 10_000_000_000)
    }

    /// Makes the device ready. It is called once, before anything but `name`, `offer` and `link`, and only when the
    /// device is wanted. Returns a description of the hardware, or why there is none.
    fn start(&self) -> Result<String, String> {
        Ok(self.name().to_owned())
    }
}

/// Runs one region, given a buffer for each of its [inputs](RegionView::inputs) and
/// [outputs](RegionView::outputs). It writes all of every output, and a `bool` as 0 or 1.
pub type Kernel<B> = Box<dyn Fn(&[&B], &mut [&mut B]) -> Result<(), ProviderError> + Send + Sync>;

/// The cost of a copy between the host and a [`Provider`]'s device, in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// The fixed part.
    pub latency_ns: u64,
    /// The bandwidth.
    pub bytes_per_second: u64,
}

impl Link {
    /// A link with this fixed cost and this bandwidth.
    pub fn new(latency_ns: u64, bytes_per_second: u64) -> Self {
        Self {
            latency_ns,
            bytes_per_second,
        }
    }
}

/// A [`Provider`]'s failure, sorted by what the engine does about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProviderError {
    /// The engine frees what it can and tries again, then goes elsewhere.
    #[error("out of memory")]
    OutOfMemory,
    /// The call is finished elsewhere. A device that keeps failing is set aside.
    #[error("{0}")]
    Failed(String),
    /// The device and everything in its memory are gone, and it is not used again.
    #[error("the device is lost: {0}")]
    Lost(String),
    /// A kernel was given bad data, such as an index out of range. The call fails, and the device is not blamed.
    #[error("{0}")]
    Operands(super::OperandError),
}
