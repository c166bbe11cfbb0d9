//! Checks what a caller gives against what the program declares.

use smallvec::SmallVec;

use super::{Dim, InputLayout, Program, ValueInfo, describe_dims};
use crate::tensor::DType;

/// A name, a type or a shape that the program does not take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InputError {
    #[error("the program has no {kind} named `{name}`{hint}")]
    Unknown {
        kind: &'static str,
        name: String,
        hint: String,
    },
    #[error("no value was given for {}", list(.0))]
    Missing(Vec<ValueInfo>),
    #[error("input `{0}` was given twice")]
    Repeated(String),
    #[error("{given} inputs were given, and the program takes {}: {}", .expected.len(), list(.expected))]
    Count { expected: Vec<ValueInfo>, given: usize },
    #[error("input `{name}` is {given}, and the program takes {expected}")]
    Type {
        name: String,
        expected: DType,
        given: DType,
    },
    #[error("input `{name}` has shape {given:?}, and the program takes {}", describe_dims(.expected))]
    Shape {
        name: String,
        expected: Vec<Dim>,
        given: Vec<usize>,
    },
    #[error("size `{symbol}` is {first}, but {second}")]
    Symbol {
        symbol: String,
        first: String,
        second: String,
    },
    #[error("parameter `{name}` is {expected}, and cannot be replaced by {given}")]
    Parameter {
        name: String,
        expected: String,
        given: String,
    },
}

fn list(infos: &[ValueInfo]) -> String {
    infos
        .iter()
        .map(ValueInfo::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

impl InputError {
    pub(super) fn unknown<'a>(kind: &'static str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        const ALIKE: f64 = 0.8;
        const MOST_LISTED: usize = 8;
        let known: Vec<_> = known.collect();
        let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
        let closest = known
            .iter()
            .map(|other| (likeness(other), other))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let hint = match closest {
            Some((likeness, other)) if likeness >= ALIKE => format!("; did you mean `{other}`?"),
            Some(_) if known.len() <= MOST_LISTED => format!("; it has `{}`", known.join("`, `")),
            _ => String::new(),
        };
        Self::Unknown {
            kind,
            name: name.into(),
            hint,
        }
    }
}

impl Program {
    /// Where a required input is in [`Self::inputs`].
    pub fn input_position(&self, name: &str) -> Result<usize, InputError> {
        let body = &self.0.body;
        let known = || body.inputs.names().chain(body.optional_inputs.names());
        body.inputs
            .position(name)
            .ok_or_else(|| InputError::unknown("input", name, known()))
    }

    /// Checks that these are all the required inputs, with any optional ones, each named once.
    pub fn check_names(&self, names: &[&str]) -> Result<(), InputError> {
        for (position, name) in names.iter().enumerate() {
            if self.0.body.optional_inputs.position(name).is_none() {
                self.input_position(name)?;
            }
            if names[..position].contains(name) {
                return Err(InputError::Repeated((*name).into()));
            }
        }
        let missing: Vec<_> = self
            .inputs()
            .iter()
            .filter(|info| !names.contains(&&*info.name))
            .cloned()
            .collect();
        if missing.is_empty() {
            Ok(())
        } else {
            Err(InputError::Missing(missing))
        }
    }

    /// Checks the inputs' number, types and shapes, and for a built program, that each symbol has one size.
    pub fn check_inputs(&self, layouts: &[InputLayout]) -> Result<(), InputError> {
        if layouts.len() != self.inputs().len() {
            return Err(InputError::Count {
                expected: self.inputs().to_vec(),
                given: layouts.len(),
            });
        }
        for (info, layout) in self.inputs().iter().zip(layouts) {
            check_one(info, layout)?;
        }
        if self.0.body.has_size_hints {
            Ok(())
        } else {
            self.check_symbols(layouts)
        }
    }

    /// Checks that each symbol has one size. For an imported model, that only explains why an operator has failed.
    pub fn check_symbols(&self, layouts: &[InputLayout]) -> Result<(), InputError> {
        let mut bound: SmallVec<[Binding<'_>; 4]> = SmallVec::new();
        for (info, layout) in self.inputs().iter().zip(layouts) {
            for (axis, (dim, &size)) in info.dims.iter().flatten().zip(&layout.view.shape).enumerate() {
                let Dim::Symbol(symbol) = dim else { continue };
                let binding = Binding {
                    symbol,
                    size,
                    input: &info.name,
                    axis,
                };
                match bound.iter().find(|first| first.symbol == binding.symbol) {
                    None => bound.push(binding),
                    Some(first) if first.size == size => {}
                    Some(first) => {
                        let (first, second) = (first.describe(), binding.describe());
                        return Err(InputError::Symbol {
                            symbol: symbol.to_string(),
                            first,
                            second,
                        });
                    }
                }
            }
        }
        Ok(())
    }
}

struct Binding<'a> {
    symbol: &'a str,
    size: usize,
    input: &'a str,
    axis: usize,
}

impl Binding<'_> {
    fn describe(&self) -> String {
        format!("{} in axis {} of input `{}`", self.size, self.axis, self.input)
    }
}

fn check_one(info: &ValueInfo, layout: &InputLayout) -> Result<(), InputError> {
    if let Some(expected) = info.dtype.filter(|&expected| expected != layout.dtype) {
        return Err(InputError::Type {
            name: info.name.to_string(),
            expected,
            given: layout.dtype,
        });
    }
    let (Some(dims), shape) = (&info.dims, &layout.view.shape) else {
        return Ok(());
    };
    let differs = |(dim, size): (&Dim, &usize)| matches!(dim, Dim::Fixed(fixed) if fixed != size);
    if dims.len() != shape.len() || dims.iter().zip(shape).any(differs) {
        let name = info.name.to_string();
        return Err(InputError::Shape {
            name,
            expected: dims.clone(),
            given: shape.to_vec(),
        });
    }
    Ok(())
}
