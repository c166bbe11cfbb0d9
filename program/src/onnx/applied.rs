//! One ONNX operator that a built program applies by name.

use std::sync::Arc;

use super::attributes::Attributes;
use super::error::Refusal;
use super::limits::NEWEST_OPSET;
use super::operators::{self, Definition, FIRST_TRIP_COUNTER};
use super::schema::{self, Node};
use crate::lower::{self, Staged};
use crate::source::Action;

/// A setting of an ONNX operator.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// An integer, a flag, or ONNX's number for a type.
    Int(i64),
    /// A float.
    Float(f32),
    /// A string.
    Text(String),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A list of floats.
    Floats(Vec<f32>),
    /// A list of strings.
    Texts(Vec<String>),
}

pub(crate) struct Applied {
    pub action: Action,
    /// Gives one more input from the others, if the result's size depends on their data.
    pub find: Option<Arc<dyn Staged>>,
    /// If it draws random numbers, the first of the further inputs that are mixed into its seed.
    pub first_seed_input: Option<usize>,
}

impl Attribute {
    fn named(&self, name: &str) -> schema::Attribute {
        let mut stored = schema::Attribute {
            name: name.into(),
            ..Default::default()
        };
        match self.clone() {
            Self::Int(number) => stored.int = Some(number),
            Self::Float(number) => stored.float = Some(number),
            Self::Text(text) => stored.text = Some(text.into()),
            Self::Ints(numbers) => stored.ints = numbers,
            Self::Floats(numbers) => stored.floats = numbers,
            Self::Texts(texts) => stored.texts = texts.into_iter().map(Into::into).collect(),
        }
        stored
    }
}

/// The newest version of an operator, whose name starts with its domain unless that is the standard one. `label` tells
/// this use from others, and `is_given` has an entry for each input.
pub(crate) fn apply(
    name: &str,
    label: &str,
    attributes: &[(&str, Attribute)],
    is_given: &[bool],
    output_count: usize,
) -> Result<Applied, String> {
    let (domain, operator) = name.rsplit_once('.').unwrap_or(("", name));
    let node = Node {
        inputs: is_given
            .iter()
            .map(|&is_given| if is_given { "input" } else { "" }.into())
            .collect(),
        outputs: vec!["output".into(); output_count],
        name: label.into(),
        operator: operator.into(),
        domain: domain.into(),
        attributes: attributes.iter().map(|(name, value)| value.named(name)).collect(),
        ..Node::default()
    };
    let opset = if schema::is_standard(domain) {
        NEWEST_OPSET
    } else {
        0
    };
    let definition =
        operators::define(&Attributes::new(&node, opset, None)).map_err(|refusal| match refusal {
            Refusal::Form(form) => format!("placewise lacks this operator {form}").trim_end().into(),
            Refusal::Type(what) => format!("placewise lacks the type {what}"),
            Refusal::Invalid(cause) => cause,
            Refusal::Load(error) => error.to_string(),
        })?;
    let (mut find, mut first_seed_input) = (None, None);
    let action = match definition {
        Definition::Plain(lowering) => Action::Lower(lowering),
        Definition::Staged(staged) => Action::Staged(staged),
        Definition::Constant(tensor) => {
            Action::Lower(lower::single(move |cx| Ok(cx.constant(tensor.clone()))))
        }
        Definition::Random(lowering) => {
            first_seed_input = Some(FIRST_TRIP_COUNTER);
            Action::Lower(lowering)
        }
        Definition::Selection { arity, .. } if arity != is_given.len() => {
            return Err(format!("it takes {arity} inputs, and has {}", is_given.len()));
        }
        Definition::Selection {
            find: positions,
            lowering,
            ..
        } => {
            find = Some(positions);
            Action::Lower(lowering)
        }
        _ => return Err("it cannot be applied by name".into()),
    };
    Ok(Applied {
        action,
        find,
        first_seed_input,
    })
}
