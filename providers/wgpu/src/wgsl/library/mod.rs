//! WGSL functions that generated code calls. A shader gets only those that it needs, which keeps compiling quick.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

type Substitutions = &'static [(&'static str, &'static str)];

const F32: Substitutions = &[
    ("$T", "f32"),
    ("$U", "u32"),
    ("$WHOLE", "0x1p23"),
    ("$SIGN", "0x80000000u"),
    ("$INFINITY", "0x7f800000u"),
    ("$I", "i32"),
];
const F64: Substitutions = &[
    ("$T", "f64"),
    ("$U", "u64"),
    ("$WHOLE", "0x1p52"),
    ("$SIGN", "0x8000000000000000lu"),
    ("$INFINITY", "0x7ff0000000000000lu"),
    ("$I", "i64"),
];

const FILES: [(&str, Substitutions); 11] = [
    (include_str!("float.wgsl"), F32),
    (include_str!("float.wgsl"), F64),
    (include_str!("integer.wgsl"), &[("$T", "i32")]),
    (include_str!("integer.wgsl"), &[("$T", "u32")]),
    (include_str!("wide.wgsl"), &[("$T", "i64"), ("$HIGH", "i32")]),
    (include_str!("wide.wgsl"), &[("$T", "u64"), ("$HIGH", "u32")]),
    (include_str!("arithmetic.wgsl"), &[]),
    (include_str!("circular.wgsl"), &[]),
    (include_str!("conversions.wgsl"), &[]),
    (include_str!("exponential.wgsl"), &[]),
    (include_str!("indexing.wgsl"), &[]),
];

/// Each function's text after `fn`, by its name.
static FUNCTIONS: LazyLock<FxHashMap<String, String>> = LazyLock::new(|| {
    let mut functions = FxHashMap::default();
    for (file, substitutions) in FILES {
        let code: Vec<_> = file
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        let code = substitutions
            .iter()
            .fold(code.join("\n"), |code, (from, to)| code.replace(from, to));
        for function in code.split("fn ") {
            functions.extend(
                function
                    .split_once('(')
                    .map(|(name, _)| (name.into(), function.into())),
            );
        }
    }
    functions
});

pub(super) fn has(name: &str) -> bool {
    FUNCTIONS.contains_key(name)
}

/// The code, followed by every function that it calls, directly or not.
pub fn link(code: &str) -> String {
    let (mut linked, mut unread, mut included) = (code.to_owned(), vec![code], FxHashSet::default());
    while let Some(text) = unread.pop() {
        for word in text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_') {
            if let Some(function) = FUNCTIONS.get(word).filter(|_| included.insert(word)) {
                linked.extend(["\nfn ", function]);
                unread.push(function);
            }
        }
    }
    linked
}
