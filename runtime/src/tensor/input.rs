//! One argument of a call.

use placewise_program::source::InputLayout;
use placewise_program::tensor::{Scalar, Shape, View};

use super::{DType, Element, Tensor, TensorView, byte_count, dtype_of};
use crate::error::{Error, Result};

/// One argument of a call: a [`TensorView`], a reference to one or to a [`Tensor`], or a number.
///
/// A number is a tensor with no axes. Like every other input it is data, so a new value compiles nothing.
#[derive(Clone, Debug)]
pub struct Input<'a>(pub(crate) Source<'a>);

#[derive(Clone, Debug)]
pub(crate) enum Source<'a> {
    View(TensorView<'a>),
    Borrowed(&'a TensorView<'a>),
    Tensor(&'a Tensor, Role),
    Number(DType, Word),
    Placeholder(DType, Shape),
}

/// How an argument is given, which says what a copy of it on a device is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Host memory that is the caller's again after the call.
    Borrowed,
    /// A tensor, which keeps the copies that are made of it.
    Kept,
    /// A tensor that an output replaces. It migrates to the plan's state memory once, and stays there.
    State,
    /// A tensor that every trip of a loop reads. It is copied to the plan's state memory once.
    Invariant,
}

/// The bytes of one element of any type, aligned for it.
#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
pub(crate) struct Word([u8; 8]);

impl Input<'_> {
    /// A row-major input in the host's memory that has no elements yet. It serves to plan or prepare a call, not to
    /// run one.
    pub fn placeholder(dtype: DType, shape: &[usize]) -> Self {
        Self(Source::Placeholder(dtype, shape.into()))
    }

    pub(crate) fn reborrow(&self) -> Input<'_> {
        Input(match &self.0 {
            Source::View(view) => Source::Borrowed(view),
            other => other.clone(),
        })
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        match &self.0 {
            Source::View(view) => view.dtype,
            Source::Borrowed(view) => view.dtype,
            Source::Tensor(tensor, _) => tensor.dtype(),
            Source::Number(dtype, _) | Source::Placeholder(dtype, _) => *dtype,
        }
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        match &self.0 {
            Source::View(view) => view.shape(),
            Source::Borrowed(view) => view.shape(),
            Source::Tensor(tensor, _) => tensor.shape(),
            Source::Number(..) => &[],
            Source::Placeholder(_, shape) => shape,
        }
    }

    #[inline]
    fn as_view(&self) -> Option<&TensorView<'_>> {
        match &self.0 {
            Source::View(view) => Some(view),
            Source::Borrowed(view) => Some(view),
            _ => None,
        }
    }

    /// Its view and the length of its buffer, unless it is row-major.
    #[inline]
    pub(crate) fn strided(&self) -> Option<(&View, usize)> {
        let view = self.as_view().filter(|view| !view.is_row_major())?;
        Some((&view.view, view.bytes.len() / view.dtype.size()))
    }

    #[inline]
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        match self.0 {
            Source::Tensor(tensor, _) => Some(tensor),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn role(&self) -> Role {
        if let Source::Tensor(_, role) = self.0 {
            role
        } else {
            Role::Borrowed
        }
    }

    #[inline]
    pub(crate) fn is_pinned(&self) -> bool {
        self.tensor().is_some_and(Tensor::is_pinned)
    }

    #[inline]
    pub(crate) fn is_donated(&self) -> bool {
        self.tensor().is_some_and(Tensor::is_donated)
    }

    pub(crate) fn is_placeholder(&self) -> bool {
        matches!(self.0, Source::Placeholder(..))
    }

    pub(crate) fn layout(&self) -> Result<InputLayout> {
        byte_count(self.dtype(), self.shape())?;
        Ok(match self.strided() {
            Some((view, buffer_len)) => InputLayout {
                dtype: self.dtype(),
                view: view.clone(),
                buffer_len,
                is_donated: false,
            },
            None => InputLayout {
                is_donated: self.is_donated(),
                ..InputLayout::dense(self.dtype(), self.shape())
            },
        })
    }

    /// Its whole buffer, if that is in the host's memory.
    #[inline]
    pub(crate) fn host_bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Source::View(view) => Some(view.bytes),
            Source::Borrowed(view) => Some(view.bytes),
            Source::Tensor(tensor, _) => tensor.host_bytes(),
            Source::Number(dtype, word) => Some(&word.0[..dtype.size()]),
            Source::Placeholder(..) => None,
        }
    }

    /// Its elements on the host, fetched if need be.
    pub(crate) fn contents(&self) -> Result<TensorView<'_>> {
        match &self.0 {
            Source::View(view) => Ok(view.clone()),
            Source::Borrowed(view) => Ok((*view).clone()),
            Source::Tensor(tensor, _) => tensor.view(),
            Source::Number(dtype, word) => TensorView::dense(*dtype, &word.0[..dtype.size()], &[]),
            Source::Placeholder(..) => Err(Error::input(
                "an input is a placeholder, and its elements are needed",
            )),
        }
    }
}

impl<'a> From<TensorView<'a>> for Input<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self(Source::View(view))
    }
}

impl<'a> From<&'a TensorView<'a>> for Input<'a> {
    fn from(view: &'a TensorView<'a>) -> Self {
        Self(Source::Borrowed(view))
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Source::Tensor(tensor, Role::Kept))
    }
}

impl<T: Element> From<T> for Input<'_> {
    fn from(number: T) -> Self {
        let mut word = Word([0; 8]);
        Scalar::of(number).write(&mut word.0, 0);
        Self(Source::Number(dtype_of::<T>(), word))
    }
}
