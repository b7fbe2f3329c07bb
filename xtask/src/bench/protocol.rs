//! The kinds of scan that are timed, and a drawn head to fill them.

use std::fmt;

use automap_gate::{Complex32, Engine, FieldMap, Frame, FrameShape, Matrix, Model, Path, Settings, calibration::Mask};
use ndarray::{Array2, Array3, Array4, s};

use crate::{
    faults::{Fault, acquire},
    receiver::{acquire_frame, add_antennas, shorten},
};

/// As a share of the brightest tissue. Real scans at 0.055 T have 0.025 to 0.10.
const USUAL_NOISE: f32 = 0.05;
/// The last word in the name of a protocol that has a field map.
pub const STRAIGHTENED: &str = "straightened";
pub const DWELL_TIME_US: f32 = 50.0;

#[derive(Clone, Copy, PartialEq)]
pub struct Protocol {
    pub matrix: Matrix,
    pub planes: usize,
    pub channels: usize,
    /// Further channels, which hear only interference. Its source changes during the scan.
    pub antennas: usize,
    pub mask: Option<Mask>,
    pub noise_sd: f32,
    pub has_field_map: bool,
}

/// A scan, an engine for it, and room for its images.
pub struct Rig {
    pub engine: Engine,
    pub kspace: Array4<Complex32>,
    antennas: usize,
    images: Vec<f32>,
}

impl Protocol {
    /// A console's usual 3D scan.
    pub const VOLUME: Self = Self { planes: 20, ..Self::slice(Matrix::new(120, 120)) };
    pub const SHORTENED: Self = Self { planes: 16, mask: Some(Mask::Points(0.5)), ..Self::VOLUME };
    /// From the smallest to the largest that users bring.
    pub const RANGE: [Self; 8] = [
        Self::slice(Matrix::new(16, 16)),
        Self::slice(Matrix::new(640, 640)),
        Self::VOLUME,
        Self { channels: 4, ..Self::VOLUME },
        Self { channels: 8, ..Self::VOLUME },
        Self::SHORTENED,
        Self { has_field_map: true, ..Self::slice(Self::VOLUME.matrix) },
        Self { has_field_map: true, ..Self::VOLUME },
    ];

    pub const fn slice(matrix: Matrix) -> Self {
        Self { matrix, planes: 1, channels: 1, antennas: 0, mask: None, noise_sd: USUAL_NOISE, has_field_map: false }
    }

    /// Shaped (partitions, channels, rows, columns).
    pub fn kspace(&self, seed: u64) -> Array4<Complex32> {
        let mut frame = acquire_frame(self.head().view(), self.channels, self.noise_sd, seed);
        add_antennas(&mut frame, self.antennas, self.noise_sd, seed);
        self.mask.into_iter().for_each(|mask| shorten(&mut frame, mask));
        frame
    }

    /// Scalp, skull, a folded brain and its ventricles, in a slab through the middle of the head. It covers half of the middle
    /// plane.
    pub fn head(&self) -> Array3<f32> {
        let Matrix { rows, columns } = self.matrix;
        let place = |index: usize, side: usize| (2 * index + 1) as f32 / side as f32 - 1.0;
        let inside = |distance: f32, edge: f32| 0.5 - 0.5 * (30.0 * (distance - edge)).tanh();
        Array3::from_shape_fn((self.planes, rows, columns), |(plane, row, column)| {
            let (up, down, across) = (0.4 * place(plane, self.planes), place(row, rows), place(column, columns));
            let radius = (down / 0.88).hypot(across / 0.73).hypot(up);
            let ventricle = (down / 0.3).hypot((across.abs() - 0.1) / 0.07).hypot(4.0 * up);
            let folds = 0.08 * (19.0 * down + 9.0 * up).sin() * (23.0 * across - 7.0 * up).cos();
            let brain = (0.5 + folds) * inside(radius, 0.82) - 0.45 * inside(ventricle, 1.0);
            inside(radius, 1.0) - 0.8 * inside(radius, 0.9) + brain
        })
    }

    /// In hertz. It shears and stretches the head by some pixels. The time does not depend on whether the scan was bent by it.
    pub fn field(&self) -> Vec<f32> {
        let (Matrix { rows, columns }, pixels) = (self.matrix, self.matrix.pixels() as f32);
        let hertz = |(_, row, column): (usize, usize, usize)| 1440.0 * (row * column) as f32 / pixels - 400.0;
        ndarray::indices((self.planes, rows, columns)).into_iter().map(hertz).collect()
    }

    /// The slice that takes an engine the most work. The network's share is the same for every slice. This one also has
    /// anatomy and much noise everywhere, and a spike and an offset, which are mended after a first inverse FFT.
    pub fn hardest(matrix: Matrix) -> Array2<Complex32> {
        let (rows, columns) = (matrix.rows, matrix.columns);
        let head = Self::slice(Matrix::new(2 * rows, 2 * columns)).head();
        let mut kspace = acquire(head.slice(s![0, rows / 2.., columns / 2..]).slice(s![..rows, ..columns]), 0.07, 0);
        Fault::Spike.apply(kspace.view_mut());
        kspace + Complex32::new(0.05, 0.0)
    }

    pub fn rig(&self, model: &Model, settings: &Settings) -> anyhow::Result<Rig> {
        let kspace = self.kspace(0);
        let shape =
            FrameShape::new(self.planes, self.channels + self.antennas, self.matrix).fitted_to(samples(&kspace));
        let hertz = self.field();
        let map = self.has_field_map.then(|| FieldMap::new(&hertz, DWELL_TIME_US));
        let engine = Engine::load_with_field_map(model, &shape, settings, map.as_ref())?;
        Ok(Rig { antennas: self.antennas, ..Rig::new(engine, kspace) })
    }
}

impl Rig {
    pub fn new(engine: Engine, kspace: Array4<Complex32>) -> Self {
        Self { images: vec![0.0; engine.shape().pixels()], antennas: 0, engine, kspace }
    }

    /// Reconstructs the scan, and gives the number of planes on the network path.
    pub fn reconstruct(&mut self) -> anyhow::Result<usize> {
        let verdicts = self.engine.reconstruct_frame(&Frame::new(samples(&self.kspace)), &mut self.images, None)?;
        let is_scored = verdicts.iter().all(|verdict| verdict.scores.lipschitz.is_some());
        anyhow::ensure!(is_scored, "the network did not run on this scan, so its time would mislead");
        let found = verdicts[0].channels.antennas.count();
        anyhow::ensure!(found == self.antennas, "{found} antennas were found, so the time would mislead");
        Ok(verdicts.iter().filter(|verdict| verdict.path == Path::Network).count())
    }
}

pub fn samples(kspace: &Array4<Complex32>) -> &[Complex32] {
    kspace.as_slice().expect("the layout is standard")
}

/// Pairs of little-endian floats, as BART and the C interface take them.
pub fn bytes<'a>(samples: impl IntoIterator<Item = &'a Complex32>) -> Vec<u8> {
    samples.into_iter().flat_map(|sample| [sample.re, sample.im]).flat_map(f32::to_le_bytes).collect()
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { matrix, planes, channels, antennas, mask, noise_sd, has_field_map } = *self;
        let mut words = vec![if planes > 1 { format!("{matrix}x{planes}") } else { matrix.to_string() }];
        words.extend((channels > 1).then(|| format!("{channels} channels")));
        words.extend((antennas > 0).then(|| format!("{antennas} antennas")));
        words.extend(mask.map(|mask| format!("shortened to {mask}")));
        words.extend((noise_sd != USUAL_NOISE).then(|| format!("noise {noise_sd}")));
        words.extend(has_field_map.then(|| STRAIGHTENED.to_owned()));
        formatter.pad(&words.join(", "))
    }
}
