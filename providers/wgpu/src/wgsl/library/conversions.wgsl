// An f16 or a bf16 is held as its bits, and a 64-bit integer as its low and high words.

fn f16_to_f32(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    var wide = (size << 13u) + 0x38000000u;
    if size >= 0x7c00u { wide += 0x38000000u; }
    if size < 0x400u { wide = bitcast<u32>(f32(size) * 0x1p-24); }
    return bitcast<f32>(wide | ((bits & 0x8000u) << 16u));
}

// `pack2x16float` may round either way, and is undefined past the largest f16.
fn f32_to_f16(x: f32) -> u32 {
    let size = magnitude_f32(x);
    var bits = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    if size < 0x38800000u { bits = u32(round(abs_f32(x) * 0x1p24)); }
    if is_nan_f32(x) { bits = 0x7e00u; }
    return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn f32_to_bf16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan_f32(x));
}

// Rounds to odd, so that rounding the result to a half gives what one rounding of `x` would.
fn f64_to_odd_f32(x: f64) -> f32 {
    let nearest = keep_f32(f32(x));
    let bits = bitcast<u32>(nearest);
    if is_nan_f32(nearest) || f64(nearest) == x { return nearest; }
    return bitcast<f32>((bits - u32(abs_f64(f64(nearest)) > abs_f64(x))) | 1u);
}

fn u64_to_f32(x: vec2<u32>) -> f32 {
    if x.y == 0u { return f32(x.x); }
    let zeros = 31u - firstLeadingBit(x.y);
    let top = shiftleft_u64(x, vec2(zeros, 0u));
    return f32(top.y | u32(top.x != 0u)) * bitcast<f32>((159u - zeros) << 23u);
}

fn i64_to_f32(x: vec2<u32>) -> f32 {
    let size = u64_to_f32(abs_i64(x));
    return select(size, -size, i32(x.y) < 0);
}

fn u64_to_f64(x: vec2<u32>) -> f64 { return f64(x.y) * 0x1p32 + f64(x.x); }

fn i64_to_f64(x: vec2<u32>) -> f64 { return f64(i32(x.y)) * 0x1p32 + f64(x.x); }

fn i32_to_words(x: i32) -> vec2<u32> { return vec2(u32(x), u32(x >> 31u)); }

fn f64_to_words(x: f64) -> vec2<u32> {
    let bits = bitcast<u64>(x);
    return vec2(u32(bits & 0xfffffffflu), u32(bits >> 32u));
}

fn words_to_f64(words: vec2<u32>) -> f64 { return bitcast<f64>(u64(words.x) | (u64(words.y) << 32u)); }
