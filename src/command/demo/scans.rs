//! The scans that the demonstration shows. They come from `cargo xtask demo-scan`, and the file NOTICE applies to them.

use automap_gate::{Complex32, Model, calibration::Mask};
use ndarray::{Array3, Array4, Axis, s};

pub struct Section {
    pub title: &'static str,
    pub model: Model,
    pub scans: Vec<Scan>,
}

pub struct Scan {
    pub caption: &'static str,
    /// Shaped (partitions, channels, rows, columns).
    pub kspace: Array4<Complex32>,
}

pub fn sections() -> anyhow::Result<[Section; 3]> {
    let captions = [
        "A head at low-field noise",
        "Twice the noise",
        "Radio interference",
        "Almost no noise",
        "Every other line missing",
        "Not a head",
    ];
    let slices = each_slice(&read(include_bytes!("head-96.npy"))?, &captions);
    let frames = vec![
        Scan { caption: "A 3D scan: plane 5 of 8", kspace: read(include_bytes!("head-3d.npy"))?.insert_axis(Axis(1)) },
        Scan {
            caption: "Two coils and an antenna",
            kspace: read(include_bytes!("head-channels.npy"))?.insert_axis(Axis(0)),
        },
        Scan { caption: "Half the scan time", kspace: shortened(&slices[0].kspace, 0.5) },
        Scan { caption: "A tenth of the scan time", kspace: shortened(&slices[0].kspace, 0.1) },
    ];
    let default = Model::embedded()?;
    Ok([
        Section { title: "The default model on slices", model: default.clone(), scans: slices },
        Section { title: "The default model on 3D, multi-channel and shortened scans", model: default, scans: frames },
        Section {
            title: "The original dense AUTOMAP, 32x32",
            model: Model::from_bytes(include_bytes!("../../../models/automap-32.onnx"))?,
            scans: each_slice(&read(include_bytes!("head-32.npy"))?, &["A noisy head", "Not a head"]),
        },
    ])
}

fn read(bytes: &[u8]) -> anyhow::Result<Array3<Complex32>> {
    let file = npyz::NpyFile::new(bytes)?;
    let shape = [0, 1, 2].map(|axis| file.shape()[axis] as usize);
    Ok(Array3::from_shape_vec(shape, file.into_vec()?)?)
}

fn each_slice(slices: &Array3<Complex32>, captions: &[&'static str]) -> Vec<Scan> {
    let frames = slices.axis_chunks_iter(Axis(0), 1).map(|slice| slice.insert_axis(Axis(1)).to_owned());
    captions.iter().zip(frames).map(|(&caption, kspace)| Scan { caption, kspace }).collect()
}

/// Keeps this share of the lines of a slice, drawn at random and denser in the middle.
fn shortened(slice: &Array4<Complex32>, share: f32) -> Array4<Complex32> {
    let is_kept = Mask::Lines(share).draw(1, slice.len_of(Axis(2)), 0);
    slice * &is_kept.mapv(f32::from).slice(s![.., ndarray::NewAxis, .., ndarray::NewAxis]).mapv(Complex32::from)
}
