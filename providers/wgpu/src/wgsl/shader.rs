//! Builds one compute shader. Every size, stride and literal goes into its uniform, so its text serves all shapes.

use std::fmt::Write;

use placewise_contract::{DType, Slot, Unsupported, View, Work};

use crate::prior;

/// The threads of a workgroup: the most that WebGPU promises.
pub const THREADS: usize = 256;
/// Workgroups are numbered along rows of this many, since one axis of a dispatch holds only 65,535.
pub const GROUPS_PER_ROW: u32 = 1 << 15;
/// The threads that keep an ordinary GPU busy. A dispatch of fewer is priced as this many.
pub const FULL_OCCUPANCY: usize = 1 << 15;
/// Mesa's software driver silently ends a thread's loops after 65,535 iterations in all, and a watchdog resets a real
/// GPU whose threads run long.
const MAX_ITERATIONS: usize = 60_000;

/// Appends a formatted line to a shader. The arguments may themselves use the shader.
macro_rules! emit {
    ($shader:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $shader.line(&line)
    }};
}
pub(super) use emit;

/// A buffer that a shader can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    Input(u32),
    Output(u32),
    Scratch {
        offset: usize,
        bytes: usize,
    },
    /// The queue's record of an index out of range.
    Faults,
}

/// The type of array that a shader sees a buffer as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ArrayOf {
    Words,
    Vec2Words,
    Vec4Words,
    /// For words that several threads write.
    AtomicWords,
    F16,
    Vec4F16,
}

impl ArrayOf {
    fn element(self) -> &'static str {
        match self {
            Self::Words => "u32",
            Self::Vec2Words => "vec2<u32>",
            Self::Vec4Words => "vec4<u32>",
            Self::AtomicWords => "atomic<u32>",
            Self::F16 => "f16",
            Self::Vec4F16 => "vec4<f16>",
        }
    }
}

/// One dispatch.
#[derive(Debug)]
pub struct Launch {
    /// WGSL that lacks only the library's functions. It is the key of the pipeline cache.
    pub code: String,
    /// Bindings 1 and up.
    pub bindings: Vec<Binding>,
    /// The contents of binding 0.
    pub parameters: Vec<u32>,
    pub groups: u32,
    pub work: Work,
    pub uses_f64: bool,
    pub uses_f16: bool,
}

pub(super) struct Shader {
    text: String,
    bindings: Vec<(Binding, ArrayOf)>,
    parameters: Vec<u32>,
    /// Where [`Slot::Accumulator`] is.
    accumulator: Binding,
    /// Whether it may use WGSL's `f16`.
    has_f16: bool,
    names: usize,
    groups: usize,
    is_too_large: bool,
    /// The simple operations in the text so far.
    pub operations: usize,
    /// The most loop iterations that the library's functions make, for one run through the text so far.
    pub inner_iterations: usize,
}

impl Shader {
    pub fn new(accumulator: Binding, has_f16: bool) -> Self {
        Self {
            text: String::new(),
            bindings: Vec::new(),
            parameters: Vec::new(),
            accumulator,
            has_f16,
            names: 0,
            groups: 0,
            is_too_large: false,
            operations: 0,
            inner_iterations: 0,
        }
    }

    pub fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    /// Names the value of an expression.
    pub fn define(&mut self, expression: &str) -> String {
        self.names += 1;
        let name = format!("t{}", self.names);
        emit!(self, "let {name} = {expression};");
        name
    }

    /// Opens the entry point, which [`Shader::finish`] closes. It defines `group` and `thread`.
    pub fn begin(&mut self, groups: usize) {
        self.groups = groups;
        emit!(self, "@compute @workgroup_size({THREADS})");
        self.line(
            "fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {",
        );
        emit!(self, "let group = id.y * {GROUPS_PER_ROW}u + id.x;");
        emit!(self, "if group >= {} {{ return; }}", self.number(groups));
    }

    /// Opens an entry point with one thread for each `element`.
    pub fn begin_elements(&mut self, elements: usize) {
        self.begin(elements.div_ceil(THREADS));
        emit!(self, "let element = group * {THREADS}u + thread;");
        emit!(self, "if element >= {} {{ return; }}", self.number(elements));
    }

    /// Passes a `u32` in the uniform buffer, and returns the expression that reads it.
    pub fn word(&mut self, word: u32) -> String {
        self.parameters.push(word);
        format!("p.v{}", self.parameters.len() - 1)
    }

    pub fn number(&mut self, number: usize) -> String {
        self.counts_to(number);
        self.word(number as u32)
    }

    /// Records a count that the shader's 32-bit integers must hold. A larger one makes [`Shader::finish`] decline.
    pub fn counts_to(&mut self, count: usize) {
        self.is_too_large |= i32::try_from(count).is_err();
    }

    /// Positions wrap, so a negative stride is a large one.
    pub fn stride(&mut self, stride: isize) -> String {
        self.word(stride as u32)
    }

    /// The coordinates of a row-major index into a shape.
    pub fn coordinates(&mut self, index: &str, shape: &[usize]) -> Vec<String> {
        let (mut coordinates, mut rest) = (vec![String::new(); shape.len()], index.to_owned());
        for axis in (1..shape.len()).rev() {
            let size = self.number(shape[axis]);
            let outer = self.define(&format!("{rest} / {size}"));
            coordinates[axis] = self.define(&format!("{rest} - {outer} * {size}"));
            rest = outer;
            self.operations += 16;
        }
        if let Some(first) = coordinates.first_mut() {
            *first = rest;
        }
        coordinates
    }

    /// The position in a view of the given coordinates, with 0 along any further axes.
    pub fn position(&mut self, view: &View, coordinates: &[String]) -> String {
        let mut sum = self.number(view.offset);
        for (coordinate, &stride) in coordinates.iter().zip(&view.strides) {
            sum = format!("{sum} + {coordinate} * {}", self.stride(stride));
        }
        self.operations += coordinates.len();
        self.define(&sum)
    }

    /// Whether elements of this type are loaded and stored as `f16`, and held in between as `f32`.
    pub fn is_native_f16(&self, dtype: DType) -> bool {
        self.has_f16 && dtype == DType::F16
    }

    /// The name of the array that one of the region's buffers is bound as.
    pub fn bind_slot(&mut self, slot: Slot, array: ArrayOf) -> String {
        let binding = match slot {
            Slot::Input(position) => Binding::Input(position),
            Slot::Output(position) => Binding::Output(position),
            Slot::Accumulator => self.accumulator,
        };
        self.bind(binding, array)
    }

    /// The name of the array that a buffer is bound as.
    pub fn bind(&mut self, binding: Binding, array: ArrayOf) -> String {
        let known = self.bindings.iter().position(|&bound| bound == (binding, array));
        let position = known.unwrap_or_else(|| {
            self.bindings.push((binding, array));
            self.bindings.len() - 1
        });
        binding_name(binding, position)
    }

    /// The work of every thread running through the text `repeats` times.
    pub fn work(&self, repeats: usize, bytes: usize) -> Work {
        let threads = (self.groups * THREADS).max(FULL_OCCUPANCY);
        Work::new(
            prior::KERNEL,
            threads as f64 * (self.operations * repeats) as f64,
            bytes as u64,
        )
    }

    /// `iterations` bounds how often one thread runs any part of the text.
    pub fn finish(self, iterations: usize, work: Work) -> Result<Launch, Unsupported> {
        if self.is_too_large {
            return Err(Unsupported(
                "WGSL counts elements in 32 bits, and this region has too many".into(),
            ));
        }
        if iterations * (1 + self.inner_iterations) > MAX_ITERATIONS {
            return Err(Unsupported(
                "one thread would loop for longer than some drivers allow".into(),
            ));
        }
        let uses_f64 = self.text.contains("f64");
        let is_f16 = |&(_, array): &(Binding, ArrayOf)| matches!(array, ArrayOf::F16 | ArrayOf::Vec4F16);
        let uses_f16 = self.bindings.iter().any(is_f16);
        let mut code = String::new();
        if uses_f64 {
            code.push_str("enable wgpu_f64;\n");
        }
        if uses_f16 {
            code.push_str("enable f16;\n");
        }
        code.push_str("struct Parameters { zero: u32,");
        for position in 0..self.parameters.len() {
            _ = write!(code, " v{position}: u32,");
        }
        code.push_str(" }\n@group(0) @binding(0) var<uniform> p: Parameters;\n");
        for (position, &(binding, array)) in self.bindings.iter().enumerate() {
            let access = if binding.is_written() {
                "read_write"
            } else {
                "read"
            };
            let element = array.element();
            let name = binding_name(binding, position);
            let index = position + 1;
            _ = writeln!(
                code,
                "@group(0) @binding({index}) var<storage, {access}> {name}: array<{element}>;"
            );
        }
        code.extend([&self.text, "}\n"]);
        Ok(Launch {
            uses_f64,
            uses_f16,
            code,
            bindings: self.bindings.iter().map(|&(binding, _)| binding).collect(),
            parameters: [0].into_iter().chain(self.parameters).collect(),
            groups: self.groups as u32,
            work,
        })
    }
}

impl Binding {
    /// All parts of the scratch count as written, since a dispatch cannot have one buffer both ways.
    pub fn is_written(self) -> bool {
        !matches!(self, Self::Input(_))
    }
}

fn binding_name(binding: Binding, position: usize) -> String {
    if binding == Binding::Faults {
        "faults".into()
    } else {
        format!("b{position}")
    }
}
