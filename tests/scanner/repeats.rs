//! What is averaged, and what is not.

use std::f32::consts::TAU;

use automap_gate::{
    Complex32, Flag,
    formats::{AxisName, ReadOptions, ScanFile, mrd::Message},
    scan::Volume,
};
use ndarray::{Array, Array2, Array3, ArrayRef, Axis, Dimension, s, stack};

use crate::support::{
    Replies, assert_close, assert_mentions, dft, header, header_xml, limit, lines, noise, object, partitions, plain,
    play, slice_of_object,
};

const MATRIX: [usize; 3] = [28, 32, 1];

fn repeat(seed: u64) -> Array2<Complex32> {
    slice_of_object(32, 28, 0.05, seed)
}

fn as_readouts(repeats: &[Array2<Complex32>]) -> Replies {
    let readouts = (0..).zip(repeats).flat_map(|(average, kspace)| lines(kspace, |header| header.average = average));
    play(header(MATRIX, &limit("average", 0, repeats.len() - 1, 0)), readouts.collect())
}

fn as_array(repeats: &[Array2<Complex32>]) -> Volume {
    let array = stack(Axis(2), &Vec::from_iter(repeats.iter().map(|repeat| repeat.view()))).unwrap();
    let mut options = ReadOptions::default();
    options.axes = vec![AxisName::Row, AxisName::Column, AxisName::Average];
    ScanFile::from_array(array.into_dyn(), &options).unwrap().volumes.next().unwrap().unwrap()
}

/// The image, and whether it is flagged. Readouts and arrays must agree.
fn averaged(repeats: &[Array2<Complex32>]) -> (Array2<f32>, bool) {
    let (replies, volume) = (as_readouts(repeats), as_array(repeats));
    assert_close(&replies.pixels(0), &plain(&volume.kspace.slice(s![0, 0, .., ..])));
    assert_eq!(replies.attribute(0, "flags").contains("unlike_repeats"), volume.faults.contains(Flag::UnlikeRepeats));
    (replies.pixels(0), volume.faults.contains(Flag::UnlikeRepeats))
}

fn mean(repeats: &[Array2<Complex32>]) -> Array2<Complex32> {
    repeats.iter().fold(Array2::zeros((32, 28)), |sum, repeat| sum + repeat) / repeats.len() as f32
}

#[test]
fn true_repeats_give_their_plain_mean_at_any_noise() {
    for (noise_sd, seed) in [(0.0, 0), (0.01, 10), (0.3, 20), (30.0, 30)] {
        let repeats: Vec<_> = (0..9).map(|average| slice_of_object(32, 28, noise_sd, seed + average)).collect();
        let (image, is_flagged) = averaged(&repeats);
        assert_close(&image, &plain(&mean(&repeats)));
        assert!(!is_flagged, "{noise_sd}");
        assert!((as_array(&repeats).noise_factor - 1.0 / 3.0).abs() < 1e-4);
    }
}

#[test]
fn a_phase_drift_is_taken_out_before_averaging() {
    let repeats: Vec<_> = (0..4).map(repeat).collect();
    for drift in [0.2, std::f32::consts::FRAC_PI_2, std::f32::consts::PI] {
        let turned: Vec<_> = (0..4).map(|average| &repeats[average] * Complex32::cis(drift * average as f32)).collect();
        let (image, is_flagged) = averaged(&turned);
        let error = (image - plain(&mean(&repeats))).abs().fold(0.0, |worst: f32, &error| worst.max(error));
        assert!(error < 2e-3 && !is_flagged, "{drift}: {error}");
    }
}

/// The k-space of the same image, moved by so many pixels along each axis and turned by `phase`.
fn drifted<D: Dimension>(kspace: &ArrayRef<Complex32, D>, pixels: &[f32], phase: f32) -> Array<Complex32, D> {
    let mut drifted = kspace * Complex32::cis(phase);
    for (axis, pixels) in pixels.iter().enumerate() {
        let side = kspace.len_of(Axis(axis));
        for mut lane in drifted.lanes_mut(Axis(axis)) {
            let turn = |at: usize| Complex32::cis(-TAU * pixels * (at as f32 - (side / 2) as f32) / side as f32);
            lane.indexed_iter_mut().for_each(|(at, sample)| *sample *= turn(at));
        }
    }
    drifted
}

fn squared_error<D: Dimension>(found: &ArrayRef<f32, D>, truth: &ArrayRef<f32, D>) -> f32 {
    (found - truth).pow2().sum()
}

#[test]
fn repeats_that_drift_along_either_axis_are_as_sharp_as_still_ones_and_lie_where_the_first_does() {
    let truth = plain(&slice_of_object(32, 28, 0.0, 0));
    for (noise_sd, step) in [(0.05, [0.0, 0.4]), (0.05, [-0.7, 0.05]), (0.2, [0.0, 0.8])] {
        let still: Vec<_> = (0..8).map(|seed| slice_of_object(32, 28, noise_sd, seed)).collect();
        let moved = |(at, repeat): (u8, &Array2<Complex32>)| {
            drifted(repeat, &step.map(|pixels| pixels * f32::from(at)), 0.3 * f32::from(at))
        };
        let (image, is_flagged) = averaged(&Vec::from_iter((0..).zip(&still).map(moved)));
        let ratio = squared_error(&image, &truth) / squared_error(&plain(&mean(&still)), &truth);
        assert!(ratio < 1.25 && !is_flagged, "{step:?}: {ratio}");
    }
}

#[test]
fn a_shortened_3d_scan_is_aligned_on_every_axis_beside_a_loud_antenna() {
    const SHAPE: [usize; 3] = [10, 24, 20];
    let averaged = |step: [f32; 3]| {
        let repeats = [0, 1, 2].map(|at: u8| {
            let coil = drifted(&object(SHAPE, 0.05, at.into()), &step.map(|pixels| pixels * f32::from(at)), 0.0);
            let mut channels = stack![Axis(0), coil, noise(SHAPE, 10 + u64::from(at)) * 100.0];
            channels.slice_mut(s![.., 7.., .., ..]).fill(Complex32::ZERO);
            channels
        });
        let mut options = ReadOptions::default();
        options.axes = vec![AxisName::Average, AxisName::Coil, AxisName::Partition, AxisName::Row, AxisName::Column];
        let array = stack(Axis(0), &repeats.each_ref().map(|repeat| repeat.view())).unwrap().into_dyn();
        let volume = ScanFile::from_array(array, &options).unwrap().volumes.next().unwrap().unwrap();
        assert!(volume.faults.is_empty());
        volume.kspace.index_axis_move(Axis(1), 0)
    };
    let mut truth = object(SHAPE, 0.0, 0);
    truth.slice_mut(s![7.., .., ..]).fill(Complex32::ZERO);
    let error = |step| (averaged(step) - &truth).mapv(|sample| sample.norm_sqr()).sum();
    assert!(error([0.25, -0.25, 1.5]) < 1.05 * error([0.0; 3]));
}

#[test]
fn repeats_that_share_no_lines_give_the_plain_mean_and_are_flagged_if_any_drifted() {
    for (parities, turn) in [([0, 1, 0], 0.8), ([0, 0, 1], 0.8), ([0, 1, 0], 0.0)] {
        let repeats = [0, 1, 2].map(|at: u8| {
            let mut kspace = repeat(at.into()) * Complex32::cis(turn * f32::from(at));
            kspace.slice_mut(s![1 - parities[usize::from(at)]..;2, ..]).fill(Complex32::ZERO);
            kspace
        });
        let mut wanted = mean(&repeats) * 3.0;
        wanted.slice_mut(s![..;2, ..]).mapv_inplace(|sum| sum / 2.0);
        let (image, is_flagged) = averaged(&repeats);
        assert_close(&image, &plain(&wanted));
        assert_eq!(is_flagged, turn != 0.0);
    }
}

#[test]
fn a_tone_or_bursts_of_interference_move_no_repeat() {
    for has_bursts in [false, true] {
        let disturbed = |seed: u64| {
            let (phases, burst) = (noise(32, 20 + seed), noise((32, 28), 40 + seed));
            repeat(seed)
                + Array2::from_shape_fn((32, 28), |(row, column)| match has_bursts {
                    true => burst[[row, column]] * f32::from(phases[row].re > 0.5),
                    false => Complex32::from_polar(0.3, phases[row].arg() + 0.7 * column as f32),
                })
        };
        let repeats: Vec<_> = (0..8).map(disturbed).collect();
        assert!(squared_error(&averaged(&repeats).0, &plain(&mean(&repeats))) < 1e-6, "{has_bursts}");
    }
}

#[test]
fn repeats_that_differ_by_more_than_drift_and_noise_give_the_plain_mean_flagged() {
    let mirrored = repeat(2).slice(s![..;-1, ..]).to_owned();
    for other in [mirrored, repeat(2) * 0.5, noise((32, 28), 2) * 0.05] {
        let repeats = [repeat(1), other];
        let (image, is_flagged) = averaged(&repeats);
        assert_close(&image, &plain(&mean(&repeats)));
        assert!(is_flagged);
    }
}

#[test]
fn a_user_counter_separates_images_only_where_a_line_comes_again() {
    let kspace = [noise((32, 28), 1), noise((32, 28), 2)];
    let shot = |header: &mut automap_gate::formats::mrd::AcquisitionHeader, image: u16| {
        header.user = [header.kspace_encode_step_1 % 4, 0, image, 0, 0, 0, 0, 0];
    };
    let two = play(
        header(MATRIX, ""),
        [0, 1].map(|image| lines(&kspace[image], |header| shot(header, image as u16))).concat(),
    );
    assert_eq!((two.images.len(), two.attribute(1, "variant").as_str()), (2, "1"));
    (0..2).for_each(|image| assert_close(&two.pixels(image), &plain(&kspace[image])));

    let numbered = |average: u16| {
        lines(&kspace[usize::from(average)], |header| (header.average, header.user) = (average, [average; 8]))
    };
    let one = play(header(MATRIX, &limit("average", 0, 1, 0)), [numbered(0), numbered(1)].concat());
    assert_eq!(one.images.len(), 1);
    assert_close(&one.pixels(0), &plain(&mean(&kspace)));
}

#[test]
fn the_counter_of_the_diffusion_weighting_separates_images() {
    let kspace = [noise((32, 28), 1), noise((32, 28), 2)];
    for name in ["average", "segment", "user_3"] {
        let weighting = format!(
            "</encoding><sequenceParameters><diffusionDimension>{name}</diffusionDimension></sequenceParameters>"
        );
        let xml = header_xml(MATRIX, MATRIX, None, &limit(name, 0, 1, 0)).replace("</encoding>", &weighting);
        let readouts = [0, 1].map(|value| {
            lines(&kspace[usize::from(value)], |header| match name {
                "average" => header.average = value,
                "segment" => header.segment = value,
                _ => header.user = [0, 0, 0, value, 0, 0, 0, 0],
            })
        });
        let replies = play(Message::Header(xml.into()), readouts.concat());
        (0..2).for_each(|image| assert_close(&replies.pixels(image), &plain(&kspace[image])));
    }
}

#[test]
fn a_readout_with_nan_is_lost_and_spares_its_3d_scan() {
    let mut kspace: Array3<_> = noise((4, 6, 5), 3);
    kspace[[1, 2, 3]].im = f32::NAN;
    let replies = play(header([5, 6, 4], ""), partitions(&kspace, 0..4));
    let mut options = ReadOptions::default();
    options.axes = vec![AxisName::Partition, AxisName::Row, AxisName::Column];
    let volume = ScanFile::from_array(kspace.clone().into_dyn(), &options).unwrap().volumes.next().unwrap().unwrap();

    kspace.slice_mut(s![1, 2, ..]).fill(Complex32::ZERO);
    assert!(volume.faults.contains(Flag::LostLines) && volume.kspace.index_axis(Axis(1), 0) == kspace);
    assert_close(&replies.pixels(3), &plain(&dft(&kspace, &[0], 1.0)).index_axis(Axis(0), 3));
    assert_mentions(replies.attribute(3, "flags"), &["lost_lines"]);
    assert_mentions(&replies.texts[0], &["WARNING", "NaN"]);
}
