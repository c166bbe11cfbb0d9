//! Turns a region into fragment shaders. A fragment cannot write elsewhere than its own texel, so each shader is a
//! function from a position in one result to the element there.

mod kernel;
mod linear;

use std::fmt::Write;

use placewise_contract::{Access, Body, DType, Kernel, ReduceOp, Region, Slot, Unsupported, View};

use crate::texture::WIDTH;

/// Every WebGL 2 has this many texture units.
const MAX_TEXTURES: usize = 16;
/// One fragment folds all of a row, and a longer one may pass the driver's time limit.
const MAX_TERMS: usize = 1 << 16;
/// Sums are made in blocks of this many terms, which keeps them accurate.
const BLOCK: usize = 256;
/// Positions are 32-bit, and textures are at least this large.
const MAX_ELEMENTS: usize = 4 * WIDTH * WIDTH;

/// A texture that a draw reads or writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Input(usize),
    Output(usize),
    Temporary(usize),
}

pub(crate) struct Draw {
    pub source: String,
    /// In the order of their texture units.
    pub reads: Vec<Place>,
    pub target: Place,
    pub elements: usize,
    pub operations: f64,
}

/// The draws that run a region, in order.
#[derive(Default)]
pub(crate) struct Recipe {
    pub draws: Vec<Draw>,
    /// The elements of each.
    pub temporaries: Vec<usize>,
}

/// The body of `float element(int at)`.
#[derive(Default)]
struct Shader {
    text: String,
    reads: Vec<Place>,
    accumulator: Option<Place>,
    /// Its loads and operations for one element, which a loop multiplies.
    operations: usize,
}

fn unsupported<T>(what: impl std::fmt::Display) -> Result<T, Unsupported> {
    Err(Unsupported(format!("the WebGL provider has no {what}").into()))
}

impl Recipe {
    pub fn new(region: &Region) -> Result<Self, Unsupported> {
        for value in region.inputs().chain(region.outputs()) {
            if value.dtype != DType::F32 {
                return unsupported(format_args!("{} values", value.dtype));
            }
            if value.byte_len() / 4 > MAX_ELEMENTS {
                return unsupported("values over 64 MiB");
            }
        }
        let mut recipe = Self::default();
        match region.body() {
            Body::Fused(kernel) => recipe.kernel(region, &kernel, None)?,
            Body::MatMul { matmul, epilogue } => {
                let elements = matmul.result_shape().iter().product();
                recipe.with_epilogue(region, linear::matmul(&matmul)?, elements, epilogue)?;
            }
            Body::Conv { conv, epilogue } => {
                let (shader, elements) = linear::convolution(&conv)?;
                recipe.with_epilogue(region, shader, elements, epilogue)?;
            }
            Body::Pool(pool) => {
                let (shader, elements) = linear::pool(&pool)?;
                recipe.draw(shader, Place::Output(0), elements)?;
            }
            _ => return unsupported("shaders but for maps, reductions, matmuls, convolutions and pools"),
        }
        Ok(recipe)
    }

    fn with_epilogue(
        &mut self,
        region: &Region,
        shader: Shader,
        elements: usize,
        epilogue: Option<Kernel>,
    ) -> Result<(), Unsupported> {
        let Some(epilogue) = epilogue else {
            return self.draw(shader, Place::Output(0), elements);
        };
        let accumulator = self.draw_temporary(shader, elements)?;
        self.kernel(region, &epilogue, Some(accumulator))
    }

    fn draw_temporary(&mut self, shader: Shader, elements: usize) -> Result<Place, Unsupported> {
        let target = Place::Temporary(self.temporaries.len());
        self.temporaries.push(elements);
        self.draw(shader, target, elements).map(|()| target)
    }

    fn draw(&mut self, shader: Shader, target: Place, elements: usize) -> Result<(), Unsupported> {
        if shader.reads.len() > MAX_TEXTURES || elements > MAX_ELEMENTS {
            return unsupported("room for so many or so large textures in one shader");
        }
        let mut source = format!(
            "#version 300 es\n#define WIDTH {WIDTH}\n{}",
            include_str!("library.glsl")
        );
        for unit in 0..shader.reads.len() {
            _ = writeln!(source, "uniform usampler2D t{unit};");
        }
        _ = write!(
            source,
            "float element(int at) {{\n{}}}
out uvec4 result;
void main() {{
    int first = 4 * (int(gl_FragCoord.y) * WIDTH + int(gl_FragCoord.x));
    uvec4 bits = uvec4(0);
    for (int part = 0; part < 4 && first + part < {elements}; part++) bits[part] = floatBitsToUint(element(first + part));
    result = bits;
}}",
            shader.text
        );
        let operations = shader.operations as f64 * elements as f64;
        self.draws.push(Draw {
            source,
            reads: shader.reads,
            target,
            elements,
            operations,
        });
        Ok(())
    }
}

impl Shader {
    fn line(&mut self, line: impl std::fmt::Display) {
        _ = writeln!(self.text, "{line}");
        self.operations += 1;
    }

    /// The coordinates in a shape of a row-major position.
    fn coordinates(position: &str, shape: &[usize]) -> Vec<String> {
        Self::coordinates_in(position, &View::dense(shape))
    }

    /// The coordinates at which a view finds a position. It reads each element of its buffer once, or repeats.
    fn coordinates_in(position: &str, view: &View) -> Vec<String> {
        let coordinate = |(size, stride): (usize, isize)| match (size, stride) {
            (1, _) | (_, 0) => "0".into(),
            _ => format!("({position} / {stride} % {size})"),
        };
        view.axes().map(coordinate).collect()
    }

    fn position(view: &View, coordinates: &[String]) -> String {
        let terms = coordinates
            .iter()
            .zip(&view.strides)
            .filter(|&(coordinate, &stride)| stride != 0 && coordinate != "0");
        terms.fold(view.offset.to_string(), |sum, (coordinate, stride)| {
            format!("{sum} + {coordinate} * ({stride})")
        })
    }

    fn load(&mut self, access: &Access, coordinates: &[String]) -> Result<String, Unsupported> {
        let place = match (access.slot, self.accumulator) {
            (Slot::Input(position), _) => Place::Input(position as usize),
            (Slot::Accumulator, Some(accumulator)) => accumulator,
            _ => return unsupported("loads of an output"),
        };
        Ok(self.load_from(place, &Self::position(&access.view, coordinates)))
    }

    fn load_from(&mut self, place: Place, position: &str) -> String {
        let unit = self
            .reads
            .iter()
            .position(|&read| read == place)
            .unwrap_or(self.reads.len());
        if unit == self.reads.len() {
            self.reads.push(place);
        }
        self.operations += 4;
        format!("load(t{unit}, {position})")
    }

    /// Returns the fold of `count` terms. `term` writes the lines for the one at `index`, and gives its value.
    fn fold(
        &mut self,
        op: ReduceOp,
        count: usize,
        term: impl FnOnce(&mut Self) -> Result<String, Unsupported>,
    ) -> Result<(), Unsupported> {
        if count > MAX_TERMS {
            return unsupported(format_args!("folds of more than {MAX_TERMS} terms"));
        }
        let (identity, join) = (kernel::literal(op.identity(DType::F32))?, |a, b| {
            kernel::binary(op.combiner(), a, b)
        });
        self.line(format_args!("float total = {identity};"));
        self.line(format_args!(
            "for (int first = 0; first < {count}; first += {BLOCK}) {{ float block = {identity};"
        ));
        self.line(format_args!(
            "for (int index = first; index < min(first + {BLOCK}, {count}); index++) {{"
        ));
        let term = term(self)?;
        self.line(format_args!("block = {}; }}", join("block", &term)?));
        self.line(format_args!(
            "total = {}; }} return total;",
            join("total", "block")?
        ));
        self.operations *= count;
        Ok(())
    }
}
