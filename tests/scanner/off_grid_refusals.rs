//! Trajectories that are wrong, or that do not go with their scan.

use std::fs;

use automap_gate::formats::{self, AxisName, ReadOptions, ScanFile, mrd::Acquisition};
use ndarray::{Array3, ArrayD, s};

use crate::{
    off_grid::{
        MATRIX, SIDE, SPOKES, edited, in_cycles, messages, open, play_with, radial, radial_header, spoke_limit, spokes,
        trajectory,
    },
    support::{assert_mentions, header, noise, play},
};

#[track_caller]
fn assert_refused(planes: usize, readouts: Vec<Acquisition>, words: &[&str]) {
    let replies = play(radial_header(planes, ""), messages(readouts.clone()));
    assert!(replies.images.is_empty());
    assert_mentions(&replies.texts[0], words);
    assert_mentions(open(radial_header(planes, ""), messages(readouts), &ReadOptions::default()).unwrap_err(), words);
}

#[test]
fn another_unit_is_refused_and_a_doubtful_one_named() {
    let times = |factor: f32| radial(move |[_, row, column]| vec![factor * column, factor * row]);
    // Cycles a metre, radians, from -1 to 1, and cycles a millimetre.
    for factor in [2.5, 0.39, 0.125, 0.0025] {
        assert_refused(1, times(factor), &["unit of the trajectory", "[8.0, 8.0]"]);
    }
    for factor in [0.6, 0.6 / 16.0] {
        let second = edited(times(factor), |header| header.slice = 1);
        let replies = play(radial_header(1, ""), messages([times(factor), second].concat()));
        assert_eq!((replies.images.len(), replies.texts.len()), (2, 1));
        assert_mentions(&replies.texts[0], &["WARNING", "ambiguous", "60%"]);
    }
    assert_eq!(play(radial_header(1, ""), messages(times(1.2))).texts, [""; 0]);
}

#[test]
fn a_readouts_trajectory_must_be_whole_and_finite() {
    let with = |spoil: fn(&mut Acquisition)| {
        let mut readouts = radial(in_cycles);
        spoil(&mut readouts[5]);
        readouts
    };
    assert_refused(1, with(|readout| readout.trajectory[7] = f32::INFINITY), &["infinite at readout 5, sample 3"]);
    assert_refused(1, with(|readout| readout.trajectory.fill(0.0)), &["readout 5 carries none"]);
    assert_refused(1, with(|readout| readout.header.position = [9.0; 3]), &["different positions"]);
    assert_refused(1, radial(|[_, row, _]| vec![row + 0.1]), &["1 dimensions"]);
    assert_refused(1, radial(|_| Vec::new()), &["\"radial\"", "--trajectory"]);
    let short = play(radial_header(1, ""), messages(with(|readout| readout.trajectory.truncate(10))));
    assert_mentions(&short.texts[0], &["ERROR", "10 numbers", "32 samples"]);
}

#[test]
fn the_third_axis_must_be_in_the_header_and_in_the_readouts() {
    assert_refused(1, radial(|[_, row, column]| vec![column, row, row / 9.0]), &["three dimensions", "one partition"]);
    assert_refused(8, radial(in_cycles), &["8 partitions", "flat"]);
    assert_refused(8, radial(|[_, row, column]| vec![column, row, row / 16.0]), &["unit of the trajectory"]);
}

#[test]
fn a_given_trajectory_must_fit_the_readouts_and_be_needed() {
    let refusal = |places: &Array3<f32>, matrix, limits: &str, readouts| {
        let (replies, _) = play_with(Some(trajectory(places, matrix)), radial_header(1, limits), readouts);
        assert!(replies.images.is_empty());
        replies.texts[0].clone()
    };
    let (bare, limits) = (|| radial(|_| Vec::new()), spoke_limit(SPOKES));
    assert_mentions(refusal(&spokes(40), MATRIX, &limits, bare()), &["40 readouts", "number 32"]);
    assert_mentions(refusal(&spokes(40), MATRIX, "", bare()), &["40 readouts", "number 32"]);
    assert_mentions(refusal(&spokes(30), MATRIX, "", bare()), &["30 readouts", "line 30"]);
    let unnumbered = edited(bare(), |header| header.kspace_encode_step_1 = 0);
    assert_mentions(refusal(&spokes(SPOKES), MATRIX, &limits, unnumbered), &["32 readouts", "number 1"]);
    assert_mentions(refusal(&spokes(SPOKES).slice_move(s![.., 1.., ..]), MATRIX, "", bare()), &["31 samples", "of 32"]);
    assert_mentions(refusal(&spokes(SPOKES), [1, 20, 20], "", bare()), &["--matrix is 20x20", "16x16"]);

    let mut options = ReadOptions::default();
    options.trajectory = Some(trajectory(&spokes(SPOKES), MATRIX));
    assert!(open(radial_header(1, ""), messages(bare()), &options).is_ok());
    for (header, readouts) in [(radial_header(1, ""), radial(in_cycles)), (header([2 * SIDE, SPOKES, 1], ""), bare())] {
        assert_mentions(open(header, messages(readouts), &options).unwrap_err(), &["--trajectory is not needed"]);
    }
}

#[test]
fn an_array_must_fit_its_trajectory() {
    let refusal = |shape: &[usize], edit: fn(&mut ReadOptions)| {
        let mut options = ReadOptions::default();
        options.trajectory = Some(trajectory(&spokes(24), MATRIX));
        edit(&mut options);
        ScanFile::from_array(noise(shape, 1), &options).err().unwrap().to_string()
    };
    assert_mentions(refusal(&[32, 24], |_| ()), &["24 readouts of 32 samples", "32 of 24"]);
    let partitions =
        |options: &mut ReadOptions| options.axes = vec![AxisName::Partition, AxisName::Row, AxisName::Column];
    assert_mentions(refusal(&[2, 12, 32], partitions), &["no `partition`"]);
    assert_mentions(refusal(&[24, 32], |options| options.mask = Some(ArrayD::default(&[24, 32][..]))), &["--mask"]);
    assert_mentions(
        refusal(&[24, 32], |options| options.calibration = Some(noise(&[4, 4][..], 2))),
        &["--calibration"],
    );
}

#[test]
fn a_file_of_places_is_checked_before_its_values_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |name: &str, content: &[u8]| {
        fs::write(folder.path().join(name), content).unwrap();
        formats::read_trajectory(&folder.path().join(name), MATRIX).unwrap_err().to_string()
    };
    let npy = |places: Array3<f32>| {
        let mut bytes = Vec::new();
        formats::npy::write(&mut bytes, places.view()).unwrap();
        refusal("places.npy", &bytes)
    };
    assert_mentions(npy(spokes(8) * 1.3), &["places.npy", "k-space ends at 8"]);
    assert_mentions(npy(spokes(8) / 16.0), &["unit must be cycles"]);
    assert_mentions(npy(spokes(8) / 0.0), &["NaN or infinite"]);
    assert_mentions(npy(spokes(8).reversed_axes()), &["[3, 32, 8]", "(readout, sample, axis)"]);
    let text = "{'descr': '<f4', 'fortran_order': False, 'shape': (60000, 2000, 2), }\n";
    let announced = [b"\x93NUMPY\x01\x00", &[text.len() as u8, 0][..], text.as_bytes()].concat();
    assert_mentions(refusal("large.npy", &announced), &["120000000 places", "limit"]);

    let bart = |sizes: &str| refusal("places.hdr", format!("# Dimensions\n{sizes}\n").as_bytes());
    assert_mentions(bart("3 2000 40000"), &["80000000 places", "limit"]);
    assert_mentions(bart("1 32 8"), &["3 coordinates"]);
    assert_mentions(bart("3 32 8 1 1 1 1 1 1 1 5"), &["dimension 10"]);
}
