//! Builds one compute shader. Every size, stride and literal goes into its uniform, so its text serves all shapes.

use std::fmt::Write;

use placewise_cost_model::Work;
use placewise_program::region::{Access, Slot};
use placewise_program::tensor::{DType, View};

use super::values;
use crate::contract::Unsupported;
use crate::wgpu::prior;

/// The threads of a workgroup: the most that WebGPU promises.
pub const THREADS: usize = 256;
/// Workgroups are numbered along rows of this many, since one axis of a dispatch holds only 65,535.
pub const GROUPS_IN_A_ROW: u32 = 1 << 15;
/// The threads that keep an ordinary GPU busy. Fewer take as long as this many.
pub const BUSY_THREADS: usize = 1 << 15;
/// Mesa's software driver silently ends a thread's loops after 65,535 trips in all, and a watchdog resets a real
/// GPU whose threads run long.
const MOST_TRIPS: usize = 60_000;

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
pub enum Place {
    Input(u32),
    Output(u32),
    Scratch {
        offset: usize,
        bytes: usize,
    },
    /// The queue's record of an index out of range.
    Faults,
}

/// Where each [`Slot`] of a region is.
#[derive(Clone, Debug)]
pub(super) struct Slots {
    pub inputs: Vec<Place>,
    pub outputs: Vec<Place>,
    pub accumulator: Place,
}

/// How a shader sees a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Words,
    Quads,
    /// For words that several threads write.
    Atomic,
}

/// One dispatch.
#[derive(Debug)]
pub struct Launch {
    /// WGSL that lacks only the library's functions. Pipelines are kept under it.
    pub code: String,
    /// Bindings 1 and up.
    pub places: Vec<Place>,
    /// The contents of binding 0.
    pub parameters: Vec<u32>,
    pub groups: u32,
    pub work: Work,
    pub uses_f64: bool,
}

pub(super) struct Shader {
    text: String,
    bindings: Vec<(Place, Layout)>,
    parameters: Vec<u32>,
    slots: Slots,
    names: usize,
    groups: usize,
    is_too_large: bool,
    /// The simple operations in the text so far.
    pub weight: usize,
    /// The most loop trips that the library's functions make, for one run through the text so far.
    pub inner_trips: usize,
}

impl Shader {
    pub fn new(slots: Slots) -> Self {
        Self {
            text: String::new(),
            bindings: Vec::new(),
            parameters: Vec::new(),
            slots,
            names: 0,
            groups: 0,
            is_too_large: false,
            weight: 0,
            inner_trips: 0,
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
        emit!(self, "let group = id.y * {GROUPS_IN_A_ROW}u + id.x;");
        emit!(self, "if group >= {} {{ return; }}", self.number(groups));
    }

    /// Opens an entry point with one thread for each `element`.
    pub fn begin_elements(&mut self, elements: usize) {
        self.begin(elements.div_ceil(THREADS));
        emit!(self, "let element = group * {THREADS}u + thread;");
        emit!(self, "if element >= {} {{ return; }}", self.number(elements));
    }

    /// A `u32` that the compiler cannot see.
    pub fn word(&mut self, word: u32) -> String {
        self.parameters.push(word);
        format!("p.v{}", self.parameters.len() - 1)
    }

    pub fn number(&mut self, number: usize) -> String {
        self.counts_to(number);
        self.word(number as u32)
    }

    /// Notes a count that the shader's integers must hold.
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
            self.weight += 16;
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
        self.weight += coordinates.len();
        self.define(&sum)
    }

    pub fn place(&self, slot: Slot) -> Place {
        match slot {
            Slot::Input(position) => self.slots.inputs[position as usize],
            Slot::Output(position) => self.slots.outputs[position as usize],
            Slot::Accumulator => self.slots.accumulator,
        }
    }

    /// The name of the array that a buffer is bound as.
    pub fn bind(&mut self, place: Place, layout: Layout) -> String {
        let known = self
            .bindings
            .iter()
            .position(|&binding| binding == (place, layout));
        let position = known.unwrap_or_else(|| {
            self.bindings.push((place, layout));
            self.bindings.len() - 1
        });
        binding_name(place, position)
    }

    /// The element of an access at a position, which must be a name.
    pub fn load(&mut self, access: &Access, at: &str) -> String {
        let buffer = self.bind(self.place(access.slot), Layout::Words);
        self.weight += 4;
        let bits = match access.dtype.size() {
            8 => format!("vec2({buffer}[2u * {at}], {buffer}[2u * {at} + 1u])"),
            4 => format!("{buffer}[{at}]"),
            size => format!(
                "({buffer}[{at} / {0}u] >> ({at} % {0}u * {1}u))",
                4 / size,
                8 * size
            ),
        };
        self.define(&values::from_bits(access.dtype, &bits))
    }

    pub fn load_at(&mut self, access: &Access, coordinates: &[String]) -> String {
        let at = self.position(&access.view, coordinates);
        self.load(access, &at)
    }

    pub fn store(&mut self, slot: Slot, dtype: DType, at: &str, value: &str) {
        let layout = if dtype.size() < 4 {
            Layout::Atomic
        } else {
            Layout::Words
        };
        let buffer = self.bind(self.place(slot), layout);
        let bits = self.define(&values::to_bits(dtype, value));
        self.weight += 4;
        match dtype.size() {
            8 => emit!(
                self,
                "{buffer}[2u * {at}] = {bits}.x; {buffer}[2u * {at} + 1u] = {bits}.y;"
            ),
            4 => emit!(self, "{buffer}[{at}] = {bits};"),
            size => {
                // Other threads own the rest of the word, so only the bits that differ are flipped.
                let (word, mask) = (
                    format!("&{buffer}[{at} / {}u]", 4 / size),
                    (1u32 << (8 * size)) - 1,
                );
                let shift = self.define(&format!("{at} % {}u * {}u", 4 / size, 8 * size));
                emit!(
                    self,
                    "atomicXor({word}, (((atomicLoad({word}) >> {shift}) ^ {bits}) & {mask}u) << {shift});"
                );
                self.weight += 60;
            }
        }
    }

    /// The work of every thread running through the text `repeats` times.
    pub fn work(&self, repeats: usize, bytes: usize) -> Work {
        let threads = (self.groups * THREADS).max(BUSY_THREADS);
        Work::new(
            prior::KERNEL,
            threads as f64 * (self.weight * repeats) as f64,
            bytes as u64,
        )
    }

    /// `trips` bounds how often one thread runs any part of the text.
    pub fn finish(self, trips: usize, work: Work) -> Result<Launch, Unsupported> {
        if self.is_too_large {
            return Err(Unsupported(
                "WGSL counts elements in 32 bits, and this region has too many".into(),
            ));
        }
        if trips * (1 + self.inner_trips) > MOST_TRIPS {
            return Err(Unsupported(
                "one thread would loop for longer than some drivers allow".into(),
            ));
        }
        let uses_f64 = self.text.contains("f64");
        let mut code = String::from(if uses_f64 { "enable wgpu_f64;\n" } else { "" });
        code.push_str("struct Parameters { zero: u32,");
        (0..self.parameters.len()).for_each(|position| _ = write!(code, " v{position}: u32,"));
        code.push_str(" }\n@group(0) @binding(0) var<uniform> p: Parameters;\n");
        for (position, &(place, layout)) in self.bindings.iter().enumerate() {
            let access = if place.is_written() { "read_write" } else { "read" };
            let element = match layout {
                Layout::Words => "u32",
                Layout::Quads => "vec4<u32>",
                Layout::Atomic => "atomic<u32>",
            };
            let (binding, name) = (position + 1, binding_name(place, position));
            _ = writeln!(
                code,
                "@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;"
            );
        }
        code.extend([&self.text, "}\n"]);
        Ok(Launch {
            uses_f64,
            code,
            places: self.bindings.iter().map(|&(place, _)| place).collect(),
            parameters: [0].into_iter().chain(self.parameters).collect(),
            groups: self.groups as u32,
            work,
        })
    }
}

impl Place {
    /// All parts of the scratch count as written, since a dispatch cannot have one buffer both ways.
    pub fn is_written(self) -> bool {
        !matches!(self, Self::Input(_))
    }
}

fn binding_name(place: Place, position: usize) -> String {
    if place == Place::Faults {
        "faults".into()
    } else {
        format!("b{position}")
    }
}
