// Exponentials, logarithms and what is made of them, in f32. WGSL's own are undefined at the edges of their
// domains and lose their relative accuracy near 0 and 1, so of them only `exp2` is used, on -1..1.

fn exceeds(x: f32, bound: f32) -> bool { return magnitude_f32(x) > magnitude_f32(bound); }

fn exp_f32(x: f32) -> f32 {
    let held = select(x, with_sign_f32(120.0, x), exceeds(x, 120.0));
    let twos = round(held * 1.442695041);
    let rest = keep_f32(held - twos * 0.693359375) + twos * 2.12194440e-4;
    return select(scaled(exp2(rest * 1.442695041), i32(twos)), x, is_nan_f32(x));
}

fn expm1_f32(x: f32) -> f32 {
    if exceeds(x, 0.5) { return exp_f32(x) - 1.0; }
    let tail = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x * (1.0 / 40320.0)));
    return x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * tail))));
}

// `log(1 + x)` for x in -0.3..0.42, as twice the inverse hyperbolic tangent of `x / (2 + x)`.
fn log_near_one(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let t = s * s;
    return x - s * (x - t * (2.0 / 3.0 + t * (2.0 / 5.0 + t * (2.0 / 7.0 + t * (2.0 / 9.0)))));
}

// The logarithm of a finite size other than 0 is `x + y * log(2)`, where y is whole and x is small.
fn log_parts(size: f32) -> vec2<f32> {
    let parts = significand_and_exponent(size);
    let bits = bitcast<u32>(f32(parts.x)) - 0x3f3504f3u;
    let near_one = bitcast<f32>((bits & 0x7fffffu) + 0x3f3504f3u);
    return vec2(log_near_one(keep_f32(near_one - 1.0)), f32(i32((bits >> 23u) + parts.y) - 150));
}

fn log_f32(x: f32) -> f32 {
    if is_zero_f32(x) { return neg_f32(infinity_f32()); }
    if has_sign_f32(x) { return nan_f32(); }
    if !is_finite_f32(x) { return x; }
    let parts = log_parts(x);
    return keep_f32(parts.x + parts.y * 0.6931471806);
}

fn log1p_f32(x: f32) -> f32 {
    if exceeds(x, 0.29) { return log_f32(keep_f32(1.0 + x)); }
    return log_near_one(x);
}

// A positive, finite base other than 1 to a finite power.
fn real_power(base: f32, exponent: f32) -> f32 {
    if (floor(exponent) == exponent) & !exceeds(exponent, 32.0) {
        // Multiplying is exact wherever the result is a float.
        var power = 1.0;
        var square = base;
        for (var left = u32(abs(exponent)); left != 0u; left >>= 1u) {
            if (left & 1u) != 0u { power = mul_f32(power, square); }
            square = mul_f32(square, square);
        }
        if is_finite_f32(power) & exceeds(power, 0x1p-126) {
            return select(power, div_f32(1.0, power), has_sign_f32(exponent));
        }
    }
    if exponent == 0.5 { return sqrt_f32(base); }
    let held = clamp(exponent, -0x1p40, 0x1p40);
    let parts = log_parts(base);
    let exact = keep_f32(leading_half(held) * parts.y);
    let rest = keep_f32(keep_f32(held - leading_half(held)) * parts.y + held * (parts.x * 1.442695041));
    let twos = round(clamp(exact + rest, -200.0, 200.0));
    return scaled(exp2(clamp(keep_f32(exact - twos) + rest, -1.0, 1.0)), i32(twos));
}

fn pow_f32(a: f32, b: f32) -> f32 {
    if is_zero_f32(b) | (bitcast<u32>(a) == 0x3f800000u) { return 1.0; }
    if !are_ordered_f32(a, b) { return nan_f32(); }
    let is_whole = equal_f32(floor_f32(b), b) != 0u;
    let is_odd = is_whole & !exceeds(b, 0x1p24) & ((f32_to_i32(b) & 1) != 0);
    var size = 1.0;
    if magnitude_f32(a) != 0x3f800000u {
        if is_zero_f32(a) | !is_finite_f32(a) | !is_finite_f32(b) {
            size = select(0.0, infinity_f32(), exceeds(a, 1.0) != has_sign_f32(b));
        } else if is_whole & !has_sign_f32(b) & !exceeds(b, 32.0) & ((bitcast<u32>(a) & 0xfffu) == 0u) {
            // The base has few digits, so the result may be exact, as multiplying keeps it.
            var square = abs_f32(a);
            for (var left = u32(b); left != 0u; left >>= 1u) {
                if (left & 1u) != 0u { size = keep_f32(size * square); }
                square = keep_f32(square * square);
            }
        } else {
            size = real_power(abs_f32(a), b);
        }
    }
    if has_sign_f32(a) & !is_whole & is_finite_f32(a) & !is_zero_f32(a) { return nan_f32(); }
    return keep_f32(select(size, with_sign_f32(size, a), is_odd));
}

fn sigmoid_f32(x: f32) -> f32 {
    let small = exp_f32(with_sign_f32(x, -1.0));
    return select(keep_f32(select(1.0, small, has_sign_f32(x)) / (1.0 + small)), x, is_nan_f32(x));
}

// The Taylor series up to 1, and Abramowitz and Stegun's 7.1.26 past it.
fn erf_f32(x: f32) -> f32 {
    let size = select(abs_f32(x), 5.0, exceeds(x, 5.0));
    let s = size * size;
    let last = 1.0 / 9360.0 - s * (1.0 / 75600.0 - s * (1.0 / 685440.0 - s * (1.0 / 6894720.0)));
    let middle = 1.0 / 42.0 - s * (1.0 / 216.0 - s * (1.0 / 1320.0 - s * last));
    let near = 1.128379167 * size * (1.0 - s * (1.0 / 3.0 - s * (0.1 - s * middle)));
    let t = 1.0 / (1.0 + 0.3275911 * size);
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let far = 1.0 - tail * exp2(s * -1.442695041);
    return select(with_sign_f32(select(far, near, size < 1.0), x), x, is_nan_f32(x));
}

// Half of `exp(|x|)`, which is finite a little further than the whole is.
fn half_exp(x: f32) -> f32 {
    let root = exp_f32(0.5 * abs_f32(x));
    return keep_f32(0.5 * root) * root;
}

fn sinh_f32(x: f32) -> f32 {
    if exceeds(x, 20.0) { return with_sign_f32(half_exp(x), x); }
    let t = expm1_f32(abs_f32(x));
    return with_sign_f32(0.5 * (t + t / (t + 1.0)), x);
}

fn cosh_f32(x: f32) -> f32 {
    if exceeds(x, 20.0) { return half_exp(x); }
    let t = exp_f32(abs_f32(x));
    return 0.5 * (t + 1.0 / t);
}

fn tanh_f32(x: f32) -> f32 {
    if exceeds(x, 9.0) { return sign_f32(x); }
    let t = expm1_f32(2.0 * abs_f32(x));
    return with_sign_f32(min(t / (t + 2.0), 1.0), x);
}

fn asinh_f32(x: f32) -> f32 {
    let size = abs_f32(x);
    if exceeds(x, 1e9) { return with_sign_f32(log_f32(size) + 0.6931471806, x); }
    return with_sign_f32(log1p_f32(size + size * size / (1.0 + sqrt(1.0 + size * size))), x);
}

fn acosh_f32(x: f32) -> f32 {
    if lessorequal_f32(1.0, x) == 0u { return nan_f32(); }
    if exceeds(x, 1e9) { return log_f32(x) + 0.6931471806; }
    let t = keep_f32(x - 1.0);
    return log1p_f32(t + sqrt_f32(t * (t + 2.0)));
}

fn atanh_f32(x: f32) -> f32 {
    if exceeds(x, 1.0) { return nan_f32(); }
    let size = abs_f32(x);
    return with_sign_f32(0.5 * log1p_f32(div_f32(2.0 * size, 1.0 - size)), x);
}

// `exp(score - peak)`. A masked score gives 0, even where the peak is minus infinity too.
fn softmax_power(score: f32, peak: f32) -> f32 {
    if bitcast<u32>(score) == 0xff800000u { return 0.0; }
    return exp_f32(sub_f32(score, peak));
}
