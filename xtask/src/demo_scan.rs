//! `demo-scan`: simulates the scans that `automap-gate demo` embeds, from an MR image of a head.

use std::{fs::File, path::PathBuf};

use automap_gate::{Complex32, formats::npy};
use ndarray::{Array2, Array3, Axis, s, stack};
use nifti::{IntoNdArray, NiftiObject, ReaderOptions};

use crate::{
    faults::{Fault, acquire},
    root,
};

const FIELD_OF_VIEW_MM: f32 = 240.0;
const THICKNESS_MM: usize = 6;

#[derive(clap::Args)]
pub struct Arguments {
    /// The Colin27 head at 1 mm, from Debian's package mricron-data
    #[arg(default_value = "/usr/share/mricron/templates/ch2.nii.gz")]
    head: PathBuf,
}

/// The captions in src/command/demo/mod.rs describe these slices, in this order.
pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let head = ReaderOptions::new().read_file(arguments.head)?.into_volume().into_ndarray()?.into_dimensionality()?;
    let slice = |side, height: usize, noise_sd| acquire(axial(&head, height, side).view(), noise_sd, height as u64);
    let faulty = |side, height, fault: Fault| {
        let mut kspace = slice(side, height, 0.06);
        fault.apply(kspace.view_mut());
        kspace
    };
    let mut undersampled = slice(96, 84, 0.06);
    undersampled.slice_mut(s![1..;2, ..]).fill(Complex32::ZERO);
    let default = [
        slice(96, 78, 0.06),
        slice(96, 96, 0.12),
        faulty(96, 108, Fault::Interference),
        slice(96, 90, 0.001),
        undersampled,
        faulty(96, 84, Fault::UnfamiliarAnatomy),
    ];
    write("head-96.npy", &default)?;
    write("head-32.npy", &[slice(32, 90, 0.12), faulty(32, 84, Fault::UnfamiliarAnatomy)])
}

/// The mean of the voxels in each pixel, with the nose up and the 99th percentile at 1.
fn axial(head: &Array3<f32>, height: usize, side: usize) -> Array2<f32> {
    let slab = head.slice(s![.., ..;-1, height..height + THICKNESS_MM]).sum_axis(Axis(2)).reversed_axes();
    // Each pixel is sampled on a finer grid, since its edges do not fall on those of the voxels.
    const FINE: usize = 16;
    let voxel = |at: usize, length: usize| {
        let millimetres = ((at as f32 + 0.5) / (side * FINE) as f32 - 0.5) * FIELD_OF_VIEW_MM;
        usize::try_from((millimetres + length as f32 / 2.0).floor() as isize).ok()
    };
    let image = Array2::from_shape_fn((side, side), |(row, column)| {
        let value = |(y, x)| slab.get((voxel(row * FINE + y, slab.nrows())?, voxel(column * FINE + x, slab.ncols())?));
        ndarray::indices((FINE, FINE)).into_iter().filter_map(value).sum::<f32>()
    });
    let mut sorted: Vec<_> = image.iter().copied().collect();
    sorted.sort_by(f32::total_cmp);
    image / sorted[sorted.len() * 99 / 100]
}

fn write(name: &str, slices: &[Array2<Complex32>]) -> anyhow::Result<()> {
    let scan = stack(Axis(0), &slices.iter().map(|slice| slice.view()).collect::<Vec<_>>())?;
    Ok(npy::write(&mut File::create(root().join("src/command/demo").join(name))?, scan.view())?)
}
