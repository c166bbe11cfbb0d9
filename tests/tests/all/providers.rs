//! Every provider against the one suite.

use std::sync::Arc;

use placewise::provider::{Provider, Span, Suite};
use placewise::{DType, Engine, Program};
use placewise_tests::simulated::{Settings, Simulated};

/// The suite's tests for one provider that supports every primitive.
macro_rules! provider_suite {
    ($(#[$attribute:meta])* $name:ident, $provider:expr, $programs:expr) => {
        mod $name {
            use super::*;

            #[test]
            $(#[$attribute])*
            fn agrees_on_random_programs() {
                assert_eq!(Suite::new($provider).random_programs(0..$programs).unsupported, 0);
            }

            #[test]
            $(#[$attribute])*
            fn agrees_on_the_parts_of_models() {
                assert_eq!(Suite::new($provider).model_parts().unsupported, 0);
            }

            #[test]
            $(#[$attribute])*
            fn agrees_on_narrow_types_and_layouts() {
                assert_eq!(Suite::new($provider).typed_parts().unsupported, 0);
            }

            #[test]
            $(#[$attribute])*
            fn agrees_at_the_edges_of_every_type() {
                assert_eq!(Suite::new($provider).edges().unsupported, 0);
            }

            #[test]
            $(#[$attribute])*
            fn reports_an_index_out_of_range() {
                Suite::new($provider).indices_out_of_range();
            }
        }
    };
}

provider_suite!(
    simulated,
    Simulated::new(Settings {
        maps_host_memory: true,
        ..Settings::default()
    }),
    40
);
provider_suite!(
    cpu,
    placewise_providers::cpu::CpuProvider::new(Default::default()),
    300
);
provider_suite!(
    #[ignore = "needs a GPU"]
    cuda_gpu,
    placewise_providers::cuda::CudaProvider::default(),
    20
);

#[test]
fn an_embedders_own_buffer_is_read_where_it_lies() {
    let provider = Arc::new(Simulated::default());
    let device = provider.devices().unwrap().remove(0);
    let engine = Engine::builder()
        .device_provider(provider)
        .devices("sim")
        .build()
        .unwrap();
    let (allocation, mut queue) = (device.allocate(12).unwrap(), device.queue().unwrap());
    let (own, numbers) = (allocation.span(), [1.0f32, -2.0, 3.0]);
    // SAFETY: the spans have one length, and outlive the wait.
    unsafe { queue.upload(Span::of(bytemuck::cast_slice(&numbers)), own) }.unwrap();
    queue.wait().unwrap();
    // SAFETY: the allocation is the device's, and is not written again.
    let x = unsafe { engine.borrow_allocation("sim", DType::F32, &[3], allocation) }.unwrap();
    assert_eq!(engine.span_of(&x, "sim").unwrap(), own);

    let mut builder = Program::builder();
    let input = builder.input("x", DType::F32, &[3.into()]).unwrap();
    let negated = builder.neg(input).unwrap();
    builder.output("y", negated).unwrap();
    let function = engine.compile(&builder.finish().unwrap()).unwrap();
    let outputs = function.run(&[(&x).into()]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [-1.0, 2.0, -3.0]);
    assert_eq!(engine.span_of(&x, "sim").unwrap(), own);

    // SAFETY: it is refused before anything is read.
    let short = unsafe { engine.borrow_allocation("sim", DType::F32, &[4], device.allocate(12).unwrap()) };
    assert!(
        short
            .unwrap_err()
            .to_string()
            .contains("takes 16 bytes, but the allocation has 12")
    );
}
