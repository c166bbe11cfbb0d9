//! A context as a device, with its queue and its executables.

use std::sync::Arc;

use placewise_contract::{
    Allocation, Buffers, Device, DeviceInfo, Executable, Fault, Offer, Queue, Region, SetupKey, Span,
};
use web_sys::{WebGl2RenderingContext as Gl, WebGlProgram};

use crate::Pause;
use crate::context::Context;
use crate::glsl::{Draw, Place, Recipe};
use crate::texture::{Texture, extent};

pub(crate) struct WebglDevice {
    info: DeviceInfo,
    context: Arc<Context>,
}

struct WebglQueue(Arc<Context>);

struct Draws {
    context: Arc<Context>,
    draws: Vec<(Draw, WebGlProgram)>,
    /// Scratch is one texture, and a draw cannot both read and write it, so these are the executable's own.
    temporaries: Vec<Box<dyn Allocation>>,
}

// SAFETY: the crate is built only for wasm with one thread.
unsafe impl Send for Draws {}
// SAFETY: as above.
unsafe impl Sync for Draws {}

impl WebglDevice {
    pub fn new(pause: Pause) -> Result<Self, Fault> {
        let context = Arc::new(Context::new(pause)?);
        let mut info = DeviceInfo::new("webgl:0", context.renderer());
        info.driver = "WebGL 2".into();
        info.is_software = ["SwiftShader", "llvmpipe", "Basic Render"]
            .iter()
            .any(|name| info.hardware.contains(name));
        Ok(Self { info, context })
    }

    pub fn is_lost(&self) -> bool {
        self.context.gl.is_context_lost()
    }
}

// SAFETY: its allocations, queues and executables are of one context, and do what its offers state.
unsafe impl Device for WebglDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn has_done(&self, setup: SetupKey) -> bool {
        self.context.has_compiled(setup)
    }

    fn prepare(&self, region: &Region, _offer: &Offer) -> Result<Box<dyn Executable>, Fault> {
        let recipe = Recipe::new(region).map_err(|why| Fault::Prepare(why.to_string()))?;
        let mut draws = Vec::new();
        for draw in recipe.draws {
            let program = self.context.program(&draw.source, draw.reads.len())?;
            draws.push((draw, program));
        }
        let temporaries = recipe
            .temporaries
            .iter()
            .map(|elements| self.allocate(4 * elements));
        Ok(Box::new(Draws {
            context: self.context.clone(),
            draws,
            temporaries: temporaries.collect::<Result<_, _>>()?,
        }))
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Allocation>, Fault> {
        Ok(Texture::new(&self.context, bytes)?)
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(WebglQueue(self.context.clone())))
    }
}

// SAFETY: each copy writes its target and nothing else, and is done with the host's memory when it returns.
unsafe impl Queue for WebglQueue {
    unsafe fn upload(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe { Texture::of(to).write(to.offset, from.as_slice()) }
    }

    unsafe fn download(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe {
            let bytes = Texture::of(from).read(from.offset + from.bytes)?;
            to.pointer().copy_from(bytes[from.offset..].as_ptr(), to.bytes);
        }
        Ok(())
    }

    unsafe fn copy(&mut self, from: Span, to: Span) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        let (source, target) = unsafe { (Texture::of(from), Texture::of(to)) };
        target.write(to.offset, &source.read(from.offset + from.bytes)?[from.offset..])
    }

    fn wait(&mut self) -> Result<(), Fault> {
        self.0.finish()
    }
}

// SAFETY: each output is the target of one draw, which writes all of it. What a draw writes past its end, within the last
// row of its texture, belongs to no other value.
unsafe impl Executable for Draws {
    unsafe fn run(&self, _queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let gl = &self.context.gl;
        let texture = |place: Place| {
            let span = match place {
                Place::Input(position) => buffers.inputs[position],
                Place::Output(position) => buffers.outputs[position],
                Place::Temporary(position) => self.temporaries[position].span(),
            };
            // SAFETY: the caller's promise, and the temporaries live as long as this.
            unsafe { Texture::of(span) }
        };
        for (draw, program) in &self.draws {
            gl.use_program(Some(program));
            for (unit, &place) in draw.reads.iter().enumerate() {
                texture(place).bind(unit);
            }
            texture(draw.target).attach();
            let (width, height) = extent(4 * draw.elements);
            gl.viewport(0, 0, width, height);
            gl.draw_arrays(Gl::TRIANGLES, 0, 3);
        }
        Ok(())
    }
}
