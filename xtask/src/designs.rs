//! Simulated scans that the filler takes through the whole encoding: several coils with gaps, and trajectories.

use std::{
    f32::consts::{PI, TAU},
    fmt,
};

use automap_gate::{Complex32, Fourier, FrameShape, Matrix, Trajectory, calibration::Mask};
use ndarray::{Array4, ArrayView3};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::receiver::shorten;

#[derive(Clone, Copy)]
pub enum Design {
    /// A slice on a ring of this many coils.
    Coils(usize, Mask),
    /// This many whole spokes, twice oversampled. In a volume they are half spokes that spread over a sphere.
    Spokes(usize),
    /// This many arms, whose turns lie a cell apart.
    Spiral(usize),
}

pub struct Encoded {
    /// Shaped (1, coils, rows, columns), or off the grid (1, 1, readouts, samples).
    pub kspace: Array4<Complex32>,
    pub shape: FrameShape,
}

impl Design {
    /// A trajectory takes as long as a whole Cartesian scan with this noise, and a shortened scan is shorter.
    pub fn acquire(self, image: ArrayView3<'_, Complex32>, noise_sd: f32, seed: u64) -> anyhow::Result<Encoded> {
        let (sides, pixels) = (<[usize; 3]>::from(image.dim()), Vec::from_iter(image.iter().copied()));
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut noise = || Complex32::new(random.sample(StandardNormal), random.sample(StandardNormal)) * noise_sd;
        let Self::Coils(coils, mask) = self else {
            let trajectory = self.trajectory(sides)?;
            let (samples, layout) =
                (trajectory.samples_of(&pixels), (1, 1, trajectory.readouts(), trajectory.samples()));
            let louder = (samples.len() as f32 / pixels.len() as f32).sqrt();
            let kspace = Array4::from_shape_vec(layout, samples)?.mapv(|sample| sample + noise() * louder);
            return Ok(Encoded { kspace, shape: FrameShape::along(trajectory, 1) });
        };
        let matrix = Matrix::new(sides[1], sides[2]);
        let (mut fourier, mut samples) = (Fourier::new(matrix), vec![Complex32::ZERO; coils * pixels.len()]);
        for (coil, samples) in samples.chunks_exact_mut(pixels.len()).enumerate() {
            let seen = pixels.iter().enumerate().map(|(at, pixel)| pixel * sensitivity(coils, coil, matrix, at));
            fourier.forward(&Vec::from_iter(seen), samples);
        }
        let mut kspace =
            Array4::from_shape_vec((1, coils, sides[1], sides[2]), samples)?.mapv(|sample| sample + noise());
        shorten(&mut kspace, mask);
        let shape = FrameShape::new(1, coils, matrix).fitted_to(kspace.as_slice().expect("the layout is standard"));
        Ok(Encoded { kspace, shape })
    }

    fn trajectory(self, sides: [usize; 3]) -> anyhow::Result<Trajectory> {
        let (side, Self::Spokes(readouts) | Self::Spiral(readouts) | Self::Coils(readouts, _)) = (sides[2], self);
        let samples = match self {
            Self::Spiral(_) => side * side / readouts,
            _ if sides[0] > 1 => side,
            _ => 2 * side,
        };
        let place = |at: usize| {
            let (readout, along) = ((at / samples) as f32, (at % samples) as f32 / samples as f32);
            let (turn, height) = (readout / readouts as f32, 1.0 - (2.0 * readout + 1.0) / readouts as f32);
            let (through, in_plane) = match self {
                Self::Spiral(arms) => {
                    let radius = along.powf(0.6);
                    (0.0, Complex32::from_polar(radius, TAU * (radius * side as f32 / (2 * arms) as f32 + turn)))
                }
                _ if sides[0] > 1 => {
                    let golden_turn = readout * PI * (3.0 - 5.0_f32.sqrt());
                    (along * height, Complex32::from_polar(along * (1.0 - height * height).sqrt(), golden_turn))
                }
                _ => (0.0, Complex32::from_polar(2.0 * along - 1.0, PI * turn)),
            };
            let shares = [through, in_plane.im, in_plane.re];
            [0, 1, 2].map(|axis| shares[axis] * sides[axis] as f32 / 2.0)
        };
        Ok(Trajectory::new(&Vec::from_iter((0..readouts * samples).flat_map(place)), [readouts, samples, 3], sides)?)
    }
}

/// That of a loop just outside the field of view. The root sum of squares of all is one.
fn sensitivity(coils: usize, coil: usize, matrix: Matrix, pixel: usize) -> Complex32 {
    let share = |index: usize, side: usize| (2 * index + 1) as f32 / side as f32 - 1.0;
    let place =
        Complex32::new(share(pixel % matrix.columns, matrix.columns), share(pixel / matrix.columns, matrix.rows));
    let of = |coil: usize| {
        let away = place - Complex32::from_polar(1.2, TAU * (coil as f32 + 0.5) / coils as f32);
        Complex32::from_polar((0.5 + away.norm_sqr()).powf(-1.5), away.arg())
    };
    of(coil) / (0..coils).map(|coil| of(coil).norm_sqr()).sum::<f32>().sqrt()
}

impl fmt::Display for Design {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Coils(coils, mask) => write!(formatter, "{coils} coils, {mask}"),
            Self::Spokes(spokes) => write!(formatter, "{spokes} spokes"),
            Self::Spiral(arms) => write!(formatter, "a spiral of {arms} arms"),
        }
    }
}
