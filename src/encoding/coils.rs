//! The part of the encoding that differs between coils: their sensitivities, once their noise is white. Its adjoint combines
//! their images into one with the best ratio of signal to noise.

use super::{residual::CoilResidual, sensitivity::Sensitivities};
use crate::{
    ChannelSet, Complex32, Matrix,
    acquisition::{NoiseMap, Whitening},
    numeric::{
        blocks::{self, Blocks, CORNERS, add_projection, add_squares, sum_squares},
        lanes::{self, widest},
        memory::Memory,
        phase::{Leveller, Slope},
    },
};

/// A coil adds to the brightness only what exceeds this many times the variance of its estimated sensitivity.
const CREDIBLE: f32 = 6.0;
/// The image of the centre of k-space has about this share of the noise that would spoil a sensitivity.
const NOISE_IN_CENTRE: f32 = 0.4;

pub(super) struct Coils {
    matrix: Matrix,
    blocks: Blocks,
    sensitivities: Sensitivities,
    leveller: Leveller,
    /// For each plane: the slope of phase that the coils share, and a complex field for each with its sensitivity.
    planes: Vec<(Slope, Vec<f32>)>,
    /// How much of each of the fields for all channels the coils take up.
    used: usize,
    /// For each corner of a block, a whitened complex field for each coil.
    corners: [Vec<f32>; 4],
    /// The plane that `corners` hold.
    loaded: Option<usize>,
    /// A complex field for each coil: its sensitivity at one corner of each block, once multiplied by `scales`.
    at_corner: Vec<f32>,
    scales: Vec<f32>,
    /// A complex field, for sums over the coils.
    sum: Vec<f32>,
    /// The shading in the middle of each block.
    block_shading: Vec<f32>,
    residual: CoilResidual,
    /// The adjoint of the coils' images, times `gain`. It is nearly real, and its noise is even.
    pub image: Vec<Complex32>,
    pub gain: f32,
    /// The magnitude of `image` times this is the root sum of squares that the coils would give without noise.
    pub shading: Vec<f32>,
    /// The deviation of the smooth error that the shading puts into an image, over that of the noise in `image`.
    pub doubt: f32,
}

impl Coils {
    pub fn new(channels: usize, [planes, rows, columns]: [usize; 3], memory: &mut Memory) -> Self {
        let matrix = Matrix::new(rows, columns);
        let blocks = Blocks::new(matrix, memory);
        let fields = channels * 2 * blocks.length;
        memory.note(planes * size_of::<(Slope, Vec<f32>)>());
        Self {
            matrix,
            sensitivities: Sensitivities::new(channels, blocks.length, memory),
            leveller: Leveller::new(matrix, memory),
            planes: (0..planes).map(|_| (Slope::default(), memory.zeros(fields))).collect(),
            used: 0,
            corners: CORNERS.map(|_| memory.zeros(fields)),
            loaded: None,
            at_corner: memory.zeros(fields),
            scales: memory.zeros(blocks.length),
            sum: memory.zeros(2 * blocks.length),
            block_shading: memory.zeros(blocks.length),
            residual: CoilResidual::new(&blocks, memory),
            image: memory.zeros(planes * matrix.pixels()),
            gain: 1.0,
            shading: memory.zeros(planes * matrix.pixels()),
            doubt: 0.0,
            blocks,
        }
    }

    /// Finds the sensitivities of `coils` from their `images`, and applies the adjoint. Returns the deviation of the noise
    /// in the result over the root mean square of the coils' own.
    ///
    /// Folded images do not show them, so those come with `unfolded` ones, from the centre of k-space. These are
    /// replaced by the sensitivities, in the order of the coils.
    pub fn combine(
        &mut self,
        images: &[Complex32],
        mut unfolded: Option<&mut [Complex32]>,
        coils: ChannelSet,
        whitening: &Whitening,
    ) -> f32 {
        let (pixels, voxels, used) = (self.matrix.pixels(), self.image.len(), coils.count() * 2 * self.blocks.length);
        (self.used, self.loaded) = (used, None);
        widest(
            #[inline(always)]
            || {
                for plane in 0..self.planes.len() {
                    let starts = coils.iter().map(|coil| coil * voxels + plane * pixels);
                    let (clear, noise_factor) =
                        unfolded.as_deref().map_or((images, 1.0), |clear| (clear, NOISE_IN_CENTRE));
                    let [images, clear] =
                        [images, clear].map(|all| starts.clone().map(move |start| &all[start..][..pixels]));
                    let weights = whitening.variances.iter().map(|variance| variance.max(f32::EPSILON).recip());
                    self.planes[plane].0 = Slope::shared_by(clear.clone().zip(weights), self.matrix.columns);
                    self.load(plane, images.clone(), whitening);
                    self.sensitivities.take(self.corners.each_ref().map(|fields| &fields[..used]));
                    self.sensitivities.measure_noise(&mut self.blocks, used, noise_factor);
                    if unfolded.is_some() {
                        self.loaded = None;
                        self.load(plane, clear, whitening);
                        self.sensitivities.take(self.corners.each_ref().map(|fields| &fields[..used]));
                        self.loaded = None;
                        self.load(plane, images, whitening);
                    }
                    self.sensitivities.estimate(&mut self.blocks, used);
                    self.find_shading(used, whitening);
                    self.sensitivities.sharpen(&mut self.blocks, used);
                    self.planes[plane].1[..used].copy_from_slice(&self.sensitivities.directions[..used]);
                    self.adjoint(plane);
                    if let Some(maps) = &mut unfolded {
                        self.write_maps(plane, maps);
                    }
                }
                let deviation = mean_shading(&self.image, &self.shading);
                self.gain = deviation * whitening.mean_variance.sqrt();
                self.image.iter_mut().for_each(|pixel| *pixel *= self.gain);
                self.shading.iter_mut().for_each(|shading| *shading /= deviation);
                self.doubt = Sensitivities::noise_left() * whitening.unevenness.sqrt() / deviation;
                deviation
            },
        )
    }

    /// The most power that `estimate` leaves in a whitened coil, over that of its noise, where it is brighter than `air`.
    /// If the scan has gaps, `predicted` holds the image that each coil would have given of it.
    #[inline(always)]
    pub fn residual<'a>(
        &mut self,
        plane: usize,
        images: impl Iterator<Item = &'a [Complex32]>,
        whitening: &Whitening,
        (estimate, predicted): (&[Complex32], Option<&[Complex32]>),
        air: f32,
        noise: &NoiseMap,
    ) -> f32 {
        self.load(plane, images, whitening);
        self.loaded = None;
        match predicted {
            Some(predicted) => self.subtract(plane, predicted),
            None => self.subtract_forward(plane, estimate),
        }
        let (shading, level) = (&self.shading[plane * self.matrix.pixels()..], noise.level / self.gain);
        self.residual.find_tissue(&self.blocks, |row, column| {
            let at = row * self.matrix.columns + column;
            let is_tissue = (estimate[at] * shading[at]).norm_sqr() > air * air;
            is_tissue.then_some(2.0 * (level * noise.rows[row] * noise.columns[column]).powi(2))
        });
        let (mut most, field) = (0.0_f32, self.sum.len());
        for start in (0..self.used).step_by(field) {
            most = most.max(self.residual.ratio(self.corners.each_ref().map(|fields| &fields[start..][..field])));
        }
        let corners = self.corners.each_ref().map(|fields| &fields[..self.used]);
        predicted.map_or(most, |_| most.max(self.residual.in_worst_region(&mut self.blocks, corners)))
    }

    /// One plane of a channel, without the slope that the combined image lacks too.
    #[inline(always)]
    pub fn levelled(&mut self, plane: usize, image: &[Complex32]) -> &[Complex32] {
        self.leveller.level(image, self.planes[plane].0);
        &self.leveller.plane
    }

    /// Turns one plane by the phase of the first coil's sensitivity, which whitening leaves as it is.
    pub fn restore_phase(&mut self, plane: usize, image: &mut [Complex32]) {
        let length = self.blocks.length;
        for corner in CORNERS {
            self.interpolate(plane, corner);
            let turn = |at: usize| Complex32::cis(self.at_corner[length + at].atan2(self.at_corner[at]));
            self.blocks.scatter(&mut self.leveller.plane, corner, turn);
        }
        image.iter_mut().zip(&self.leveller.plane).for_each(|(pixel, turn)| *pixel *= turn);
        self.leveller.tilt(image, self.planes[plane].0);
    }

    /// Fills `corners` from one plane of each coil.
    #[inline(always)]
    fn load<'a>(&mut self, plane: usize, images: impl Iterator<Item = &'a [Complex32]>, whitening: &Whitening) {
        if self.loaded.replace(plane) == Some(plane) {
            return;
        }
        let field = self.sum.len();
        for (image, start) in images.zip((0..).step_by(field)) {
            self.leveller.level(image, self.planes[plane].0);
            for (corner, fields) in CORNERS.into_iter().zip(&mut self.corners) {
                self.blocks.gather(&self.leveller.plane, corner, &mut fields[start..][..field]);
            }
        }
        for fields in &mut self.corners {
            whitening.whiten(&mut fields[..self.used], self.blocks.length);
        }
    }

    /// Finds the root sum of squares of the sensitivities as they were before whitening. Undoing that magnifies their error
    /// wherever an interferer is loud, so it takes the smooth ones.
    #[inline(always)]
    fn find_shading(&mut self, used: usize, whitening: &Whitening) {
        let variances = &whitening.variances[..used / self.sum.len()];
        let quietest = variances.iter().copied().fold(f32::MAX, f32::min);
        self.block_shading.fill(0.0);
        for (coil, &variance) in variances.iter().enumerate() {
            whitening.restore(&self.sensitivities.directions, coil, &mut self.sum);
            sum_squares(&self.sum, &mut self.scales);
            // A loud coil that hears nothing would otherwise brighten the image.
            let (error, least) = (CREDIBLE * (variance - quietest), quietest / variance);
            let powers = self.scales.iter().zip(&self.sensitivities.uncertainty);
            for (total, (power, uncertainty)) in self.block_shading.iter_mut().zip(powers) {
                *total += (power - error * uncertainty).max(least * power);
            }
        }
        self.block_shading.iter_mut().for_each(|shading| *shading = shading.sqrt());
    }

    /// Fills `at_corner`, and the `scales` that give the sensitivities a length of one, so that the noise stays white.
    #[inline(always)]
    fn interpolate(&mut self, plane: usize, corner: [usize; 2]) {
        let (length, fields) = (self.blocks.length, &self.planes[plane].1[..self.used]);
        self.scales.fill(0.0);
        for (part, target) in fields.chunks_exact(length).zip(self.at_corner.chunks_exact_mut(length)) {
            self.blocks.interpolate(part, corner, target);
            add_squares(target, &mut self.scales);
        }
        self.scales.iter_mut().for_each(|scale| *scale = (*scale + f32::MIN_POSITIVE).sqrt().recip());
    }

    /// Weights each coil in `corners` by the conjugate of its sensitivity, and adds them up.
    #[inline(always)]
    fn adjoint(&mut self, plane: usize) {
        let (length, pixels) = (self.blocks.length, plane * self.matrix.pixels()..(plane + 1) * self.matrix.pixels());
        for (index, corner) in CORNERS.into_iter().enumerate() {
            self.interpolate(plane, corner);
            self.sum.fill(0.0);
            let fields = self.corners[index][..self.used].chunks_exact(2 * length);
            for (field, sensitivity) in fields.zip(self.at_corner.chunks_exact(2 * length)) {
                add_projection(&mut self.sum, field, sensitivity);
            }
            let pixel = |at: usize| Complex32::new(self.sum[at], self.sum[length + at]) * self.scales[at];
            self.blocks.scatter(&mut self.image[pixels.clone()], corner, pixel);
            self.blocks.interpolate(&self.block_shading, corner, &mut self.scales);
            self.blocks.scatter(&mut self.shading[pixels.clone()], corner, |at| self.scales[at]);
        }
    }

    /// Writes one plane of each coil's sensitivity, with the slope that they share.
    #[inline(always)]
    fn write_maps(&mut self, plane: usize, maps: &mut [Complex32]) {
        let (length, pixels, voxels) = (self.blocks.length, self.matrix.pixels(), self.image.len());
        let starts = (0..self.used / (2 * length)).map(|coil| coil * voxels + plane * pixels);
        for corner in CORNERS {
            self.interpolate(plane, corner);
            for (start, field) in starts.clone().zip(self.at_corner.chunks_exact(2 * length)) {
                let sensitivity = |at: usize| Complex32::new(field[at], field[length + at]) * self.scales[at];
                self.blocks.scatter(&mut maps[start..][..pixels], corner, sensitivity);
            }
        }
        starts.for_each(|start| self.leveller.tilt(&mut maps[start..][..pixels], self.planes[plane].0));
    }

    /// Takes from each coil in `corners` one plane of its `predicted` image.
    #[inline(always)]
    fn subtract(&mut self, plane: usize, predicted: &[Complex32]) {
        let (pixels, field) = (self.matrix.pixels(), self.sum.len());
        self.sum.fill(0.0);
        for (image, start) in predicted.chunks_exact(self.image.len()).zip((0..self.used).step_by(field)) {
            self.leveller.level(&image[plane * pixels..][..pixels], self.planes[plane].0);
            for (corner, fields) in CORNERS.into_iter().zip(&mut self.corners) {
                self.blocks.gather(&self.leveller.plane, corner, &mut self.sum);
                fields[start..].iter_mut().zip(&self.sum).for_each(|(seen, predicted)| *seen -= predicted / self.gain);
            }
        }
    }

    /// Takes from each coil in `corners` what it would see of `estimate`.
    #[inline(always)]
    fn subtract_forward(&mut self, plane: usize, estimate: &[Complex32]) {
        let length = self.blocks.length;
        for (index, corner) in CORNERS.into_iter().enumerate() {
            self.interpolate(plane, corner);
            self.sum.fill(0.0);
            self.blocks.gather(estimate, corner, &mut self.sum);
            for part in self.sum.chunks_exact_mut(length) {
                part.iter_mut().zip(&self.scales).for_each(|(value, scale)| *value *= scale / self.gain);
            }
            let fields = self.corners[index][..self.used].chunks_exact_mut(2 * length);
            for (field, sensitivity) in fields.zip(self.at_corner.chunks_exact(2 * length)) {
                blocks::update(
                    field,
                    sensitivity,
                    #[inline(always)]
                    |run, seen, sensitivity| seen - sensitivity * blocks::run_of(&self.sum, run),
                );
            }
        }
    }
}

/// The mean of the shading where the signal is.
#[inline(always)]
fn mean_shading(combined: &[Complex32], shading: &[f32]) -> f32 {
    const RUN: usize = 256;
    let (mut weighted, mut total) = (0.0, 0.0);
    for (pixels, shading) in combined.chunks(RUN).zip(shading.chunks(RUN)) {
        let powers = &mut [0.0; RUN][..pixels.len()];
        powers.iter_mut().zip(pixels).for_each(|(power, pixel)| *power = pixel.norm_sqr());
        weighted += f64::from(lanes::dot(powers, shading));
        total += f64::from(lanes::sum(powers));
    }
    Some((weighted / total) as f32).filter(|mean| mean.is_normal()).unwrap_or(1.0)
}
