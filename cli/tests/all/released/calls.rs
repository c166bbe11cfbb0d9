//! Programs, tensors and calls.

use placewise::*;

use super::prelude::*;

mod call {
    use super::*;
    implements!(Call<'static>: Debug + Send + Sync + Unpin);
    fn input<'a, 'k>(this: Call<'a>, input: impl Into<PortKey<'k>>, value: impl Into<Input<'a>>) -> Call<'a> { Call::input(this, input, value) }
    fn state<'a, 'k>(this: Call<'a>, input: impl Into<PortKey<'k>>, output: impl Into<PortKey<'k>>, tensor: &'a mut Tensor) -> Call<'a> { Call::state(this, input, output, tensor) }
    fn keep<'a, 'k>(this: Call<'a>, output: impl Into<PortKey<'k>>) -> Call<'a> { Call::keep(this, output) }
    fn keep_on<'a, 'k>(this: Call<'a>, output: impl Into<PortKey<'k>>, device: &str) -> Call<'a> { Call::keep_on(this, output, device) }
    fn output_into<'a, 'k, T: Element>(this: Call<'a>, output: impl Into<PortKey<'k>>, buffer: &'a mut [T]) -> Call<'a> { Call::output_into(this, output, buffer) }
    fn cancellation<'a>(this: Call<'a>, cancellation: &'a Cancellation) -> Call<'a> { Call::cancellation(this, cancellation) }
    fn deadline<'a>(this: Call<'a>, deadline: Instant) -> Call<'a> { Call::deadline(this, deadline) }
    fn record<'a>(this: Call<'a>) -> Call<'a> { Call::record(this) }
    fn verify<'a>(this: Call<'a>) -> Call<'a> { Call::verify(this) }
    fn run<'a>(this: Call<'a>) -> Result<Outputs> { Call::run(this) }
    fn plan<'a>(this: Call<'a>) -> Result<Plan> { Call::plan(this) }
    fn prepare<'a>(this: Call<'a>) -> Result<()> { Call::prepare(this) }
}

mod cancellation {
    use super::*;
    implements!(Cancellation: Clone + Debug + Default + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn new() -> Cancellation { Cancellation::new() }
    fn cancel(this: &Cancellation) { Cancellation::cancel(this) }
    fn is_cancelled(this: &Cancellation) -> bool { Cancellation::is_cancelled(this) }
}

mod compile_options {
    use super::*;
    implements!(CompileOptions: Clone + Debug + Default + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn new() -> CompileOptions { CompileOptions::new() }
    fn outputs<S: Into<String>>(this: CompileOptions, names: impl IntoIterator<Item = S>) -> CompileOptions { CompileOptions::outputs(this, names) }
    fn pin(this: CompileOptions, pattern: &str, device: &str) -> CompileOptions { CompileOptions::pin(this, pattern, device) }
    fn use_plan(this: CompileOptions, plan: Plan) -> CompileOptions { CompileOptions::use_plan(this, plan) }
}

mod event {
    use super::*;
    implements!(Event: Clone + Debug + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    field!(Event, kind: EventKind);
    field!(Event, name: String);
    field!(Event, device: String);
    field!(Event, start_ns: u64);
    field!(Event, duration_ns: u64);
    field!(Event, bytes: u64);
}

mod event_kind {
    use super::*;
    implements!(EventKind: Clone + Copy + Debug + Eq + Hash + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: EventKind) {
        match this {
            EventKind::Plan => {}
            EventKind::Prepare => {}
            EventKind::Step => {}
            EventKind::Transfer => {}
            _ => {}
        }
    }
}

mod function {
    use super::*;
    implements!(Function: Clone + Debug + Send + Sync + Unpin);
    fn run_async(this: &Function, inputs: impl IntoIterator<Item = impl Into<Arc<Tensor>>>) -> Pending<Outputs> { Function::run_async(this, inputs) }
    fn run_async_with(this: &Function, inputs: impl IntoIterator<Item = impl Into<Arc<Tensor>>>, options: impl FnOnce(Call<'_>) -> Call<'_> + Send + 'static) -> Pending<Outputs> { Function::run_async_with(this, inputs, options) }
    fn run(this: &Function, inputs: &[Input<'_>]) -> Result<Outputs> { Function::run(this, inputs) }
    fn call(this: &Function) -> Call<'_> { Function::call(this) }
    fn program(this: &Function) -> &Program { Function::program(this) }
    fn output_names(this: &Function) -> impl ExactSizeIterator<Item = &str> { Function::output_names(this) }
    fn prepare(this: &Function, inputs: &[Input<'_>]) -> Result<()> { Function::prepare(this, inputs) }
    fn prepare_range(this: &Function, smallest: &[Input<'_>], largest: &[Input<'_>]) -> Result<()> { Function::prepare_range(this, smallest, largest) }
    fn set_parameter(this: &mut Function, name: &str, value: &TensorView<'_>) -> Result<()> { Function::set_parameter(this, name, value) }
    fn last_miss(this: &Function) -> Option<String> { Function::last_miss(this) }
    fn is_settled(this: &Function) -> bool { Function::is_settled(this) }
}

mod outputs {
    use super::*;
    implements!(Outputs: Debug + Index<usize> + Index<&'static str> + Send + Sync + Unpin);
    fn get<'s, 'a>(this: &'s Outputs, output: impl Into<PortKey<'a>>) -> Option<&'s Tensor> { Outputs::get(this, output) }
    fn take<'a>(this: &mut Outputs, output: impl Into<PortKey<'a>>) -> Result<Tensor> { Outputs::take(this, output) }
    fn iter(this: &Outputs) -> impl Iterator<Item = (&str, &Tensor)> { Outputs::iter(this) }
    fn into_vec(this: Outputs) -> Vec<Tensor> { Outputs::into_vec(this) }
    fn len(this: &Outputs) -> usize { Outputs::len(this) }
    fn is_empty(this: &Outputs) -> bool { Outputs::is_empty(this) }
    fn devices(this: &Outputs) -> Vec<DeviceInfo> { Outputs::devices(this) }
    fn fell_back(this: &Outputs) -> bool { Outputs::fell_back(this) }
    fn plan(this: &Outputs) -> Option<&Plan> { Outputs::plan(this) }
    fn timeline(this: &Outputs) -> &[Event] { Outputs::timeline(this) }
}

mod port_key {
    use super::*;
    implements!(PortKey<'static>: Clone + Copy + Debug + Display + From<&'static String> + From<&'static str> + From<usize> + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
}

mod port {
    use super::*;
    implements!(Port: Clone + Debug + Display + Eq + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn name(this: &Port) -> &str { Port::name(this) }
    fn dtype(this: &Port) -> Option<DType> { Port::dtype(this) }
    fn dims(this: &Port) -> Option<&[Dim]> { Port::dims(this) }
}

mod program {
    use super::*;
    implements!(Program: Clone + Debug + Send + Sync + Unpin);
    fn load(path: impl AsRef<Path>) -> Result<Program> { Program::load(path) }
    fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Program> { Program::from_bytes(bytes) }
    fn builder() -> ProgramBuilder { Program::builder() }
    fn inputs(this: &Program) -> Vec<Port> { Program::inputs(this) }
    fn optional_inputs(this: &Program) -> Vec<Port> { Program::optional_inputs(this) }
    fn outputs(this: &Program) -> Vec<Port> { Program::outputs(this) }
    fn metadata(this: &Program) -> impl Iterator<Item = (&str, &str)> { Program::metadata(this) }
    fn parameters(this: &Program) -> impl Iterator<Item = (&str, TensorView<'_>)> { Program::parameters(this) }
    fn set_parameter(this: &mut Program, name: &str, value: &TensorView<'_>) -> Result<()> { Program::set_parameter(this, name, value) }
    fn with_supplied(this: &Program, names: &[&str]) -> Result<Program> { Program::with_supplied(this, names) }
}

mod program_builder {
    use super::*;
    implements!(ProgramBuilder: Debug + Default + Send + Sync + Unpin);
    fn input(this: &mut ProgramBuilder, name: &str, dtype: DType, dims: &[Dim]) -> Result<Var> { ProgramBuilder::input(this, name, dtype, dims) }
    fn number(this: &mut ProgramBuilder, dtype: DType, value: f64) -> Var { ProgramBuilder::number(this, dtype, value) }
    fn constant(this: &mut ProgramBuilder, value: &TensorView<'_>) -> Result<Var> { ProgramBuilder::constant(this, value) }
    fn parameter(this: &mut ProgramBuilder, name: &str, value: &TensorView<'_>) -> Result<Var> { ProgramBuilder::parameter(this, name, value) }
    fn output(this: &mut ProgramBuilder, name: &str, value: Var) -> Result<()> { ProgramBuilder::output(this, name, value) }
    fn finish(this: ProgramBuilder) -> Result<Program> { ProgramBuilder::finish(this) }
    fn dtype(this: &ProgramBuilder, value: Var) -> Result<DType> { ProgramBuilder::dtype(this, value) }
    fn dims<'s>(this: &'s ProgramBuilder, value: Var) -> Result<&'s [Dim]> { ProgramBuilder::dims(this, value) }
    fn apply(this: &mut ProgramBuilder, operator: &Operator, operands: &[Var], results: &[(DType, &[Dim])]) -> Result<Vec<Var>> { ProgramBuilder::apply(this, operator, operands, results) }
    fn neg(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::neg(this, x) }
    fn abs(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::abs(this, x) }
    fn sign(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::sign(this, x) }
    fn not(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::not(this, x) }
    fn floor(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::floor(this, x) }
    fn ceil(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::ceil(this, x) }
    fn round(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::round(this, x) }
    fn sqrt(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::sqrt(this, x) }
    fn exp(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::exp(this, x) }
    fn expm1(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::expm1(this, x) }
    fn log(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::log(this, x) }
    fn log1p(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::log1p(this, x) }
    fn erf(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::erf(this, x) }
    fn sigmoid(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::sigmoid(this, x) }
    fn sin(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::sin(this, x) }
    fn cos(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::cos(this, x) }
    fn tan(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::tan(this, x) }
    fn asin(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::asin(this, x) }
    fn acos(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::acos(this, x) }
    fn atan(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::atan(this, x) }
    fn sinh(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::sinh(this, x) }
    fn cosh(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::cosh(this, x) }
    fn tanh(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::tanh(this, x) }
    fn asinh(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::asinh(this, x) }
    fn acosh(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::acosh(this, x) }
    fn atanh(this: &mut ProgramBuilder, x: Var) -> Result<Var> { ProgramBuilder::atanh(this, x) }
    fn add(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::add(this, left, right) }
    fn sub(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::sub(this, left, right) }
    fn mul(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::mul(this, left, right) }
    fn div(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::div(this, left, right) }
    fn rem(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::rem(this, left, right) }
    fn pow(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::pow(this, left, right) }
    fn minimum(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::minimum(this, left, right) }
    fn maximum(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::maximum(this, left, right) }
    fn equal(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::equal(this, left, right) }
    fn less(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::less(this, left, right) }
    fn less_or_equal(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::less_or_equal(this, left, right) }
    fn and(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::and(this, left, right) }
    fn or(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::or(this, left, right) }
    fn xor(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::xor(this, left, right) }
    fn shift_left(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::shift_left(this, left, right) }
    fn shift_right(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::shift_right(this, left, right) }
    fn sum(this: &mut ProgramBuilder, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> { ProgramBuilder::sum(this, x, axes, keep_axes) }
    fn product(this: &mut ProgramBuilder, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> { ProgramBuilder::product(this, x, axes, keep_axes) }
    fn min(this: &mut ProgramBuilder, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> { ProgramBuilder::min(this, x, axes, keep_axes) }
    fn max(this: &mut ProgramBuilder, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> { ProgramBuilder::max(this, x, axes, keep_axes) }
    fn mean(this: &mut ProgramBuilder, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> { ProgramBuilder::mean(this, x, axes, keep_axes) }
    fn select(this: &mut ProgramBuilder, condition: Var, then: Var, otherwise: Var) -> Result<Var> { ProgramBuilder::select(this, condition, then, otherwise) }
    fn cast(this: &mut ProgramBuilder, x: Var, dtype: DType) -> Result<Var> { ProgramBuilder::cast(this, x, dtype) }
    fn softmax(this: &mut ProgramBuilder, x: Var, axis: usize) -> Result<Var> { ProgramBuilder::softmax(this, x, axis) }
    fn matmul(this: &mut ProgramBuilder, left: Var, right: Var) -> Result<Var> { ProgramBuilder::matmul(this, left, right) }
    fn transpose(this: &mut ProgramBuilder, x: Var, order: &[usize]) -> Result<Var> { ProgramBuilder::transpose(this, x, order) }
    fn reshape(this: &mut ProgramBuilder, x: Var, dims: &[Dim]) -> Result<Var> { ProgramBuilder::reshape(this, x, dims) }
    fn broadcast(this: &mut ProgramBuilder, x: Var, dims: &[Dim]) -> Result<Var> { ProgramBuilder::broadcast(this, x, dims) }
    fn slice(this: &mut ProgramBuilder, x: Var, axis: usize, start: i64, end: i64, step: i64) -> Result<Var> { ProgramBuilder::slice(this, x, axis, start, end, step) }
    fn concat(this: &mut ProgramBuilder, parts: &[Var], axis: usize) -> Result<Var> { ProgramBuilder::concat(this, parts, axis) }
    fn gather(this: &mut ProgramBuilder, x: Var, axis: usize, indices: Var) -> Result<Var> { ProgramBuilder::gather(this, x, axis, indices) }
}

mod input {
    use super::*;
    implements!(Input<'static>: Clone + Debug + From<&'static Tensor> + From<&'static TensorView<'static>> + From<T> + From<TensorView<'static>> + Send + Sync + Unpin);
    fn placeholder<'x>(dtype: DType, shape: &[usize]) -> Input<'x> { Input::placeholder(dtype, shape) }
}

mod tensor {
    use super::*;
    implements!(Tensor: Debug + Send + Sync + Unpin);
    fn read_back(this: &Arc<Tensor>) -> Pending<()> { Tensor::read_back(this) }
    fn new<T: Element>(elements: &[T], shape: &[usize]) -> Result<Tensor> { Tensor::new(elements, shape) }
    fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> { Tensor::zeros(dtype, shape) }
    fn dtype(this: &Tensor) -> DType { Tensor::dtype(this) }
    fn shape(this: &Tensor) -> &[usize] { Tensor::shape(this) }
    fn reshaped(this: Tensor, shape: &[usize]) -> Result<Tensor> { Tensor::reshaped(this, shape) }
    fn residency(this: &Tensor) -> Vec<String> { Tensor::residency(this) }
    fn as_slice<T: Element>(this: &Tensor) -> Result<&[T]> { Tensor::as_slice(this) }
    fn as_mut_slice<T: Element>(this: &mut Tensor) -> Result<&mut [T]> { Tensor::as_mut_slice(this) }
    fn as_bytes(this: &Tensor) -> Result<&[u8]> { Tensor::as_bytes(this) }
    fn as_mut_bytes(this: &mut Tensor) -> Result<&mut [u8]> { Tensor::as_mut_bytes(this) }
    fn view(this: &Tensor) -> Result<TensorView<'_>> { Tensor::view(this) }
}

mod tensor_view {
    use super::*;
    implements!(TensorView<'static>: Clone + Debug + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn new<'a, T: Element>(elements: &'a [T], shape: &[usize]) -> Result<TensorView<'a>> { TensorView::new(elements, shape) }
    fn from_bytes<'a>(dtype: DType, bytes: &'a [u8], shape: &[usize]) -> Result<TensorView<'a>> { TensorView::from_bytes(dtype, bytes, shape) }
    fn strided<'a, T: Element>(elements: &'a [T], shape: &[usize], strides: &[isize], offset: usize) -> Result<TensorView<'a>> { TensorView::strided(elements, shape, strides, offset) }
    fn column_major<'a>(this: TensorView<'a>) -> TensorView<'a> { TensorView::column_major(this) }
    fn dtype<'a>(this: &TensorView<'a>) -> DType { TensorView::dtype(this) }
    fn shape<'s, 'a>(this: &'s TensorView<'a>) -> &'s [usize] { TensorView::shape(this) }
    fn as_slice<'a, T: Element>(this: &TensorView<'a>) -> Result<&'a [T]> { TensorView::as_slice(this) }
    fn as_bytes<'a>(this: &TensorView<'a>) -> Result<&'a [u8]> { TensorView::as_bytes(this) }
    fn to_tensor<'a>(this: &TensorView<'a>) -> Result<Tensor> { TensorView::to_tensor(this) }
}

mod dim {
    use super::*;
    implements!(Dim: Clone + Debug + Display + Eq + From<&'static str> + From<usize> + Hash + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    fn variants(this: Dim) {
        match this {
            Dim::Fixed(a) => { let _: usize = a; }
            Dim::Symbol(a) => { let _: Arc<str> = a; }
            Dim::Unknown => {}
            _ => {}
        }
    }
}

mod d_type {
    use super::*;
    implements!(DType: Clone + Copy + Debug + Display + Eq + Hash + Ord + PartialEq + PartialOrd + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
    const fn size(this: DType) -> usize { DType::size(this) }
    const fn is_float(this: DType) -> bool { DType::is_float(this) }
    const fn is_signed(this: DType) -> bool { DType::is_signed(this) }
    const fn is_unsigned(this: DType) -> bool { DType::is_unsigned(this) }
    const fn is_integer(this: DType) -> bool { DType::is_integer(this) }
    const fn name(this: DType) -> &'static str { DType::name(this) }
    fn variants(this: DType) {
        match this {
            DType::Bool => {}
            DType::U8 => {}
            DType::U16 => {}
            DType::U32 => {}
            DType::U64 => {}
            DType::I8 => {}
            DType::I16 => {}
            DType::I32 => {}
            DType::I64 => {}
            DType::F16 => {}
            DType::F32 => {}
            DType::F64 => {}
            _ => {}
        }
    }
}

mod var {
    use super::*;
    implements!(Var: Clone + Copy + Debug + Eq + Hash + PartialEq + RefUnwindSafe + Send + Sync + Unpin + UnwindSafe);
}

mod element {
    use super::*;
    implements!(bool: Element);
    implements!(u8: Element);
    implements!(u16: Element);
    implements!(u32: Element);
    implements!(u64: Element);
    implements!(i8: Element);
    implements!(i16: Element);
    implements!(i32: Element);
    implements!(i64: Element);
    implements!(f32: Element);
    implements!(f64: Element);
}
