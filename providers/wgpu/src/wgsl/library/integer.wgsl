// For each 32-bit integer type $T. Narrower integers are held in these, and cut down after each operation.

fn add_$T(a: $T, b: $T) -> $T { return a + b; }

fn sub_$T(a: $T, b: $T) -> $T { return a - b; }

fn mul_$T(a: $T, b: $T) -> $T { return a * b; }

fn neg_$T(x: $T) -> $T { return $T(0u - u32(x)); }

fn abs_$T(x: $T) -> $T { return select(x, neg_$T(x), x < 0); }

fn sign_$T(x: $T) -> $T { return $T(x > 0) - $T(x < 0); }

fn not_$T(x: $T) -> $T { return ~x; }

fn and_$T(a: $T, b: $T) -> $T { return a & b; }

fn or_$T(a: $T, b: $T) -> $T { return a | b; }

fn xor_$T(a: $T, b: $T) -> $T { return a ^ b; }

fn min_$T(a: $T, b: $T) -> $T { return min(a, b); }

fn max_$T(a: $T, b: $T) -> $T { return max(a, b); }

fn equal_$T(a: $T, b: $T) -> u32 { return u32(a == b); }

fn less_$T(a: $T, b: $T) -> u32 { return u32(a < b); }

fn lessorequal_$T(a: $T, b: $T) -> u32 { return u32(a <= b); }

fn shiftleft_$T(a: $T, b: $T) -> $T { return select($T(0), a << (u32(b) & 31u), b < 32); }

fn shiftright_$T(a: $T, b: $T) -> $T { return select($T(0), a >> (u32(b) & 31u), b < 32); }

// Drivers disagree on negative operands, so only sizes are divided.
fn div_$T(a: $T, b: $T) -> $T {
    if b == 0 { return $T(0); }
    let size = $T(u32(abs_$T(a)) / u32(abs_$T(b)));
    return select(size, neg_$T(size), (a < 0) != (b < 0));
}

fn rem_$T(a: $T, b: $T) -> $T { return select(a - div_$T(a, b) * b, $T(0), b == 0); }

fn pow_$T(a: $T, b: $T) -> $T {
    if (b < 0) & (abs_$T(a) != 1) { return $T(0); }
    var power = $T(1);
    var base = a;
    for (var left = u32(abs_$T(b)); left != 0u; left >>= 1u) {
        if (left & 1u) != 0u { power *= base; }
        base *= base;
    }
    return power;
}
