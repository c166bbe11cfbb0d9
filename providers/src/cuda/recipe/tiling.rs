//! Chooses the tile of a generated matmul, and how far to split K, by an estimate of each choice's cycles.

use placewise_program::region::MatMulSizes;

use super::variant::{Choice, Estimated};
use crate::cuda::prior::{LANES, LOAD_CYCLES, MULTIPROCESSORS};
use crate::cuda::source::THREADS;

/// The number of a device's arrival counters. A matmul with more tiles fills the GPU without being split.
pub const MOST_SPLIT_TILES: usize = 1024;

/// See `Tile` in `tile.cu`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    pub rows: usize,
    pub columns: usize,
    pub k: usize,
    pub cell: usize,
    /// The share of the multiply-add rate that its inner loop reaches.
    efficiency: f64,
}

pub(super) const TILES: [Tile; 5] = [
    Tile {
        rows: 128,
        columns: 128,
        k: 16,
        cell: 8,
        efficiency: 0.70,
    },
    Tile {
        rows: 64,
        columns: 64,
        k: 32,
        cell: 8,
        efficiency: 0.60,
    },
    Tile {
        rows: 32,
        columns: 32,
        k: 64,
        cell: 4,
        efficiency: 0.36,
    },
    Tile {
        rows: 16,
        columns: 16,
        k: 128,
        cell: 4,
        efficiency: 0.24,
    },
    Tile {
        rows: 4,
        columns: 64,
        k: 64,
        cell: 4,
        efficiency: 0.15,
    },
];

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub tile: Tile,
    pub tiles: usize,
    /// The blocks that share each tile's K.
    pub segments: usize,
    pub segment_k: usize,
    pub cycles: f64,
}

impl Tile {
    pub fn name(&self) -> String {
        format!("{}x{}", self.rows, self.columns)
    }

    /// For the two stages, or for joining the sums.
    pub fn shared_bytes(&self, element_bytes: usize) -> usize {
        (2 * self.k * (self.rows + self.columns + 8)).max(THREADS * 4 * self.cell) * element_bytes
    }

    /// With elements of eight bytes, large cells do not fit the registers, nor deep stages the shared memory.
    fn sized_for(self, element_bytes: usize) -> Option<Self> {
        match element_bytes {
            8 if self.cell == 8 => None,
            8 => Some(Self {
                k: self.k / 2,
                efficiency: self.efficiency / 2.0,
                ..self
            }),
            _ => Some(self),
        }
    }
}

/// A matmul, as far as its tiling depends on it.
#[derive(Clone, Copy, Debug)]
pub(super) struct TiledProblem {
    pub sizes: MatMulSizes,
    pub element_bytes: usize,
    /// The instructions to read an element of the right operand.
    pub reading: f64,
    /// The instructions of the epilogue for each result.
    pub finishing: f64,
}

impl Estimated for Tiling {
    fn segments(&self) -> usize {
        self.segments
    }

    fn cycles(&self) -> f64 {
        self.cycles
    }
}

impl Tiling {
    pub fn best(problem: &TiledProblem) -> Self {
        let tilings = TILES.into_iter().flat_map(|tile| Self::all_with(problem, tile));
        let best = tilings.min_by(|a, b| a.cycles.total_cmp(&b.cycles));
        best.expect("some tile suits every element size")
    }

    /// `None` if the problem has no such tiling.
    pub fn choose(problem: &TiledProblem, choice: Choice) -> Option<Self> {
        match choice {
            Choice::Tile { tile, split } => split.pick(Self::all_with(problem, TILES[tile])),
            _ => Some(Self::best(problem)),
        }
    }

    fn all_with(problem: &TiledProblem, tile: Tile) -> impl Iterator<Item = Self> {
        tile.sized_for(problem.element_bytes)
            .into_iter()
            .flat_map(move |tile| {
                let whole = Self::estimate(problem, tile, 1);
                let filling = (2 * MULTIPROCESSORS / whole.tiles).min(problem.sizes.k.div_ceil(tile.k));
                let splits = [filling, filling / 2, filling / 4]
                    .into_iter()
                    .filter(|&segments| segments > 1);
                splits
                    .map(move |segments| Self::estimate(problem, tile, segments))
                    .chain([whole])
            })
    }

    fn estimate(problem: &TiledProblem, tile: Tile, segments: usize) -> Self {
        let TiledProblem {
            sizes,
            reading,
            finishing,
            ..
        } = *problem;
        let tiles = sizes.batch * sizes.m.div_ceil(tile.rows) * sizes.n.div_ceil(tile.columns);
        let steps = sizes.k.div_ceil(tile.k).div_ceil(segments);
        let segments = sizes.k.div_ceil(steps * tile.k);
        let (area, steps_taken) = ((tile.rows * tile.columns) as f64, steps as f64);
        let step = (area / tile.efficiency + reading * tile.columns as f64) * tile.k as f64 / LANES;
        let ending = area * (finishing + 12.0) / LANES + 40.0 * tile.cell as f64;
        let in_turn = (tiles * segments).div_ceil(MULTIPROCESSORS) as f64;
        let busy = in_turn * (steps_taken * step + ending);
        // Two blocks share a multiprocessor, and each hides the other's loads.
        let waiting = (in_turn / 2.0).ceil() * (steps_taken + 2.0) * LOAD_CYCLES;
        let gathering = (segments as f64 / 4.0).ceil() * (area / (4 * THREADS) as f64).ceil();
        let joining = if segments > 1 {
            (3.0 + gathering) * LOAD_CYCLES
        } else {
            0.0
        };
        Self {
            tile,
            tiles,
            segments,
            segment_k: steps * tile.k,
            cycles: busy.hypot(waiting) + joining,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tiling_covers_the_depth_and_fits_the_device() {
        let sides = [1, 3, 16, 100, 384, 5000];
        for (m, k, n) in sides
            .iter()
            .flat_map(|&m| sides.iter().flat_map(move |&k| sides.map(|n| (m, k, n))))
        {
            for element_bytes in [4, 8] {
                let tiling = Tiling::best(&TiledProblem {
                    sizes: MatMulSizes { batch: 2, m, k, n },
                    element_bytes,
                    reading: 0.0,
                    finishing: 1.0,
                });
                assert_eq!(k.div_ceil(tiling.segment_k), tiling.segments);
                assert!(tiling.segments == 1 || tiling.tiles <= MOST_SPLIT_TILES);
                assert!(tiling.tile.shared_bytes(element_bytes) <= 48 << 10);
            }
        }
    }
}
