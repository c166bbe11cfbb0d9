//! Converts between the IR and the contract's views of it, so that the IR can change while they stay.

use std::sync::Arc;

use placewise_program::graph::{self, Primitive};
use placewise_program::{region, tensor};
use smallvec::{Array, SmallVec};

use crate::*;

pub(crate) trait ToView<V> {
    fn to_view(&self) -> V;
}

pub(crate) trait ToIr<I> {
    fn to_ir(&self) -> I;
}

/// Types that both sides share.
macro_rules! shared {
    ($($type:ty),*) => {$(
        impl ToView<Self> for $type { fn to_view(&self) -> Self { *self } }
        impl ToIr<Self> for $type { fn to_ir(&self) -> Self { *self } }
    )*};
}

/// Structs whose fields have the same names on both sides. A field that is added to one side does not compile.
macro_rules! same_fields {
    ($($module:ident::$name:ident { $($field:tt),* })*) => {$(
        impl ToView<$name> for $module::$name {
            fn to_view(&self) -> $name { $name { $($field: self.$field.to_view()),* } }
        }
        impl ToIr<$module::$name> for $name {
            fn to_ir(&self) -> $module::$name { $module::$name { $($field: self.$field.to_ir()),* } }
        }
    )*};
}

/// Enums whose variants have the same names on both sides.
macro_rules! same_variants {
    ($($module:ident::$name:ident { $($variant:ident $(($inner:ident))? $({ $($field:ident),* })?),* })*) => {$(
        impl ToView<$name> for $module::$name {
            fn to_view(&self) -> $name {
                match self {$(
                    Self::$variant $(($inner))? $({ $($field),* })? =>
                        $name::$variant $(($inner.to_view()))? $({ $($field: $field.to_view()),* })?
                ),*}
            }
        }
        impl ToIr<$module::$name> for $name {
            fn to_ir(&self) -> $module::$name {
                match self {$(
                    Self::$variant $(($inner))? $({ $($field),* })? =>
                        $module::$name::$variant $(($inner.to_ir()))? $({ $($field: $field.to_ir()),* })?
                ),*}
            }
        }
    )*};
}

shared!(bool, u8, u16, u32, usize, i32, isize, DType, Scalar);

same_fields! {
    graph::IndexedAxis { extent, stride }
    graph::Quantization { bits, group_size, allows_int8_left }
    graph::Window { size, strides, dilations, pads_before, output }
    region::Access { slot, dtype, view }
    region::Attention { scores, weights, values, result }
    region::Code { instructions }
    region::Conv { input, weights, window, groups, dtype, input_zero_point, layout }
    region::Instruction { op, arguments, dtype, level }
    region::Kernel { code, shape, row_axes, accesses, parameters, indexed }
    region::MatMul { left, right, dtype }
    region::MatMulSizes { batch, m, k, n }
    region::Pass { before, sweep }
    region::QuantizedMatMul { left, packed, scales, zero_points, format }
    region::Register { 0 }
    region::Schedule { passes, after }
    tensor::View { shape, strides, offset }
}

same_variants! {
    graph::BinaryOp {
        Add, Sub, Mul, Div, Rem, Pow, Min, Max, Equal, Less, LessOrEqual, And, Or, Xor, ShiftLeft, ShiftRight
    }
    graph::Layout { ChannelsFirst, ChannelsLast }
    graph::MapOp { Cast, Unary(op), Binary(op), Select }
    graph::ReduceOp { Sum, Product, Min, Max }
    graph::UnaryOp {
        Neg, Abs, Sign, Not, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Erf, Sigmoid, Sin, Cos, Tan, Asin, Acos,
        Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh
    }
    region::Level { Uniform, Row, Element }
    region::Op {
        Literal(scalar), Parameter(at), Load(access), Gather { access, first_axis }, Map(op), Reduce(op), Store(access)
    }
    region::Slot { Input(at), Output(at), Accumulator }
}

impl<I: ToView<V>, V> ToView<Option<V>> for Option<I> {
    fn to_view(&self) -> Option<V> {
        self.as_ref().map(I::to_view)
    }
}

impl<V: ToIr<I>, I> ToIr<Option<I>> for Option<V> {
    fn to_ir(&self) -> Option<I> {
        self.as_ref().map(V::to_ir)
    }
}

impl<I: ToView<V>, V> ToView<Vec<V>> for [I] {
    fn to_view(&self) -> Vec<V> {
        self.iter().map(I::to_view).collect()
    }
}

impl<V: ToIr<I>, I> ToIr<Vec<I>> for [V] {
    fn to_ir(&self) -> Vec<I> {
        self.iter().map(V::to_ir).collect()
    }
}

impl<V: ToIr<A::Item>, A: Array> ToIr<SmallVec<A>> for [V] {
    fn to_ir(&self) -> SmallVec<A> {
        self.iter().map(V::to_ir).collect()
    }
}

impl ToIr<Arc<region::Code>> for Code {
    fn to_ir(&self) -> Arc<region::Code> {
        Arc::new(self.to_ir())
    }
}

impl ToView<(IndexedAxis, OperatorId)> for (graph::IndexedAxis, OperatorId) {
    fn to_view(&self) -> (IndexedAxis, OperatorId) {
        (self.0.to_view(), self.1)
    }
}

impl ToIr<(graph::IndexedAxis, OperatorId)> for (IndexedAxis, OperatorId) {
    fn to_ir(&self) -> (graph::IndexedAxis, OperatorId) {
        (self.0.to_ir(), self.1)
    }
}

pub(crate) fn body(region: &region::Region) -> Body {
    match &region.body {
        region::Body::Fused(kernel) => Body::Fused(kernel.to_view()),
        region::Body::MatMul { matmul, epilogue } => Body::MatMul {
            matmul: matmul.to_view(),
            epilogue: epilogue.to_view(),
        },
        region::Body::QuantizedMatMul { matmul, epilogue } => Body::QuantizedMatMul {
            matmul: Box::new(matmul.to_view()),
            epilogue: epilogue.to_view(),
        },
        region::Body::Conv { conv, epilogue } => Body::Conv {
            conv: Box::new(conv.to_view()),
            epilogue: epilogue.to_view(),
        },
        region::Body::Attention(attention) => Body::Attention(Box::new(attention.to_view())),
        region::Body::SoftmaxAttention(attention) => {
            Body::SoftmaxAttention(Box::new(softmax_attention(attention)))
        }
        region::Body::Concat(copies) => Body::Concat(copies.to_view()),
        region::Body::Single { primitive, operands } => single(primitive, operands),
    }
}

fn softmax_attention(attention: &region::SoftmaxAttention) -> SoftmaxAttention {
    let graph::Softmax {
        scale,
        causal,
        zeroes_masked_rows,
    } = attention.softmax;
    SoftmaxAttention {
        queries: attention.queries.to_view(),
        keys: attention.keys.to_view(),
        values: attention.values.to_view(),
        bias: attention.bias.to_view(),
        length: attention.length.to_view(),
        result: attention.result.to_view(),
        scale: scale.to_f64() as f32,
        causal,
        zeroes_masked_rows,
    }
}

fn single(primitive: &Primitive, operands: &[region::Access]) -> Body {
    match primitive {
        Primitive::Scan => Body::Scan(operands[0].to_view()),
        Primitive::Pool { window, op, layout } => Body::Pool(Box::new(Pool {
            input: operands[0].to_view(),
            window: window.to_view(),
            op: op.to_view(),
            layout: layout.to_view(),
        })),
        Primitive::Scatter { base, axes, combine } => Body::Scatter(Box::new(Scatter {
            data: operands[0].to_view(),
            updates: operands[1].to_view(),
            indices: operands[2..].to_view(),
            base: base.to_view(),
            axes: axes.to_view(),
            combine: combine.to_view(),
        })),
        &Primitive::ArgSort { count, descending } => Body::Sort(Sort {
            input: operands[0].to_view(),
            count,
            descending,
        }),
        _ => Body::Opaque,
    }
}
