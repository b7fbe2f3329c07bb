//! Scans to send, and a plain transform to compare with.

use std::{f64::consts::TAU, fmt::Debug};

use automap_gate::{
    Complex32, Model, Path, Settings,
    formats::mrd::{self, Acquisition, AcquisitionHeader, Image, Message},
    scan::{Reconstructor, ScanSettings},
};
use ndarray::{Array, Array2, Array3, ArrayRef, ArrayView1, ArrayView2, Axis, Dimension, ShapeBuilder};
use rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;

pub const COMMAND: &str = env!("CARGO_BIN_EXE_automap-gate");

/// Unit deviation in each part.
pub fn noise<Shape: ShapeBuilder>(shape: Shape, seed: u64) -> Array<Complex32, Shape::Dim> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    Array::from_shape_simple_fn(shape, || {
        Complex32::new(StandardNormal.sample(&mut random), StandardNormal.sample(&mut random))
    })
}

/// The centred unitary transform along each of `axes`, summed term by term. `sign` is that of the exponent.
pub fn dft<D: Dimension>(array: &ArrayRef<Complex32, D>, axes: &[usize], sign: f64) -> Array<Complex32, D> {
    let mut array = array.to_owned();
    for &axis in axes {
        for mut lane in array.lanes_mut(Axis(axis)) {
            let (source, length, centre) = (lane.to_vec(), lane.len() as f64, (lane.len() / 2) as f64);
            for (n, value) in lane.iter_mut().enumerate() {
                let angle = |k: usize| (sign * TAU * (k as f64 - centre) * (n as f64 - centre) / length) % TAU;
                let terms = source.iter().enumerate().map(|(k, sample)| sample * Complex32::cis(angle(k) as f32));
                *value = terms.sum::<Complex32>() / length.sqrt() as f32;
            }
        }
    }
    array
}

/// The magnitude of the inverse transform along the last two axes.
pub fn plain<D: Dimension>(kspace: &ArrayRef<Complex32, D>) -> Array<f32, D> {
    dft(kspace, &[kspace.ndim() - 2, kspace.ndim() - 1], 1.0).mapv(|pixel| pixel.norm())
}

/// The k-space of a lopsided, lumpy object with a gentle phase, plus noise of this deviation.
pub fn object(shape: [usize; 3], noise_sd: f32, seed: u64) -> Array3<Complex32> {
    let image = Array3::from_shape_fn(shape, |(plane, row, column)| {
        let [z, y, x] = [(plane, 0), (row, 1), (column, 2)]
            .map(|(index, axis)| 2.0 * (index as f32 + 0.5) / shape[axis] as f32 - 1.0);
        let inside = |centre: [f32; 3], radius: f32| {
            f32::from((z - centre[0]).hypot(y - centre[1]).hypot(x - centre[2]) < radius)
        };
        Complex32::from_polar(inside([0.0; 3], 0.8) - 0.6 * inside([0.1, 0.3, -0.2], 0.35), 0.6 * x + 0.4 * y * y)
    });
    dft(&image, &[0, 1, 2], -1.0) + noise(shape, seed) * noise_sd
}

/// As [`object`], for one slice.
pub fn slice_of_object(rows: usize, columns: usize, noise_sd: f32, seed: u64) -> Array2<Complex32> {
    object([1, rows, columns], noise_sd, seed).index_axis_move(Axis(0), 0)
}

#[track_caller]
pub fn assert_close<A: Dimension, B: Dimension>(found: &ArrayRef<f32, A>, wanted: &ArrayRef<f32, B>) {
    assert_eq!(found.shape(), wanted.shape());
    let peak = wanted.fold(0.0, |peak: f32, &value| peak.max(value));
    assert!(
        found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= 1e-5 * peak),
        "{found:?}\n{wanted:?}"
    );
}

#[track_caller]
pub fn assert_mentions(text: impl AsRef<str> + Debug, words: &[&str]) {
    assert!(words.iter().all(|word| text.as_ref().contains(word)), "{text:?} lacks one of {words:?}");
}

/// Sizes are x, y, z. The pixels are 25 mm in both spaces, unless the wanted extent is given.
pub fn header_xml(encoded: [usize; 3], wanted: [usize; 3], extent: Option<[usize; 3]>, limits: &str) -> String {
    let triple = |name, [x, y, z]: [usize; 3]| format!("<{name}><x>{x}</x><y>{y}</y><z>{z}</z></{name}>");
    let space = |matrix: [usize; 3], extent: Option<_>| {
        triple("matrixSize", matrix) + &triple("fieldOfView_mm", extent.unwrap_or(matrix.map(|side| 25 * side)))
    };
    format!(
        "<?xml version=\"1.0\"?><ismrmrdHeader xmlns=\"http://www.ismrm.org/ISMRMRD\">\
         <subjectInformation><patientName>SECRET</patientName></subjectInformation><encoding>\
         <encodedSpace>{}</encodedSpace><reconSpace>{}</reconSpace><encodingLimits>{limits}</encodingLimits>\
         <trajectory>cartesian</trajectory></encoding></ismrmrdHeader>",
        space(encoded, None),
        space(wanted, extent)
    )
}

pub fn header(matrix: [usize; 3], limits: &str) -> Message {
    Message::Header(header_xml(matrix, matrix, None, limits).into_bytes())
}

pub fn limit(name: &str, first: usize, last: usize, centre: usize) -> String {
    format!("<{name}><minimum>{first}</minimum><maximum>{last}</maximum><center>{centre}</center></{name}>")
}

pub const fn flag(number: u32) -> u64 {
    1 << (number - 1)
}

/// `samples` is shaped (channels, columns).
pub fn readout(samples: ArrayView2<'_, Complex32>, line: usize, edit: impl FnOnce(&mut AcquisitionHeader)) -> Message {
    let mut header = AcquisitionHeader {
        active_channels: samples.nrows() as u16,
        number_of_samples: samples.ncols() as u16,
        center_sample: samples.ncols() as u16 / 2,
        kspace_encode_step_1: line as u16,
        ..AcquisitionHeader::default()
    };
    edit(&mut header);
    Message::Acquisition(Box::new(Acquisition {
        header,
        trajectory: Vec::new(),
        samples: samples.iter().copied().collect(),
    }))
}

pub fn line(samples: ArrayView1<'_, Complex32>, line: usize, edit: impl FnOnce(&mut AcquisitionHeader)) -> Message {
    readout(samples.insert_axis(Axis(0)), line, edit)
}

pub fn lines(kspace: &ArrayRef<Complex32, ndarray::Ix2>, edit: impl Fn(&mut AcquisitionHeader)) -> Vec<Message> {
    kspace.outer_iter().enumerate().map(|(row, samples)| line(samples, row, &edit)).collect()
}

/// `kspace` is shaped (channels, rows, columns).
pub fn coil_lines(kspace: &Array3<Complex32>) -> Vec<Message> {
    kspace.axis_iter(Axis(1)).enumerate().map(|(row, samples)| readout(samples, row, |_| ())).collect()
}

/// The lines of these partitions of `kspace`, which is shaped (partitions, rows, columns).
pub fn partitions(kspace: &Array3<Complex32>, which: impl Iterator<Item = usize>) -> Vec<Message> {
    which
        .flat_map(|at| lines(&kspace.index_axis(Axis(0), at), |header| header.kspace_encode_step_2 = at as u16))
        .collect()
}

pub fn forcing(path: Option<Path>, scan: ScanSettings) -> Reconstructor {
    Reconstructor::new(Model::embedded().unwrap(), Settings { force: path, ..Settings::default() }, scan)
}

#[derive(Debug, Default)]
pub struct Replies {
    pub images: Vec<Image>,
    pub texts: Vec<String>,
}

impl Replies {
    /// The last must be CLOSE.
    pub fn new(mut messages: Vec<Message>) -> Self {
        assert_eq!(messages.pop(), Some(Message::Close));
        let mut replies = Self::default();
        for message in messages {
            match message {
                Message::Image(image) => replies.images.push(*image),
                Message::Text(text) => replies.texts.push(text),
                other => panic!("not every client can take {other:?}"),
            }
        }
        replies
    }

    pub fn pixels(&self, index: usize) -> Array2<f32> {
        let image = self.images.get(index).unwrap_or_else(|| panic!("no image {index}: {:?}", self.texts));
        let [columns, rows, _] = image.header.matrix_size.map(usize::from);
        Array2::from_shape_vec((rows, columns), image.pixels.clone()).unwrap()
    }

    pub fn attribute(&self, index: usize, name: &str) -> String {
        self.images[index].attributes().unwrap().remove(name).unwrap_or_default().join(",")
    }
}

/// Sends the header, the readouts and CLOSE.
pub fn play_to(reconstructor: &Reconstructor, header: Message, readouts: Vec<Message>) -> Replies {
    let (mut script, mut replies) = ([header].into_iter().chain(readouts).chain([Message::Close]), Vec::new());
    let outcome = mrd::serve(
        reconstructor,
        &mrd::ServeOptions::default(),
        || Ok(script.next()),
        |reply| {
            replies.push(reply);
            Ok(())
        },
    );
    let replies = Replies::new(replies);
    assert_eq!(outcome.is_err(), replies.texts.iter().any(|text| text.starts_with("ERROR    ")));
    replies
}

pub fn play(header: Message, readouts: Vec<Message>) -> Replies {
    play_to(&forcing(Some(Path::Ifft), ScanSettings::default()), header, readouts)
}

pub fn encode(messages: &[Message]) -> Vec<u8> {
    let mut bytes = Vec::new();
    messages.iter().for_each(|message| message.write(&mut bytes).unwrap());
    bytes
}
