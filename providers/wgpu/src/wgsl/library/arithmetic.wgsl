// Division, roots and remainders. WGSL's own may be a few units off, which `floor(6 / 3)` would show.

fn div_f64(a: f64, b: f64) -> f64 { return keep_f64(a / keep_f64(b)); }

fn sqrt_f64(x: f64) -> f64 {
    if is_zero_f64(x) { return x; }
    if has_sign_f64(x) { return nan_f64(); }
    return select(x, keep_f64(sqrt(x)), is_finite_f64(x));
}

// The first 12 of a float's 24 bits, so that products of the halves are exact.
fn leading_half(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0xfffff000u); }

// `whole - a * b` where the two nearly cancel. WGSL's `fma` need not be fused.
fn residual(whole: f32, a: f32, b: f32) -> f32 {
    let a_high = leading_half(a);
    let b_high = leading_half(b);
    let a_low = keep_f32(a - a_high);
    let b_low = keep_f32(b - b_high);
    let rest = keep_f32(keep_f32(whole - a_high * b_high) - a_high * b_low);
    return keep_f32(keep_f32(rest - a_low * b_high) - a_low * b_low);
}

// Whether the parts of a residual stay clear of underflow.
fn has_residual(whole: f32) -> bool { return magnitude_f32(whole) > magnitude_f32(0x1p-70); }

fn div_f32(dividend: f32, divisor: f32) -> f32 {
    // A GPU multiplies by the reciprocal, which underflows for the largest divisors. For the smallest, it is
    // the residual's low half that would.
    let raised = select(1.0, 0x1p32, magnitude_f32(divisor) < magnitude_f32(0x1p-100));
    let scale = select(raised, 0x1p-32, magnitude_f32(divisor) > magnitude_f32(0x1p100));
    let a = keep_f32(dividend * scale);
    let b = keep_f32(keep_f32(divisor) * scale);
    let rough = keep_f32(a / b);
    let refined = keep_f32(rough + residual(a, rough, b) / b);
    return select(rough, refined, is_finite_f32(refined) & has_residual(a) & has_residual(rough));
}

fn sqrt_f32(x: f32) -> f32 {
    if is_zero_f32(x) { return x; }
    if has_sign_f32(x) { return nan_f32(); }
    if !is_finite_f32(x) { return x; }
    let rough = keep_f32(sqrt(x));
    let refined = keep_f32(rough + residual(x, rough, rough) * 0.5 / rough);
    return select(rough, refined, is_finite_f32(refined) & has_residual(x));
}

// A finite float's size is `x * 2^(y - 150)`.
fn significand_and_exponent(x: f32) -> vec2<u32> {
    let exponent = magnitude_f32(x) >> 23u;
    return vec2((magnitude_f32(x) & 0x7fffffu) | (u32(exponent != 0u) << 23u), max(exponent, 1u));
}

// `x * 2^by`, in two steps because the power may not be a float itself.
fn scaled(x: f32, by: i32) -> f32 {
    let held = clamp(by, -250, 250);
    let first = held >> 1u;
    return keep_f32(keep_f32(x * bitcast<f32>((first + 127) << 23u)) * bitcast<f32>((held - first + 127) << 23u));
}

fn rem_f32(a: f32, b: f32) -> f32 {
    if !is_finite_f32(a) | is_nan_f32(b) | is_zero_f32(b) { return nan_f32(); }
    if magnitude_f32(a) < magnitude_f32(b) { return a; }
    let dividend = significand_and_exponent(a);
    let divisor = significand_and_exponent(b);
    var rest = dividend.x % divisor.x;
    for (var left = dividend.y - divisor.y; left != 0u; left -= min(left, 8u)) {
        rest = (rest << min(left, 8u)) % divisor.x;
    }
    return with_sign_f32(scaled(f32(rest), i32(divisor.y) - 150), a);
}
