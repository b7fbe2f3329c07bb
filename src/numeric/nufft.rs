//! The centred unitary Fourier transform between an image and samples at any places, to a thousandth.
//!
//! The image is transformed on a grid that is twice as fine, and each sample is a weighted sum of the four nearest points on
//! each axis. The weights darken the image towards its edges, so it is brightened there first.

use std::{
    f32::consts::{SQRT_2, TAU},
    ops::Range,
};

use super::{
    fourier::{Direction, Fourier, Sides},
    lanes::widest,
    memory::Memory,
    semicircle::Semicircle,
};
use crate::{Complex32, Matrix};

const TAPS: usize = 4;
/// The weights are tabulated for this many places between two points of the fine grid.
const STEPS: usize = 2048;
const KERNEL: Semicircle = Semicircle { taps: TAPS, steepness: 8.8 };

/// On each axis: the first point of the fine grid that a sample reads, and its row in the table of weights.
#[derive(Clone, Copy)]
struct Spot {
    first: [u16; 3],
    step: [u16; 3],
}

pub(crate) struct Nufft {
    sides: Sides,
    fine: Sides,
    spots: Vec<Spot>,
    taps: Vec<[f32; TAPS]>,
    /// For each index of the fine image on each axis.
    brightening: [Vec<f32>; 3],
    /// The same for [`Nufft::crowding`].
    overlap: [Vec<f32>; 3],
    grid: Vec<Complex32>,
    fourier: Fourier,
}

impl Nufft {
    /// `places` are in cycles over the field of view. The image has at least two rows and columns.
    pub fn new(places: &[[f32; 3]], sides: Sides, memory: &mut Memory) -> Self {
        let fine = sides.map(|side| if side > 1 { 2 * side } else { 1 });
        let spot = |sample: usize| {
            let on_grid = [0, 1, 2].map(|axis| 2.0 * places[sample][axis] + sides[axis] as f32);
            Spot {
                first: [0, 1, 2].map(|axis| (on_grid[axis].floor() - 1.0).rem_euclid(fine[axis] as f32) as u16),
                step: on_grid.map(|place| ((place - place.floor()) * STEPS as f32).round() as u16),
            }
        };
        let taps =
            |step: usize| std::array::from_fn(|tap| KERNEL.weight(step as f32 / STEPS as f32 + 1.0 - tap as f32));
        Self {
            sides,
            fine,
            spots: memory.collect(places.len(), spot),
            taps: memory.collect(STEPS + 1, taps),
            brightening: fine.map(|length| memory.collect(length, |index| brightening(index, length))),
            overlap: fine.map(|length| memory.collect(length, |index| overlap(index, length))),
            grid: memory.zeros(fine.iter().product()),
            fourier: Fourier::with_lengths(Matrix::new(fine[1], fine[2]), [fine[0]], memory),
        }
    }

    pub fn forward(&mut self, image: &[Complex32], samples: &mut [Complex32]) {
        self.grid.fill(Complex32::ZERO);
        let (used, columns) = (self.image_spans(), self.sides[2]);
        self.each_line(&used, |line, points, factors, factor| {
            let pixels = image[line * columns..].iter().zip(factors);
            points.iter_mut().zip(pixels).for_each(|(point, (pixel, own))| *point = pixel * (factor * own));
        });
        self.transform(&used, Direction::ToKspace);
        self.gather(samples);
    }

    /// `sample` gives the value of each by its number.
    pub fn adjoint(&mut self, sample: impl Fn(usize) -> Complex32, image: &mut [Complex32]) {
        let (used, columns) = (self.image_spans(), self.sides[2]);
        self.spread(sample);
        self.transform(&used, Direction::ToImage);
        self.each_line(&used, |line, points, factors, factor| {
            let pixels = image[line * columns..].iter_mut().zip(factors);
            pixels.zip(points).for_each(|((pixel, own), point)| *pixel = *point * (factor * own));
        });
    }

    /// The forward transform, these weights and the adjoint are together a convolution. This writes its spectrum on the
    /// fine grid, for [`Nufft::convolve`]. `room` is an image.
    pub fn spectrum(&mut self, places: &[[f32; 3]], weights: &[f32], room: &mut [Complex32], spectrum: &mut [f32]) {
        let (sides, fine) = (self.sides, self.fine);
        let scale = (self.grid.len() as f32 / room.len() as f32).sqrt();
        // The image of a point is twice as large as an image, so it is found piece by piece.
        for piece in ndarray::indices([0, 1, 2].map(|axis| fine[axis] / sides[axis])) {
            let starts = <[usize; 3]>::from(piece);
            let spans = [0, 1, 2].map(|axis| starts[axis] * sides[axis]..(starts[axis] + 1) * sides[axis]);
            let shift = [0, 1, 2].map(|axis| {
                ((spans[axis].start + sides[axis] / 2) as f32 - (fine[axis] / 2) as f32) / sides[axis] as f32
            });
            let turns = |sample: usize| (0..3).map(|axis| places[sample][axis] * shift[axis]).sum::<f32>();
            self.adjoint(|sample| Complex32::from_polar(weights[sample], TAU * turns(sample).fract()), room);
            self.pad(room, &spans);
            self.transform(&spans, Direction::ToKspace);
            spectrum.iter_mut().zip(&self.grid).for_each(|(sum, point)| *sum += scale * point.re);
        }
    }

    /// Takes an image to the samples and back, in place, at the cost of the fine grid's transforms alone.
    pub fn convolve(&mut self, image: &mut [Complex32], spectrum: &[f32]) {
        let (used, columns) = (self.image_spans(), self.sides[2]);
        self.pad(image, &used);
        self.transform(&used, Direction::ToKspace);
        widest(
            #[inline(always)]
            || self.grid.iter_mut().zip(spectrum).for_each(|(point, gain)| *point *= gain),
        );
        self.transform(&used, Direction::ToImage);
        self.each_line(&used, |line, points, _, _| image[line * columns..][..columns].copy_from_slice(points));
    }

    /// The number of points on the fine grid.
    pub fn points(&self) -> usize {
        self.fine.iter().product()
    }

    fn pad(&mut self, image: &[Complex32], spans: &[Range<usize>; 3]) {
        self.grid.fill(Complex32::ZERO);
        self.each_line(spans, |line, points, _, _| {
            points.copy_from_slice(&image[line * points.len()..][..points.len()])
        });
    }

    /// Writes the sum of the `weights` within about a cell of each sample. A whole grid with weights of one gives one. This
    /// blur is the triangle that an image's overlap with itself makes.
    pub fn crowding(&mut self, weights: &[f32], samples: &mut [Complex32]) {
        let whole = self.fine.map(|length| 0..length);
        self.spread(|sample| weights[sample].into());
        self.transform(&whole, Direction::ToImage);
        let [planes, rows, columns] = &self.overlap;
        for (line, points) in self.grid.chunks_exact_mut(columns.len()).enumerate() {
            let across = planes[line / rows.len()] * rows[line % rows.len()];
            points.iter_mut().zip(columns).for_each(|(point, own)| *point *= across * own);
        }
        self.transform(&whole, Direction::ToKspace);
        self.gather(samples);
    }

    /// Where the image lies in the fine one.
    fn image_spans(&self) -> [Range<usize>; 3] {
        [0, 1, 2].map(|axis| {
            let start = self.fine[axis] / 2 - self.sides[axis] / 2;
            start..start + self.sides[axis]
        })
    }

    /// Shows `work` each row of a part of the fine image: its number in that part, its points, the brightening of each, and
    /// that of the row.
    fn each_line(&mut self, used: &[Range<usize>; 3], mut work: impl FnMut(usize, &mut [Complex32], &[f32], f32)) {
        let lines = used[0].clone().flat_map(|plane| used[1].clone().map(move |row| (plane, row)));
        for (line, (plane, row)) in lines.enumerate() {
            let points = &mut self.grid[(plane * self.fine[1] + row) * self.fine[2]..][used[2].clone()];
            let [planes, rows, columns] = &self.brightening;
            work(line, points, &columns[used[2].clone()], planes[plane] * rows[row]);
        }
    }

    /// Lines that the `used` part of the image does not touch are passed over.
    fn transform(&mut self, used: &[Range<usize>; 3], direction: Direction) {
        let Self { fine, grid, fourier, .. } = self;
        let (pixels, rows) = (fine[1] * fine[2], used[1].start * fine[2]..used[1].end * fine[2]);
        if direction == Direction::ToImage {
            fourier.along(0, grid, *fine, direction);
        }
        for plane in grid[used[0].start * pixels..used[0].end * pixels].chunks_exact_mut(pixels) {
            for axis in if direction == Direction::ToImage { [1, 2] } else { [2, 1] } {
                fourier.along(axis, if axis == 2 { &mut plane[rows.clone()] } else { plane }, *fine, direction);
            }
        }
        if direction == Direction::ToKspace {
            fourier.along(0, grid, *fine, direction);
        }
    }

    fn gather(&self, samples: &mut [Complex32]) {
        widest(
            #[inline(always)]
            || {
                for (sample, spot) in samples.iter_mut().zip(&self.spots) {
                    let mut sums = [Complex32::ZERO; TAPS];
                    spot.each_row(
                        self.fine,
                        &self.taps,
                        #[inline(always)]
                        |start, weight| {
                            let points = spot.read(&self.grid[start..][..self.fine[2]]);
                            (0..TAPS).for_each(|tap| sums[tap] += points[tap] * weight);
                        },
                    );
                    *sample = sums.iter().zip(self.taps[usize::from(spot.step[2])]).map(|(sum, tap)| sum * tap).sum();
                }
            },
        );
    }

    fn spread(&mut self, sample: impl Fn(usize) -> Complex32) {
        self.grid.fill(Complex32::ZERO);
        widest(
            #[inline(always)]
            || {
                for (number, spot) in self.spots.iter().enumerate() {
                    let value = sample(number);
                    let run = self.taps[usize::from(spot.step[2])].map(|tap| value * tap);
                    spot.each_row(
                        self.fine,
                        &self.taps,
                        #[inline(always)]
                        |start, weight| {
                            spot.add(run.map(|value| value * weight), &mut self.grid[start..][..self.fine[2]])
                        },
                    );
                }
            },
        );
    }
}

/// K-space repeats, so taps beyond one end of an axis go on at the other.
impl Spot {
    /// Tells `work` where each row that the sample reads starts, and its weight.
    #[inline(always)]
    fn each_row(self, [planes, rows, columns]: Sides, table: &[[f32; TAPS]], mut work: impl FnMut(usize, f32)) {
        let wrapped = |axis: usize, tap: usize, length: usize| {
            let index = usize::from(self.first[axis]) + tap;
            if index < length { index } else { index - length }
        };
        let [through, down] = [0, 1].map(|axis| &table[usize::from(self.step[axis])]);
        for (plane, through) in if planes > 1 { &through[..] } else { &[1.0] }.iter().enumerate() {
            for (row, down) in down.iter().enumerate() {
                work((wrapped(0, plane, planes) * rows + wrapped(1, row, rows)) * columns, through * down);
            }
        }
    }

    #[inline(always)]
    fn read(self, row: &[Complex32]) -> [Complex32; TAPS] {
        let first = usize::from(self.first[2]);
        row[first..].first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|tap| row[(first + tap) % row.len()]))
    }

    #[inline(always)]
    fn add(self, run: [Complex32; TAPS], row: &mut [Complex32]) {
        let (first, length) = (usize::from(self.first[2]), row.len());
        match row[first..].first_chunk_mut::<TAPS>() {
            Some(points) => *points = std::array::from_fn(|tap| points[tap] + run[tap]),
            None => (0..TAPS).for_each(|tap| row[(first + tap) % length] += run[tap]),
        }
    }
}

/// The triangle, brightened on the way in and on the way out. Near its edges the fine image folds onto itself, and for
/// samples on the grid the folds add up. So this undoes the weights at whole distances, whose transform has those folds.
fn overlap(index: usize, length: usize) -> f32 {
    let frequency = (index as f32 - (length / 2) as f32) / length as f32;
    let gain = |frequency: f32| KERNEL.weight(0.0) + 2.0 * KERNEL.weight(1.0) * (TAU * frequency).cos();
    (1.0 - 2.0 * frequency.abs()) * (brightening(length / 2, length) * gain(0.0) / gain(frequency)).powi(2)
}

/// One over the transform of the weights. It also makes the transform unitary for the image, and not for the fine one.
fn brightening(index: usize, length: usize) -> f32 {
    let cycles = (index as f32 - (length / 2) as f32) / length as f32;
    if length > 1 { SQRT_2 / KERNEL.spectrum(cycles) } else { 1.0 }
}
