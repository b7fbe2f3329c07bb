//! Calibration lines: within the image's own acquisition, or apart from it.

use automap_gate::{
    Complex32, Model, Settings,
    formats::{
        AxisName, ReadOptions, ScanFile,
        mrd::{AcquisitionHeader, Message},
    },
    scan::{Reconstructor, ScanSettings, Volume},
};
use ndarray::{Array3, Axis, s};

use crate::{
    off_grid::open,
    support::{assert_mentions, dft, flag, header, header_xml, noise, play, play_to, readout, slice_of_object},
};

pub const SIDE: usize = 48;
const CENTRE: std::ops::Range<usize> = 18..30;

/// The k-space of four coils around one object, by coil, row and column.
pub fn coils(seed: u64) -> Array3<Complex32> {
    let image = dft(&slice_of_object(SIDE, SIDE, 0.0, 0), &[0, 1], 1.0);
    let seen = Array3::from_shape_fn((4, SIDE, SIDE), |(coil, row, column)| {
        let [y, x] = [row, column].map(|at| 2.0 * at as f32 / SIDE as f32 - 1.0);
        let towards = [y, -y, x, -x][coil];
        image[[row, column]] * Complex32::from_polar(0.4 * towards.exp(), coil as f32 + 0.5 * towards)
    });
    dft(&seen, &[1, 2], -1.0) + noise(seen.dim(), seed) * 0.02
}

pub fn only(kspace: &Array3<Complex32>, keep: impl Fn(usize) -> bool) -> Array3<Complex32> {
    Array3::from_shape_fn(kspace.dim(), |at| if keep(at.1) { kspace[at] } else { Complex32::ZERO })
}

pub fn is_even(row: usize) -> bool {
    row.is_multiple_of(2)
}

pub fn is_central(row: usize) -> bool {
    CENTRE.contains(&row)
}

fn rows(
    kspace: &Array3<Complex32>,
    keep: impl Fn(usize) -> bool,
    edit: impl Fn(&mut AcquisitionHeader),
) -> Vec<Message> {
    (0..kspace.dim().1)
        .filter(|&row| keep(row))
        .map(|row| readout(kspace.index_axis(Axis(1), row), row, &edit))
        .collect()
}

fn read(header: Message, readouts: &[Vec<Message>]) -> Vec<Volume> {
    open(header, readouts.concat(), &ReadOptions::default()).unwrap()
}

#[track_caller]
fn assert_holds(volume: &Volume, kspace: &Array3<Complex32>, calibration: Option<&Array3<Complex32>>) {
    assert!(volume.kspace.index_axis(Axis(0), 0) == kspace);
    assert!(
        volume.calibration.as_ref().map(|lines| lines.index_axis(Axis(0), 0)) == calibration.map(|lines| lines.view())
    );
}

fn plain_header() -> Message {
    header([SIDE, SIDE, 1], "")
}

fn with_mode(mode: &str) -> Message {
    let more = format!("<parallelImaging><calibrationMode>{mode}</calibrationMode></parallelImaging></encoding>");
    Message::Header(header_xml([SIDE, SIDE, 1], [SIDE, SIDE, 1], None, "").replace("</encoding>", &more).into())
}

/// A second encoding of 12 rows of 24 samples, over a field of view of this many millimetres.
fn with_coarse_encoding(extent: usize) -> Message {
    let coarse = header_xml([24, 12, 1], [24, 12, 1], None, "");
    let coarse = coarse.replace(">600<", &format!(">{extent}<")).replace(">300<", &format!(">{extent}<"));
    let second = &coarse[coarse.find("<encoding>").unwrap()..];
    Message::Header(header_xml([SIDE, SIDE, 1], [SIDE, SIDE, 1], None, "").replace("</ismrmrdHeader>", second).into())
}

fn coarse_lines(kspace: &Array3<Complex32>) -> Vec<Message> {
    let block = kspace.slice(s![.., CENTRE, 12..36]).to_owned();
    rows(&block, |_| true, |header| (header.flags, header.encoding_space_ref) = (flag(20), 1))
}

#[test]
fn integrated_lines_join_their_image_and_serve_the_later_ones() {
    let (first, second) = (coils(1), coils(2));
    let flagged = |header: &mut AcquisitionHeader| {
        let row = usize::from(header.kspace_encode_step_1);
        header.flags = u64::from(is_central(row)) * flag(if is_even(row) { 21 } else { 20 });
    };
    let is_measured = |row| is_even(row) || is_central(row);
    let readouts = [rows(&first, is_measured, flagged), rows(&second, is_even, |header| header.repetition = 1)];
    for header in [plain_header(), with_mode("embedded")] {
        let volumes = read(header.clone(), &readouts);
        assert_holds(&volumes[0], &only(&first, is_measured), None);
        assert_holds(&volumes[1], &only(&second, is_even), Some(&only(&first, is_central)));
        assert_eq!(play(header, readouts.concat()).texts, [""; 0]);
    }
}

#[test]
fn separate_lines_never_enter_the_image() {
    let (kspace, reference) = (coils(1), coils(2) * Complex32::new(0.0, 3.0));
    let (image, block) = (rows(&kspace, is_even, |_| ()), only(&reference, is_central));
    for contrast in [0, 1] {
        let lines = rows(&reference, is_central, |header| (header.flags, header.contrast) = (flag(20), contrast));
        for readouts in [[lines.clone(), image.clone()], [image.clone(), lines.clone()]] {
            let [volume] = &read(plain_header(), &readouts)[..] else { panic!() };
            assert_holds(volume, &only(&kspace, is_even), Some(&block));
        }
    }
    let mut narrow = Array3::zeros(block.dim());
    narrow.slice_mut(s![.., .., 12..36]).assign(&block.slice(s![.., .., 12..36]));
    let volumes = read(with_coarse_encoding(25 * SIDE), &[coarse_lines(&reference), image]);
    assert_holds(&volumes[0], &only(&kspace, is_even), Some(&narrow));

    // Only the header tells lines that just fill a gap from integrated ones.
    let readouts =
        [rows(&reference, is_central, |header| header.flags = flag(20)), rows(&kspace, |row| !is_central(row), |_| ())];
    assert_holds(&read(with_mode("separate"), &readouts)[0], &only(&kspace, |row| !is_central(row)), Some(&block));
}

#[test]
fn each_slice_gets_its_own_lines_or_none() {
    let kspace = coils(1);
    let lines =
        |slice: u16| rows(&coils(slice.into()), is_central, |header| (header.flags, header.slice) = (flag(20), slice));
    let image = |slice| rows(&kspace, is_even, |header| header.slice = slice);
    let volumes = read(plain_header(), &[lines(2), lines(0), image(0), image(1), image(2)]);
    for (volume, seed) in volumes.iter().zip([Some(0), None, Some(2)]) {
        assert_holds(volume, &only(&kspace, is_even), seed.map(|seed| only(&coils(seed), is_central)).as_ref());
    }
}

#[test]
fn lines_that_would_mislead_are_left_out_with_a_warning() {
    let (kspace, apart) = (coils(1), |header: &mut AcquisitionHeader| (header.flags, header.contrast) = (flag(20), 1));
    let elsewhere = |header: &mut AcquisitionHeader| (header.flags, header.position) = (flag(20), [9.0; 3]);
    for (header, lines, cause) in [
        (plain_header(), rows(&kspace, |row| is_central(row) && row != 21, apart), "no unbroken block"),
        (plain_header(), rows(&kspace, |row| row < 12, apart), "about the centre"),
        (plain_header(), rows(&kspace, is_central, elsewhere), "another position"),
        (plain_header(), rows(&(&kspace * f32::NAN), is_central, apart), "NaN"),
        (with_coarse_encoding(600), coarse_lines(&kspace), "another field of view"),
    ] {
        let readouts = [lines, rows(&kspace, is_even, |_| ())];
        assert_holds(&read(header.clone(), &readouts)[0], &only(&kspace, is_even), None);
        assert_mentions(&play(header, readouts.concat()).texts[0], &["WARNING", "calibration lines", cause]);
    }
}

#[test]
fn the_engine_unfolds_a_scan_only_with_them() {
    let settings = Settings { threshold: Some(9.0), ..Settings::default() };
    let reconstructor = Reconstructor::new(Model::embedded().unwrap(), settings, ScanSettings::default());
    let (kspace, image) = (coils(1), rows(&coils(1), is_even, |_| ()));
    let truth = dft(&kspace, &[1, 2], 1.0).mapv(|pixel| pixel.norm_sqr()).sum_axis(Axis(0)).sqrt();
    assert_eq!(play_to(&reconstructor, plain_header(), image.clone()).attribute(0, "path"), "ifft");
    let lines = rows(&(coils(2) * 0.3), is_central, |header| header.flags = flag(20));
    let replies = play_to(&reconstructor, plain_header(), [lines, image].concat());
    let error = ((replies.pixels(0) - &truth).pow2().sum() / truth.pow2().sum()).sqrt();
    assert!(error < 0.12, "{error}: {}", replies.attribute(0, "reason"));
}

#[test]
fn an_array_of_lines_is_centred_on_the_scan() {
    let (kspace, reference) = (only(&coils(1), is_even), coils(2));
    let read = |lines: Array3<Complex32>| {
        let mut options = ReadOptions::default();
        options.axes = vec![AxisName::Column, AxisName::Row, AxisName::Coil];
        options.calibration = Some(lines.reversed_axes().into_dyn());
        let scan = ScanFile::from_array(kspace.clone().reversed_axes().into_dyn(), &options);
        scan.map(|mut scan| scan.volumes.next().unwrap().unwrap()).map_err(|error| error.to_string())
    };
    let block = only(&reference, |row| (19..30).contains(&row));
    for lines in [block.clone(), reference.slice(s![.., 19..30, ..]).to_owned()] {
        assert_holds(&read(lines).unwrap(), &kspace, Some(&block));
    }
    assert_mentions(read(noise((3, 8, SIDE), 1)).unwrap_err(), &["[48, 8, 3]", "coils"]);
    assert_mentions(read(block * f32::NAN).unwrap_err(), &["NaN"]);
}
