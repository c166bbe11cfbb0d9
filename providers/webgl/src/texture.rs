//! Bytes in a texture: sixteen in each texel, in rows of [`WIDTH`] texels.
//!
//! Texels are unsigned integers, which every WebGL 2 can draw to, and which keep the bits of any float.

use std::sync::Arc;

use js_sys::Uint32Array;
use js_sys::wasm_bindgen::JsValue;
use placewise_contract::{Allocation, Fault, Span};
use web_sys::{WebGl2RenderingContext as Gl, WebGlTexture};

use crate::context::{Context, lost};

/// Every WebGL 2 has textures this wide.
pub(crate) const WIDTH: usize = 2048;
const TEXEL_BYTES: usize = 16;

pub(crate) struct Texture {
    context: Arc<Context>,
    raw: WebGlTexture,
    bytes: usize,
}

// SAFETY: the crate is built only for wasm with one thread.
unsafe impl Send for Texture {}
// SAFETY: as above.
unsafe impl Sync for Texture {}

/// The width and the height that hold this many bytes.
pub(crate) fn extent(bytes: usize) -> (i32, i32) {
    let texels = bytes.div_ceil(TEXEL_BYTES);
    (texels.min(WIDTH) as i32, texels.div_ceil(WIDTH) as i32)
}

fn failed(error: JsValue) -> Fault {
    Fault::Failed(format!("{error:?}"))
}

impl Texture {
    /// It is boxed, since its address is the base of its spans.
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Box<Self>, Fault> {
        let (gl, (width, height)) = (&context.gl, extent(bytes));
        let largest = gl
            .get_parameter(Gl::MAX_TEXTURE_SIZE)
            .map_err(failed)?
            .as_f64()
            .ok_or_else(lost)?;
        if f64::from(height) > largest {
            return Err(Fault::OutOfMemory { bytes });
        }
        let texture = Self {
            context: context.clone(),
            raw: gl.create_texture().ok_or_else(lost)?,
            bytes,
        };
        texture.bind(0);
        gl.tex_storage_2d(Gl::TEXTURE_2D, 1, Gl::RGBA32UI, width, height);
        for filter in [Gl::TEXTURE_MIN_FILTER, Gl::TEXTURE_MAG_FILTER] {
            gl.tex_parameteri(Gl::TEXTURE_2D, filter, Gl::NEAREST as i32);
        }
        context.check(bytes).map(|()| Box::new(texture))
    }

    /// # Safety
    ///
    /// The span is part of a texture that lives for `'a`.
    pub unsafe fn of<'a>(span: Span) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*std::ptr::with_exposed_provenance(span.base) }
    }

    pub fn bind(&self, unit: usize) {
        self.context.gl.active_texture(Gl::TEXTURE0 + unit as u32);
        self.context.gl.bind_texture(Gl::TEXTURE_2D, Some(&self.raw));
    }

    /// Makes it what is drawn to and read from.
    pub fn attach(&self) {
        let gl = &self.context.gl;
        gl.framebuffer_texture_2d(
            Gl::FRAMEBUFFER,
            Gl::COLOR_ATTACHMENT0,
            Gl::TEXTURE_2D,
            Some(&self.raw),
            0,
        );
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        if offset > 0 || !bytes.len().is_multiple_of(4) {
            let mut whole = self.read((offset + bytes.len()).next_multiple_of(4))?;
            whole[offset..][..bytes.len()].copy_from_slice(bytes);
            return self.write(0, &whole);
        }
        let words: Vec<u32> = bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_ne_bytes)
            .collect();
        let (texels, last_words) = words.split_at(words.len() / 4 * 4);
        let (rows, last_row) = texels.split_at(texels.len() / (4 * WIDTH) * (4 * WIDTH));
        let (gl, x, y) = (
            &self.context.gl,
            (last_row.len() / 4) as i32,
            (rows.len() / (4 * WIDTH)) as i32,
        );
        self.bind(0);
        for (words, top, width, height) in [(rows, 0, WIDTH as i32, y), (last_row, y, x, 1)] {
            if !words.is_empty() {
                let (format, pixels) = (Gl::RGBA_INTEGER, Uint32Array::from(words));
                gl.tex_sub_image_2d_with_i32_and_i32_and_u32_and_type_and_opt_array_buffer_view(
                    Gl::TEXTURE_2D,
                    0,
                    0,
                    top,
                    width,
                    height,
                    format,
                    Gl::UNSIGNED_INT,
                    Some(&pixels),
                )
                .map_err(failed)?;
            }
        }
        if !last_words.is_empty() {
            self.write_part_of_texel(x, y, last_words);
        }
        Ok(())
    }

    /// An upload writes whole texels, but a clear can leave some channels as they are.
    fn write_part_of_texel(&self, x: i32, y: i32, words: &[u32]) {
        let (gl, mut texel) = (&self.context.gl, [0; 4]);
        texel[..words.len()].copy_from_slice(words);
        self.attach();
        gl.enable(Gl::SCISSOR_TEST);
        gl.scissor(x, y, 1, 1);
        gl.color_mask(true, words.len() > 1, words.len() > 2, false);
        gl.clear_bufferuiv_with_u32_sequence(Gl::COLOR, 0, &Uint32Array::from(&texel[..]));
        gl.color_mask(true, true, true, true);
        gl.disable(Gl::SCISSOR_TEST);
    }

    /// Its first `len` bytes. They go through a buffer, so that the wait for them need not block.
    pub fn read(&self, len: usize) -> Result<Vec<u8>, Fault> {
        let (gl, (width, height)) = (&self.context.gl, extent(len));
        let buffer = gl.create_buffer().ok_or_else(lost)?;
        gl.bind_buffer(Gl::PIXEL_PACK_BUFFER, Some(&buffer));
        gl.buffer_data_with_i32(
            Gl::PIXEL_PACK_BUFFER,
            width * height * TEXEL_BYTES as i32,
            Gl::STREAM_READ,
        );
        self.attach();
        let queued = gl.read_pixels_with_i32(0, 0, width, height, Gl::RGBA_INTEGER, Gl::UNSIGNED_INT, 0);
        let outcome = queued
            .map_err(failed)
            .and_then(|()| self.context.finish())
            .and_then(|()| {
                let bytes = js_sys::Uint8Array::new_with_length(len as u32);
                gl.get_buffer_sub_data_with_i32_and_array_buffer_view(Gl::PIXEL_PACK_BUFFER, 0, &bytes);
                if gl.is_context_lost() {
                    Err(lost())
                } else {
                    Ok(bytes.to_vec())
                }
            });
        gl.delete_buffer(Some(&buffer));
        outcome
    }
}

// SAFETY: the base is the address of this texture, which is boxed, and is freed only on drop.
unsafe impl Allocation for Texture {
    fn span(&self) -> Span {
        Span {
            base: std::ptr::from_ref(self).expose_provenance(),
            offset: 0,
            bytes: self.bytes,
        }
    }
}

impl Drop for Texture {
    fn drop(&mut self) {
        self.context.gl.delete_texture(Some(&self.raw));
    }
}
