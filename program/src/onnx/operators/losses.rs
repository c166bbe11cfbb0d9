//! Classification losses.

use smallvec::smallvec;

use super::indexing::take_along;
use super::{Attributes, Family, Parsed, several, single};
use crate::graph::Operand;
use crate::lower::{Context, Lowered, invalid};
use crate::tensor::{DType, Scalar, Shape};

pub(super) const FAMILY: Family = Family {
    name: "Losses",
    primitives: &["gather", "map", "reduce"],
    rows: &[
        ("NegativeLogLikelihoodLoss", 12, |node| {
            let loss = Loss::read(node)?;
            single(move |cx| cx.in_wide(cx.input(0)?, |log_odds| loss.of(cx, log_odds)))
        }),
        ("SoftmaxCrossEntropyLoss", 12, |node| {
            let loss = Loss::read(node)?;
            several(move |cx| {
                let scores = cx.input(0)?;
                let log_odds = cx.log_softmax(&cx.widened(scores)?, &[1])?;
                Ok(smallvec![
                    cx.cast(&loss.of(cx, &log_odds)?, scores.dtype)?,
                    cx.cast(&log_odds, scores.dtype)?
                ])
            })
        }),
    ],
};

#[derive(Clone, Copy)]
enum Total {
    Mean,
    Sum,
    None,
}

struct Loss {
    total: Total,
    ignored: Option<i64>,
}

impl Loss {
    fn read(node: &Attributes<'_>) -> Parsed<Self> {
        let total = node.choice(
            "reduction",
            &[("mean", Total::Mean), ("sum", Total::Sum), ("none", Total::None)],
        )?;
        Ok(Self {
            total,
            ignored: node.optional_int("ignore_index"),
        })
    }

    fn of(&self, cx: &Context<'_>, log_odds: &Operand) -> Lowered {
        let labels = cx.cast(cx.input(1)?, DType::I64)?;
        if labels.rank() == 0 {
            invalid!("its labels have no batch axis");
        }
        let is_ignored = match self.ignored {
            Some(ignored) => cx.equal(&labels, &cx.filled(Scalar::of(ignored), &[])?)?,
            None => cx.filled(Scalar::of(false), labels.shape())?,
        };
        let labels = cx.choose(&is_ignored, 0.0, &labels)?;
        let weights = match cx.optional(2) {
            Some(weights) => cx.take(&cx.widened(weights)?, 0, &labels)?,
            None => cx.literal(log_odds.dtype, 1.0),
        };
        let picked = cx.pick(&take_along(cx, log_odds, 1, &cx.unsqueeze(&labels, 1))?, 1, 0)?;
        let losses = cx.choose(&is_ignored, 0.0, &cx.neg(&cx.mul(&picked, &weights)?)?)?;
        let all: Shape = (0..labels.rank()).collect();
        match self.total {
            Total::None => Ok(losses),
            Total::Sum => cx.sum(&losses, &all, false),
            Total::Mean => cx.div(
                &cx.sum(&losses, &all, false)?,
                &cx.sum(&cx.choose(&is_ignored, 0.0, &weights)?, &all, false)?,
            ),
        }
    }
}
