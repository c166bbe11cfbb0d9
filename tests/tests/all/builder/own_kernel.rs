//! An embedder's own CUDA kernel, launched on the engine's stream through the driver.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use placewise::{Implementation, Operator};

use super::*;

/// Each block writes one element of the output: its input's, doubled.
const DOUBLE: &CStr = c".version 7.0 .target sm_70 .address_size 64
.visible .entry run(.param .u64 input, .param .u64 output) {
    .reg .u32 %block; .reg .u64 %at, %from, %to; .reg .f64 %x;
    ld.param.u64 %from, [input]; ld.param.u64 %to, [output];
    mov.u32 %block, %ctaid.x; mul.wide.u32 %at, %block, 8;
    add.u64 %from, %from, %at; add.u64 %to, %to, %at;
    ld.global.f64 %x, [%from]; add.f64 %x, %x, %x; st.global.f64 [%to], %x;
    ret;
}";

/// The driver's handles are pointers, which are held here as numbers.
type SetContext = unsafe extern "C" fn(usize) -> u32;
type LoadModule = unsafe extern "C" fn(*mut usize, *const c_char) -> u32;
type GetFunction = unsafe extern "C" fn(*mut usize, usize, *const c_char) -> u32;
type Launch =
    unsafe extern "C" fn(usize, u32, u32, u32, u32, u32, u32, u32, usize, *mut *mut u64, *mut c_void) -> u32;

#[test]
#[ignore = "needs a CUDA GPU"]
fn it_runs_on_the_gpu_between_two_regions() {
    let engine = Engine::builder().devices("cuda").build().unwrap();
    let cuda = engine.cuda("cuda").unwrap();
    let (context, stream, mut module, mut kernel) = (cuda.context().addr(), cuda.stream().addr(), 0, 0);
    // SAFETY: these are the functions' signatures, and the engine keeps the driver and the context alive.
    let (set_context, launch) = unsafe {
        let driver = libloading::Library::new("libcuda.so.1").unwrap();
        let set_context = *driver.get::<SetContext>("cuCtxSetCurrent").unwrap();
        assert_eq!(set_context(context), 0);
        assert_eq!(
            driver.get::<LoadModule>("cuModuleLoadData").unwrap()(&raw mut module, DOUBLE.as_ptr()),
            0
        );
        assert_eq!(
            driver.get::<GetFunction>("cuModuleGetFunction").unwrap()(
                &raw mut kernel,
                module,
                c"run".as_ptr()
            ),
            0
        );
        (set_context, *driver.get::<Launch>("cuLaunchKernel").unwrap())
    };
    let double = Implementation::on_device("double", "cuda", move |operands| {
        let (mut input, mut output) = (operands.input_address(0), operands.output_address(0));
        let (mut arguments, blocks) = (
            [&raw mut input, &raw mut output],
            operands.input_shape(0)[0] as u32,
        );
        // SAFETY: the kernel takes these two addresses, and each block touches one of their elements.
        let statuses = unsafe {
            [
                set_context(context),
                launch(
                    kernel,
                    blocks,
                    1,
                    1,
                    1,
                    1,
                    1,
                    0,
                    stream,
                    arguments.as_mut_ptr(),
                    null_mut(),
                ),
            ]
        };
        if statuses == [0, 0] {
            Ok(())
        } else {
            Err(format!("the launch failed: {statuses:?}").into())
        }
    });
    let inputs = [vector(&(0..50_000).map(f64::from).collect::<Vec<_>>())];
    let between = |b: &mut ProgramBuilder, x: &[Var]| {
        let (squares, dims) = (b.square(x[0])?, b.dims(x[0])?.to_vec());
        let doubled = b.apply(
            &Operator::new("Double").with(double),
            &[squares],
            &[(DType::F64, &dims)],
        )?;
        Ok(vec![b.add(doubled[0], x[0])?])
    };
    let function = engine.compile(&program(&inputs, between).unwrap()).unwrap();
    let expected: Vec<_> = (0..50_000).map(f64::from).map(|x| 2.0 * x * x + x).collect();
    for _ in 0..20 {
        let outputs = function.run(&[(&inputs[0]).into()]).unwrap();
        assert_eq!(outputs[0].as_slice::<f64>().unwrap(), expected);
    }
    assert_eq!(engine.counters().downloaded_bytes, 20 * 8 * 50_000);
}
