//! A node's attributes, as an operator reads them at load.

use std::cell::Cell;
use std::ops::RangeFrom;

use super::Folder;
use super::error::Refusal;
use super::schema::{self, Attribute};
use super::{tensors, types};
use crate::lower::Ints;
use crate::tensor::{DType, Tensor};

pub(super) type Parsed<T> = Result<T, Refusal>;

/// Remembers which attributes were read, since one that is ignored could change the result unnoticed.
pub(super) struct Attributes<'a> {
    pub node: &'a schema::Node,
    /// The version of the standard operator set that the node follows.
    pub opset: i64,
    /// Whether its first input is a 4-bit weight, which has been given a byte for each element.
    pub reads_int4: bool,
    /// How many random operators with its label came before it, as in earlier uses of its function.
    pub namesakes: u64,
    folder: Option<Folder<'a>>,
    is_read: Vec<Cell<bool>>,
}

impl<'a> Attributes<'a> {
    pub fn new(node: &'a schema::Node, opset: i64, folder: Option<Folder<'a>>) -> Self {
        Self {
            node,
            opset,
            reads_int4: false,
            namesakes: 0,
            folder,
            is_read: vec![Cell::new(false); node.attributes.len()],
        }
    }

    /// Fails if an attribute was never read.
    pub fn finish(&self) -> Parsed<()> {
        // Names with a leading underscore are exporters' notes, and `consumed_inputs` was a hint about memory.
        let matters = |name: &str| !name.starts_with('_') && name != "consumed_inputs";
        let mut attributes = self.node.attributes.iter().zip(&self.is_read);
        match attributes.find(|(attribute, is_read)| !is_read.get() && matters(&attribute.name)) {
            Some((attribute, _)) => Err(Refusal::Form(format!("with the attribute `{}`", attribute.name))),
            None => Ok(()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&'a Attribute> {
        let position = self
            .node
            .attributes
            .iter()
            .position(|attribute| attribute.name == name)?;
        self.is_read[position].set(true);
        Some(&self.node.attributes[position])
    }

    /// Accepts attributes that do not change the result here.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.get(name);
        }
    }

    /// Refuses a node whose attribute is not this number, which is its default.
    pub fn refuse_unless(&self, name: &str, default: i64) -> Parsed<()> {
        match self.int(name, default) {
            given if given == default => Ok(()),
            given => Err(Refusal::Form(format!("with {name} {given}"))),
        }
    }

    /// Refuses a node that has any of these inputs. `form` follows the operator's name in the message.
    pub fn refuse_inputs(&self, inputs: RangeFrom<usize>, form: &str) -> Parsed<()> {
        if self
            .node
            .inputs
            .iter()
            .skip(inputs.start)
            .any(|name| !name.is_empty())
        {
            return Err(Refusal::Form(form.into()));
        }
        Ok(())
    }

    pub fn require<T>(&self, name: &str, read: impl FnOnce(&Self, &str) -> Option<T>) -> Parsed<T> {
        read(self, name).ok_or_else(|| Refusal::invalid(format!("it lacks the attribute `{name}`")))
    }

    pub fn optional_int(&self, name: &str) -> Option<i64> {
        self.get(name).map(|attribute| attribute.int.unwrap_or(0))
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.optional_int(name).unwrap_or(default)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name, default.into()) != 0
    }

    pub fn optional_float(&self, name: &str) -> Option<f64> {
        let whole = |attribute: &Attribute| attribute.int.unwrap_or(0) as f64;
        self.get(name)
            .map(|attribute| attribute.float.map_or(whole(attribute), f64::from))
    }

    /// The default is rounded to `f32`, as a stored attribute is.
    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.optional_float(name).unwrap_or(default.into())
    }

    pub fn ints(&self, name: &str) -> Option<Ints> {
        self.get(name).map(|attribute| Ints::from_slice(&attribute.ints))
    }

    pub fn floats(&self, name: &str) -> Option<Vec<f64>> {
        self.get(name)
            .map(|attribute| attribute.floats.iter().copied().map(f64::from).collect())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name)
            .map(|attribute| String::from_utf8_lossy(attribute.text.as_deref().unwrap_or_default()).into())
    }

    /// The meaning of a text attribute. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Parsed<T> {
        let Some(text) = self.text(name) else {
            return Ok(choices[0].1);
        };
        let found = choices.iter().find(|(known, _)| *known == text);
        found
            .map(|&(_, meaning)| meaning)
            .ok_or_else(|| Refusal::Form(format!("with {name} `{text}`")))
    }

    /// An element type. Code 0 says as little as no attribute.
    pub fn dtype(&self, name: &str) -> Parsed<Option<DType>> {
        self.optional_int(name)
            .filter(|&code| code != 0)
            .map(types::dtype_of)
            .transpose()
    }

    pub fn tensor(&self, name: &str) -> Parsed<Option<Tensor>> {
        let stored = self.get(name).and_then(|attribute| attribute.tensor.as_deref());
        stored
            .map(|stored| tensors::load(stored, self.folder))
            .transpose()
    }

    pub fn graph(&self, name: &str) -> Option<&'a schema::Graph> {
        self.get(name)?.graph.as_deref()
    }
}
