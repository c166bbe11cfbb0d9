//! Two vectors as one.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use super::{Float, Vector};

/// The low lanes and the high lanes.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Pair<V>(pub V, pub V);

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: $operator<Output = V>> $operator for Pair<V> {
            type Output = Self;

            primitives! {
                fn $method(self, other: Self) -> Self = Pair(self.0.$method(other.0), self.1.$method(other.1));
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor, BitXor bitxor);

impl<V: Vector> Vector for Pair<V> {
    type Element = V::Element;
    const LANES: usize = 2 * V::LANES;

    primitives! {
        fn splat(value: V::Element) -> Self = Pair(V::splat(value), V::splat(value));
        fn mul_add(self, b: Self, c: Self) -> Self = Pair(self.0.mul_add(b.0, c.0), self.1.mul_add(b.1, c.1));
    }
    primitives! {
        unsafe fn load(from: *const V::Element) -> Self = Pair(V::load(from), V::load(from.add(V::LANES)));
        unsafe fn store(self, to: *mut V::Element) = {
            self.0.store(to);
            self.1.store(to.add(V::LANES));
        };
        unsafe fn load_first(from: *const V::Element, count: usize, rest: Self) -> Self = Pair(
            V::load_first(from, count.min(V::LANES), rest.0),
            V::load_first(from.wrapping_add(V::LANES), count.saturating_sub(V::LANES), rest.1),
        );
        unsafe fn store_first(self, to: *mut V::Element, count: usize) = {
            self.0.store_first(to, count.min(V::LANES));
            self.1.store_first(to.wrapping_add(V::LANES), count.saturating_sub(V::LANES));
        };
    }
}

impl<V: Float> Float for Pair<V> {
    type Mask = Pair<V::Mask>;
    const FUSES: bool = V::FUSES;

    primitives! {
        fn sqrt(self) -> Self = Pair(self.0.sqrt(), self.1.sqrt());
        fn floor(self) -> Self = Pair(self.0.floor(), self.1.floor());
        fn ceil(self) -> Self = Pair(self.0.ceil(), self.1.ceil());
        fn round(self) -> Self = Pair(self.0.round(), self.1.round());
        fn min_or(self, other: Self) -> Self = Pair(self.0.min_or(other.0), self.1.min_or(other.1));
        fn max_or(self, other: Self) -> Self = Pair(self.0.max_or(other.0), self.1.max_or(other.1));
        fn less(self, other: Self) -> Self::Mask = Pair(self.0.less(other.0), self.1.less(other.1));
        fn at_most(self, other: Self) -> Self::Mask = Pair(self.0.at_most(other.0), self.1.at_most(other.1));
        fn equals(self, other: Self) -> Self::Mask = Pair(self.0.equals(other.0), self.1.equals(other.1));
        fn select(mask: Self::Mask, a: Self, b: Self) -> Self =
            Pair(V::select(mask.0, a.0, b.0), V::select(mask.1, a.1, b.1));
        fn all(mask: Self::Mask) -> bool = V::all(mask.0 & mask.1);
        fn add_bits(self, other: Self) -> Self = Pair(self.0.add_bits(other.0), self.1.add_bits(other.1));
        fn shift_left(self, bits: u32) -> Self = Pair(self.0.shift_left(bits), self.1.shift_left(bits));
        fn shift_right(self, bits: u32) -> Self = Pair(self.0.shift_right(bits), self.1.shift_right(bits));
        fn exchange(self, distance: usize) -> Self = match distance == V::LANES {
            true => Pair(self.1, self.0),
            false => Pair(self.0.exchange(distance), self.1.exchange(distance)),
        };
    }
    primitives! {
        unsafe fn load_where(from: *const V::Element, mask: Self::Mask) -> Self =
            Pair(V::load_where(from, mask.0), V::load_where(from.wrapping_add(V::LANES), mask.1));
    }
}
