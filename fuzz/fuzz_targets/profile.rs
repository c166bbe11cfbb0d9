//! A profile that is read prices work without overflow.

#![no_main]

use placewise_cost_model::{MachineProfile, Work};
use placewise_placement::json;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(profile) = json::read_versioned::<MachineProfile>(json, "profile", MachineProfile::VERSION) else {
        return;
    };
    if profile.validate().is_err() {
        return;
    }
    for device in &profile.devices {
        for (threads, bytes) in [(1, 0), (1, 4096), (16, 1 << 40)] {
            let mut work = Work::new("matmul", bytes as f64, bytes);
            (work.threads, work.uploaded_bytes, work.downloaded_bytes) = (threads, bytes, bytes);
            let _ = device.rates.price(&[work]).risk_adjusted_ns();
        }
    }
});
