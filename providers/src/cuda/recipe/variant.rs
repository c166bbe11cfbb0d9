//! The variants of an algorithm: the other tiles of a generated matmul, and cuBLASLt's later suggestions.
//!
//! An algorithm's own offer takes the choice with the best estimate. Tuning times the variants beside it.

use std::sync::LazyLock;

use placewise_program::region::{Body, Region};

use super::{Algorithm, mma_tiling, tiling};
use crate::contract::Offer;

/// How many of cuBLASLt's suggestions are tried.
const SUGGESTIONS: usize = 8;
/// A tiling whose estimate is this many times the best one is not worth compiling.
const MAX_ESTIMATE_ERROR: f64 = 2.0;

/// What a variant fixes in its algorithm's matmuls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    BestEstimate,
    /// `tile` is a position in the kernel's table of tiles.
    Tile { tile: usize, split: Split },
    /// From 0.
    Suggestion(usize),
}

/// How far K is divided between blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    None,
    /// The split with the best estimate.
    Best,
    SecondBest,
}

pub struct Variant {
    pub name: String,
    pub algorithm: Algorithm,
    pub choice: Choice,
}

/// One way to tile a matmul.
pub(super) trait Estimated: Copy {
    /// The blocks that share each tile's K.
    fn segments(&self) -> usize;
    fn cycles(&self) -> f64;
}

impl Split {
    /// Picks among the tilings of one tile.
    pub(super) fn pick<T: Estimated>(self, tilings: impl Iterator<Item = T>) -> Option<T> {
        let is_split = self != Self::None;
        let mut tilings: Vec<_> = tilings
            .filter(|tiling| (tiling.segments() > 1) == is_split)
            .collect();
        tilings.sort_by(|a, b| a.cycles().total_cmp(&b.cycles()));
        tilings.dedup_by_key(|tiling| tiling.segments());
        tilings.get(usize::from(self == Self::SecondBest)).copied()
    }
}

impl Variant {
    /// Their names are stored in plans, so they never change.
    pub fn all(tf32: bool) -> &'static [Self] {
        static VARIANTS: LazyLock<[Vec<Variant>; 2]> = LazyLock::new(|| [false, true].map(list));
        &VARIANTS[usize::from(tf32)]
    }

    /// `None` if it does not apply to the region, is the algorithm's own choice, or has no hope of beating that.
    pub fn offer(&'static self, region: &Region, tf32: bool) -> Option<Offer> {
        let applies = match self.algorithm {
            Algorithm::Kernel => match &region.body {
                Body::MatMul { matmul, .. } => !matmul.left.dtype.is_half(),
                Body::Conv { conv, .. } => !conv.input.dtype.is_half(),
                _ => false,
            },
            algorithm => {
                let is_attention = matches!(region.body, Body::Attention(_) | Body::SoftmaxAttention(_));
                !is_attention && Algorithm::others(region).any(|other| other == algorithm)
            }
        };
        let offer = |choice| applies.then(|| self.algorithm.offer(region, choice, tf32).ok())?;
        let cycles = |offer: &Offer| offer.work.iter().map(|work| work.operations).sum::<f64>();
        let (variant, best) = (offer(self.choice)?, offer(Choice::BestEstimate)?);
        let is_other_choice = matches!(self.choice, Choice::Suggestion(_))
            || cycles(&variant) != cycles(&best)
            || !variant
                .setups
                .iter()
                .map(|setup| setup.key)
                .eq(best.setups.iter().map(|setup| setup.key));
        let has_hope = cycles(&variant) <= MAX_ESTIMATE_ERROR * cycles(&best);
        let mut offer = variant;
        offer.name = &self.name;
        (is_other_choice && has_hope).then_some(offer)
    }
}

fn list(tf32: bool) -> Vec<Variant> {
    let mut variants = Vec::new();
    let tile_names = [
        (Algorithm::Kernel, tiling::TILES.map(|tile| tile.name()).to_vec()),
        (Algorithm::Mma, mma_tiling::TILES.map(|tile| tile.name()).to_vec()),
    ];
    for (algorithm, names) in tile_names {
        for (tile, name) in names.iter().enumerate() {
            for (split, suffix) in [
                (Split::None, ""),
                (Split::Best, "-split"),
                (Split::SecondBest, "-split2"),
            ] {
                variants.push(Variant {
                    name: format!("{}-{name}{suffix}", algorithm.name(tf32)),
                    algorithm,
                    choice: Choice::Tile { tile, split },
                });
            }
        }
    }
    for suggestion in 1..SUGGESTIONS {
        variants.push(Variant {
            name: format!("{}-{}", Algorithm::CublasLt.name(tf32), suggestion + 1),
            algorithm: Algorithm::CublasLt,
            choice: Choice::Suggestion(suggestion),
        });
    }
    variants
}
