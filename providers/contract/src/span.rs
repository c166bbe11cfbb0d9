//! Ranges of memory, on the host or on a device.

/// Part of an allocation, or of the host's memory. It owns nothing.
///
/// Like a raw pointer, any span can be made in safe code, so every function that reads or writes through one is
/// `unsafe`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// An address where the memory has addresses, and otherwise the provider's own handle.
    pub base: usize,
    pub offset: usize,
    pub bytes: usize,
}

/// What one run of a region works on.
///
/// Inputs lie in the memory that the offer reads and outputs in the one that it writes, except that constants and
/// the scratch are always in the provider's own. Each span holds its whole value. Outputs and scratch overlap nothing.
/// A span in the host's memory may be aligned to no more than its element; the scratch, and spans in a device's own
/// memory, are aligned to [`Span::ALIGNMENT`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Buffers<'a> {
    /// One for each of the region's inputs.
    pub inputs: &'a [Span],
    /// One for each of the region's outputs. They may hold anything at first.
    pub outputs: &'a [Span],
    /// At least the offer's `scratch_bytes`.
    pub scratch: Span,
}

impl Span {
    pub const ALIGNMENT: usize = 256;

    /// Host memory that will only be read.
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            base: bytes.as_ptr().expose_provenance(),
            offset: 0,
            bytes: bytes.len(),
        }
    }

    /// Host memory that may be written.
    pub fn of_mut(bytes: &mut [u8]) -> Self {
        Self {
            base: bytes.as_mut_ptr().expose_provenance(),
            offset: 0,
            bytes: bytes.len(),
        }
    }

    #[must_use]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset + bytes <= self.bytes, "a part must lie inside its span");
        Self {
            base: self.base,
            offset: self.offset + offset,
            bytes,
        }
    }

    /// The first byte's address, where the memory has addresses.
    pub fn address(self) -> usize {
        self.base + self.offset
    }

    /// The first byte, for a span in the host's memory.
    pub fn pointer(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address())
    }

    /// # Safety
    ///
    /// The span is live host memory that nothing writes during `'a`.
    pub unsafe fn as_slice<'a>(self) -> &'a [u8] {
        if self.bytes == 0 {
            return &[];
        }
        // SAFETY: the caller's promise. Only an empty span can be null.
        unsafe { std::slice::from_raw_parts(self.pointer(), self.bytes) }
    }

    /// # Safety
    ///
    /// The span is live, writable host memory that nothing else touches during `'a`.
    pub unsafe fn as_mut_slice<'a>(self) -> &'a mut [u8] {
        if self.bytes == 0 {
            return &mut [];
        }
        // SAFETY: as for `as_slice`.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(), self.bytes) }
    }
}
