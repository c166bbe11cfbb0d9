//! Safe code, an embedder's provider included, can neither alias a buffer nor make an invalid `bool`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use placewise::{
    CompileOptions, Cost, DType, Engine, ErrorKind, Kernel, Link, Optimization, Program, Provider,
    ProviderError, RegionView, Tensor, TensorView,
};

/// A device whose kernels copy their first input. It calls `on_offer` whenever it is asked for an offer.
struct Copier {
    on_offer: Box<dyn Fn() + Send + Sync>,
    /// Every download gives this byte, if there is one.
    downloads: Option<u8>,
}

impl Provider for Copier {
    type Buffer = Vec<u8>;

    fn name(&self) -> &str {
        "copier"
    }

    /// Slow, so that uploading weights is worth a baseline plan.
    fn link(&self) -> Link {
        Link::new(10_000_000, 1 << 30)
    }

    fn offer(&self, _: &RegionView) -> Result<Cost, String> {
        (self.on_offer)();
        Ok(Cost::execution(1))
    }

    fn prepare(&self, _: &RegionView) -> Result<Kernel<Vec<u8>>, ProviderError> {
        Ok(Box::new(|inputs, outputs| {
            let address = |buffer: &Vec<u8>| std::hint::black_box(std::ptr::from_ref(buffer).addr());
            if address(inputs[0]) == address(outputs[0]) {
                return Err(ProviderError::Failed(
                    "an input and an output are one buffer".into(),
                ));
            }
            let bytes = inputs[0].len().min(outputs[0].len());
            outputs[0][..bytes].copy_from_slice(&inputs[0][..bytes]);
            Ok(())
        }))
    }

    fn allocate(&self, bytes: usize) -> Result<Vec<u8>, ProviderError> {
        Ok(vec![0; bytes])
    }

    fn upload(&self, from: &[u8], to: &mut Vec<u8>) -> Result<(), ProviderError> {
        to[..from.len()].copy_from_slice(from);
        Ok(())
    }

    fn download(&self, from: &Vec<u8>, to: &mut [u8]) -> Result<(), ProviderError> {
        match self.downloads {
            Some(byte) => to.fill(byte),
            None => to.copy_from_slice(&from[..to.len()]),
        }
        Ok(())
    }
}

#[test]
fn a_device_that_starts_between_planning_and_preparing_gets_whole_buffers() {
    const REGIONS: usize = 4;
    let mut builder = Program::builder();
    let mut x = builder.input("x", DType::F32, &[2.into()]).unwrap();
    for region in 0..REGIONS {
        let weight = builder
            .constant(&TensorView::new(&[region as f32 + 2.0, 1.0], &[2]).unwrap())
            .unwrap();
        x = builder.add(x, weight).unwrap();
    }
    builder.output("y", x).unwrap();

    // The best plan is made first. While its baseline is made, the device is started, as another thread might do.
    let (engine_slot, offers) = (Arc::new(Mutex::new(None::<Engine>)), AtomicUsize::new(0));
    let slot = engine_slot.clone();
    let on_offer = Box::new(move || {
        if offers.fetch_add(1, Relaxed) == REGIONS {
            let engine = slot.lock().unwrap().take().unwrap();
            engine
                .upload(&Tensor::zeros(DType::U8, &[1]).unwrap(), "copier")
                .unwrap();
        }
    });
    let engine = Engine::builder().provider(Copier {
        on_offer,
        downloads: None,
    });
    let engine = engine
        .optimization(Optimization::Basic)
        .expected_calls(u64::MAX)
        .build()
        .unwrap();
    *engine_slot.lock().unwrap() = Some(engine.clone());

    let function = engine
        .compile_with(
            &builder.finish().unwrap(),
            CompileOptions::new().pin("*", "copier"),
        )
        .unwrap();
    let outputs = function
        .run(&[TensorView::new(&[5.0f32, 7.0], &[2]).unwrap().into()])
        .unwrap();
    assert!(
        engine_slot.lock().unwrap().is_none(),
        "the device was not started during planning"
    );
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [5.0, 7.0]);
}

/// `y` is `x` transposed, so its bytes are only moved.
fn moves_bools() -> Program {
    let mut builder = Program::builder();
    let x = builder.input("x", DType::Bool, &[2.into(), 2.into()]).unwrap();
    let y = builder.transpose(x, &[1, 0]).unwrap();
    builder.output("y", y).unwrap();
    builder.finish().unwrap()
}

#[test]
fn a_providers_invalid_bools_never_reach_the_callers_buffer() {
    let provider = Copier {
        on_offer: Box::new(|| ()),
        downloads: Some(2),
    };
    let engine = Engine::builder()
        .provider(provider)
        .devices("copier")
        .build()
        .unwrap();
    let (function, x) = (
        engine.compile(&moves_bools()).unwrap(),
        Tensor::zeros(DType::Bool, &[2, 2]).unwrap(),
    );
    let mut y = [true; 4];
    let error = function
        .call()
        .input("x", &x)
        .output_into("y", &mut y)
        .run()
        .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("output \"y\": the bytes are not valid bool"),
        "{error:?}"
    );
    assert_eq!(y, [true; 4]);
}

#[test]
fn invalid_bools_that_were_written_as_bytes_are_refused() {
    let function = Engine::cpu().compile(&moves_bools()).unwrap();
    let (mut x, mut y) = (Tensor::zeros(DType::Bool, &[2, 2]).unwrap(), [false; 4]);
    x.as_mut_bytes().unwrap()[1] = 2;
    let error = function
        .call()
        .input("x", &x)
        .output_into("y", &mut y)
        .run()
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::Input && error.to_string().starts_with("input \"x\""),
        "{error:?}"
    );
    assert!(x.view().is_err() && x.as_slice::<bool>().is_err());
    x.as_mut_bytes().unwrap()[1] = 1;
    function
        .call()
        .input("x", &x)
        .output_into("y", &mut y)
        .run()
        .unwrap();
    assert_eq!(y, [false, false, true, false]);
}
