//! Bare arrays, in every container.

use std::fs;

use automap_gate::{
    Complex32,
    formats::{AxisName, ReadOptions, ScanFile},
};
use ndarray::{Array1, Array3, Axis, s};
use nifti::{NiftiObject, ReaderOptions};

use crate::{
    folder::{Folder, npy_bytes},
    support::{assert_close, assert_mentions, dft, noise, object, plain},
};

fn is_taken_for_partitions(kspace: Array3<Complex32>) -> bool {
    let mut scan = ScanFile::from_array(kspace.into_dyn(), &ReadOptions::default()).unwrap();
    scan.volumes.all(|volume| volume.unwrap().is_unnamed_partition)
}

#[test]
fn a_3d_scan_without_axes_is_told_from_a_stack_of_slices() {
    let kspace = object([20, 32, 36], 0.05, 1);
    let mut partial = kspace.clone();
    partial.slice_mut(s![14.., .., ..]).fill(Complex32::ZERO);
    let off_centre = kspace.slice(s![3.., 2.., 9..]).to_owned();
    assert!([kspace.clone(), partial, off_centre, &kspace * 1e-20].into_iter().all(is_taken_for_partitions));

    let slices = dft(&kspace, &[0], 1.0);
    let with_gains = |gain: fn(i32) -> f32| {
        &slices.slice(s![6..15, .., ..])
            * &Array1::from_iter((-4..=4).map(|at| Complex32::from(gain(at)))).to_shape((9, 1, 1)).unwrap()
    };
    let mut spiked = slices.clone();
    spiked[[10, 18, 20]] = 1e3.into();
    let stacks = [
        with_gains(|at| 0.3_f32.powi(at.abs())),
        with_gains(|at| f32::from(at == 0)),
        noise((9, 32, 36), 2),
        spiked,
        slices,
    ];
    assert!(!stacks.into_iter().any(is_taken_for_partitions));

    let folder = Folder::new();
    folder.save("k.npy", &kspace);
    assert_mentions(folder.warnings("k.npy -o out.npy"), &["--axes partition,row,column"]);
    assert!(!folder.warnings("k.npy -o out.npy --axes slice,row,column").contains("--axes"));
    // The advice follows the array's own order, and does not take slices for partitions.
    folder.save("k.npy", &kspace.view().permuted_axes([1, 2, 0]));
    assert_mentions(folder.warnings("k.npy -o out.npy"), &["pass --axes row,column,partition\n"]);
    folder.save("k.npy", &dft(&kspace, &[0], 1.0).slice(s![5..15, .., ..]).permuted_axes([1, 2, 0]));
    assert_mentions(folder.warnings("k.npy -o out.npy"), &["pass --axes row,column,slice\n"]);
}

#[test]
fn an_array_in_memory_may_have_any_strides_and_gets_its_axes_back() {
    let mut kspace = noise((5, 2, 4), 3);
    kspace.invert_axis(Axis(0));
    let mut options = ReadOptions::default();
    options.axes = vec![AxisName::Column, AxisName::Echo, AxisName::Row];
    let scan = ScanFile::from_array(kspace.clone().into_dyn(), &options).unwrap();
    let samples: Vec<_> = scan.volumes.flat_map(|volume| volume.unwrap().kspace).collect();
    assert_eq!(scan.arrangement.arrange(&samples), kspace.into_dyn());
}

#[test]
fn real_and_imaginary_parts_may_lie_on_the_last_axis() {
    let (folder, kspace) = (
        Folder::new(),
        noise((5, 6), 4).mapv(|sample| Complex32::new((99.0 * sample.re).round(), (99.0 * sample.im).round())),
    );
    let pairs = || kspace.iter().flat_map(|sample| [sample.re, sample.im]);
    let planes =
        kspace.t().iter().map(|sample| sample.re).chain(kspace.t().iter().map(|sample| sample.im)).collect::<Vec<_>>();
    for bytes in [
        npy_bytes("<f4", "False", "(5, 6, 2)", &pairs().flat_map(f32::to_le_bytes).collect::<Vec<_>>()),
        npy_bytes(
            ">i2",
            "False",
            "(5, 6, 2)",
            &pairs().flat_map(|part| (part as i16).to_be_bytes()).collect::<Vec<_>>(),
        ),
        npy_bytes("<f4", "True", "(5, 6, 2)", bytemuck::cast_slice(&planes)),
    ] {
        folder.write("k.npy", bytes);
        folder.recon("k.npy -o out.npy");
        assert_close(&folder.load("out.npy"), &plain(&kspace));
    }
}

#[test]
fn images_that_cannot_be_meant_are_not_written_without_a_word() {
    let (folder, kspace) = (Folder::new(), noise((20, 24, 4), 5));
    folder.save("coils.npy", &kspace);
    assert_mentions(folder.warnings("coils.npy -o out.npy"), &["24x4", "--axes"]);
    folder.save("plane.npy", &kspace.slice(s![.., .., ..1]));
    folder.recon("plane.npy -o out.npy --force ifft");
    assert_close(&folder.load("out.npy").index_axis(Axis(2), 0), &plain(&kspace.index_axis(Axis(2), 0)));
}

#[test]
fn barts_plane_of_a_3d_scan_keeps_its_dimensions() {
    let (folder, kspace) = (Folder::new(), noise((4, 5), 6));
    folder.write("k.cfl", bytemuck::cast_slice::<_, u8>(kspace.as_slice().unwrap()));
    for sizes in ["1 5 4", "5 1 4"] {
        folder.write("k.hdr", format!("# Dimensions\n{sizes}\n"));
        folder.recon("k.cfl -o out.npy --uncertainty map.cfl");
        assert_close(&folder.load("out.npy"), &plain(&kspace).t());
        assert_mentions(fs::read_to_string(folder.path("map.hdr")).unwrap(), &[&format!("\n{sizes} 1 ")]);
    }
}

/// The fixtures hold one 3D scan, written by SciPy, NumPy and mrd-python, and its images by NumPy.
#[test]
fn marges_files_and_an_archive_give_the_same_volume() {
    let folder = Folder::new();
    folder.copy_fixture("volume-images.npy");
    for (name, options) in [
        ("marge.mat", ""),
        ("marge.mrd", ""),
        ("arrays.npz", "--axes partition,row,column --dataset signal --field-of-view 15x12x20"),
    ] {
        folder.copy_fixture(name);
        folder.recon(&format!("{name} -o out.npy --uncertainty map.nii {options}"));
        assert_close(&folder.load("out.npy"), &folder.load("volume-images.npy"));
        let header = ReaderOptions::new().read_file(folder.path("map.nii")).unwrap().header().clone();
        assert_eq!((&header.pixdim[1..4], header.sform_code), (&[2.0, 3.0, 5.0][..], 0), "{name}");

        let bytes = fs::read(folder.path(name)).unwrap();
        folder.write(name, &bytes[..bytes.len() - 300]);
        folder.assert_refuses("", &format!("{name} -o out.npy {options}"), &[name]);
    }
    folder.copy_fixture("arrays.npz");
    folder.assert_refuses("", "arrays.npz -o out.npy", &["`signal`", "`image`", "--dataset"]);
}
