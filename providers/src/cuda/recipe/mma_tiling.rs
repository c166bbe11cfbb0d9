//! Chooses the tile of the tensor-core matmul, and how far to split K, by an estimate of each choice's cycles.
//!
//! The constants are a least-squares fit to about 500 timings of 27 matmuls and convolutions on an H200.

use placewise_program::region::MatMulSizes;

use super::panel::{Copying, ROW_BYTES};
use super::variant::{Choice, Estimated};
use crate::cuda::prior::{LANES, MULTIPROCESSORS};

/// See `mma_matmul.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MmaTile {
    pub rows: usize,
    pub columns: usize,
    pub stages: usize,
    /// The blocks that fit one multiprocessor at once.
    pub resident: usize,
}

pub(super) const TILES: [MmaTile; 5] = [
    MmaTile::new(128, 128, 3, 2),
    MmaTile::new(128, 64, 4, 2),
    MmaTile::new(64, 64, 6, 2),
    MmaTile::new(128, 64, 3, 3),
    MmaTile::new(64, 64, 4, 3),
];

#[derive(Clone, Copy, Debug)]
pub(super) struct MmaProblem {
    pub sizes: MatMulSizes,
    pub element_bytes: usize,
    /// Of the left operand and the right one.
    pub copying: [Copying; 2],
    pub uses_tma: bool,
    /// For each result.
    pub epilogue_instructions: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct MmaTiling {
    pub tile: MmaTile,
    pub tiles: usize,
    /// The blocks that share each tile's K.
    pub segments: usize,
    pub segment_k: usize,
    pub cycles: f64,
}

impl MmaTile {
    const fn new(rows: usize, columns: usize, stages: usize, resident: usize) -> Self {
        Self {
            rows,
            columns,
            stages,
            resident,
        }
    }

    pub fn name(&self) -> String {
        format!("{}x{}x{}", self.rows, self.columns, self.stages)
    }

    /// The stages, and a barrier for each.
    pub fn shared_bytes(&self) -> usize {
        self.stages * ((self.rows + self.columns) * ROW_BYTES + 8)
    }
}

impl Estimated for MmaTiling {
    fn segments(&self) -> usize {
        self.segments
    }

    fn cycles(&self) -> f64 {
        self.cycles
    }
}

impl MmaTiling {
    pub fn best(problem: &MmaProblem) -> Self {
        let mut best = Self::estimate(problem, TILES[0], 1);
        for tiling in TILES.into_iter().flat_map(|tile| Self::all_with(problem, tile)) {
            // Near ties go to the earlier tile, whose deeper pipeline does better on weights that no cache holds.
            if tiling.cycles < 0.99 * best.cycles {
                best = tiling;
            }
        }
        best
    }

    /// `None` if the problem has no such tiling.
    pub fn choose(problem: &MmaProblem, choice: Choice) -> Option<Self> {
        match choice {
            Choice::Tile { tile, split } => split.pick(Self::all_with(problem, TILES[tile])),
            _ => Some(Self::best(problem)),
        }
    }

    fn all_with(problem: &MmaProblem, tile: MmaTile) -> impl Iterator<Item = Self> {
        // Threads that copy for themselves need more registers than a third block leaves them.
        let has_registers = problem.uses_tma || tile.resident <= 2;
        let fits = move |tiling: &Self| {
            tiling.segments == 1 || tiling.tiles * tiling.segments <= tile.resident * MULTIPROCESSORS
        };
        [1, 2, 3, 4, 6, 9, 16]
            .into_iter()
            .map(move |segments| Self::estimate(problem, tile, segments))
            .take_while(move |tiling| has_registers && fits(tiling))
    }

    fn estimate(problem: &MmaProblem, tile: MmaTile, segments: usize) -> Self {
        let MatMulSizes { batch, m, k, n } = problem.sizes;
        let step_k = ROW_BYTES / problem.element_bytes;
        let steps = k.div_ceil(step_k).div_ceil(segments);
        let segments = k.div_ceil(steps * step_k);
        let tiles = batch * m.div_ceil(tile.rows) * n.div_ceil(tile.columns);
        let (area, blocks) = ((tile.rows * tile.columns) as f64, tiles * segments);

        // What a step takes of a multiprocessor, and how long it takes a block that has one to itself.
        let (mut step_busy, mut step_latency) = (
            0.0,
            if problem.uses_tma {
                300.0
            } else {
                170.0 + 0.027 * area
            },
        );
        for (lines, copying) in [tile.rows, tile.columns].into_iter().zip(problem.copying) {
            let (each_line, waiting) = match copying {
                Copying::Chunks if problem.uses_tma => (2.0, 0.0),
                Copying::Chunks => (2.7, 0.0),
                _ => (24.0 / problem.element_bytes as f64, 700.0),
            };
            step_busy += lines as f64 * each_line;
            step_latency += waiting;
        }
        let finishing = area * (30.0 + 0.9 * problem.epilogue_instructions) / LANES;
        let in_turn = blocks.div_ceil(MULTIPROCESSORS);
        let busy = in_turn as f64 * (steps as f64 * step_busy + finishing);
        let waves = in_turn.div_ceil(tile.resident) as f64;
        let latency = waves * (steps as f64 * step_latency + 3700.0 + 0.35 * finishing);
        let joining = if segments > 1 {
            1450.0 + area * (0.056 * segments as f64 + 0.29 * blocks as f64 / MULTIPROCESSORS as f64)
        } else {
            0.0
        };
        Self {
            tile,
            tiles,
            segments,
            segment_k: steps * step_k,
            cycles: (busy.powi(3) + latency.powi(3)).cbrt() + joining,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::recipe::MOST_SPLIT_TILES;
    use crate::cuda::source::AMPERE_SHARED_BYTES;

    #[test]
    fn every_tiling_covers_k_and_fits_the_device() {
        let sides = [1, 16, 100, 384, 5000];
        for (m, k, n) in sides
            .iter()
            .flat_map(|&m| sides.iter().flat_map(move |&k| sides.map(|n| (m, k, n))))
        {
            for (element_bytes, uses_tma) in [(1, false), (2, true)] {
                let tiling = MmaTiling::best(&MmaProblem {
                    sizes: MatMulSizes { batch: 2, m, k, n },
                    element_bytes,
                    copying: [Copying::Chunks; 2],
                    uses_tma,
                    epilogue_instructions: 5.0,
                });
                assert_eq!(k.div_ceil(tiling.segment_k), tiling.segments);
                assert!(tiling.segments == 1 || tiling.tiles <= MOST_SPLIT_TILES);
                assert!(tiling.tile.shared_bytes() <= AMPERE_SHARED_BYTES);
            }
        }
    }
}
