//! DICOM: a folder with one file for each plane.
//!
//! MR Image Storage demands a position and directions. A scan that states none is stored as Secondary Capture, which
//! does not, so that no viewer labels its sides.

mod filing;
mod values;

use std::{
    fs::{self, DirEntry, File},
    io::{self, Read, Write},
    path::Path,
};

use dicom_core::{DataElement, PrimitiveValue, Tag, VR, value::DataSetSequence};
use dicom_dictionary_std::{tags, uids};
use dicom_object::{FileMetaTableBuilder, InMemDicomObject};

pub use self::filing::DicomAttribute;
use self::values::{conforming, decimals, random, uid};
use super::{
    Arrangement, FormatError,
    arrangement::Pose,
    error::invalid,
    images::{Content, Series},
    report,
    scale::{GreyScale, decimal},
    wording,
};

/// The room for the list of planes in DerivationDescription.
const OVERVIEW_BYTES: usize = 800;
/// How the files of the magnitude and of the phase are named, before their numbers.
const FILE_PREFIXES: [&str; 2] = ["plane-", "phase-"];
/// The series that accompany the images are numbered in steps of this from theirs.
const SERIES_NUMBER_STEP: usize = 1000;

pub(super) fn is_series_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("dcm"))
}

/// Whether a folder holds nothing but DICOM files, named as [`write`] names them.
pub(super) fn is_series(folder: &Path) -> bool {
    let is_plane = |entry: DirEntry| -> io::Result<bool> {
        let name = entry.file_name().to_string_lossy().into_owned();
        let number = FILE_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)?.strip_suffix(".dcm"));
        if !entry.file_type()?.is_file() || number.is_none_or(|number| number.parse::<u32>().is_err()) {
            return Ok(false);
        }
        let mut start = [0; 132];
        File::open(entry.path())?.read_exact(&mut start).map(|()| start.ends_with(b"DICM"))
    };
    fs::read_dir(folder).is_ok_and(|mut entries| entries.all(|entry| entry.and_then(is_plane).unwrap_or(false)))
}

pub(super) fn write(folder: &Path, series: &Series<'_>, attributes: &[DicomAttribute]) -> Result<(), FormatError> {
    let (arrangement, poses) = (series.arrangement, series.arrangement.poses());
    let mut shared = filing::filing(arrangement, attributes, poses.is_some())?;
    describe_grid(&mut shared, arrangement, poses.is_some());
    describe_origin(&mut shared, series);
    let writer = Writer { folder, series, poses, shared };
    writer.write(series.pixels, &GreyScale::of([series.pixels]), false)?;
    // DICOM's pixels are real, so the phase is a series of its own.
    let Some(complex) = series.complex else { return Ok(()) };
    let phases = crate::scan::limits::collect(ndarray::Ix1(complex.len()), complex.iter().map(|pixel| pixel.arg()))?;
    writer.write(phases.as_slice().expect("the layout is standard"), &GreyScale::of_phase(), true)
}

struct Writer<'a> {
    folder: &'a Path,
    series: &'a Series<'a>,
    poses: Option<Vec<Pose>>,
    /// What all planes have in common.
    shared: InMemDicomObject,
}

impl Writer<'_> {
    fn write(&self, pixels: &[f32], scale: &GreyScale, is_phase: bool) -> Result<(), FormatError> {
        let Series { arrangement, slices, .. } = *self.series;
        let [_, rows, columns] = arrangement.framing.delivered;
        // Viewers take the spacing from the positions, so no two planes of a stack may have the same.
        let planes_in_series = Some(arrangement.depth()).filter(|&depth| depth > 1).unwrap_or(slices.len());
        let mut common = self.shared.clone();
        describe_scale(&mut common, scale, is_phase);
        for (index, image) in pixels.chunks_exact(rows * columns).enumerate() {
            if index % planes_in_series == 0 {
                self.start_series(&mut common, index / planes_in_series, is_phase)?;
            }
            let mut plane = common.clone();
            self.describe_plane(&mut plane, index, is_phase)?;
            let stored: Vec<_> = image.iter().flat_map(|&pixel| scale.store(pixel).to_le_bytes()).collect();
            plane.put(DataElement::new(tags::PIXEL_DATA, VR::OW, PrimitiveValue::from(stored)));
            let meta = FileMetaTableBuilder::new().transfer_syntax(uids::EXPLICIT_VR_LITTLE_ENDIAN);
            // The library's own buffer would hide a full disk, so the bytes go through memory.
            let mut bytes = Vec::new();
            plane.with_meta(meta).map_err(invalid)?.write_all(&mut bytes).map_err(invalid)?;
            let name = format!("{}{:05}.dcm", FILE_PREFIXES[usize::from(is_phase)], index + 1);
            File::create_new(self.folder.join(name))?.write_all(&bytes)?;
        }
        Ok(())
    }

    /// Gives one stack its own identity, number and description.
    fn start_series(&self, object: &mut InMemDicomObject, stack: usize, is_phase: bool) -> Result<(), FormatError> {
        let Series { arrangement, slices, content, .. } = *self.series;
        object.put_str(tags::SERIES_INSTANCE_UID, VR::UI, uid(random()?));
        let first = text_of(&self.shared, tags::SERIES_NUMBER).parse::<i32>().unwrap_or(1);
        let kind = content as usize + if is_phase { 3 } else { 0 };
        let number = first.saturating_add((kind * SERIES_NUMBER_STEP + stack) as i32);
        object.put_str(tags::SERIES_NUMBER, VR::IS, number.to_string());

        let given = text_of(&self.shared, tags::SERIES_DESCRIPTION);
        let made_by = match content {
            Content::Uncertainty => ", uncertainty",
            Content::Images if !given.is_empty() => "",
            _ if report::image_type(slices)[3] == "NETWORK" => ", neural network",
            _ => ", inverse FFT",
        };
        let mut ending = made_by.to_owned() + if is_phase { ", phase" } else { "" };
        let [repetitions, echoes, _] = arrangement.counts;
        for (name, count, index) in [("repetition", repetitions, stack / echoes), ("echo", echoes, stack % echoes)] {
            if count > 1 && arrangement.depth() > 1 {
                ending += &format!(", {name} {}", index + 1);
            }
        }
        let title = if given.is_empty() { "automap-gate" } else { &given };
        let room = 64_usize.saturating_sub(ending.len());
        object.put_str(tags::SERIES_DESCRIPTION, VR::LO, format!("{title:.room$}{ending}"));
        Ok(())
    }

    fn describe_plane(&self, plane: &mut InMemDicomObject, index: usize, is_phase: bool) -> Result<(), FormatError> {
        let Series { arrangement, slices, model, content, .. } = *self.series;
        let slice = &slices[index];
        plane.put_str(tags::SOP_INSTANCE_UID, VR::UI, uid(random()?));
        plane.put_str(tags::INSTANCE_NUMBER, VR::IS, (index + 1).to_string());
        let mut image_type = report::image_type(std::slice::from_ref(slice));
        let mut sentence = wording::sentence(slice);
        if content == Content::Uncertainty {
            (image_type[0], image_type[3], sentence) = ("DERIVED", "UNCERTAINTY", wording::UNCERTAINTY.into());
        }
        if is_phase {
            image_type[2] = "P";
        }
        plane.put_str(tags::IMAGE_TYPE, VR::CS, image_type.join("\\"));
        let comment = format!("{sentence} automap-gate: {}; model {model}", report::caption(slice));
        plane.put_str(tags::IMAGE_COMMENTS, VR::LT, comment);

        let (stack, echoes) = (index / arrangement.depth(), arrangement.counts[1]);
        let echo = arrangement.place(index).map_or(stack % echoes, |(counters, _)| usize::from(counters.echo));
        plane.put_str(tags::ECHO_NUMBERS, VR::IS, (echo + 1).to_string());
        plane.put_str(tags::ACQUISITION_NUMBER, VR::IS, (stack / echoes + 1).to_string());
        let stated =
            arrangement.header.all("sequenceParameters/TE").get(echo).and_then(|time| conforming(time.text(), VR::DS));
        if let Some(time) = stated.filter(|_| text_of(plane, tags::ECHO_TIME).is_empty()) {
            plane.put_str(tags::ECHO_TIME, VR::DS, time);
        }

        if let Some(poses) = &self.poses {
            let pose = &poses[index];
            plane.put_str(tags::IMAGE_POSITION_PATIENT, VR::DS, decimals(&pose.corner(&arrangement.framing)));
            plane.put_str(tags::IMAGE_ORIENTATION_PATIENT, VR::DS, decimals(&[pose.read, pose.phase].concat()));
        } else if arrangement.slice_step > 0.0 {
            // ITK takes the distance between planes from their positions alone. With no orientation and no frame of
            // reference beside them, they claim no place in the patient.
            let depth = (index % arrangement.depth()) as f32 * arrangement.slice_step;
            plane.put_str(tags::IMAGE_POSITION_PATIENT, VR::DS, decimals(&[0.0, 0.0, depth]));
            plane.put_str(tags::SLICE_LOCATION, VR::DS, decimals(&[depth]));
        }
        Ok(())
    }
}

fn describe_grid(object: &mut InMemDicomObject, arrangement: &Arrangement, is_placed: bool) {
    let mut put = |tag, vr, text: &str| drop(object.put_str(tag, vr, text));
    let ([thickness, height, width], [_, rows, columns]) = (arrangement.framing.spacing, arrangement.framing.delivered);
    put(tags::MODALITY, VR::CS, "MR");
    if is_placed {
        put(tags::SOP_CLASS_UID, VR::UI, uids::MR_IMAGE_STORAGE);
        put(tags::SLICE_THICKNESS, VR::DS, "");
    } else {
        put(tags::SOP_CLASS_UID, VR::UI, uids::SECONDARY_CAPTURE_IMAGE_STORAGE);
        put(tags::CONVERSION_TYPE, VR::CS, "WSD");
        put(tags::PATIENT_ORIENTATION, VR::CS, "");
    }
    if arrangement.has_pixel_size() {
        put(tags::PIXEL_SPACING, VR::DS, &decimals(&[height, width]));
    }
    for (tag, size) in [(tags::SLICE_THICKNESS, thickness), (tags::SPACING_BETWEEN_SLICES, arrangement.slice_step)] {
        if size > 0.0 {
            put(tag, VR::DS, &decimals(&[size]));
        }
    }
    put(tags::PHOTOMETRIC_INTERPRETATION, VR::CS, "MONOCHROME2");
    for (tag, value) in [
        (tags::ROWS, rows),
        (tags::COLUMNS, columns),
        (tags::SAMPLES_PER_PIXEL, 1),
        (tags::BITS_ALLOCATED, 16),
        (tags::BITS_STORED, 16),
        (tags::HIGH_BIT, 15),
        (tags::PIXEL_REPRESENTATION, 0),
    ] {
        object.put(DataElement::new(tag, VR::US, PrimitiveValue::from(value as u16)));
    }
}

/// The window, and the way from stored values to true ones.
fn describe_scale(object: &mut InMemDicomObject, scale: &GreyScale, is_phase: bool) {
    let [centre, width] = scale.window().map(decimal);
    object.put_str(tags::WINDOW_CENTER, VR::DS, centre);
    object.put_str(tags::WINDOW_WIDTH, VR::DS, width);
    let (label, explanation, unit) = match is_phase {
        true => ("PHASE", "The phase of the image", code("rad", "UCUM", "radian")),
        false => ("SIGNAL", "In the units of the unitary inverse FFT", code("[arb'U]", "UCUM", "arbitrary unit")),
    };
    let mut mapping = item(&[(tags::LUT_LABEL, VR::SH, label), (tags::LUT_EXPLANATION, VR::LO, explanation)]);
    for (tag, vr, value) in [
        (tags::REAL_WORLD_VALUE_FIRST_VALUE_MAPPED, VR::US, PrimitiveValue::from(0_u16)),
        (tags::REAL_WORLD_VALUE_LAST_VALUE_MAPPED, VR::US, GreyScale::HIGHEST.into()),
        (tags::REAL_WORLD_VALUE_SLOPE, VR::FD, scale.slope.into()),
        (tags::REAL_WORLD_VALUE_INTERCEPT, VR::FD, scale.intercept.into()),
    ] {
        mapping.put(DataElement::new(tag, vr, value));
    }
    put_item(&mut mapping, tags::MEASUREMENT_UNITS_CODE_SEQUENCE, unit);
    put_item(object, tags::REAL_WORLD_VALUE_MAPPING_SEQUENCE, mapping);
}

/// Says whether a network made images of the series, and which, where a viewer shows it.
fn describe_origin(object: &mut InMemDicomObject, series: &Series<'_>) {
    let account = match series.content {
        Content::Uncertainty => wording::UNCERTAINTY,
        _ if report::image_type(series.slices)[3] == "NETWORK" => "A neural network made the planes listed as network.",
        _ => "Made by the inverse Fourier transform, with no network.",
    };
    let is_straightened = series.slices.iter().any(|slice| slice.verdict.is_ok_and(|verdict| verdict.straightened));
    let account = account.to_owned() + if is_straightened { " Distortion was corrected with a field map." } else { "" };
    let (planes, model) = (report::overview(series.slices, OVERVIEW_BYTES), series.model);
    object.put_str(tags::DERIVATION_DESCRIPTION, VR::ST, format!("{account} Planes: {planes}. Model {model}."));
    let mut software = item(&[
        (tags::MANUFACTURER, VR::LO, "automap-gate"),
        (tags::SOFTWARE_VERSIONS, VR::LO, env!("CARGO_PKG_VERSION")),
    ]);
    put_item(&mut software, tags::PURPOSE_OF_REFERENCE_CODE_SEQUENCE, code("109102", "DCM", "Processing Equipment"));
    put_item(object, tags::CONTRIBUTING_EQUIPMENT_SEQUENCE, software);
}

fn item(texts: &[(Tag, VR, &str)]) -> InMemDicomObject {
    InMemDicomObject::from_element_iter(texts.iter().map(|&(tag, vr, text)| DataElement::new(tag, vr, text)))
}

fn code(value: &str, scheme: &str, meaning: &str) -> InMemDicomObject {
    item(&[
        (tags::CODE_VALUE, VR::SH, value),
        (tags::CODING_SCHEME_DESIGNATOR, VR::SH, scheme),
        (tags::CODE_MEANING, VR::LO, meaning),
    ])
}

/// Puts a sequence of one item.
fn put_item(object: &mut InMemDicomObject, tag: Tag, item: InMemDicomObject) {
    object.put(DataElement::new(tag, VR::SQ, DataSetSequence::from(vec![item])));
}

/// Empty if the attribute is absent.
fn text_of(object: &InMemDicomObject, tag: Tag) -> String {
    object.get(tag).and_then(|element| element.to_str().ok()).unwrap_or_default().into_owned()
}
