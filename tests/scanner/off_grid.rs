//! Scans off the grid, as readouts and as arrays. Their samples are summed term by term from a known image.

use std::f32::consts::{PI, TAU};

use automap_gate::{
    Complex32, Path, Trajectory,
    formats::{
        self, AxisName, ReadOptions, ScanFile,
        mrd::{self, Acquisition, AcquisitionHeader, Message, ServeOptions},
    },
    scan::{ScanSettings, Volume},
};
use ndarray::{Array2, Array3, ArrayRef, Axis, Dimension, s, stack};

use crate::support::{
    Replies, assert_close, assert_mentions, encode, flag, forcing, header_xml, limit, line, noise, play, readout,
};

pub const SIDE: usize = 16;
pub const SPOKES: usize = 32;
pub const MATRIX: [usize; 3] = [1, SIDE, SIDE];

/// Two smooth spots, of which no mirror image is like another.
fn spots(matrix: [usize; 3]) -> Array3<f32> {
    Array3::from_shape_fn(matrix, |(plane, row, column)| {
        let at = [plane, row, column];
        let [z, y, x] = [0, 1, 2].map(|axis| (at[axis] as f32 - (matrix[axis] / 2) as f32) / matrix[axis] as f32);
        let spot = |[a, b, c]: [f32; 3]| (-((z - a).powi(2) / 2.0 + (y - b).powi(2) + (x - c).powi(2)) / 0.02).exp();
        spot([0.05, 0.15, -0.05]) + 0.6 * spot([-0.1, -0.1, 0.17])
    })
}

/// Shaped (readout, sample, axis), with the plane first.
pub fn spokes(count: usize) -> Array3<f32> {
    Array3::from_shape_fn((count, 2 * SIDE, 3), |(spoke, sample, axis)| {
        let (angle, radius) = (PI * spoke as f32 / count as f32, (sample as f32 - SIDE as f32) / 2.0);
        radius * [0.0, angle.sin(), angle.cos()][axis]
    })
}

/// Half spokes in all directions, for 8 planes.
fn ball_of_spokes() -> Array3<f32> {
    Array3::from_shape_fn((400, SIDE, 3), |(spoke, sample, axis)| {
        let (height, turn) = (1.0 - (spoke as f32 + 0.5) / 200.0, spoke as f32 * PI * (3.0 - 5_f32.sqrt()));
        let across = (1.0 - height * height).sqrt();
        sample as f32 / 2.0 * [height / 2.0, across * turn.sin(), across * turn.cos()][axis]
    })
}

/// The unitary transform of [`spots`] at these places.
pub fn measure(places: &Array3<f32>, matrix: [usize; 3]) -> Array2<Complex32> {
    let image = spots(matrix);
    places.map_axis(Axis(2), |place| {
        let terms = image.indexed_iter().map(|(at, &value)| {
            let at: [usize; 3] = at.into();
            let turns = |axis: usize| place[axis] * (at[axis] as f32 - (matrix[axis] / 2) as f32) / matrix[axis] as f32;
            Complex32::from_polar(value, -TAU * (0..3).map(turns).sum::<f32>())
        });
        terms.sum::<Complex32>() / (image.len() as f32).sqrt()
    })
}

/// A readout for each row, whose trajectory is what `point` makes of each place.
pub fn carrying(
    places: &Array3<f32>,
    samples: &Array2<Complex32>,
    point: impl Fn([f32; 3]) -> Vec<f32>,
) -> Vec<Acquisition> {
    let one = |row: usize| {
        let Message::Acquisition(mut readout) = line(samples.row(row), row, |_| ()) else { unreachable!() };
        let places = places.index_axis(Axis(0), row);
        readout.trajectory = places.outer_iter().flat_map(|place| point([place[0], place[1], place[2]])).collect();
        readout.header.trajectory_dimensions = (readout.trajectory.len() / samples.ncols()) as u16;
        *readout
    };
    (0..samples.nrows()).map(one).collect()
}

pub fn in_cycles([_, row, column]: [f32; 3]) -> Vec<f32> {
    vec![column, row]
}

pub fn radial(point: impl Fn([f32; 3]) -> Vec<f32>) -> Vec<Acquisition> {
    carrying(&spokes(SPOKES), &measure(&spokes(SPOKES), MATRIX), point)
}

pub fn edited(mut readouts: Vec<Acquisition>, edit: impl Fn(&mut AcquisitionHeader)) -> Vec<Acquisition> {
    readouts.iter_mut().for_each(|readout| edit(&mut readout.header));
    readouts
}

pub fn messages(readouts: Vec<Acquisition>) -> Vec<Message> {
    readouts.into_iter().map(|readout| Message::Acquisition(Box::new(readout))).collect()
}

fn called_radial(xml: String) -> Message {
    Message::Header(xml.replace("cartesian", "radial").into())
}

pub fn radial_header(planes: usize, limits: &str) -> Message {
    called_radial(header_xml([SIDE, SIDE, planes], [SIDE, SIDE, planes], None, limits))
}

pub fn spoke_limit(count: usize) -> String {
    limit("kspace_encoding_step_1", 0, count - 1, 0)
}

pub fn trajectory(places: &Array3<f32>, matrix: [usize; 3]) -> Trajectory {
    formats::trajectory_from_array(places.view().into_dyn(), matrix).unwrap()
}

/// Serves a scan with a trajectory for readouts that have none. Also gives how many replies went out before CLOSE came.
pub fn play_with(given: Option<Trajectory>, header: Message, readouts: Vec<Acquisition>) -> (Replies, usize) {
    let (mut options, replies) = (ServeOptions::default(), std::cell::RefCell::new(Vec::new()));
    options.trajectory = given;
    let (mut script, mut early) = ([header].into_iter().chain(messages(readouts)).chain([Message::Close]), 0);
    let receive = || {
        early = replies.borrow().len();
        Ok(script.next())
    };
    let send = |reply| {
        replies.borrow_mut().push(reply);
        Ok(())
    };
    let _ = mrd::serve(&forcing(Some(Path::Ifft), ScanSettings::default()), &options, receive, send);
    (Replies::new(replies.take()), early)
}

/// Reads the same as a stored stream.
pub fn open(header: Message, readouts: Vec<Message>, options: &ReadOptions) -> Result<Vec<Volume>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, encode(&[vec![header], readouts, vec![Message::Close]].concat())).unwrap();
    let scan = ScanFile::open_with(file.path(), options).map_err(|error| error.to_string())?;
    scan.volumes.map(|volume| volume.map_err(|error| error.to_string())).collect()
}

fn volumes(header: Message, readouts: Vec<Acquisition>) -> Vec<Volume> {
    open(header, messages(readouts), &ReadOptions::default()).unwrap()
}

#[track_caller]
fn assert_shows<D: Dimension>(images: &ArrayRef<f32, D>, matrix: [usize; 3]) {
    let wanted = spots(matrix);
    assert_eq!(images.len(), wanted.len());
    let error: f32 = images.iter().zip(&wanted).map(|(found, wanted)| (found - wanted).powi(2)).sum();
    let share = (error / wanted.pow2().sum()).sqrt();
    assert!(share < 0.08, "{share}");
}

#[track_caller]
fn assert_sound(replies: &Replies, matrix: [usize; 3]) {
    let planes: Vec<_> = (0..matrix[0]).map(|plane| replies.pixels(plane)).collect();
    assert_shows(&stack(Axis(0), &planes.iter().map(|plane| plane.view()).collect::<Vec<_>>()).unwrap(), matrix);
    assert_eq!((replies.images.len(), replies.attribute(0, "flags")), (matrix[0], String::new()));
    assert_eq!(replies.texts, [""; 0]);
}

#[test]
fn readouts_in_either_unit_give_the_image_of_the_array() {
    let mut options = ReadOptions::default();
    options.trajectory = Some(trajectory(&spokes(SPOKES), MATRIX));
    let scan = ScanFile::from_array(measure(&spokes(SPOKES), MATRIX).into_dyn(), &options).unwrap();
    let images = scan.reconstruct(&forcing(Some(Path::Ifft), ScanSettings::default()), || ()).unwrap().images;
    let wanted = Array2::from_shape_vec((SIDE, SIDE), images).unwrap();
    assert_shows(&wanted, MATRIX);
    let points: [fn([f32; 3]) -> Vec<f32>; 5] = [
        in_cycles,
        |[_, row, column]| vec![column / 16.0, row / 16.0],
        |[_, row, column]| vec![column, row, 0.0],
        |[_, row, column]| vec![column / 16.0, row / 16.0, 9.0 * row.hypot(column)],
        |[_, row, column]| vec![column, row, 0.0, row.hypot(column)],
    ];
    for point in points {
        let replies = play(radial_header(1, ""), messages(radial(point)));
        assert_sound(&replies, MATRIX);
        assert_close(&replies.pixels(0), &wanted);
    }
}

#[test]
fn an_oversampled_field_of_view_is_cropped_in_every_unit() {
    let header = || called_radial(header_xml([2 * SIDE, SIDE, 1], [SIDE, SIDE, 1], None, ""));
    let mut places = spokes(2 * SPOKES);
    let samples = measure(&places, MATRIX) / 2_f32.sqrt();
    let replies = play(header(), messages(carrying(&places, &samples, in_cycles)));
    assert_shows(&replies.pixels(0), MATRIX);
    assert_mentions(&replies.texts[0], &["WARNING", "ambiguous", "reconSpace"]);
    places.slice_mut(s![.., .., 2]).mapv_inplace(|cycles| 2.0 * cycles);
    for [rows, columns] in [[1.0, 1.0], [16.0, 32.0]] {
        let readouts = carrying(&places, &samples, |[_, row, column]| vec![column / columns, row / rows]);
        assert_sound(&play(header(), messages(readouts)), MATRIX);
    }
}

#[test]
fn an_encoded_space_that_counts_the_readouts_gives_way() {
    let xml =
        header_xml([2 * SIDE, 48, 1], [SIDE, SIDE, 1], None, &spoke_limit(48)).replace("<y>1200</y>", "<y>400</y>");
    let readouts =
        carrying(&spokes(48), &measure(&spokes(48), MATRIX), |[_, row, column]| vec![column / 16.0, row / 16.0]);
    let replies = play(called_radial(xml), messages(readouts));
    assert_shows(&replies.pixels(0), MATRIX);
    assert_mentions(&replies.texts[0], &["WARNING", "counts the readouts"]);
}

#[test]
fn a_3d_trajectory_gives_a_volume() {
    let (places, matrix) = (ball_of_spokes(), [8, SIDE, SIDE]);
    let samples = measure(&places, matrix);
    let points: [fn([f32; 3]) -> Vec<f32>; 2] = [
        |[plane, row, column]| vec![column, row, plane],
        |[plane, row, column]| vec![column / 16.0, row / 16.0, plane / 8.0, 1.0],
    ];
    for point in points {
        assert_sound(&play(radial_header(8, &spoke_limit(400)), messages(carrying(&places, &samples, point))), matrix);
    }
    let (given, bare) = (trajectory(&places, matrix), carrying(&places, &samples, |_| Vec::new()));
    assert_sound(&play_with(Some(given), radial_header(8, ""), bare.clone()).0, matrix);

    let mut broken = carrying(&places, &samples, points[0]);
    broken[7].samples[3].re = f32::NAN;
    let replies = play(radial_header(8, ""), messages(broken));
    assert!(replies.pixels(4).sum() > 1.0 && replies.attribute(4, "flags") == "lost_lines");
}

#[test]
fn a_stack_takes_its_third_axis_from_the_partition_counter() {
    let matrix = [5, SIDE, SIDE];
    let stack = |point: fn([f32; 3]) -> Vec<f32>| {
        let mut readouts: Vec<_> = (0..5_u16)
            .flat_map(|partition| {
                let mut places = spokes(SPOKES);
                places.slice_mut(s![.., .., 0]).fill(f32::from(partition) - 2.0);
                let readouts = carrying(&places, &measure(&places, matrix), point);
                edited(readouts, |header| header.kspace_encode_step_2 = partition)
            })
            .collect();
        readouts.sort_by_key(|readout| readout.header.kspace_encode_step_1);
        readouts
    };
    let header = || radial_header(5, &(spoke_limit(SPOKES) + &limit("kspace_encoding_step_2", 0, 4, 2)));
    let points: [fn([f32; 3]) -> Vec<f32>; 4] = [
        in_cycles,
        |[_, row, column]| vec![column, row, row.hypot(column)],
        |[plane, row, column]| vec![column, row, plane],
        |_| Vec::new(),
    ];
    for point in points {
        let (replies, early) = play_with(Some(trajectory(&spokes(SPOKES), MATRIX)), header(), stack(point));
        assert_sound(&replies, matrix);
        assert_eq!(early, 5);
    }
}

#[test]
fn slices_share_one_trajectory_in_whatever_order_their_readouts_come() {
    let first = radial(in_cycles);
    let second = edited(first.iter().rev().cloned().collect(), |header| header.slice = 1);
    let interleaved: Vec<_> = first.into_iter().zip(second).flat_map(<[_; 2]>::from).collect();
    let [first, second] = &volumes(radial_header(1, ""), interleaved.clone())[..] else { panic!() };
    assert_eq!(first.trajectory, Some(trajectory(&spokes(SPOKES), MATRIX)));
    assert!(first.trajectory == second.trajectory && first.kspace == second.kspace);
    // Only announced readouts let an image go out before the scan ends.
    assert_eq!(play_with(None, radial_header(1, &spoke_limit(SPOKES)), interleaved.clone()).1, 2);
    assert_eq!(play_with(None, radial_header(1, ""), interleaved).1, 0);
}

#[test]
fn channels_noise_and_discarded_samples_are_read_and_navigators_left_out() {
    let (places, channels) = (spokes(SPOKES), noise((3, SPOKES, 2 * SIDE + 3), 1));
    let spoke = |row: usize| {
        let edit = |header: &mut AcquisitionHeader| {
            (header.discard_pre, header.discard_post, header.trajectory_dimensions) = (2, 1, 2);
        };
        let Message::Acquisition(mut readout) = readout(channels.index_axis(Axis(1), row), row, edit) else { panic!() };
        let kept = (0..2 * SIDE).flat_map(|sample| [places[[row, sample, 2]], places[[row, sample, 1]]]);
        readout.trajectory = [99.0; 4].into_iter().chain(kept).chain([f32::NAN; 2]).collect();
        Message::Acquisition(readout)
    };
    let others =
        [19, 19, 23].map(|number| readout(noise((3, 2 * SIDE), 2).view(), 0, |header| header.flags = flag(number)));
    let readouts = others.iter().cloned().chain((0..SPOKES).map(spoke)).chain([others[2].clone()]).collect();
    let volume = open(radial_header(1, ""), readouts, &ReadOptions::default()).unwrap().remove(0);
    assert_eq!(volume.kspace.index_axis(Axis(0), 0), channels.slice(s![.., .., 2..channels.dim().2 - 1]));
    assert_eq!(volume.trajectory, Some(trajectory(&places, MATRIX)));
    assert_eq!(volume.noise.unwrap().shape(), [2, 3, 2 * SIDE]);
}

#[test]
fn averages_are_turned_to_match_and_never_moved() {
    let (places, samples) = (spokes(SPOKES), measure(&spokes(SPOKES), MATRIX));
    let mean = |second: Array2<Complex32>| {
        let repeats = [&samples + noise(samples.dim(), 3) * 1e-3, second + noise(samples.dim(), 4) * 1e-3];
        let readouts = (0..).zip(&repeats).flat_map(|(average, samples)| {
            edited(carrying(&places, samples, in_cycles), |header| header.average = average)
        });
        let volume = volumes(radial_header(1, ""), readouts.collect()).remove(0);
        let mut options = ReadOptions::default();
        options.axes = vec![AxisName::Average, AxisName::Row, AxisName::Column];
        options.trajectory = volume.trajectory.clone();
        let array = stack![Axis(0), repeats[0], repeats[1]].into_dyn();
        assert_eq!(
            ScanFile::from_array(array, &options).unwrap().volumes.next().unwrap().unwrap().kspace,
            volume.kspace
        );
        assert_eq!(volume.noise_factor, 0.5_f32.sqrt());
        let off = (&volume.kspace - &samples).fold(0.0, |worst: f32, difference| worst.max(difference.norm()));
        (off < 0.01, volume.faults.is_empty())
    };
    assert_eq!(mean(&samples * Complex32::cis(1.0)), (true, true));
    // On the grid, this slope of phase would be a shift of the image. Along spokes it is none.
    let sloped = Array2::from_shape_fn(samples.dim(), |at| samples[at] * Complex32::cis(0.3 * at.1 as f32));
    assert_eq!(mean(sloped), (false, false));
}

#[test]
fn readouts_that_lie_elsewhere_are_no_averages_whatever_their_counters() {
    let halved = |header: &mut AcquisitionHeader| {
        (header.average, header.kspace_encode_step_1) =
            (header.kspace_encode_step_1 % 2, header.kspace_encode_step_1 / 2);
    };
    let limits = spoke_limit(SPOKES / 2) + &limit("average", 0, 1, 0);
    assert_sound(&play(radial_header(1, &limits), messages(edited(radial(in_cycles), halved))), MATRIX);
    let unnumbered = edited(radial(in_cycles), |header| header.kspace_encode_step_1 = 0);
    assert_sound(&play(radial_header(1, &spoke_limit(SPOKES)), messages(unnumbered)), MATRIX);
}

#[test]
fn readouts_of_several_lengths_make_one_image() {
    let outer = spokes(SPOKES).slice_move(s![.., 1.., ..]);
    let point = Array3::zeros((1, 1, 3));
    let readouts = [point, outer].map(|places| carrying(&places, &measure(&places, MATRIX), in_cycles)).concat();
    assert_sound(&play(radial_header(1, ""), messages(readouts)), MATRIX);
}

#[test]
fn a_scan_that_ends_early_is_flagged_and_one_that_skips_spokes_is_not() {
    let flags = |keep: fn(u16) -> bool| {
        let mut readouts = radial(in_cycles);
        readouts.retain(|readout| keep(readout.header.kspace_encode_step_1));
        play(radial_header(1, &spoke_limit(SPOKES)), messages(readouts)).attribute(0, "flags")
    };
    assert_eq!([flags(|spoke| spoke < 24), flags(|spoke| spoke % 2 == 0)], ["lost_lines", ""]);
}

#[test]
fn readouts_without_a_trajectory_take_the_given_one_by_their_counters() {
    let given = || Some(trajectory(&spokes(SPOKES), MATRIX));
    for point in [|_| Vec::new(), |_| vec![0.0; 3]] {
        let readouts = edited(radial(point).into_iter().rev().collect(), |header| header.kspace_encode_step_1 += 1);
        let header = radial_header(1, &limit("kspace_encoding_step_1", 1, SPOKES, 0));
        assert_sound(&play_with(given(), header, readouts).0, MATRIX);
    }
}

#[test]
fn a_grid_stays_one_whatever_it_is_called_and_goes_out_when_it_is_full() {
    let grid = Array3::from_shape_fn((SIDE, SIDE, 3), |(row, column, axis)| [8, row, column][axis] as f32 - 8.0);
    let readouts = carrying(&grid, &measure(&grid, MATRIX), in_cycles);
    for header in [radial_header(1, ""), crate::support::header([SIDE, SIDE, 1], "")] {
        assert_eq!(volumes(header.clone(), readouts.clone())[0].trajectory, None);
        assert_eq!(volumes(header.clone(), readouts[2..].to_vec())[0].trajectory, None);
        let (replies, early) = play_with(Some(trajectory(&spokes(SPOKES), MATRIX)), header, readouts.clone());
        assert_close(&replies.pixels(0), &spots(MATRIX).index_axis(Axis(0), 0));
        assert_eq!(early, 1);
    }
}
