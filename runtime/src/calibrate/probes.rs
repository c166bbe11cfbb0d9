//! The small programs that are timed. Between them they reach every family of kernels, from sizes at which only
//! the launch shows to sizes that no cache holds.

use std::sync::Arc;

use placewise_program::ProgramError;
use placewise_program::fuse::partition;
use placewise_program::graph::{
    BinaryOp, ConvParams, FoldCache, GraphBuilder, Layout, Operand, Quantization, QuantizedWeight, ReduceOp,
    Source, UnaryOp, Window,
};
use placewise_program::region::Region;
use placewise_program::tensor::{DType, Scalar, Shape, Tensor};

type Built = Result<Operand, ProgramError>;

/// Indices are drawn below this, and every table has as many rows.
const TABLE_ROWS: usize = 1 << 15;

#[derive(Clone, Copy, Debug)]
pub(super) enum Probe {
    /// One operation for each element: the memory's speed.
    Stream {
        len: usize,
    },
    /// Rounds of multiplying and adding, each with a math function or none.
    Arithmetic {
        dtype: DType,
        len: usize,
        rounds: usize,
        function: Option<UnaryOp>,
    },
    Transpose {
        side: usize,
    },
    Sum {
        rows: usize,
        columns: usize,
        axis: usize,
    },
    Softmax {
        rows: usize,
        columns: usize,
    },
    Lookup {
        picks: usize,
        width: usize,
    },
    /// A product with a weight, or with another input, and a bias.
    Product {
        dtype: DType,
        sizes: [usize; 3],
        by_weight: bool,
    },
    Attention {
        heads: usize,
        tokens: usize,
        width: usize,
    },
    /// A product with a weight of 4 bits in groups.
    QuantizedProduct {
        sizes: [usize; 3],
    },
    Convolution {
        dtype: DType,
        layout: Layout,
        channels: usize,
        side: usize,
        size: usize,
        groups: usize,
    },
    Pool {
        channels: usize,
        side: usize,
    },
    Scan {
        rows: usize,
        columns: usize,
    },
    Sort {
        rows: usize,
        columns: usize,
    },
}

pub(super) fn all() -> Vec<Probe> {
    use DType::{F16, F32, F64, U8};
    let mut probes: Vec<_> = [5, 10, 12, 14, 16, 18, 20, 22, 24, 25]
        .map(|power| Probe::Stream { len: 1 << power })
        .into();
    for (dtype, function) in [
        (F32, None),
        (F32, Some(UnaryOp::Tanh)),
        (F32, Some(UnaryOp::Cos)),
        (F64, None),
    ] {
        probes.extend([1 << 8, 1 << 13, 1 << 17, 1 << 21].map(|len| Probe::Arithmetic {
            dtype,
            len,
            rounds: 6,
            function,
        }));
    }
    probes.extend([64, 1024].map(|side| Probe::Transpose { side }));
    let sums = [
        (4, 256, 1),
        (1, 1 << 18, 1),
        (4, 1 << 22, 1),
        (4096, 512, 1),
        (2048, 512, 0),
    ];
    probes.extend(sums.map(|(rows, columns, axis)| Probe::Sum { rows, columns, axis }));
    probes
        .extend([(8, 64), (256, 256), (4096, 1024)].map(|(rows, columns)| Probe::Softmax { rows, columns }));
    probes.extend([(16, 256), (1 << 15, 96)].map(|(picks, width)| Probe::Lookup { picks, width }));
    let layers = [
        [1, 64, 64],
        [1, 512, 512],
        [1, 2048, 2048],
        [12, 512, 512],
        [48, 256, 1024],
        [192, 1024, 512],
    ];
    let layers = layers
        .into_iter()
        .chain([[768, 512, 1024], [2048, 1024, 1024], [4096, 2560, 2560]]);
    probes.extend(layers.map(|sizes| Probe::Product {
        dtype: F32,
        sizes,
        by_weight: true,
    }));
    let others = [
        (F32, 32, false),
        (F32, 384, false),
        (F64, 48, true),
        (F64, 384, true),
        (U8, 64, true),
        (U8, 512, true),
    ];
    probes.extend(others.map(|(dtype, side, by_weight)| Probe::Product {
        dtype,
        sizes: [side; 3],
        by_weight,
    }));
    for sizes in [
        [1, 1024, 1024],
        [96, 512, 512],
        [512, 1024, 1024],
        [4096, 2048, 2048],
    ] {
        probes.extend([F16, U8].map(|dtype| Probe::Product {
            dtype,
            sizes,
            by_weight: true,
        }));
        probes.push(Probe::QuantizedProduct { sizes });
    }
    let attention = [(4, 24, 32), (8, 96, 64), (128, 192, 64)];
    probes.extend(attention.map(|(heads, tokens, width)| Probe::Attention { heads, tokens, width }));
    let convolutions = [
        (8, 12, 3, 1),
        (96, 40, 3, 1),
        (320, 20, 3, 1),
        (256, 40, 1, 1),
        (96, 40, 3, 96),
    ];
    probes.extend(
        convolutions.map(|(channels, side, size, groups)| Probe::Convolution {
            dtype: F32,
            layout: Layout::ChannelsFirst,
            channels,
            side,
            size,
            groups,
        }),
    );
    for (channels, side, groups) in [(64, 28, 1), (256, 56, 1), (96, 40, 96)] {
        probes.extend([F32, F16, U8].map(|dtype| Probe::Convolution {
            dtype,
            layout: Layout::ChannelsLast,
            channels,
            side,
            size: 3,
            groups,
        }));
    }
    probes.extend([(4, 12), (48, 80)].map(|(channels, side)| Probe::Pool { channels, side }));
    probes.extend([
        Probe::Scan {
            rows: 128,
            columns: 1024,
        },
        Probe::Sort {
            rows: 32,
            columns: 512,
        },
    ]);
    probes
}

impl Probe {
    pub fn regions(self) -> Result<Vec<Region>, ProgramError> {
        let folds = FoldCache::default();
        let sources = Arc::new([Source {
            name: "probe".into(),
            operator: "Probe".into(),
        }]);
        let mut graph = GraphBuilder::new(sources, &folds);
        let result = self.build(&mut graph)?;
        Ok(partition(Arc::new(graph.finish(&[result])?)))
    }

    fn build(self, graph: &mut GraphBuilder<'_>) -> Built {
        match self {
            Self::Stream { len } => input(graph, &[len]).and_then(|x| graph.unary(UnaryOp::Neg, &x)),
            Self::Arithmetic {
                dtype,
                len,
                rounds,
                function,
            } => arithmetic(graph, dtype, len, rounds, function),
            Self::Transpose { side } => {
                input(graph, &[side, side]).map(|x| x.with_view(x.view.permuted(&[1, 0])))
            }
            Self::Sum { rows, columns, axis } => {
                input(graph, &[rows, columns]).and_then(|x| graph.reduce(ReduceOp::Sum, &x, &[axis], false))
            }
            Self::Softmax { rows, columns } => {
                input(graph, &[rows, columns]).and_then(|x| softmax(graph, &x))
            }
            Self::Lookup { picks, width } => {
                let (table, ids) = (
                    input(graph, &[TABLE_ROWS, width])?,
                    graph.input("ids".into(), DType::I64, &[picks])?,
                );
                graph.take(&table, 0, &ids)
            }
            Self::Product {
                dtype,
                sizes,
                by_weight,
            } => product(graph, dtype, sizes, by_weight),
            Self::Attention { heads, tokens, width } => {
                let shape = [heads, tokens, width];
                let (queries, keys, values) = (
                    input(graph, &shape)?,
                    input(graph, &shape)?,
                    input(graph, &shape)?,
                );
                let scores = graph.matmul(&queries, &keys.with_view(keys.view.permuted(&[0, 2, 1])))?;
                softmax(graph, &scores).and_then(|weights| graph.matmul(&weights, &values))
            }
            Self::QuantizedProduct { sizes } => quantized_product(graph, sizes),
            Self::Convolution {
                dtype,
                layout,
                channels,
                side,
                size,
                groups,
            } => {
                let weights = contents(weight_type(dtype), &[channels, channels / groups, size, size])?;
                let (weights, shape) = (graph.constant(weights), [1, channels, side, side]);
                let stored: Shape = layout.order(4).iter().map(|&axis| shape[axis]).collect();
                let x = graph
                    .input("x".into(), dtype, &stored)?
                    .with_view(layout.view(&shape));
                let params = ConvParams {
                    window: window(side, size, 1),
                    groups,
                    input_zero_point: 0,
                    layout,
                };
                let sums = graph.conv_with(&x, &weights, params)?;
                let sums = sums.with_view(sums.view.permuted(&layout.order(4)));
                if dtype == DType::F32 {
                    return Ok(sums);
                }
                let bias = graph.constant(contents(sums.dtype, &[channels])?);
                graph.binary(BinaryOp::Add, &sums, &bias)
            }
            Self::Pool { channels, side } => input(graph, &[1, channels, side, side])
                .and_then(|x| graph.pool(ReduceOp::Max, &x, window(side, 3, 2))),
            Self::Scan { rows, columns } => input(graph, &[rows, columns]).and_then(|x| graph.scan(&x)),
            Self::Sort { rows, columns } => {
                input(graph, &[rows, columns]).and_then(|x| graph.arg_sort(&x, 8, true))
            }
        }
    }
}

fn input(graph: &mut GraphBuilder<'_>, shape: &[usize]) -> Built {
    graph.input("x".into(), DType::F32, shape)
}

fn arithmetic(
    graph: &mut GraphBuilder<'_>,
    dtype: DType,
    len: usize,
    rounds: usize,
    function: Option<UnaryOp>,
) -> Built {
    let (x, half) = (
        graph.input("x".into(), dtype, &[len])?,
        graph.scalar(Scalar::from_f64(dtype, 0.5)),
    );
    (0..rounds).try_fold(x.clone(), |value, _| {
        let scaled = graph.binary(BinaryOp::Mul, &value, &x)?;
        let moved = graph.binary(BinaryOp::Add, &scaled, &half)?;
        match function {
            Some(function) => graph.unary(function, &moved),
            None => graph.binary(BinaryOp::Sub, &moved, &x),
        }
    })
}

fn softmax(graph: &mut GraphBuilder<'_>, x: &Operand) -> Built {
    let last = [x.rank() - 1];
    let lowered = graph
        .reduce(ReduceOp::Max, x, &last, true)
        .and_then(|top| graph.binary(BinaryOp::Sub, x, &top))?;
    let powers = graph.unary(UnaryOp::Exp, &lowered)?;
    graph
        .reduce(ReduceOp::Sum, &powers, &last, true)
        .and_then(|sum| graph.binary(BinaryOp::Div, &powers, &sum))
}

fn product(graph: &mut GraphBuilder<'_>, dtype: DType, [m, k, n]: [usize; 3], by_weight: bool) -> Built {
    let left = graph.input("x".into(), dtype, &[m, k])?;
    let right_type = weight_type(dtype);
    let right = if by_weight {
        graph.constant(contents(right_type, &[k, n])?)
    } else {
        graph.input("y".into(), right_type, &[k, n])?
    };
    let product = graph.matmul(&left, &right)?;
    let bias = graph.constant(contents(product.dtype, &[n])?);
    graph.binary(BinaryOp::Add, &product, &bias)
}

fn weight_type(activations: DType) -> DType {
    if activations == DType::U8 {
        DType::I8
    } else {
        activations
    }
}

fn quantized_product(graph: &mut GraphBuilder<'_>, [m, k, n]: [usize; 3]) -> Built {
    let format = Quantization {
        bits: 4,
        group_size: 32,
        allows_int8_left: false,
    };
    let groups = k.div_ceil(format.group_size);
    let weight = QuantizedWeight {
        packed: graph.constant(contents(DType::U8, &[n, groups, format.group_bytes()])?),
        scales: graph.constant(contents(DType::F32, &[n, groups])?),
        zero_points: None,
        format,
    };
    let left = input(graph, &[m, k])?;
    graph.quantized_matmul(&left, &weight)
}

fn window(side: usize, size: usize, stride: usize) -> Window {
    let [size, strides, dilations, pads_before, output] =
        [size, stride, 1, size / 2, side.div_ceil(stride)].map(|entry| Shape::from_slice(&[entry; 2]));
    Window {
        size,
        strides,
        dilations,
        pads_before,
        output,
    }
}

/// Scattered floats in -1..1, or indices. Zeros would run faster than real data on some devices.
pub(super) fn contents(dtype: DType, shape: &[usize]) -> Result<Tensor, ProgramError> {
    Tensor::build(dtype, shape, |bytes| {
        let (drawn, rest) = bytes.split_at_mut(bytes.len().min(TABLE_ROWS * dtype.size()));
        for position in 0..drawn.len() / dtype.size() {
            // An odd multiplier visits every row of a table once, far from the one before.
            let scattered = position.wrapping_mul(20_251) % TABLE_ROWS;
            let fraction = Scalar::from_f64(dtype, 2.0 * scattered as f64 / TABLE_ROWS as f64 - 1.0);
            if dtype.is_float() {
                fraction
            } else {
                Scalar::from_i128(dtype, scattered as i128)
            }
            .write(drawn, position);
        }
        rest.chunks_mut(drawn.len())
            .for_each(|chunk| chunk.copy_from_slice(&drawn[..chunk.len()]));
        Ok(())
    })
}
