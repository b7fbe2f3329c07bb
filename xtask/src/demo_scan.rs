//! `demo-scan`: simulates the scans that `automap-gate demo` embeds, from an MR image of a head.

use std::{fs::File, path::PathBuf};

use automap_gate::{Complex32, Fourier, Matrix, formats::npy};
use ndarray::{Array2, Array3, Axis, s, stack};
use nifti::{IntoNdArray, NiftiObject, ReaderOptions};

use crate::{
    faults::{Fault, acquire},
    receiver::acquire_frame,
    root,
};

const FIELD_OF_VIEW_MM: usize = 256;
const THICKNESS_MM: usize = 6;

#[derive(clap::Args)]
pub struct Arguments {
    /// The Colin27 head at 1 mm, from Debian's package mricron-data
    #[arg(default_value = "/usr/share/mricron/templates/ch2.nii.gz")]
    head: PathBuf,
}

/// The captions in src/command/demo/mod.rs describe these scans, in this order.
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
    write("head-96.npy", &stacked(&default)?)?;
    write("head-32.npy", &stacked(&[slice(32, 90, 0.12), faulty(32, 84, Fault::UnfamiliarAnatomy)])?)?;

    let slab: Vec<_> = (0..8).map(|plane| axial(&head, 70 + plane * THICKNESS_MM / 2, 64)).collect();
    write("head-3d.npy", &acquire_frame(stacked(&slab)?.view(), 1, 0.1, 0).remove_axis(Axis(1)))?;
    write("head-channels.npy", &two_coils_and_an_antenna(axial(&head, 100, 64))?)
}

/// All three channels hear one source of broadband interference, which in the coils is three times their own noise.
fn two_coils_and_an_antenna(image: Array2<f32>) -> anyhow::Result<Array3<Complex32>> {
    const NOISE: f32 = 0.05;
    let noise = |seed| acquire(Array2::zeros(image.dim()).view(), NOISE, seed);
    let mut channels = acquire_frame(image.view().insert_axis(Axis(0)), 2, NOISE, 0).remove_axis(Axis(0));
    channels.push(Axis(0), noise(2).view())?;
    let couplings = [Complex32::new(3.0, 0.0), Complex32::new(0.0, 3.0), Complex32::new(-12.0, 9.0)];
    for (mut channel, coupling) in channels.outer_iter_mut().zip(couplings) {
        channel.scaled_add(coupling, &noise(3));
    }
    Ok(channels)
}

/// A slice as the centre of its k-space shows it, with the nose up and the 99th percentile at 1.
fn axial(head: &Array3<f32>, height: usize, side: usize) -> Array2<f32> {
    let slab = head.slice(s![.., ..;-1, height..height + THICKNESS_MM]).sum_axis(Axis(2)).reversed_axes();
    let middle = |length: usize| FIELD_OF_VIEW_MM / 2 - length / 2..FIELD_OF_VIEW_MM / 2 - length / 2 + length;
    let mut field = Array2::zeros((FIELD_OF_VIEW_MM, FIELD_OF_VIEW_MM));
    field.slice_mut(s![middle(slab.nrows()), middle(slab.ncols())]).assign(&slab);
    let kspace = Vec::from_iter(acquire(field.view(), 0.0, 0).slice(s![middle(side), middle(side)]).iter().copied());
    let mut image = vec![Complex32::ZERO; kspace.len()];
    Fourier::new(Matrix::new(side, side)).inverse(&kspace, &mut image);
    let image = Array2::from_shape_fn((side, side), |(row, column)| image[row * side + column].norm());
    let mut sorted: Vec<_> = image.iter().copied().collect();
    sorted.sort_by(f32::total_cmp);
    image / sorted[sorted.len() * 99 / 100]
}

fn stacked<T: Clone>(planes: &[Array2<T>]) -> anyhow::Result<Array3<T>> {
    Ok(stack(Axis(0), &planes.iter().map(|plane| plane.view()).collect::<Vec<_>>())?)
}

/// Tests and docs give figures for these files, and the last bit of a sample depends on the machine. So a file that
/// exists is left alone: delete it to have it made again.
fn write(name: &str, scan: &Array3<Complex32>) -> anyhow::Result<()> {
    let path = root().join("src/command/demo").join(name);
    if path.exists() {
        println!("kept {name}");
        return Ok(());
    }
    Ok(npy::write(&mut File::create(path)?, scan.view())?)
}
