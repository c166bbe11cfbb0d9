//! Symbolic sizes: how they combine, and where a call finds their values.

use super::{Built, Kind, ProgramBuilder, Var, refuse};
use crate::lower::{Context, Lowered, invalid, single, to_sizes};
use crate::source::{Dim, Extents, describe_dims};
use crate::tensor::{DType, Scalar, Shape};

/// A shape that is worked out when the program is lowered.
pub(super) struct Sizes(Vec<Size>);

enum Size {
    Fixed(usize),
    /// That of an axis of one of the step's inputs.
    Like {
        input: usize,
        axis: usize,
    },
}

impl Sizes {
    pub fn resolve(&self, cx: &Context<'_>) -> Lowered<Shape> {
        let resolve = |size: &Size| match *size {
            Size::Fixed(size) => Ok(size),
            Size::Like { input, axis } => Ok(cx.input(input)?.shape().get(axis).copied().unwrap_or(1)),
        };
        self.0.iter().map(resolve).collect()
    }

    pub fn extents(&self, cx: &Context<'_>) -> Extents {
        let extent = |size: &Size| match *size {
            Size::Fixed(_) => None,
            Size::Like { input, axis } => cx.extents(input).get(axis).copied().flatten(),
        };
        self.0.iter().map(extent).collect()
    }
}

impl ProgramBuilder {
    /// The size of an axis, as one `I64`.
    pub fn size(&mut self, x: Var, axis: usize) -> Built {
        self.kind(x)?.check_axis("Size", axis)?;
        let lowering = single(move |cx| cx.reshape(&cx.shape_list(axis..axis + 1)?, &[]));
        self.add(
            "Size",
            &axis.to_string(),
            &[x],
            Kind::scalar(DType::I64),
            lowering,
        )
    }

    /// Names the size that a value holds.
    pub fn symbol(&mut self, name: &str, size: Var) -> Built<Dim> {
        let (dim, kind) = (Dim::from(name), self.kind(size)?);
        if kind.dtype != DType::I64 || !kind.dims.is_empty() {
            refuse!("Symbol", "a size is one i64, not {}", kind.describe());
        }
        if self
            .locate("Symbol", std::slice::from_ref(&dim), &mut Vec::new())
            .is_ok()
        {
            refuse!("Symbol", "the name `{name}` is taken");
        }
        let kind = Kind {
            dtype: DType::Bool,
            dims: vec![dim.clone()],
        };
        let lowering = single(|cx| {
            let (sizes, extents) = cx.sizes_in(0)?;
            cx.give_extents(|| Ok(extents))?;
            cx.filled(Scalar::of(false), &to_sizes(&sizes)?)
        });
        let holder = self.add("Symbol", name, &[size], kind, lowering)?;
        self.derived.push((name.into(), holder));
        Ok(dim)
    }

    /// Finds a value that has each symbol, and appends those to a step's `inputs`. An unknown size is 1.
    pub(super) fn locate(&self, operator: &str, dims: &[Dim], inputs: &mut Vec<Var>) -> Built<Sizes> {
        let locate = |dim: &Dim| match dim {
            Dim::Fixed(size) => Ok(Size::Fixed(*size)),
            Dim::Unknown => Ok(Size::Fixed(1)),
            Dim::Symbol(symbol) => {
                let axis_of =
                    |id: &crate::source::VarId| self.kinds[id.index()].dims.iter().position(|own| own == dim);
                let derived = self.derived.iter().map(|(_, var)| &var.id);
                let Some((id, axis)) = (self.body.inputs.vars.iter())
                    .chain(derived)
                    .find_map(|id| Some((*id, axis_of(id)?)))
                else {
                    refuse!(operator, "no input has the size `{symbol}`")
                };
                inputs.push(Var {
                    builder: self.identity,
                    id,
                });
                Ok(Size::Like {
                    input: inputs.len() - 1,
                    axis,
                })
            }
        };
        dims.iter().map(locate).collect::<Built<_>>().map(Sizes)
    }
}

/// Checks a result's shape against what was declared for it, which has come to `resolved` where it is known.
pub(super) fn check_declared(dims: &[Dim], resolved: &[usize], found: &[usize]) -> Lowered<()> {
    let agrees = |axis: usize| dims[axis] == Dim::Unknown || resolved[axis] == found[axis];
    if dims.len() != found.len() || !(0..dims.len()).all(agrees) {
        invalid!(
            "a result has shape {found:?}, and was declared as {}",
            describe_dims(dims)
        );
    }
    Ok(())
}

impl Kind {
    pub fn scalar(dtype: DType) -> Self {
        Self {
            dtype,
            dims: Vec::new(),
        }
    }

    /// What is known of a value that may be either, if their types and ranks agree.
    pub fn either(&self, other: &Self) -> Option<Self> {
        let either = |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { Dim::Unknown };
        (self.dtype == other.dtype && self.dims.len() == other.dims.len()).then(|| Self {
            dtype: self.dtype,
            dims: self.dims.iter().zip(&other.dims).map(either).collect(),
        })
    }

    pub fn describe(&self) -> String {
        format!("{} {}", self.dtype, describe_dims(&self.dims))
    }

    pub fn check_axis(&self, operator: &str, axis: usize) -> Built<()> {
        if axis >= self.dims.len() {
            refuse!(operator, "{} has no axis {axis}", self.describe());
        }
        Ok(())
    }
}

/// The size that two must share. A symbol may stand for any size, so it equals only itself.
pub(super) fn shared(left: &Dim, right: &Dim) -> Option<Dim> {
    match (left, right) {
        (Dim::Unknown, known) | (known, Dim::Unknown) => Some(known.clone()),
        _ => (left == right).then(|| left.clone()),
    }
}

/// NumPy's rule.
pub fn broadcast(left: &[Dim], right: &[Dim]) -> Option<Vec<Dim>> {
    let (long, short) = if left.len() >= right.len() {
        (left, right)
    } else {
        (right, left)
    };
    let mut dims = long.to_vec();
    for (dim, other) in dims.iter_mut().rev().zip(short.iter().rev()) {
        *dim = match (&*dim, other) {
            (Dim::Fixed(1), size) | (size, Dim::Fixed(1)) => size.clone(),
            // The symbol may be 1 in a call.
            (Dim::Unknown, Dim::Symbol(_)) | (Dim::Symbol(_), Dim::Unknown) => Dim::Unknown,
            (left, right) => shared(left, right)?,
        };
    }
    Some(dims)
}

/// A count of elements, as a number times some symbols in order. `None` if a size is unknown.
fn count(dims: &[Dim]) -> Option<(usize, Vec<&str>)> {
    let (mut factor, mut symbols) = (1usize, Vec::new());
    for dim in dims {
        match dim {
            Dim::Fixed(size) => factor = factor.saturating_mul(*size),
            Dim::Symbol(symbol) => symbols.push(&**symbol),
            Dim::Unknown => return None,
        }
    }
    symbols.sort_unstable();
    Some((factor, symbols))
}

/// What multiplies `part` to give as many elements as `whole` has. `None` if no size can.
pub(super) fn quotient(whole: &[Dim], part: &[Dim]) -> Option<Dim> {
    let (Some((total, mut left)), Some((factor, symbols))) = (count(whole), count(part)) else {
        return Some(Dim::Unknown);
    };
    for symbol in symbols {
        let Some(position) = left.iter().position(|own| *own == symbol) else {
            return Some(Dim::Unknown);
        };
        left.remove(position);
    }
    match left[..] {
        [] if total == factor => Some(Dim::Fixed(1)),
        [] => (factor > 0 && total.is_multiple_of(factor)).then(|| Dim::Fixed(total / factor)),
        [symbol] if total == factor => Some(symbol.into()),
        _ => Some(Dim::Unknown),
    }
}
