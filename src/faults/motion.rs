//! Motion between lines, found in one complex image.
//!
//! Lines that disagree leave two marks. The phase of tissue becomes rough, and ghosts spill along the phase-encoding
//! axis into the air on both sides of the anatomy. Each mark alone has harmless causes, such as fat or a lopsided
//! filter for the first and faint tissue for the second, so the flag needs both, unless the
//! ghosts are plain. Noise is measured in the same blocks
//! as the marks, so it may vary across the image.

use crate::{
    Complex32, Matrix,
    numeric::{
        blocks::{self, Blocks, CORNERS},
        lanes::{self, widest},
        memory::Memory,
        phase::{Leveller, Slope},
    },
};

/// On a shorter side, anatomy itself is rough from block to block.
const SHORTEST_SIDE: usize = 48;
/// The neighbourhoods that give the phase which tissue should have, and which faint tissue among the air would have.
const CLOSE: [f32; 3] = [1.0 / 3.0; 3];
const BROAD: [f32; 9] = [1.0 / 9.0; 9];
/// Tissue is above this share of the brightness. The limits below are shares of the brightness too.
const TISSUE: f32 = 0.25;
/// The part of tissue at right angles to its neighbourhood must exceed this, beyond what noise gives.
const ROUGH: f32 = 0.034;
/// The share of a block's noise that lies at right angles to the mean of the nine around it.
const ROUGH_NOISE: f32 = 0.45;
/// Phase that is this many times as rough in the broad neighbourhood is curved, and makes faint tissue look like ghosts.
const CURVED: f32 = 6.0;
/// Tissue counts as at least this rough in that comparison.
const SMOOTH: f32 = 0.02;
/// What ghosts must reach beside rough tissue, and what they must reach to need no other mark.
const FAINT_GHOST: Ghost = Ghost { size: 0.012, stray: 0.12 };
const PLAIN_GHOST: Ghost = Ghost { size: 0.03, stray: 0.25 };
/// Each side of the anatomy must have this share of the limit.
const EACH_SIDE: f32 = 0.6;
/// Ghosts must lift the air to this many times the clear air, plus `GHOST_SCATTER` / sqrt(blocks) for chance.
const GHOST_POWER: f32 = 1.2;
const GHOST_SCATTER: f32 = 8.0;
/// A line casts ghosts if this share of it is tissue.
const CASTING: f32 = 0.1;
/// A stretch of air with fewer blocks is not measured.
const LEAST_BLOCKS: f32 = 20.0;
/// The stray power of clear air over its detail: white noise gives 0.3, and a filter in k-space raises it.
const NOISE_COLOUR: [f32; 2] = [0.3, 1.5];

#[derive(Clone, Copy)]
struct Ghost {
    size: f32,
    /// The share of the air's power that is stray. In faint tissue little is.
    stray: f32,
}

/// Sums over a stretch of air.
#[derive(Clone, Copy, Default)]
struct Air {
    blocks: f32,
    power: f32,
    /// The power that is not in phase with its surroundings, as that of tissue would be.
    stray: f32,
    /// The power of the chequered detail, which is nearly all noise.
    detail: f32,
}

pub(crate) struct MotionCheck {
    matrix: Matrix,
    blocks: Blocks,
    /// Complex fields: all real parts and then all imaginary ones.
    corners: [Vec<f32>; 4],
    mean: Vec<f32>,
    /// `mean`, turned by the phase of its neighbourhood.
    aligned: Vec<f32>,
    /// The power of each block's chequered detail.
    detail: Vec<f32>,
    /// One in tissue, and zero elsewhere.
    tissue: Vec<f32>,
    /// Zero in air that does not touch tissue.
    near_tissue: Vec<f32>,
    /// For each line of blocks, how many are tissue.
    lines: Vec<f32>,
}

impl MotionCheck {
    pub fn new(matrix: Matrix, memory: &mut Memory) -> Self {
        let blocks = Blocks::new(matrix, memory);
        let length = blocks.length;
        Self {
            matrix,
            corners: CORNERS.map(|_| memory.zeros(2 * length)),
            mean: memory.zeros(2 * length),
            aligned: memory.zeros(2 * length),
            detail: memory.zeros(length),
            tissue: memory.zeros(length),
            near_tissue: memory.zeros(length),
            lines: memory.zeros(blocks.grid.rows.max(blocks.grid.columns)),
            blocks,
        }
    }

    /// Whether the complex image of a plane shows motion along either axis. Lines left out between measured ones
    /// make ghosts too, so there must be none.
    pub fn examine(&mut self, image: &[Complex32], leveller: &mut Leveller) -> bool {
        self.matrix.rows.min(self.matrix.columns) >= SHORTEST_SIDE
            && widest(
                #[inline(always)]
                || {
                    leveller.level(image, Slope::of(image, self.matrix.columns));
                    self.split_into_blocks(&leveller.plane);
                    let unit = self.find_tissue();
                    self.align(&CLOSE);
                    let roughness = self.roughness();
                    let ghost = if roughness > ROUGH.powi(2) * unit { FAINT_GHOST } else { PLAIN_GHOST };
                    self.align(&BROAD);
                    let is_curved = self.roughness() > CURVED * roughness.max(SMOOTH.powi(2) * unit);
                    let (Matrix { rows, columns }, stride) = (self.blocks.grid, self.blocks.stride);
                    let axes = [([columns, rows], [1, stride]), ([rows, columns], [stride, 1])];
                    !is_curved && axes.into_iter().any(|(sides, steps)| self.has_ghosts(sides, steps, ghost, unit))
                },
            )
    }

    #[inline(always)]
    fn split_into_blocks(&mut self, image: &[Complex32]) {
        for (corner, fields) in CORNERS.into_iter().zip(&mut self.corners) {
            self.blocks.gather(image, corner, fields);
        }
        blocks::split(self.corners.each_ref().map(Vec::as_slice), &mut self.mean, &mut self.aligned);
        blocks::sum_squares(&self.aligned, &mut self.detail);
    }

    /// Returns the square of the brightness.
    #[inline(always)]
    fn find_tissue(&mut self) -> f32 {
        blocks::sum_squares(&self.mean, &mut self.tissue);
        let unit = lanes::brightness(&self.tissue);
        self.blocks.blur(&mut self.tissue, &CLOSE);
        self.tissue.iter_mut().for_each(|power| *power = f32::from(*power > TISSUE.powi(2) * unit));
        let (columns, stride) = (self.blocks.grid.columns, self.blocks.stride);
        let (rows, rest) = self.tissue.split_at_mut(self.blocks.grid.rows * stride);
        rows.chunks_exact_mut(stride).for_each(|row| row[columns..].fill(0.0));
        rest.fill(0.0);
        self.near_tissue.copy_from_slice(&self.tissue);
        self.blocks.blur(&mut self.near_tissue, &CLOSE);
        unit
    }

    #[inline(always)]
    fn align<const TAPS: usize>(&mut self, neighbourhood: &[f32; TAPS]) {
        self.aligned.copy_from_slice(&self.mean);
        self.blocks.blur(&mut self.aligned, neighbourhood);
        blocks::update(
            &mut self.aligned,
            &self.mean,
            #[inline(always)]
            |_, around, mean| mean * around.conj() * (around.norm_sqr() + f32::MIN_POSITIVE).sqrt().recip(),
        );
    }

    /// The mean power of tissue at right angles to its neighbourhood, less that of the noise.
    #[inline(always)]
    fn roughness(&self) -> f32 {
        let across =
            lanes::sum_pairs(&self.aligned[self.blocks.length..], &self.tissue, |part, tissue| part * part * tissue);
        (across - ROUGH_NOISE * lanes::dot(&self.detail, &self.tissue)) / lanes::sum(&self.tissue).max(1.0)
    }

    /// Whether ghosts run along lines of blocks. There are `lines` of this `length`, and the steps lead to the next
    /// line and to the next block of a line.
    fn has_ghosts(
        &mut self,
        [lines, length]: [usize; 2],
        [line_step, step]: [usize; 2],
        ghost: Ghost,
        unit: f32,
    ) -> bool {
        for (line, tissue) in self.lines[..lines].iter_mut().enumerate() {
            *tissue = (0..length).map(|at| self.tissue[line * line_step + at * step]).sum();
        }
        let (real, imaginary) = self.aligned.split_at(self.blocks.length);
        // These are the air before and after the anatomy in the lines that cross it, and the air of the other lines.
        let mut stretches = [Air::default(); 3];
        for line in 0..lines {
            let around = &self.lines[line.saturating_sub(1)..lines.min(line + 2)];
            let casts = around.iter().any(|&tissue| tissue > CASTING * length as f32);
            for position in 1..length {
                let at = line * line_step + position * step;
                if self.near_tissue[at] + self.near_tissue[at - step] == 0.0 {
                    // A ghost changes slowly along its line, so the mean of two blocks halves only the noise.
                    let pair = |part: &[f32]| 0.5 * (part[at] + part[at - step]);
                    let air = &mut stretches[if casts { usize::from(2 * position >= length) } else { 2 }];
                    air.blocks += 1.0;
                    air.power += pair(imaginary).powi(2) + pair(real).powi(2);
                    air.stray += pair(imaginary).powi(2) + pair(real).min(0.0).powi(2);
                    air.detail += self.detail[at];
                }
            }
        }
        let [before, after, clear] = stretches;
        if stretches.iter().any(|air| air.blocks < LEAST_BLOCKS) {
            return false;
        }
        let colour = (clear.stray / (clear.detail + f32::MIN_POSITIVE)).clamp(NOISE_COLOUR[0], NOISE_COLOUR[1]);
        let both = Air {
            blocks: before.blocks + after.blocks,
            power: before.power + after.power,
            stray: before.stray + after.stray,
            detail: before.detail + after.detail,
        };
        let exceeds =
            |air: Air, share: f32| air.stray - colour * air.detail > (share * ghost.size).powi(2) * unit * air.blocks;
        let margin = GHOST_POWER + GHOST_SCATTER / both.blocks.min(clear.blocks).sqrt();
        exceeds(before, EACH_SIDE)
            && exceeds(after, EACH_SIDE)
            && exceeds(both, 1.0)
            && both.stray > ghost.stray * both.power
            && both.stray > margin * (colour * both.detail).max(clear.stray / clear.blocks * both.blocks)
    }
}
