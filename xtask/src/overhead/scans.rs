//! One scan of each kind, as every interface takes it.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use automap_gate::{Complex32, Engine, Matrix, Model, Settings, calibration::Mask, formats::npy};
use ndarray::{ArrayView3, aview2};
use tempfile::TempDir;

use crate::{
    bench::protocol::{self, DWELL_TIME_US, Protocol, Rig},
    designs::Design,
};

pub struct Scan {
    pub name: String,
    pub rig: Rig,
    /// In hertz. It is empty if the magnet is even.
    field: Vec<f32>,
    /// It holds `kspace.npy`, and `field.npy` and `trajectory.npy` if the scan has those.
    pub folder: TempDir,
}

/// Each is made when its turn comes.
pub fn all() -> impl Iterator<Item = anyhow::Result<Scan>> {
    let slice = Protocol::slice(Protocol::VOLUME.matrix);
    let others = [slice, Protocol::slice(Matrix::new(70, 49)), Protocol { antennas: 5, ..Protocol::VOLUME }];
    let on_grid = others.into_iter().chain(Protocol::RANGE).map(|protocol| {
        let field = if protocol.has_field_map { protocol.field() } else { Vec::new() };
        Scan::new(protocol.to_string(), protocol.rig(&Model::embedded()?, &Settings::default())?, field)
    });
    let encoded = [Design::Coils(8, Mask::Regular(0.5)), Design::Spokes(188)].into_iter().map(move |design| {
        let encoded = design.acquire(slice.head().mapv(Complex32::from).view(), slice.noise_sd, 0)?;
        let engine = Engine::load_for_frames(&Model::embedded()?, &encoded.shape, &Settings::default())?;
        Scan::new(format!("{slice}, {design}"), Rig::new(engine, encoded.kspace), Vec::new())
    });
    on_grid.chain(encoded)
}

impl Scan {
    fn new(name: String, rig: Rig, field: Vec<f32>) -> anyhow::Result<Self> {
        let scan = Self { name, rig, field, folder: tempfile::tempdir()? };
        let (shape, create) = (scan.rig.engine.shape(), |name| File::create(scan.file(name)));
        npy::write(&mut create("kspace")?, scan.rig.kspace.view())?;
        if !scan.field.is_empty() {
            npy::write(&mut create("field")?, ArrayView3::from_shape(shape.delivered, &scan.field)?)?;
        }
        if let Some(trajectory) = &shape.trajectory {
            let places =
                aview2(trajectory.places()).into_shape_with_order((trajectory.readouts(), trajectory.samples(), 3));
            npy::write(&mut create("trajectory")?, places?)?;
        }
        Ok(scan)
    }

    pub fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name).with_extension("npy")
    }

    /// What `recon` and `serve` must be told.
    pub fn options(&self) -> Vec<String> {
        let (shape, path) = (self.rig.engine.shape(), |name| self.file(name).display().to_string());
        let [planes, rows, columns] = shape.encoded;
        let field = [format!("--field-map={}", path("field")), format!("--dwell-time={DWELL_TIME_US}")];
        let off_grid = [format!("--trajectory={}", path("trajectory")), format!("--matrix={rows}x{columns}x{planes}")];
        let field = field.into_iter().filter(|_| !self.field.is_empty());
        field.chain(off_grid.into_iter().filter(|_| shape.trajectory.is_some())).collect()
    }

    /// The arguments and the input of frame.c.
    pub fn for_c(&self) -> (Vec<String>, Vec<u8>) {
        let shape = self.rig.engine.shape();
        let ([planes, rows, columns], trajectory) = (shape.encoded, shape.trajectory.as_ref());
        let [readouts, samples] = trajectory.map_or([0; 2], |trajectory| [trajectory.readouts(), trajectory.samples()]);
        let dwell_time = if self.field.is_empty() { 0 } else { DWELL_TIME_US as usize };
        let floats =
            self.field.iter().chain(trajectory.map_or(&[][..], |trajectory| trajectory.places().as_flattened()));
        let input = protocol::bytes(&self.rig.kspace).into_iter().chain(floats.flat_map(|value| value.to_le_bytes()));
        let sizes = [planes, shape.channels, rows, columns, dwell_time, readouts, samples];
        (sizes.iter().map(usize::to_string).collect(), input.collect())
    }
}
