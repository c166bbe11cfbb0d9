//! Convolution and pooling, with the result's channels first or last.

use placewise_contract::{
    Access, BinaryOp, Conv, DType, Kernel, Layout, MatMul, ReduceOp, Slot, Unsupported, View, Window,
};

use super::kernel::{epilogue_bytes, write_element};
use super::matrix::{Addressed, Element, Matrix, Strided, distinct_bytes, transposed};
use super::shader::{Shader, emit};
use super::tiles::TiledMatMul;
use super::{Algorithm, Recipe};

/// Terms are folded in blocks of this many, which keeps long float sums accurate.
pub(super) const BLOCK: usize = 64;

/// The axis of a grouped input that counts the channels of one group.
const CHANNEL_AXIS: usize = 2;

/// The windows of an input as a matrix, which is never stored.
///
/// With channels first it is `[k, positions]`, and `k` counts through `[channels, window..]`. With channels last it is
/// `[positions, k]`, and `k` counts through `[window.., channels]`.
pub(super) struct Im2col<'a> {
    /// `[images, groups, channels in a group, space..]`.
    pub input: Access,
    window: &'a Window,
    zero_point: i32,
    layout: Layout,
}

impl<'a> Im2col<'a> {
    fn new(input: &Access, groups: usize, window: &'a Window, layout: Layout) -> Self {
        let View {
            shape,
            strides,
            offset,
        } = &input.view;
        let channels = shape[1] / groups;
        let leading = [
            (shape[0], strides[0]),
            (groups, strides[1] * channels as isize),
            (channels, strides[1]),
        ];
        let view = View::from_axes(*offset, leading.into_iter().chain(input.view.axes().skip(2)));
        Self {
            input: Access { view, ..*input },
            window,
            zero_point: 0,
            layout,
        }
    }

    fn k(&self) -> usize {
        self.input.view.shape[CHANNEL_AXIS] * self.window.size.iter().product::<usize>()
    }

    fn positions(&self) -> usize {
        self.window.output.iter().product()
    }

    /// The channel and the window's coordinates that an index into `k` stands for.
    fn tap(&self, shader: &mut Shader, index: &str) -> Vec<String> {
        let (channels, window) = (
            &self.input.view.shape[CHANNEL_AXIS..=CHANNEL_AXIS],
            &self.window.size[..],
        );
        match self.layout {
            Layout::ChannelsFirst => shader.coordinates(index, &[channels, window].concat()),
            Layout::ChannelsLast => {
                let mut tap = shader.coordinates(index, &[window, channels].concat());
                tap.rotate_right(1);
                tap
            }
        }
    }

    /// The input element under one tap of the window at one output position. `base` is the start of an image's group.
    fn element(&self, shader: &mut Shader, base: &str, tap: &[String], position: &str) -> Element {
        let (input, window) = (&self.input.view, self.window);
        let position = shader.coordinates(position, &window.output);
        let mut at = format!(
            "{base} + {} * {}",
            tap[0],
            shader.stride(input.strides[CHANNEL_AXIS])
        );
        let mut is_inside = String::from("true");
        for (axis, (size, stride)) in input.axes().skip(CHANNEL_AXIS + 1).enumerate() {
            shader.counts_to(
                window.output[axis] * window.strides[axis] + window.size[axis] * window.dilations[axis],
            );
            let step = shader.number(window.strides[axis]);
            let dilation = shader.number(window.dilations[axis]);
            let padding = shader.number(window.pads_before[axis]);
            // A coordinate in the leading padding wraps round to a large one.
            let coordinate = shader.define(&format!(
                "{} * {step} + {} * {dilation} - {padding}",
                position[axis],
                tap[axis + 1]
            ));
            at = format!("{at} + {coordinate} * {}", shader.stride(stride));
            is_inside = format!("{is_inside} & ({coordinate} < {})", shader.number(size));
            shader.operations += 5;
        }
        Element {
            position: shader.define(&at),
            is_inside: shader.define(&is_inside),
        }
    }

    /// Opens a shader with one thread for each element of a result that has this many channels in each group.
    fn begin_elements(&self, shader: &mut Shader, channels: usize) -> Output {
        let (images, groups, positions) = (
            self.input.view.shape[0],
            self.input.view.shape[1],
            self.positions(),
        );
        shader.begin_elements(images * groups * channels * positions);
        let coordinates = match self.layout {
            Layout::ChannelsFirst => shader.coordinates("element", &[images, groups, channels, positions]),
            Layout::ChannelsLast => {
                let mut stored = shader.coordinates("element", &[images, positions, groups, channels]);
                stored[1..].rotate_left(1);
                stored
            }
        };
        let group_start = format!("{} * {}", coordinates[1], shader.number(channels));
        let output = Output {
            base: shader.position(&self.input.view, &coordinates[..2]),
            channel: shader.define(&format!("{group_start} + {}", coordinates[2])),
            position: coordinates[3].clone(),
        };
        // What is done once for an element is small beside its window.
        shader.operations = 0;
        output
    }

    /// Folds a value for each tap inside the input into `total`. `value` gets the input's element as a `dtype`, and
    /// the tap.
    fn fold(
        &self,
        shader: &mut Shader,
        output: &Output,
        op: ReduceOp,
        dtype: DType,
        value: impl FnOnce(&mut Shader, String, Vec<String>) -> Result<String, Unsupported>,
    ) -> Result<(), Unsupported> {
        let (identity, k) = (shader.scalar(op.identity(dtype)), shader.number(self.k()));
        emit!(shader, "var total = {identity};");
        emit!(
            shader,
            "for (var first = 0u; first < {k}; first += {BLOCK}u) {{ var block = {identity};"
        );
        emit!(
            shader,
            "for (var index = first; index < min(first + {BLOCK}u, {k}); index++) {{"
        );
        let tap = self.tap(shader, "index");
        let element = self.element(shader, &output.base, &tap, &output.position);
        emit!(shader, "if !{} {{ continue; }}", element.is_inside);
        let loaded = shader.load_as(&self.input, &element.position, dtype);
        let centred = shader.minus_zero_point(loaded, self.zero_point);
        let value = value(shader, centred, tap)?;
        emit!(
            shader,
            "block = {}; }}",
            shader.binary(op.combiner(), "block", &value, dtype)?
        );
        emit!(
            shader,
            "total = {}; }}",
            shader.binary(op.combiner(), "total", "block", dtype)?
        );
        Ok(())
    }
}

impl Addressed for Im2col<'_> {
    fn access(&self) -> &Access {
        &self.input
    }

    fn shape(&self) -> [usize; 2] {
        match self.layout {
            Layout::ChannelsFirst => [self.k(), self.positions()],
            Layout::ChannelsLast => [self.positions(), self.k()],
        }
    }

    fn column_axis(&self) -> Option<usize> {
        (self.layout == Layout::ChannelsLast).then_some(CHANNEL_AXIS)
    }

    fn locate(&self, shader: &mut Shader) -> Element {
        let (k, position) = match self.layout {
            Layout::ChannelsFirst => ("row", "column"),
            Layout::ChannelsLast => ("column", "row"),
        };
        let tap = self.tap(shader, k);
        self.element(shader, "base", &tap, position)
    }

    fn zero_point(&self) -> i32 {
        self.zero_point
    }
}

/// WGSL names for the element of a result that a thread computes.
struct Output {
    /// Where its image's group starts in the input.
    base: String,
    channel: String,
    position: String,
}

/// A convolution whose window is one element, as a matmul that gives the result in its layout.
fn pointwise(conv: &Conv) -> Option<MatMul> {
    let matmul = conv.as_matmul().filter(|_| conv.input_zero_point == 0)?;
    let (left, right) = match conv.layout {
        Layout::ChannelsFirst => (matmul.left, matmul.right),
        Layout::ChannelsLast => (transposed(&matmul.right), transposed(&matmul.left)),
    };
    Some(MatMul {
        left,
        right,
        dtype: conv.dtype,
    })
}

/// A convolution as one matmul for each image and group.
fn implicit_gemm<'a>(conv: &Conv, im2col: Im2col<'a>) -> TiledMatMul<'a> {
    let weights = &conv.weights.view;
    let (images, groups, filters) = (
        im2col.input.view.shape[0],
        conv.groups,
        weights.shape[0] / conv.groups,
    );
    let (k, positions) = (im2col.k(), im2col.positions());
    let batch = [(images, 0), (groups, weights.strides[0] * filters as isize)];
    let filter_axis = (filters, weights.strides[0]);
    let with_axes = |axes: Vec<(usize, isize)>| Access {
        view: View::from_axes(weights.offset, batch.into_iter().chain(axes)),
        ..conv.weights
    };
    let mut k_axes: Vec<_> = weights.axes().skip(1).collect();
    match conv.layout {
        Layout::ChannelsFirst => {
            let k_view = View::from_axes(0, k_axes).coalesced();
            let k_axes: Vec<_> = if k == 1 {
                vec![(1, 1)]
            } else {
                k_view.axes().collect()
            };
            let weights = Strided {
                row_axes: 1,
                column_axes: k_axes.len(),
                access: with_axes([vec![filter_axis], k_axes].concat()),
            };
            TiledMatMul {
                left: Matrix::Strided(weights),
                right: Matrix::Im2col(im2col),
                result: View::dense(&[images, groups, filters, positions]),
                k,
                dtype: conv.dtype,
            }
        }
        Layout::ChannelsLast => {
            k_axes.rotate_left(1);
            let weights = Strided {
                row_axes: k_axes.len(),
                column_axes: 1,
                access: with_axes([k_axes, vec![filter_axis]].concat()),
            };
            TiledMatMul {
                left: Matrix::Im2col(im2col),
                right: Matrix::Strided(weights),
                result: View::dense(&[images, positions, groups, filters]).permuted(&[0, 2, 1, 3]),
                k,
                dtype: conv.dtype,
            }
        }
    }
}

impl Recipe {
    pub(super) fn convolution(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Result<(), Unsupported> {
        if let Some(matmul) = pointwise(conv) {
            return self.matmul(&matmul, epilogue);
        }
        let (weights, dtype) = (&conv.weights, conv.dtype);
        let im2col = Im2col {
            zero_point: conv.input_zero_point,
            ..Im2col::new(&conv.input, conv.groups, &conv.window, conv.layout)
        };
        let (images, filters) = (conv.input.view.shape[0], weights.view.shape[0]);
        let plain = Kernel::store_accumulator(&Access::dense(
            Slot::Output(0),
            dtype,
            &[images * filters * im2col.positions()],
        ));
        let epilogue = epilogue.unwrap_or(&plain);
        if self.variant.algorithm == Algorithm::Tiled {
            return self.tiles(&implicit_gemm(conv, im2col), epilogue);
        }
        let mut shader = self.shader();
        let output = im2col.begin_elements(&mut shader, filters / conv.groups);
        im2col.fold(
            &mut shader,
            &output,
            ReduceOp::Sum,
            dtype,
            |shader, element, tap| {
                let at = shader.position(&weights.view, &[vec![output.channel.clone()], tap].concat());
                let weight = shader.load_as(weights, &at, dtype);
                shader.binary(BinaryOp::Mul, &element, &weight, dtype)
            },
        )?;
        let k = im2col.k();
        shader.operations *= k;
        write_element(&mut shader, epilogue, "element", Some("total"))?;
        let bytes = distinct_bytes(&conv.input) + distinct_bytes(weights) + epilogue_bytes(epilogue);
        let work = shader.work(1, bytes);
        let iterations = (k + k / BLOCK).div_ceil(1 + shader.inner_iterations) + 2;
        self.push(shader, iterations, work)
    }

    pub(super) fn pool(
        &mut self,
        op: ReduceOp,
        input: &Access,
        window: &Window,
        layout: Layout,
    ) -> Result<(), Unsupported> {
        let (images, channels) = (input.view.shape[0], input.view.shape[1]);
        let im2col = Im2col::new(input, channels, window, layout);
        let dtype = if input.dtype.is_half() {
            DType::F32
        } else {
            input.dtype
        };
        let mut shader = self.shader();
        let output = im2col.begin_elements(&mut shader, 1);
        im2col.fold(&mut shader, &output, op, dtype, |_, element, _| Ok(element))?;
        let taps = im2col.k();
        shader.operations *= taps;
        let result = shader.cast("total", dtype, input.dtype);
        shader.store(Slot::Output(0), input.dtype, "element", &result);
        let bytes = distinct_bytes(input) + images * channels * im2col.positions() * input.dtype.size();
        let work = shader.work(1, bytes);
        self.push(shader, taps + taps / BLOCK + 1, work)
    }
}
