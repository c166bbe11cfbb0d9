// The circular functions in f32. WGSL's own need only 11 bits of accuracy, and only on -π..π.

// 32 bits of 2 / π, starting `first - 32` places after the point.
fn bits_of_two_over_pi(first: u32) -> u32 {
    var words = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    let by = first & 31u;
    return (words[first >> 5u] << by) | ((words[(first >> 5u) + 1u] >> 1u) >> (31u - by));
}

// The sine and cosine of a finite `|x|`. Payne and Hanek's reduction counts quarter turns in fixed point, with only
// the bits of 2 / π that matter at the size of x.
fn sine_and_cosine(x: f32) -> vec2<f32> {
    var angle = abs_f32(x);
    var quarters = 0u;
    if angle > 0.78 {
        let parts = significand_and_exponent(x);
        let whole = vec2(parts.x, 0u);
        let leading = vec2(bits_of_two_over_pi(parts.y - 88u), bits_of_two_over_pi(parts.y - 120u));
        let trailing = mul_u64(whole, vec2(bits_of_two_over_pi(parts.y - 56u), 0u));
        let turns = add_u64(mul_u64(whole, leading), vec2(trailing.y, 0u));
        quarters = (turns.y + 0x20000000u) >> 30u;
        angle = i64_to_f32(vec2(turns.x, turns.y - (quarters << 30u))) * (1.5707963267948966 * 0x1p-62);
    }
    let s = angle * angle;
    let sine = angle - angle * s * (1.0 / 6.0 - s * (1.0 / 120.0 - s * (1.0 / 5040.0 - s * (1.0 / 362880.0))));
    let cosine = 1.0 - s * (0.5 - s * (1.0 / 24.0 - s * (1.0 / 720.0 - s * (1.0 / 40320.0))));
    let turned = select(vec2(sine, cosine), vec2(cosine, -sine), (quarters & 1u) != 0u);
    return select(turned, -turned, (quarters & 2u) != 0u);
}

fn sin_f32(x: f32) -> f32 {
    if !is_finite_f32(x) { return nan_f32(); }
    return mul_f32(sine_and_cosine(x).x, with_sign_f32(1.0, x));
}

fn cos_f32(x: f32) -> f32 {
    if !is_finite_f32(x) { return nan_f32(); }
    return keep_f32(sine_and_cosine(x).y);
}

fn tan_f32(x: f32) -> f32 {
    if !is_finite_f32(x) { return nan_f32(); }
    let both = sine_and_cosine(x);
    return mul_f32(both.x / both.y, with_sign_f32(1.0, x));
}

fn atan_f32(x: f32) -> f32 {
    if is_nan_f32(x) { return x; }
    var t = select(abs_f32(x), 1e9, exceeds(x, 1e9));
    var start = 0.0;
    if t > 2.414213562 {
        start = 1.5707963268;
        t = -1.0 / t;
    } else if t > 0.414213562 {
        start = 0.7853981634;
        t = (t - 1.0) / (t + 1.0);
    }
    let s = t * t;
    let tail = 1.0 / 11.0 - s * (1.0 / 13.0 - s * (1.0 / 15.0 - s * (1.0 / 17.0)));
    let rest = t - t * s * (1.0 / 3.0 - s * (0.2 - s * (1.0 / 7.0 - s * (1.0 / 9.0 - s * tail))));
    return with_sign_f32(start + rest, x);
}

fn asin_f32(x: f32) -> f32 {
    if exceeds(x, 1.0) { return nan_f32(); }
    return atan_f32(div_f32(x, sqrt_f32(keep_f32(1.0 - x) * keep_f32(1.0 + x))));
}

fn acos_f32(x: f32) -> f32 {
    if exceeds(x, 1.0) { return nan_f32(); }
    return 2.0 * atan_f32(sqrt_f32(div_f32(1.0 - x, 1.0 + x)));
}
