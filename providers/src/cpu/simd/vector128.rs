//! What the vectors of NEON and of wasm share: 128 bits, masks that are vectors, and no masked loads or stores.
//!
//! What such a set has no instruction for is left to [`Lanes`](super::Lanes).

macro_rules! operators {
    ($name:ident: $($operator:ident $method:ident $function:ident),*) => {$(
        impl std::ops::$operator for $name {
            type Output = Self;

            primitives! { fn $method(self, other: Self) -> Self = bits($function(bits(self), bits(other))); }
        }
    )*};
}

macro_rules! vector {
    ($name:ident($register:ty) of [$element:ty; $lanes:literal], $splat:ident, $add:ident, $mul_add:ident) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(super) struct $name($register);

        operators!($name: Add add $add);

        impl Vector for $name {
            type Element = $element;
            const LANES: usize = $lanes;

            primitives! {
                fn splat(value: $element) -> Self = Self($splat(value));
                fn mul_add(self, factor: Self, addend: Self) -> Self = Self($mul_add(addend.0, self.0, factor.0));
            }
            primitives! {
                unsafe fn load(from: *const $element) -> Self = Self(from.cast::<$register>().read_unaligned());
                unsafe fn store(self, to: *mut $element) = to.cast::<$register>().write_unaligned(self.0);
                unsafe fn load_first(from: *const $element, count: usize, rest: Self) -> Self = match count {
                    $lanes => Self::load(from),
                    _ => bits(Lanes::<$element, $lanes>::load_first(from, count, bits(rest))),
                };
                unsafe fn store_first(self, to: *mut $element, count: usize) = match count {
                    $lanes => self.store(to),
                    _ => bits::<_, Lanes<$element, $lanes>>(self).store_first(to, count),
                };
            }
        }
    };
}

/// The module has `and`, `or`, `xor`, `select` and `all`, which work on any vector's bits, and `FUSES`.
macro_rules! float {
    ($name:ident as $lanes:ty: $sub:ident $mul:ident $div:ident $sqrt:ident $floor:ident $ceil:ident $round:ident
     $min_or:ident $max_or:ident $less:ident $at_most:ident $equals:ident $add_bits:ident $left:ident $right:ident) => {
        operators!($name: Sub sub $sub, Mul mul $mul, Div div $div, BitAnd bitand and, BitOr bitor or, BitXor bitxor xor);

        impl Float for $name {
            type Mask = Self;
            const FUSES: bool = FUSES;

            primitives! {
                fn sqrt(self) -> Self = Self($sqrt(self.0));
                fn floor(self) -> Self = Self($floor(self.0));
                fn ceil(self) -> Self = Self($ceil(self.0));
                fn round(self) -> Self = Self($round(self.0));
                fn min_or(self, other: Self) -> Self = $min_or(self, other);
                fn max_or(self, other: Self) -> Self = $max_or(self, other);
                fn less(self, other: Self) -> Self = bits($less(self.0, other.0));
                fn at_most(self, other: Self) -> Self = bits($at_most(self.0, other.0));
                fn equals(self, other: Self) -> Self = bits($equals(self.0, other.0));
                fn select(mask: Self, then: Self, otherwise: Self) -> Self =
                    bits(select(bits(mask), bits(then), bits(otherwise)));
                fn all(mask: Self) -> bool = all(bits(mask));
                fn add_bits(self, other: Self) -> Self = bits($add_bits(bits(self), bits(other)));
                fn shift_left(self, by: u32) -> Self = bits($left(bits(self), by));
                fn shift_right(self, by: u32) -> Self = bits($right(bits(self), by));
                fn exchange(self, distance: usize) -> Self = bits(bits::<_, $lanes>(self).exchange(distance));
            }
            primitives! {
                unsafe fn load_where(from: *const Self::Element, mask: Self) -> Self = match Self::all(mask) {
                    true => Self::load(from),
                    false => bits(<$lanes>::load_where(from, bits(mask))),
                };
            }
        }
    };
}
