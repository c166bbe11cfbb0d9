//! A hash of a program that is the same in every process and on every machine.

use super::{Action, Body};

/// Constants larger than this count by their type and shape alone.
const MOST_HASHED_BYTES: usize = 256;

/// 64-bit FNV-1a. The standard library's hashers may change between releases.
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.mix(&number.to_le_bytes())
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).mix(bytes)
    }

    pub fn finish(&self) -> u64 {
        self.0
    }

    fn mix(&mut self, bytes: &[u8]) -> &mut Self {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        self
    }
}

pub(super) fn of_body(body: &Body) -> u64 {
    let mut hash = Fingerprint::new();
    for ports in [&body.inputs, &body.outputs] {
        hash.number(ports.vars.len() as u64);
        for (info, var) in ports.infos.iter().zip(&ports.vars) {
            hash.bytes(info.to_string().as_bytes()).number(var.0.into());
        }
    }
    for tensor in body
        .variables
        .iter()
        .filter_map(|variable| variable.constant.as_ref())
    {
        hash.bytes(tensor.dtype().name().as_bytes());
        for &size in tensor.shape() {
            hash.number(size as u64);
        }
        if tensor.bytes().len() <= MOST_HASHED_BYTES {
            hash.bytes(tensor.bytes());
        }
    }
    for step in &body.steps {
        hash.number(step.signature);
        for var in step.inputs.iter().chain(&step.outputs) {
            hash.number(var.map_or(u64::MAX, |var| var.0.into()));
        }
        if let Action::Loop { body, .. } = &step.action {
            hash.number(body.fingerprint());
        }
    }
    hash.finish()
}
