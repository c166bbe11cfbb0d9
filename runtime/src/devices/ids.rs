//! Typed ids of an engine's devices and memories, with sets and tables of them.
//!
//! Devices execute and memories hold. Several devices may share a memory, as the CPU and ONNX Runtime share the
//! host's, so the two are numbered apart.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{BitOr, BitOrAssign, Index, IndexMut};

use placewise_placement::Problem;

/// The most devices that an engine has. Each may have a memory of its own, and the planner limits those.
pub(super) const MAX_DEVICES: usize = Problem::MAX_MEMORIES;

pub(crate) trait Id: Copy {
    fn new(index: usize) -> Self;

    fn index(self) -> usize;
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u8);

        impl $name {
            pub const HOST: Self = Self(0);

            #[inline]
            pub fn index(self) -> usize {
                self.0.into()
            }
        }

        impl Id for $name {
            #[inline]
            fn new(index: usize) -> Self {
                Self(index as u8)
            }

            #[inline]
            fn index(self) -> usize {
                self.index()
            }
        }
    };
}

id! {
    /// One of an engine's devices.
    DeviceId
}

id! {
    /// One of an engine's memories.
    MemoryId
}

pub(crate) type DeviceSet = Set<DeviceId>;
pub(crate) type MemorySet = Set<MemoryId>;
pub(crate) type PerDevice<T> = Table<DeviceId, T>;
pub(crate) type PerMemory<T> = Table<MemoryId, T>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Set<I> {
    bits: u32,
    id: PhantomData<I>,
}

impl<I: Id> Set<I> {
    pub const EMPTY: Self = Self::from_bits(0);

    #[inline]
    const fn from_bits(bits: u32) -> Self {
        Self {
            bits,
            id: PhantomData,
        }
    }

    #[inline]
    pub fn only(id: I) -> Self {
        Self::from_bits(1 << id.index())
    }

    #[inline]
    pub fn with(self, id: I) -> Self {
        self | Self::only(id)
    }

    #[inline]
    pub fn without(self, id: I) -> Self {
        Self::from_bits(self.bits & !Self::only(id).bits)
    }

    /// Returns whether the id is new to the set.
    #[inline]
    pub fn insert(&mut self, id: I) -> bool {
        let is_new = !self.contains(id);
        *self = self.with(id);
        is_new
    }

    #[inline]
    pub fn contains(self, id: I) -> bool {
        self.bits & Self::only(id).bits != 0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.bits == 0
    }

    /// The set as a number, for cache keys.
    #[inline]
    pub fn to_bits(self) -> u32 {
        self.bits
    }

    /// The members in rising order, so the host comes first.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = I> {
        let mut rest = self.bits;
        std::iter::from_fn(move || {
            if rest == 0 {
                return None;
            }
            let lowest = I::new(rest.trailing_zeros() as usize);
            rest &= rest - 1;
            Some(lowest)
        })
    }
}

impl<I: Id> Default for Set<I> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<I: Id> BitOr for Set<I> {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self::from_bits(self.bits | other.bits)
    }
}

impl<I: Id> BitOrAssign for Set<I> {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.bits |= other.bits;
    }
}

impl<I: Id> FromIterator<I> for Set<I> {
    fn from_iter<T: IntoIterator<Item = I>>(ids: T) -> Self {
        ids.into_iter().fold(Self::EMPTY, Self::with)
    }
}

impl<I: Id + fmt::Debug> fmt::Debug for Set<I> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.iter()).finish()
    }
}

/// One item for every possible id, with no allocation.
#[derive(Clone, Debug)]
pub(crate) struct Table<I, T> {
    items: [T; MAX_DEVICES],
    id: PhantomData<I>,
}

impl<I, T> Table<I, T> {
    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.items.iter()
    }

    pub fn values_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.items.iter_mut()
    }
}

impl<I, T: Default> Default for Table<I, T> {
    fn default() -> Self {
        Self {
            items: Default::default(),
            id: PhantomData,
        }
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.items[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.items[id.index()]
    }
}
