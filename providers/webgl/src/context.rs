//! The WebGL context, its compiled programs, and waiting for it.

use std::cell::RefCell;
use std::collections::HashMap;

use js_sys::wasm_bindgen::JsCast;
use placewise_contract::{Fault, SetupKey};
use web_sys::{OffscreenCanvas, WebGl2RenderingContext as Gl, WebGlProgram};

use crate::Pause;

/// One triangle that covers the viewport.
const VERTEX_SHADER: &str = "#version 300 es
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }";
const UNMASKED_RENDERER: u32 = 0x9246;

pub(crate) struct Context {
    pub gl: Gl,
    pause: Pause,
    /// By their fragment shaders.
    programs: RefCell<HashMap<String, WebGlProgram>>,
}

// SAFETY: the crate is built only for wasm with one thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(pause: Pause) -> Result<Self, Fault> {
        let context = OffscreenCanvas::new(1, 1).and_then(|canvas| canvas.get_context("webgl2"));
        let gl: Gl = context
            .ok()
            .flatten()
            .map(JsCast::unchecked_into)
            .ok_or_else(|| Fault::Unavailable {
                setup: None,
                cause: "this browser gives no WebGL 2 context for an OffscreenCanvas".into(),
                remedy: "turn on its hardware acceleration".into(),
            })?;
        gl.bind_framebuffer(Gl::FRAMEBUFFER, gl.create_framebuffer().as_ref());
        Ok(Self {
            gl,
            pause,
            programs: RefCell::default(),
        })
    }

    pub fn renderer(&self) -> String {
        let is_unmasked = self
            .gl
            .get_extension("WEBGL_debug_renderer_info")
            .is_ok_and(|found| found.is_some());
        let name = self.gl.get_parameter(if is_unmasked {
            UNMASKED_RENDERER
        } else {
            Gl::RENDERER
        });
        name.ok().and_then(|name| name.as_string()).unwrap_or_default()
    }

    pub fn has_compiled(&self, key: SetupKey) -> bool {
        self.programs
            .borrow()
            .keys()
            .any(|source| SetupKey::of(source) == key)
    }

    /// The program of a fragment shader, whose samplers `t0`, `t1` and so on read the units of those numbers.
    pub fn program(&self, source: &str, samplers: usize) -> Result<WebGlProgram, Fault> {
        if let Some(program) = self.programs.borrow().get(source) {
            return Ok(program.clone());
        }
        let gl = &self.gl;
        let program = gl.create_program().ok_or_else(lost)?;
        let mut shaders = Vec::new();
        for (kind, text) in [(Gl::VERTEX_SHADER, VERTEX_SHADER), (Gl::FRAGMENT_SHADER, source)] {
            let shader = gl.create_shader(kind).ok_or_else(lost)?;
            gl.shader_source(&shader, text);
            gl.compile_shader(&shader);
            gl.attach_shader(&program, &shader);
            shaders.push(shader);
        }
        gl.link_program(&program);
        if gl.get_program_parameter(&program, Gl::LINK_STATUS).is_falsy() {
            self.check(0)?;
            let logs = shaders.iter().map(|shader| gl.get_shader_info_log(shader));
            return Err(Fault::Prepare(
                logs.chain([gl.get_program_info_log(&program)])
                    .flatten()
                    .collect(),
            ));
        }
        gl.use_program(Some(&program));
        for unit in 0..samplers {
            gl.uniform1i(
                gl.get_uniform_location(&program, &format!("t{unit}")).as_ref(),
                unit as i32,
            );
        }
        self.programs.borrow_mut().insert(source.into(), program.clone());
        Ok(program)
    }

    /// Waits for the commands so far. Where the event loop cannot run meanwhile, it blocks.
    pub fn finish(&self) -> Result<(), Fault> {
        let gl = &self.gl;
        let fence = gl
            .fence_sync(Gl::SYNC_GPU_COMMANDS_COMPLETE, 0)
            .ok_or_else(lost)?;
        gl.flush();
        for pauses in 0.. {
            if !(self.pause)(pauses) || gl.client_wait_sync_with_u32(&fence, 0, 0) != Gl::TIMEOUT_EXPIRED {
                break;
            }
        }
        gl.delete_sync(Some(&fence));
        self.check(0)
    }

    /// Reports the first error since the last check, in commands that took about `bytes` of memory.
    pub fn check(&self, bytes: usize) -> Result<(), Fault> {
        match self.gl.get_error() {
            _ if self.gl.is_context_lost() => Err(lost()),
            Gl::NO_ERROR => Ok(()),
            Gl::OUT_OF_MEMORY => Err(Fault::OutOfMemory { bytes }),
            code => Err(Fault::Failed(format!("WebGL reported error {code:#x}"))),
        }
    }
}

pub(crate) fn lost() -> Fault {
    Fault::Lost("the browser has closed its WebGL context".into())
}
