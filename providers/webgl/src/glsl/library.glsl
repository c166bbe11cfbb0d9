precision highp float;
precision highp int;
precision highp usampler2D;

float load(usampler2D values, int at) {
    int texel = at >> 2;
    return uintBitsToFloat(texelFetch(values, ivec2(texel % WIDTH, texel / WIDTH), 0)[at & 3]);
}

// GLSL leaves its own functions undefined outside their domains, and may assume that nothing is NaN.
#define NAN uintBitsToFloat(0x7fc00000u)
#define INFINITY uintBitsToFloat(0x7f800000u)
bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }
bool is_infinite(float x) { return (floatBitsToUint(x) & 0x7fffffffu) == 0x7f800000u; }
bool are_numbers(float a, float b) { return !is_nan(a) && !is_nan(b); }

float Min(float a, float b) { return are_numbers(a, b) ? min(a, b) : NAN; }
float Max(float a, float b) { return are_numbers(a, b) ? max(a, b) : NAN; }
bool Equal(float a, float b) { return are_numbers(a, b) && a == b; }
bool Less(float a, float b) { return are_numbers(a, b) && a < b; }
bool LessOrEqual(float a, float b) { return are_numbers(a, b) && a <= b; }

float Sign(float x) { return is_nan(x) ? x : sign(x); }
float Sqrt(float x) { return is_nan(x) || x < 0.0 ? NAN : is_infinite(x) ? x : sqrt(x); }
float Exp(float x) { return is_nan(x) ? x : x > 88.7228 ? INFINITY : x < -87.3365 ? 0.0 : exp(x); }

float Log(float x) {
    if (is_nan(x) || x < 0.0) return NAN;
    if (x == 0.0) return -INFINITY;
    if (abs(x - 1.0) > 0.25) return is_infinite(x) ? x : log(x);
    // Near 1, GLSL bounds only the absolute error. This is 2 atanh(s).
    float s = (x - 1.0) / (x + 1.0), z = s * s;
    return 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (0.2 + z / 7.0)));
}

float Sigmoid(float x) {
    float small = Exp(-abs(x));
    return (x < 0.0 ? small : 1.0) / (1.0 + small);
}

float Tanh(float x) {
    float z = x * x, small = Exp(-2.0 * abs(x));
    if (z < 0.04) return x * (1.0 + z * (-1.0 / 3.0 + z * (2.0 / 15.0 - z * 17.0 / 315.0)));
    return Sign(x) * (1.0 - small) / (1.0 + small);
}

// A Taylor series near 0, and elsewhere Abramowitz and Stegun's 7.1.26.
float Erf(float x) {
    float z = x * x, t = 1.0 / (1.0 + 0.3275911 * abs(x));
    if (z < 0.09) return 1.1283791671 * x * (1.0 + z * (-1.0 / 3.0 + z * (0.1 - z / 42.0)));
    float sum = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return Sign(x) * (1.0 - sum * Exp(-z));
}
