//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::arithmetic::{in_floats, unary};
use super::{Attributes, Defined, Family, Parsed, Refusal, single};
use crate::graph::{Operand, UnaryOp};
use crate::lower::{Context, Lowered};

pub(super) const FAMILY: Family = Family {
    name: "Activations",
    primitives: &["map"],
    rows: &[
        ("Sigmoid", 1, |_| unary(UnaryOp::Sigmoid)),
        ("Relu", 1, |_| single(|cx| cx.max(cx.input(0)?, 0.0))),
        ("LeakyRelu", 1, |node| with_alpha(node, 0.01, leaky_relu)),
        ("PRelu", 7, |_| {
            single(|cx| {
                let x = cx.input(0)?;
                cx.select(&cx.less(x, 0.0)?, &cx.mul(x, cx.input(1)?)?, x)
            })
        }),
        ("Elu", 1, |node| with_alpha(node, 1.0, elu)),
        ("Selu", 6, |node| {
            let (alpha, gamma) = (node.float("alpha", 1.673_263_2), node.float("gamma", 1.050_701));
            formula(move |cx, x| cx.mul(&elu(cx, x, alpha)?, gamma))
        }),
        ("Celu", 12, |node| {
            with_alpha(node, 1.0, |cx, x, alpha| {
                let below = cx.mul(&cx.unary(UnaryOp::Expm1, &cx.div(x, alpha)?)?, alpha)?;
                cx.select(&cx.less(x, 0.0)?, &below, x)
            })
        }),
        ("Gelu", 20, |node| {
            formula(node.choice::<Formula>("approximate", &[("none", gelu), ("tanh", gelu_by_tanh)])?)
        }),
        ("Softplus", 1, |_| formula(softplus)),
        ("Softsign", 1, |_| formula(softsign)),
        ("HardSigmoid", 1, |node| {
            let (alpha, beta) = (node.float("alpha", 0.2), node.float("beta", 0.5));
            formula(move |cx, x| hard_sigmoid(cx, x, alpha, beta))
        }),
        ("HardSwish", 14, |_| formula(hard_swish)),
        ("Mish", 18, |_| {
            formula(|cx, x| cx.mul(x, &cx.tanh(&softplus(cx, x)?)?))
        }),
        ("Swish", 24, |node| {
            with_alpha(node, 1.0, |cx, x, alpha| {
                cx.mul(x, &cx.sigmoid(&cx.scaled(x, alpha)?)?)
            })
        }),
        ("ThresholdedRelu", 10, |node| {
            with_alpha(node, 1.0, thresholded_relu)
        }),
        ("Shrink", 9, |node| {
            let (bias, threshold) = (node.float("bias", 0.0), node.float("lambd", 0.5));
            formula(move |cx, x| {
                let above = cx.choose(&cx.less(threshold, x)?, &cx.sub(x, bias)?, 0.0)?;
                cx.select(&cx.less(x, -threshold)?, &cx.add(x, bias)?, &above)
            })
        }),
    ],
};

type Formula = fn(&Context<'_>, &Operand) -> Lowered;
/// It takes an alpha and a beta.
type WithParameters = fn(&Context<'_>, &Operand, f64, f64) -> Lowered;

pub(super) fn formula<'a>(
    apply: impl Fn(&Context<'_>, &Operand) -> Lowered + Send + Sync + 'static,
) -> Defined<'a> {
    single(move |cx| in_floats(cx, cx.input(0)?, |x| apply(cx, x)))
}

fn with_alpha<'a>(
    node: &Attributes<'a>,
    default: f32,
    apply: fn(&Context<'_>, &Operand, f64) -> Lowered,
) -> Defined<'a> {
    let alpha = node.float("alpha", default);
    formula(move |cx, x| apply(cx, x, alpha))
}

fn leaky_relu(cx: &Context<'_>, x: &Operand, alpha: f64) -> Lowered {
    if alpha > 0.0 && alpha <= 1.0 {
        return cx.max(x, &cx.mul(x, alpha)?);
    }
    cx.select(&cx.less(x, 0.0)?, &cx.mul(x, alpha)?, x)
}

fn elu(cx: &Context<'_>, x: &Operand, alpha: f64) -> Lowered {
    cx.select(
        &cx.less(x, 0.0)?,
        &cx.scaled(&cx.unary(UnaryOp::Expm1, x)?, alpha)?,
        x,
    )
}

fn thresholded_relu(cx: &Context<'_>, x: &Operand, alpha: f64) -> Lowered {
    cx.choose(&cx.less(alpha, x)?, x, 0.0)
}

fn hard_sigmoid(cx: &Context<'_>, x: &Operand, alpha: f64, beta: f64) -> Lowered {
    cx.max(&cx.min(&cx.add(&cx.mul(x, alpha)?, beta)?, 1.0)?, 0.0)
}

fn hard_swish(cx: &Context<'_>, x: &Operand) -> Lowered {
    cx.mul(x, &hard_sigmoid(cx, x, 1.0 / 6.0, 0.5)?)
}

/// In a form whose exponential cannot overflow.
fn softplus(cx: &Context<'_>, x: &Operand) -> Lowered {
    cx.add(
        &cx.max(x, 0.0)?,
        &cx.unary(UnaryOp::Log1p, &cx.exp(&cx.neg(&cx.abs(x)?)?)?)?,
    )
}

fn softsign(cx: &Context<'_>, x: &Operand) -> Lowered {
    cx.div(x, &cx.add(&cx.abs(x)?, 1.0)?)
}

pub(super) fn gelu(cx: &Context<'_>, x: &Operand) -> Lowered {
    cx.mul(
        &cx.mul(x, 0.5)?,
        &cx.add(&cx.unary(UnaryOp::Erf, &cx.mul(x, FRAC_1_SQRT_2)?)?, 1.0)?,
    )
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
pub(super) fn gelu_by_tanh(cx: &Context<'_>, x: &Operand) -> Lowered {
    let slope = 2.0 * FRAC_2_PI.sqrt();
    let factor = cx.add(&cx.mul(&cx.mul(x, x)?, slope * 0.044_715)?, slope)?;
    cx.mul(x, &cx.sigmoid(&cx.mul(x, &factor)?)?)
}

/// An activation that an attribute names, with its parameters.
#[derive(Clone)]
pub(super) struct Activation {
    name: String,
    formula: WithParameters,
    alpha: f64,
    beta: f64,
}

impl Activation {
    pub fn apply(&self, cx: &Context<'_>, x: &Operand) -> Lowered {
        (self.formula)(cx, x, self.alpha, self.beta)
    }
}

impl PartialEq for Activation {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.alpha, self.beta) == (&other.name, other.alpha, other.beta)
    }
}

/// A function that has an alpha or a beta takes the next one from its list.
pub(super) fn named(
    name: &str,
    alphas: &mut dyn Iterator<Item = f64>,
    betas: &mut dyn Iterator<Item = f64>,
) -> Parsed<Activation> {
    let (formula, alpha, beta): (WithParameters, _, _) = match name.to_lowercase().as_str() {
        "" => (|_, x, _, _| Ok(x.clone()), None, None),
        "clip" => (
            |cx, x, lowest, highest| cx.min(&cx.max(x, lowest)?, highest),
            Some(f64::MIN),
            Some(f64::MAX),
        ),
        "hardswish" => (|cx, x, _, _| hard_swish(cx, x), None, None),
        "relu" => (|cx, x, _, _| cx.max(x, 0.0), None, None),
        "tanh" => (|cx, x, _, _| cx.tanh(x), None, None),
        "sigmoid" => (|cx, x, _, _| cx.sigmoid(x), None, None),
        "softsign" => (|cx, x, _, _| softsign(cx, x), None, None),
        "softplus" => (|cx, x, _, _| softplus(cx, x), None, None),
        "leakyrelu" => (|cx, x, alpha, _| leaky_relu(cx, x, alpha), Some(0.01), None),
        "thresholdedrelu" => (|cx, x, alpha, _| thresholded_relu(cx, x, alpha), Some(1.0), None),
        "elu" => (|cx, x, alpha, _| elu(cx, x, alpha), Some(1.0), None),
        "hardsigmoid" => (hard_sigmoid, Some(0.2), Some(0.5)),
        "affine" => (
            |cx, x, alpha, beta| cx.add(&cx.mul(x, alpha)?, beta),
            Some(1.0),
            Some(0.0),
        ),
        "scaledtanh" => (
            |cx, x, alpha, beta| cx.mul(&cx.tanh(&cx.mul(x, beta)?)?, alpha),
            Some(1.0),
            Some(1.0),
        ),
        _ => return Err(Refusal::Form(format!("with the activation `{name}`"))),
    };
    Ok(Activation {
        name: name.into(),
        formula,
        alpha: alpha.map_or(0.0, |default| alphas.next().unwrap_or(default)),
        beta: beta.map_or(0.0, |default| betas.next().unwrap_or(default)),
    })
}
