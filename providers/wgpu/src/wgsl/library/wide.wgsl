// For each 64-bit integer type $T, held as its low and high words, since many adapters have no such type.
// $HIGH is the type that gives the high word its sign.

fn is_negative_$T(x: vec2<u32>) -> bool { return $HIGH(x.y) < 0; }

fn add_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let sum = a + b;
    return vec2(sum.x, sum.y + u32(sum.x < a.x));
}

fn sub_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn mul_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let lowest = (a.x & 0xffffu) * (b.x & 0xffffu);
    let first = (a.x >> 16u) * (b.x & 0xffffu) + (lowest >> 16u);
    let second = (a.x & 0xffffu) * (b.x >> 16u) + (first & 0xffffu);
    let carried = (a.x >> 16u) * (b.x >> 16u) + (first >> 16u) + (second >> 16u);
    return vec2(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

fn neg_$T(x: vec2<u32>) -> vec2<u32> { return sub_$T(vec2(0u), x); }

fn abs_$T(x: vec2<u32>) -> vec2<u32> { return select(x, neg_$T(x), is_negative_$T(x)); }

fn sign_$T(x: vec2<u32>) -> vec2<u32> {
    return select(vec2(u32((x.x | x.y) != 0u), 0u), vec2(0xffffffffu), is_negative_$T(x));
}

fn not_$T(x: vec2<u32>) -> vec2<u32> { return ~x; }

fn and_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a & b; }

fn or_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a | b; }

fn xor_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a ^ b; }

fn equal_$T(a: vec2<u32>, b: vec2<u32>) -> u32 { return u32(all(a == b)); }

fn less_$T(a: vec2<u32>, b: vec2<u32>) -> u32 {
    return u32(select(($HIGH(a.y) < $HIGH(b.y)), (a.x < b.x), a.y == b.y));
}

fn lessorequal_$T(a: vec2<u32>, b: vec2<u32>) -> u32 { return 1u - less_$T(b, a); }

fn min_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(b, a, less_$T(a, b) != 0u); }

fn max_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, less_$T(a, b) != 0u); }

fn shiftleft_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if (b.y != 0u) | (b.x >= 64u) { return vec2(0u); }
    let by = b.x & 31u;
    return select(vec2(a.x << by, (a.y << by) | ((a.x >> 1u) >> (31u - by))), vec2(0u, a.x << by), b.x >= 32u);
}

fn shiftright_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if (b.y != 0u) | (b.x >= 64u) { return vec2(0u); }
    let by = b.x & 31u;
    return select(vec2((a.x >> by) | ((a.y << 1u) << (31u - by)), a.y >> by), vec2(a.y >> by, 0u), b.x >= 32u);
}

fn div_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if (b.x | b.y) == 0u { return vec2(0u); }
    let divisor = abs_$T(b);
    var size = abs_$T(a);
    if (size.y | divisor.y) == 0u {
        size.x /= divisor.x;
    } else {
        // Long division: the quotient's bits come in below as the dividend's go out above.
        var rest = vec2(0u);
        for (var step = p.zero; step < 64u; step++) {
            rest = vec2((rest.x << 1u) | (size.y >> 31u), (rest.y << 1u) | (rest.x >> 31u));
            let fits = lessorequal_u64(divisor, rest);
            size = vec2((size.x << 1u) | fits, (size.y << 1u) | (size.x >> 31u));
            rest = sub_u64(rest, divisor * fits);
        }
    }
    return select(size, neg_$T(size), is_negative_$T(a) != is_negative_$T(b));
}

fn rem_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(sub_$T(a, mul_$T(div_$T(a, b), b)), vec2(0u), (b.x | b.y) == 0u);
}

fn pow_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    var power = vec2(1u, 0u);
    if is_negative_$T(b) & any(abs_$T(a) != power) { return vec2(0u); }
    var base = a;
    for (var left = abs_$T(b); (left.x | left.y) != 0u; left = shiftright_u64(left, vec2(1u, 0u))) {
        if (left.x & 1u) != 0u { power = mul_$T(power, base); }
        base = mul_$T(base, base);
    }
    return power;
}
