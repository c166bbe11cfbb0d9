//! Einstein sums, as views, sums and one batched product for each further operand.

use super::matrices::product;
use super::{Attributes, Defined, Refusal, single};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, invalid};
use crate::tensor::{MAX_RANK, Shape, View};

/// A letter, or below `MAX_RANK` an axis of the ellipsis, counted from the last.
type Label = u8;
const ELLIPSIS: u8 = b'.';

/// An operand with a distinct label on each axis.
struct Term {
    operand: Operand,
    labels: Vec<Label>,
}

pub(super) fn define<'a>(node: &Attributes<'a>) -> Defined<'a> {
    let written = node.require("equation", Attributes::text)?;
    let equation = written.replace(' ', "").replace("...", ".");
    let (left, right) = equation
        .split_once("->")
        .map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let is_term = |term: &str| {
        term.bytes()
            .all(|label| label.is_ascii_alphabetic() || label == ELLIPSIS)
            && term.matches('.').count() <= 1
    };
    if !left.split(',').chain(right).all(is_term) || left.split(',').count() != node.node.inputs.len() {
        return Err(Refusal::invalid(format!(
            "`{written}` is not an equation for {} inputs",
            node.node.inputs.len()
        )));
    }
    let inputs: Vec<Vec<u8>> = left.split(',').map(Vec::from).collect();
    let output = right.map_or_else(|| implicit_output(left), Vec::from);
    single(move |cx| lower(cx, &inputs, &output))
}

/// The ellipsis, then the letters that occur once, in order.
fn implicit_output(inputs: &str) -> Vec<u8> {
    let once = (b'A'..=b'z').filter(|&letter| inputs.matches(char::from(letter)).count() == 1);
    std::iter::once(ELLIPSIS).chain(once).collect()
}

fn expanded(written: &[u8], hidden: usize) -> Vec<Label> {
    let labels = |&label: &u8| {
        if label == ELLIPSIS {
            (0..hidden as u8).rev().collect()
        } else {
            vec![label]
        }
    };
    written.iter().flat_map(labels).collect()
}

fn lower(cx: &Context<'_>, inputs: &[Vec<u8>], output: &[u8]) -> Lowered {
    let term = |(index, written): (usize, &Vec<u8>)| Term::new(&cx.widened(cx.input(index)?)?, written);
    let mut terms = inputs.iter().enumerate().map(term).collect::<Lowered<Vec<_>>>()?;
    let hidden = |term: &Term| {
        term.labels
            .iter()
            .filter(|&&label| usize::from(label) < MAX_RANK)
            .count()
    };
    let output = expanded(output, terms.iter().map(hidden).max().unwrap_or(0));
    let mut result = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let is_needed = |label: Label| output.contains(&label) || terms.iter().any(|term| term.has(label));
        let left = result.summed(cx, &|label| is_needed(label) || next.has(label))?;
        let right = next.summed(cx, &|label| is_needed(label) || left.has(label))?;
        result = contract(cx, left, right, &is_needed)?;
    }
    let result = result.summed(cx, &|label| output.contains(&label))?;
    if !output.iter().all(|&label| result.has(label)) {
        invalid!("its output has a letter that no input has");
    }
    cx.cast(
        &cx.permute(&result.operand, &result.axes(&output))?,
        cx.input(0)?.dtype,
    )
}

impl Term {
    /// A repeated letter takes the diagonal.
    fn new(operand: &Operand, written: &[u8]) -> Lowered<Self> {
        let all = expanded(
            written,
            (operand.rank() + 1).saturating_sub(written.len()).min(MAX_RANK),
        );
        if all.len() != operand.rank() {
            invalid!(
                "the term `{}` does not fit shape {:?}",
                String::from_utf8_lossy(written),
                operand.shape()
            );
        }
        let (mut labels, mut axes) = (Vec::new(), Vec::<(usize, isize)>::new());
        for (label, (size, stride)) in all.into_iter().zip(operand.view.axes()) {
            match labels.iter().position(|&known| known == label) {
                Some(first) if axes[first].0 == size => axes[first].1 += stride,
                Some(_) => invalid!("the axes of `{}` differ in size", char::from(label)),
                None => {
                    labels.push(label);
                    axes.push((size, stride));
                }
            }
        }
        Ok(Self {
            operand: operand.with_view(View::from_axes(operand.view.offset, axes)),
            labels,
        })
    }

    fn has(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    fn axes(&self, labels: &[Label]) -> Shape {
        labels
            .iter()
            .filter_map(|label| self.labels.iter().position(|own| own == label))
            .collect()
    }

    fn sizes(&self, labels: &[Label]) -> Shape {
        self.axes(labels)
            .iter()
            .map(|&axis| self.operand.shape()[axis])
            .collect()
    }

    fn summed(&self, cx: &Context<'_>, is_kept: &dyn Fn(Label) -> bool) -> Lowered<Self> {
        let (labels, dropped): (Vec<_>, Vec<_>) = self.labels.iter().partition(|&&label| is_kept(label));
        Ok(Self {
            operand: cx.sum(&self.operand, &self.axes(&dropped), false)?,
            labels,
        })
    }

    /// `[batch.., rows, columns]`, where the rows and the columns each join some labels.
    fn matrices(&self, cx: &Context<'_>, batch: &[Label], rows: &[Label], columns: &[Label]) -> Lowered {
        let mut shape = self.sizes(batch);
        shape.extend([rows, columns].map(|labels| self.sizes(labels).iter().product()));
        cx.reshape(
            &cx.permute(&self.operand, &self.axes(&[batch, rows, columns].concat()))?,
            &shape,
        )
    }

    /// Repeats each axis of size 1 that is longer in the other term.
    fn matched(mut self, cx: &Context<'_>, other: &Self, labels: &[Label]) -> Lowered<Self> {
        let mut shape = self.operand.view.shape.clone();
        for (axis, size) in self
            .axes(labels)
            .into_iter()
            .zip(other.sizes(labels))
            .filter(|&(_, size)| size != 1)
        {
            shape[axis] = size;
        }
        self.operand = cx.broadcast(&self.operand, &shape)?;
        Ok(self)
    }
}

fn contract(cx: &Context<'_>, left: Term, right: Term, is_needed: &dyn Fn(Label) -> bool) -> Lowered<Term> {
    let (common, rows): (Vec<_>, Vec<_>) = left.labels.iter().partition(|&&label| right.has(label));
    let (batch, depth): (Vec<_>, Vec<_>) = common.iter().partition(|&&label| is_needed(label));
    let columns: Vec<_> = right
        .labels
        .iter()
        .copied()
        .filter(|&label| !left.has(label))
        .collect();
    let left = left.matched(cx, &right, &common)?;
    let right = right.matched(cx, &left, &common)?;
    let (a, b) = (
        left.matrices(cx, &batch, &rows, &depth)?,
        right.matrices(cx, &batch, &depth, &columns)?,
    );
    let result = if depth.is_empty() {
        cx.mul(&a, &b)?
    } else {
        product(cx, &a, &b)?
    };
    let shape = [left.sizes(&batch), left.sizes(&rows), right.sizes(&columns)].concat();
    Ok(Term {
        operand: cx.reshape(&result, &shape)?,
        labels: [batch, rows, columns].concat(),
    })
}
