// For each float type $T, whose bits are the unsigned $U or the signed $I.
//
// WGSL lets a compiler assume that no float is NaN or infinite, and reorder arithmetic. So floats are classified
// and compared by their bits, and `keep` hides each result from the optimiser behind a zero that it cannot see.

fn keep_$T(x: $T) -> $T { return bitcast<$T>(bitcast<$U>(x) ^ $U(p.zero)); }

fn magnitude_$T(x: $T) -> $U { return bitcast<$U>(x) & ~$SIGN; }

fn is_nan_$T(x: $T) -> bool { return magnitude_$T(x) > $INFINITY; }

fn is_finite_$T(x: $T) -> bool { return magnitude_$T(x) < $INFINITY; }

fn is_zero_$T(x: $T) -> bool { return magnitude_$T(x) == $U(0); }

fn has_sign_$T(x: $T) -> bool { return (bitcast<$U>(x) & $SIGN) != $U(0); }

fn infinity_$T() -> $T { return bitcast<$T>($INFINITY | $U(p.zero)); }

fn nan_$T() -> $T { return bitcast<$T>(~$SIGN | $U(p.zero)); }

fn with_sign_$T(x: $T, signed: $T) -> $T { return bitcast<$T>(magnitude_$T(x) | (bitcast<$U>(signed) & $SIGN)); }

fn order_$T(x: $T) -> $I { return select($I(magnitude_$T(x)), -$I(magnitude_$T(x)), has_sign_$T(x)); }

fn are_ordered_$T(a: $T, b: $T) -> bool { return !(is_nan_$T(a) | is_nan_$T(b)); }

fn equal_$T(a: $T, b: $T) -> u32 { return u32(are_ordered_$T(a, b) & (order_$T(a) == order_$T(b))); }

fn less_$T(a: $T, b: $T) -> u32 { return u32(are_ordered_$T(a, b) & (order_$T(a) < order_$T(b))); }

fn lessorequal_$T(a: $T, b: $T) -> u32 { return u32(are_ordered_$T(a, b) & (order_$T(a) <= order_$T(b))); }

fn min_$T(a: $T, b: $T) -> $T { return select(b, a, is_nan_$T(a) | (less_$T(a, b) != 0u)); }

fn max_$T(a: $T, b: $T) -> $T { return select(b, a, is_nan_$T(a) | (less_$T(b, a) != 0u)); }

fn add_$T(a: $T, b: $T) -> $T { return keep_$T(a + b); }

fn sub_$T(a: $T, b: $T) -> $T { return keep_$T(a - keep_$T(b)); }

fn mul_$T(a: $T, b: $T) -> $T { return keep_$T(a * b); }

fn neg_$T(x: $T) -> $T { return keep_$T(bitcast<$T>(bitcast<$U>(x) ^ $SIGN)); }

fn abs_$T(x: $T) -> $T { return bitcast<$T>(magnitude_$T(x)); }

fn sign_$T(x: $T) -> $T {
    return keep_$T(select(select(with_sign_$T(1.0, x), $T(0.0), is_zero_$T(x)), x, is_nan_$T(x)));
}

fn floor_$T(x: $T) -> $T { return select(x, with_sign_$T(floor(x), x), is_finite_$T(x)); }

fn ceil_$T(x: $T) -> $T { return select(x, with_sign_$T(ceil(x), x), is_finite_$T(x)); }

// Past $WHOLE every float is whole. The built-in function rounds some ties of f64 wrongly on Mesa.
fn round_$T(x: $T) -> $T {
    let rounded = keep_$T(abs_$T(x) + $WHOLE) - $WHOLE;
    return select(x, with_sign_$T(rounded, x), magnitude_$T(x) < magnitude_$T($WHOLE));
}

fn $T_to_u32(x: $T) -> u32 {
    if is_nan_$T(x) | has_sign_$T(x) { return 0u; }
    if order_$T(x) >= order_$T(4294967296.0) { return 0xffffffffu; }
    return u32(x);
}

fn $T_to_i32(x: $T) -> i32 {
    let size = $T_to_u32(abs_$T(x));
    return i32(select(min(size, 0x7fffffffu), 0u - min(size, 0x80000000u), has_sign_$T(x)));
}

fn $T_to_u64(x: $T) -> vec2<u32> {
    if is_nan_$T(x) | has_sign_$T(x) { return vec2(0u); }
    if order_$T(x) >= order_$T(18446744073709551616.0) { return vec2(0xffffffffu); }
    let high = floor(x * 0x1p-32);
    return vec2(u32(x - keep_$T(high * 0x1p32)), u32(high));
}

fn $T_to_i64(x: $T) -> vec2<u32> {
    let size = $T_to_u64(abs_$T(x));
    if has_sign_$T(x) { return neg_u64(min_u64(size, vec2(0u, 0x80000000u))); }
    return min_u64(size, vec2(0xffffffffu, 0x7fffffffu));
}
