//! Every provider against the one suite.

use placewise_tests::patterns;
use placewise_tests::simulated::{Settings, Simulated};
use placewise_tests::suite::Suite;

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
                assert_eq!(Suite::new($provider).check(patterns::model_parts()).unsupported, 0);
            }

            #[test]
            $(#[$attribute])*
            fn agrees_on_narrow_types_and_layouts() {
                assert_eq!(Suite::new($provider).check(patterns::typed_parts()).unsupported, 0);
            }

            #[test]
            $(#[$attribute])*
            fn agrees_at_the_edges_of_every_type() {
                assert_eq!(Suite::new($provider).check(patterns::edges()).unsupported, 0);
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
