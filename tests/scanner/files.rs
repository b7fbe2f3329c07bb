//! `recon` as a user runs it.

use std::{fs, process::Command};

use automap_gate::Complex32;
use ndarray::{Array3, ArrayRef, Axis, Dimension, array, s};
use nifti::{IntoNdArray, NiftiObject, ReaderOptions};

use crate::{
    folder::{Folder, npy_bytes},
    support::{COMMAND, assert_close, assert_mentions, dft, noise, plain},
};

/// The first axis changes fastest.
fn column_major<D: Dimension>(kspace: &ArrayRef<Complex32, D>) -> Vec<u8> {
    kspace.t().iter().flat_map(|sample| [sample.re, sample.im]).flat_map(f32::to_le_bytes).collect()
}

#[test]
fn npy_gives_images_of_the_same_shape_in_either_order_and_precision() {
    let (folder, kspace) = (Folder::new(), noise((2, 5, 7), 1));
    let wide: Vec<_> = kspace
        .iter()
        .flat_map(|sample| [sample.re, sample.im])
        .flat_map(|part| f64::from(part).to_be_bytes())
        .collect();
    folder.write("wide.NPY", npy_bytes(">c16", "False", "(2, 5, 7)", &wide));
    folder.write("fortran.npy", npy_bytes("<c8", "True", "(2, 5, 7)", &column_major(&kspace)));
    for name in ["wide.NPY", "fortran.npy"] {
        let printed = folder.recon(&format!("{name} --output out.NPY"));
        assert_mentions(printed, &["plane   1", "plane   2", "images of this size.  ifft (matrix)", "2 in all"]);
        assert_close(&folder.load("out.NPY"), &plain(&kspace));
    }
    folder.save("one.npy", &kspace.index_axis(Axis(0), 1));
    folder.recon("one.npy --output out.npy");
    assert_close(&folder.load("out.npy"), &plain(&kspace.index_axis(Axis(0), 1)));
}

#[test]
fn a_bad_slice_is_reported_and_the_rest_are_delivered() {
    let (folder, mut kspace) = (Folder::new(), noise((3, 18, 16), 2));
    kspace[[1, 2, 3]].re = f32::INFINITY;
    kspace.slice_mut(s![2, .., ..]).fill(Complex32::ZERO);
    folder.save("k.npy", &kspace);
    let output =
        folder.run_after("", "k.npy -o out.npy --report r.json --uncertainty map.npy --force ifft --noise-sd 0.5");
    assert_eq!(output.status.code(), Some(3));
    let (images, report) = (folder.load("out.npy"), folder.report());
    assert_close(&images.index_axis(Axis(0), 0), &plain(&kspace.index_axis(Axis(0), 0)));
    assert_eq!(images.slice(s![1.., .., ..]).sum(), 0.0);
    assert_eq!(report.iter().map(|entry| &entry["path"]).collect::<Vec<_>>(), ["ifft", "none", "ifft"]);
    for field in ["lipschitz", "variance", "predicted_error", "elapsed_us"] {
        assert!(report[0][field].as_f64().unwrap() > 0.0 && report[1].get(field).is_some(), "{field}");
    }
    assert!(report[0].as_object().unwrap().keys().all(|field| report[1].get(field).is_some()));
    assert_close(&folder.load("map.npy").slice(s![.., 0, 0]), &array![0.5, 0.0, 0.0]);
}

#[test]
fn named_axes_keep_their_order_less_coils_and_averages() {
    let (folder, kspace) = (Folder::new(), noise((4, 2, 3, 5, 2), 3));
    folder.save("k.npy", &kspace);
    folder.recon("k.npy -o out.npy --axes columns,Coil,partition,row,average");
    let coils = dft(&(kspace.sum_axis(Axis(4)) / 2.0), &[0, 2, 3], 1.0);
    assert_close(&folder.load("out.npy"), &coils.mapv(|pixel| pixel.norm_sqr()).sum_axis(Axis(1)).sqrt());
}

#[test]
fn cfl_is_read_and_written_with_barts_dimensions() {
    let (folder, kspace) = (Folder::new(), noise((5, 4, 2), 4));
    let wanted = dft(&kspace, &[0, 1], 1.0).mapv(|pixel| pixel.norm());
    folder.write("K.HDR", "\u{feff}# Dimensions\r\n5 4 1 1 1 1 1 1 1 1 1 1 1 2 \r\n# Command\r\nphantom\r\n");
    folder.write("K.CFL", column_major(&kspace));
    folder.recon("K.CFL -o out.cfl");
    assert_eq!(fs::read_to_string(folder.path("out.hdr")).unwrap(), "# Dimensions\n5 4 1 1 1 1 1 1 1 1 1 1 1 2 1 1\n");
    let values: Vec<Complex32> = bytemuck::pod_collect_to_vec(&fs::read(folder.path("out.cfl")).unwrap());
    assert_close(&Array3::from_shape_vec((2, 4, 5), values).unwrap().t().mapv(|value| value.re), &wanted);
    folder.assert_refuses("", "out -o out.hdr", &["never overwritten"]);
}

/// The fixture has one bright pixel in each slice, 20 mm along the readout from the middle. Its slices were acquired
/// at z = 0, 10, 5 and 15 mm, with the values 1, 3, 2 and 4.
#[test]
fn ismrmrd_slices_are_sorted_and_placed_in_nifti() {
    let folder = Folder::new();
    folder.copy_fixture("ismrmrd.h5");
    folder.recon("ismrmrd.h5 -o out.NII.GZ --report r.json");
    fs::rename(folder.path("out.NII.GZ"), folder.path("out.nii.gz")).unwrap();
    let file = ReaderOptions::new().read_file(folder.path("out.nii.gz")).unwrap();
    let header = file.header().clone();
    let rows = [[-10.0, 0.0, 0.0, 30.0], [0.0, -10.0, 0.0, 20.0], [0.0, 0.0, 5.0, 0.0]];
    assert_eq!((header.sform_code, [header.srow_x, header.srow_y, header.srow_z]), (1, rows));
    let mut wanted = Array3::zeros((6, 4, 4));
    wanted.slice_mut(s![5, 2, ..]).assign(&array![1.0, 2.0, 3.0, 4.0]);
    assert_close(&file.into_volume().into_ndarray::<f32>().unwrap(), &wanted);
    assert_eq!(folder.report()[1]["counters"]["slice"], 2);
    assert!(header.descrip.starts_with(b"automap-gate: ifft 1-4\0"));
    assert!(header.aux_file.starts_with(&automap_gate::Model::embedded().unwrap().hash().as_bytes()[..23]));
}

#[test]
fn fastmri_gives_its_own_cropped_reference() {
    let folder = Folder::new();
    ["fastmri.h5", "fastmri-rss.npy"].iter().for_each(|name| folder.copy_fixture(name));
    folder.recon("fastmri.h5 -o out.npy");
    assert_close(&folder.load("out.npy"), &folder.load("fastmri-rss.npy"));
}

#[test]
fn a_sheet_has_one_scale_whatever_the_units() {
    let (folder, mut kspace) = (Folder::new(), Array3::zeros((2, 16, 16)));
    kspace.slice_mut(s![.., 8, 8]).assign(&array![1e-5, 2e-6].mapv(Complex32::from));
    // One far brighter pixel, in the middle of the first slice, must saturate and darken nothing.
    kspace.index_axis_mut(Axis(0), 0).mapv_inplace(|sample| sample + 1e-3);
    folder.save("k.npy", &kspace);
    folder.recon("k.npy -o sheet.png --force ifft");
    let bytes = std::io::Cursor::new(fs::read(folder.path("sheet.png")).unwrap());
    let mut reader = png::Decoder::new(bytes).read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    let width = reader.next_frame(&mut pixels).unwrap().width as usize;
    let grey = |(row, quarter): (usize, usize)| pixels[3 * (row * width + quarter * width / 4 + 7)];
    assert_eq!([(127, 1), (50, 1), (50, 3)].map(grey), [255, 255, 51]);
}

#[test]
fn bad_input_is_refused_quickly_with_its_cause() {
    let folder = Folder::new();
    let zeros = |shape, count: usize| npy_bytes("<c8", "False", shape, &vec![0; 8 * count]);
    folder.write("out.npy", "earlier");
    folder.write("k.cfl", [0; 64]);
    for (name, bytes, options, words) in [
        ("k.npy", zeros("(2, 2, 2, 2)", 16), "", &["[2, 2, 2, 2]", "--axes"][..]),
        ("k.npy", zeros("(2, 2)", 4), "--axes row,row", &["once"]),
        ("k.npy", zeros("(2, 2)", 4), "--probes 17", &["probes", "16"]),
        ("k.npy", zeros("(2, 2)", 4), "--memory-budget 10", &["budget"]),
        ("k.npy", zeros("(2, 2)", 4), "--report k.npy", &["never overwritten"]),
        ("k.npy", zeros("(2, 2)", 4), "--report ./out.npy", &["two outputs"]),
        ("k.npy", zeros("(2, 2)", 4), "--report nowhere/r.json", &["folder"]),
        ("k.npy", zeros("(2, 2)", 4), "--uncertainty map.tiff", &[".nii.gz"]),
        ("k.npy", zeros("(2, 2)", 4), "--tag PatientID=7", &["--tag", ".dcm"]),
        ("k.npy", zeros("(0, 2)", 0), "", &["empty"]),
        ("k.npy", zeros("(4000, 256, 256)", 1), "", &["cut short"]),
        ("k.npy", zeros("(99999, 99999, 99999, 99999)", 1), "", &["limit of 268435456"]),
        ("k.npy", zeros("(1, 2049)", 2049), "", &["limit of 2048"]),
        ("k.npy", zeros("(65537, 1, 1)", 65537), "", &["limit of 65536"]),
        ("k.npy", zeros("(129, 1, 1)", 129), "--axes coil,row,column", &["limit of 128"]),
        ("k.npy", npy_bytes("<f4", "False", "(1, 1)", &[0; 4]), "", &["complex64", "<f4"]),
        ("k.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "", &["NumPy"]),
        ("two\nlines.mat", b"MATLAB 5.0 MAT-file".to_vec(), "", &["cut short"]),
        ("k.mrd", b"yardl\x02\0\0\0".to_vec(), "", &["unknown version"]),
        ("k.npy", [zeros("(2, 2)", 4), zeros("(2, 2)", 4)].concat(), "", &["several arrays"]),
        ("k.npz", b"PK\x03\x04".to_vec(), "", &[".npz"]),
        ("k.h5", b"\x89HDF\r\n\x1a\n".to_vec(), "", &["HDF5"]),
        ("k.hdr", b"# Dimensions\n2 2 1 1 2".to_vec(), "", &["dimension 4", "--axes"]),
        ("k.hdr", b"# Dimensions\n2 2".to_vec(), "", &["32 bytes", "64"]),
        ("k.hdr", b"# Dimensions\n2 4\n# Data\nother".to_vec(), "", &["# Data"]),
    ] {
        folder.write(name, bytes);
        folder.assert_refuses("", &format!("'{name}' -o out.npy {options}"), words);
    }
    assert_eq!(folder.run_after("", "k.npy").status.code(), Some(2));
}

#[test]
fn a_run_that_runs_out_of_space_leaves_earlier_files() {
    let folder = Folder::new();
    folder.save("k.npy", &noise((100, 2, 2), 5));
    ["out.npy", "r.json"].iter().for_each(|name| folder.write(name, "earlier"));
    // The images fit under this size and the report does not.
    folder.assert_refuses("ulimit -f 8", "k.npy -o out.npy --report r.json", &["r.json"]);
}

#[test]
fn the_demo_needs_no_files_and_shows_both_paths_of_both_models() {
    let folder = Folder::new();
    let output = Command::new(COMMAND).arg("demo").current_dir(folder.path("")).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let (default, original) = printed.split_once("original dense AUTOMAP").unwrap();
    [default, original].iter().for_each(|part| assert_mentions(part, &["  network\n", "  ifft ("]));
    assert!(fs::read(folder.path("automap-gate-demo.png")).unwrap().starts_with(b"\x89PNG"));
}

/// Found by fuzzing: tract panics on this permutation.
#[test]
fn a_node_that_upsets_tract_gives_one_message() {
    let folder = Folder::new();
    let mut model = fs::read("tests/fixtures/exported/reference-keras.onnx").unwrap();
    let permutation = model.windows(5).position(|bytes| bytes == b"perm\x40").unwrap();
    model[permutation + 5] = 10;
    folder.write("source.onnx", model);
    let arguments = "import source.onnx --matrix 9x8 --output-index 1 --crop 4 --output model.onnx".split(' ');
    let output = Command::new(COMMAND).args(arguments).current_dir(folder.path("")).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert_mentions(message, &["Transpose"]);
}
