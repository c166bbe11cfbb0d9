// Element types and what each operation means on them. The names follow `UnaryOp`, `BinaryOp` and `ReduceOp`.

#define INLINE __forceinline__

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;
template <class T> constexpr bool is_signed = is_same<T, i8> || is_same<T, i16> || is_same<T, i32> || is_same<T, i64>;

// The type that integers wrap in, and that floats are themselves.
template <class T> struct Wrapping { typedef u32 Type; };
template <> struct Wrapping<u64> { typedef u64 Type; };
template <> struct Wrapping<i64> { typedef u64 Type; };
template <> struct Wrapping<f32> { typedef f32 Type; };
template <> struct Wrapping<f64> { typedef f64 Type; };
template <class T> INLINE auto wrapping(T x) { return (typename Wrapping<T>::Type)x; }

template <class T> INLINE T from_bits(u64 bits) {
    if constexpr (is_same<T, f16> || is_same<T, bf16>) return T{(u16)bits};
    else if constexpr (is_same<T, f32>) return __uint_as_float((u32)bits);
    else if constexpr (is_same<T, f64>) return __longlong_as_double((i64)bits);
    else return (T)bits;
}

template <class T> INLINE T highest() {
    if constexpr (is_float<T>) return (T)from_bits<f32>(0x7f800000);
    else return (T)(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>));
}

template <class T> INLINE T lowest() {
    if constexpr (is_float<T>) return -highest<T>();
    else if constexpr (is_signed<T>) return -highest<T>() - 1;
    else return 0;
}

template <class To, class From> INLINE To cast(From x) {
    if constexpr (is_same<To, From>) {
        return x;
    } else if constexpr (is_same<From, f16>) {
        f32 wide;
        asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
        return cast<To>(wide);
    } else if constexpr (is_same<From, bf16>) {
        return cast<To>(__uint_as_float((u32)x.bits << 16));
    } else if constexpr (is_same<To, bf16>) {
        // To the nearest, with ties to even. GPUs before Ampere have no instruction for it.
        f32 wide = cast<f32>(x);
#if __CUDA_ARCH__ >= 800
        bf16 half;
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(wide));
        return half;
#else
        u32 bits = __float_as_uint(wide);
        return bf16{(u16)(wide != wide ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
    } else if constexpr (is_same<To, f16>) {
        f16 half;
        if constexpr (is_same<From, f32>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
        else asm("cvt.rn.f16.f64 %0, %1;" : "=h"(half.bits) : "d"((f64)x));
        return half;
    } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
        return x != x ? 0 : x <= (From)lowest<To>() ? lowest<To>() : x >= (From)highest<To>() ? highest<To>() : (To)x;
    } else {
        return (To)x;
    }
}

#define FLOAT_FUNCTION(Name, name) \
    MATH f32 Name(f32 x) { return name##f(x); } \
    MATH f64 Name(f64 x) { return name(x); }
FLOAT_FUNCTION(Exp, exp) FLOAT_FUNCTION(Expm1, expm1) FLOAT_FUNCTION(Log, log) FLOAT_FUNCTION(Log1p, log1p)
FLOAT_FUNCTION(Sin, sin) FLOAT_FUNCTION(Cos, cos) FLOAT_FUNCTION(Tan, tan) FLOAT_FUNCTION(Erf, erf)
FLOAT_FUNCTION(Asin, asin) FLOAT_FUNCTION(Acos, acos) FLOAT_FUNCTION(Atan, atan) FLOAT_FUNCTION(Sqrt, sqrt)
FLOAT_FUNCTION(Sinh, sinh) FLOAT_FUNCTION(Cosh, cosh) FLOAT_FUNCTION(Tanh, tanh)
FLOAT_FUNCTION(Asinh, asinh) FLOAT_FUNCTION(Acosh, acosh) FLOAT_FUNCTION(Atanh, atanh)

template <class T> INLINE T Floor(T x) { return floor(x); }
template <class T> INLINE T Ceil(T x) { return ceil(x); }
template <class T> INLINE T Round(T x) { return rint(x); }
template <class T> INLINE T Neg(T x) { return (T)-wrapping(x); }
template <class T> INLINE T Sign(T x) { return x != x ? x : (T)((x > 0) - (x < 0)); }
template <class T> INLINE T Not(T x) { if constexpr (is_same<T, bool>) return !x; else return (T)~x; }
template <class T> INLINE T Abs(T x) { if constexpr (is_float<T>) return fabs(x); else return x < 0 ? Neg(x) : x; }

// exp(-|x|) cannot overflow, so results near zero keep their digits.
template <class T> INLINE T Sigmoid(T x) {
    T small = Exp(-Abs(x));
    return (x < 0 ? small : (T)1) / (1 + small);
}

template <class T> INLINE T Add(T a, T b) { return (T)(wrapping(a) + wrapping(b)); }
template <class T> INLINE T Sub(T a, T b) { return (T)(wrapping(a) - wrapping(b)); }
template <class T> INLINE T Mul(T a, T b) { return (T)(wrapping(a) * wrapping(b)); }
template <class T> INLINE T Min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T Max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE bool Equal(T a, T b) { return a == b; }
template <class T> INLINE bool Less(T a, T b) { return a < b; }
template <class T> INLINE bool LessOrEqual(T a, T b) { return a <= b; }
template <class T> INLINE T And(T a, T b) { return a & b; }
template <class T> INLINE T Or(T a, T b) { return a | b; }
template <class T> INLINE T Xor(T a, T b) { return a ^ b; }
template <class T> INLINE T ShiftLeft(T a, T b) { return b >= 8 * sizeof(T) ? 0 : (T)(wrapping(a) << b); }
template <class T> INLINE T ShiftRight(T a, T b) { return b >= 8 * sizeof(T) ? 0 : (T)(a >> b); }

template <class T> MATH T Div(T a, T b) {
    if constexpr (is_float<T>) return a / b;
    else return b == 0 ? 0 : is_signed<T> && b == (T)-1 ? Neg(a) : (T)(a / b);
}

template <class T> __noinline__ T long_remainder(T a, T b) { return fmod(a, b); }

// With a quotient this small the estimate is within one of it, and the last multiply-add is then exact.
template <class T> INLINE T Rem(T a, T b) {
    if constexpr (is_float<T>) {
        T x = Abs(a), y = Abs(b), quotient = Floor(x * (1 / y));
        T most = sizeof(T) == 4 ? 0x1p21 : 0x1p50;
        if (!(quotient < most && y > (T)0x1p-100 && y < (T)0x1p100)) return long_remainder(a, b);
        T left = fma(-quotient, y, x);
        quotient += left < 0 ? (T)-1 : left >= y ? (T)1 : (T)0;
        return copysign(fma(-quotient, y, x), a);
    } else {
        return b == 0 || (is_signed<T> && b == (T)-1) ? 0 : (T)(a % b);
    }
}

template <class T> MATH T Pow(T base, T exponent) {
    if constexpr (is_float<T>) {
        // The library's power can be off in its last place, where multiplying whole numbers is exact.
        if (exponent >= 0 && exponent < 64 && exponent == trunc(exponent) && base == trunc(base)) {
            double power = 1, square = base;
            for (int left = (int)exponent; left != 0; left >>= 1, square *= square)
                if (left & 1) power *= square;
            if (fabs(power) < 0x1p53) return (T)power;
        }
        return pow(base, exponent);
    } else {
        if (exponent < 0) return base == 1 || base == (T)-1 ? (exponent & 1 ? base : 1) : 0;
        T power = 1;
        for (; exponent != 0; exponent >>= 1, base = Mul(base, base))
            if (exponent & 1) power = Mul(power, base);
        return power;
    }
}

template <class T> INLINE T multiply_add(T a, T b, T sum) {
    if constexpr (is_float<T>) return fma(a, b, sum);
    else return Add(Mul(a, b), sum);
}

#define FOLD(Name, start, Combine) \
    struct Fold##Name { \
        template <class T> static INLINE T identity() { return start; } \
        template <class T> static INLINE T combine(T a, T b) { return Combine(a, b); } \
    };
FOLD(Sum, 0, Add) FOLD(Product, 1, Mul) FOLD(Min, highest<T>(), Min) FOLD(Max, lowest<T>(), Max)
