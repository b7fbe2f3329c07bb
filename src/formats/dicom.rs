//! A DICOM series: a folder with one file for each plane.
//!
//! MR Image Storage demands a position and directions. A scan that states none is stored as Secondary Capture, which
//! does not, so that no viewer labels its sides.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::Path,
};

use dicom_core::{DataElement, PrimitiveValue, Tag, VR, value::DataSetSequence};
use dicom_dictionary_std::{tags, uids};
use dicom_object::{FileMetaTableBuilder, InMemDicomObject};

use super::{
    FormatError,
    arrangement::Pose,
    error::invalid,
    images::Series,
    report,
    scale::{Scale, decimal},
    xml::Element,
};

/// What is copied from the raw header, and whether DICOM wants it present even when it is empty.
const FROM_HEADER: [(&str, Tag, VR, bool); 15] = [
    ("subjectInformation/patientName", tags::PATIENT_NAME, VR::PN, true),
    ("subjectInformation/patientID", tags::PATIENT_ID, VR::LO, true),
    ("subjectInformation/patientBirthdate", tags::PATIENT_BIRTH_DATE, VR::DA, true),
    ("subjectInformation/patientGender", tags::PATIENT_SEX, VR::CS, true),
    ("studyInformation/studyDate", tags::STUDY_DATE, VR::DA, true),
    ("studyInformation/studyTime", tags::STUDY_TIME, VR::TM, true),
    ("studyInformation/studyID", tags::STUDY_ID, VR::SH, true),
    ("studyInformation/accessionNumber", tags::ACCESSION_NUMBER, VR::SH, true),
    ("studyInformation/referringPhysicianName", tags::REFERRING_PHYSICIAN_NAME, VR::PN, true),
    ("studyInformation/studyDescription", tags::STUDY_DESCRIPTION, VR::LO, false),
    ("measurementInformation/protocolName", tags::PROTOCOL_NAME, VR::LO, false),
    ("measurementInformation/initialSeriesNumber", tags::SERIES_NUMBER, VR::IS, true),
    ("acquisitionSystemInformation/systemVendor", tags::MANUFACTURER, VR::LO, true),
    ("acquisitionSystemInformation/systemModel", tags::MANUFACTURER_MODEL_NAME, VR::LO, false),
    ("acquisitionSystemInformation/institutionName", tags::INSTITUTION_NAME, VR::LO, false),
];
/// The same for MR Image Storage alone.
const FROM_HEADER_FOR_MR: [(&str, Tag, VR, bool); 4] = [
    ("measurementInformation/patientPosition", tags::PATIENT_POSITION, VR::CS, true),
    ("acquisitionSystemInformation/systemFieldStrength_T", tags::MAGNETIC_FIELD_STRENGTH, VR::DS, false),
    ("sequenceParameters/TR", tags::REPETITION_TIME, VR::DS, true),
    ("sequenceParameters/flipAngle_deg", tags::FLIP_ANGLE, VR::DS, false),
];
/// The values that patientGender and patientPosition may have.
const CODES: [&str; 11] = ["M", "F", "O", "HFP", "HFS", "HFDR", "HFDL", "FFP", "FFS", "FFDR", "FFDL"];
/// The room for the list of planes in DerivationDescription.
const OVERVIEW_BYTES: usize = 800;

pub(super) fn is_series_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("dcm"))
}

/// Whether a folder holds nothing but files named as [`write`] names them.
pub(super) fn is_series(folder: &Path) -> bool {
    let is_plane = |name: &OsStr| {
        let number = name.to_str().and_then(|name| name.strip_prefix("plane-")?.strip_suffix(".dcm"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    fs::read_dir(folder)
        .is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(|entry| is_plane(&entry.file_name()))))
}

pub(super) fn write(folder: &Path, series: &Series<'_>) -> Result<(), FormatError> {
    let Series { arrangement, pixels, slices, model, .. } = *series;
    let (poses, scale) = (arrangement.poses(), Scale::of([pixels]));
    if poses.is_none() {
        log::warn!("the scan does not say where its slices lie, so the DICOM series has no orientation");
    }
    let (shared, [_, rows, columns]) = (shared(series, poses.is_some(), &scale)?, arrangement.framing.delivered);
    for (index, (image, slice)) in pixels.chunks_exact(rows * columns).zip(slices).enumerate() {
        let mut plane = shared.clone();
        plane.put_str(tags::SOP_INSTANCE_UID, VR::UI, uid(random()?));
        plane.put_str(tags::INSTANCE_NUMBER, VR::IS, (index + 1).to_string());
        plane.put_str(tags::IMAGE_COMMENTS, VR::LT, format!("automap-gate: {}; model {model}", report::caption(slice)));
        let mut image_type = report::image_type(std::slice::from_ref(slice));
        if series.is_uncertainty {
            (image_type[0], image_type[3]) = ("DERIVED", "UNCERTAINTY");
        }
        plane.put_str(tags::IMAGE_TYPE, VR::CS, image_type.join("\\"));
        match &poses {
            Some(poses) => place(&mut plane, series, index, &poses[index]),
            None if arrangement.slice_step > 0.0 => {
                let depth = (index % arrangement.depth()) as f32 * arrangement.slice_step;
                plane.put_str(tags::SLICE_LOCATION, VR::DS, decimals(&[depth]));
            }
            None => {}
        }
        let stored: Vec<_> = image.iter().flat_map(|&pixel| scale.store(pixel).to_le_bytes()).collect();
        plane.put(DataElement::new(tags::PIXEL_DATA, VR::OW, PrimitiveValue::from(stored)));
        let meta = FileMetaTableBuilder::new().transfer_syntax(uids::EXPLICIT_VR_LITTLE_ENDIAN);
        // The library's own buffer would hide a full disk, so the bytes go through memory.
        let mut bytes = Vec::new();
        plane.with_meta(meta).map_err(invalid)?.write_all(&mut bytes).map_err(invalid)?;
        std::io::Write::write_all(&mut File::create_new(folder.join(format!("plane-{:05}.dcm", index + 1)))?, &bytes)?;
    }
    Ok(())
}

/// What all planes have in common.
fn shared(series: &Series<'_>, is_placed: bool, scale: &Scale) -> Result<InMemDicomObject, FormatError> {
    let (arrangement, header) = (series.arrangement, &series.arrangement.header);
    let (fresh, mut object) = (random()?, InMemDicomObject::new_empty());
    let study_number = *arrangement.study_number.get_or_init(|| fresh);
    let uid_at = |path, number| {
        Some(header.text_at(path)).filter(|text| is_uid(text)).map_or_else(|| uid(number), str::to_owned)
    };
    let mut put = |tag, vr, text: &str| drop(object.put_str(tag, vr, text));

    put(tags::SPECIFIC_CHARACTER_SET, VR::CS, "ISO_IR 192");
    for &(path, tag, vr, is_required) in FROM_HEADER.iter().chain(FROM_HEADER_FOR_MR.iter().filter(|_| is_placed)) {
        let value = conforming(header, path, vr);
        if is_required || !value.is_empty() {
            put(tag, vr, &value);
        }
    }
    put(tags::MODALITY, VR::CS, "MR");
    put(tags::LATERALITY, VR::CS, "");
    put(tags::STUDY_INSTANCE_UID, VR::UI, &uid_at("studyInformation/studyInstanceUID", study_number));
    put(tags::SERIES_INSTANCE_UID, VR::UI, &uid(random()?));
    if is_placed {
        put(tags::SOP_CLASS_UID, VR::UI, uids::MR_IMAGE_STORAGE);
        put(
            tags::FRAME_OF_REFERENCE_UID,
            VR::UI,
            &uid_at("measurementInformation/frameOfReferenceUID", study_number ^ 1),
        );
        put(tags::POSITION_REFERENCE_INDICATOR, VR::LO, "");
        // The raw header does not name the kind of sequence, and "research mode" claims none.
        put(tags::SCANNING_SEQUENCE, VR::CS, "RM");
        put(tags::SEQUENCE_VARIANT, VR::CS, "NONE");
        put(tags::SCAN_OPTIONS, VR::CS, "");
        put(tags::ECHO_TRAIN_LENGTH, VR::IS, "");
        put(tags::MR_ACQUISITION_TYPE, VR::CS, if arrangement.framing.kept[0] > 1 { "3D" } else { "2D" });
    } else {
        put(tags::SOP_CLASS_UID, VR::UI, uids::SECONDARY_CAPTURE_IMAGE_STORAGE);
        put(tags::CONVERSION_TYPE, VR::CS, "WSD");
        put(tags::PATIENT_ORIENTATION, VR::CS, "");
    }
    let [thickness, height, width] = arrangement.framing.spacing;
    if arrangement.has_pixel_size() {
        put(tags::PIXEL_SPACING, VR::DS, &decimals(&[height, width]));
    }
    if is_placed || thickness > 0.0 {
        put(tags::SLICE_THICKNESS, VR::DS, &if thickness > 0.0 { decimals(&[thickness]) } else { String::new() });
    }
    put(tags::PHOTOMETRIC_INTERPRETATION, VR::CS, "MONOCHROME2");
    put(tags::RESCALE_TYPE, VR::LO, "US");
    let scale_tags = [tags::RESCALE_SLOPE, tags::RESCALE_INTERCEPT, tags::WINDOW_CENTER, tags::WINDOW_WIDTH];
    scale_tags.into_iter().zip(scale.attributes()).for_each(|(tag, (_, value))| put(tag, VR::DS, &value));
    let [_, rows, columns] = arrangement.framing.delivered;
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
    describe_origin(&mut object, series);
    Ok(object)
}

/// Says whether a network made images of the series, and which, where a viewer shows it.
fn describe_origin(object: &mut InMemDicomObject, series: &Series<'_>) {
    let has_network = report::image_type(series.slices)[3] == "NETWORK";
    let (title, account) = match (series.is_uncertainty, has_network) {
        (true, _) => ("uncertainty", "The deviation that noise leaves in each pixel, and not an image of the patient."),
        (false, true) => ("neural network", "A neural network made the planes listed as network."),
        (false, false) => ("inverse FFT", "Made by the inverse Fourier transform alone."),
    };
    let planes = report::overview(series.slices, OVERVIEW_BYTES);
    object.put_str(tags::SERIES_DESCRIPTION, VR::LO, format!("automap-gate, {title}"));
    object.put_str(
        tags::DERIVATION_DESCRIPTION,
        VR::ST,
        format!("{account} Planes: {planes}. Model {}.", series.model),
    );
    let item = |texts: &[(Tag, VR, &str)]| {
        InMemDicomObject::from_element_iter(texts.iter().map(|&(tag, vr, text)| DataElement::new(tag, vr, text)))
    };
    let sequence = |tag, item| DataElement::new(tag, VR::SQ, DataSetSequence::from(vec![item]));
    let purpose = item(&[
        (tags::CODE_VALUE, VR::SH, "109102"),
        (tags::CODING_SCHEME_DESIGNATOR, VR::SH, "DCM"),
        (tags::CODE_MEANING, VR::LO, "Processing Equipment"),
    ]);
    let mut software = item(&[
        (tags::MANUFACTURER, VR::LO, "automap-gate"),
        (tags::SOFTWARE_VERSIONS, VR::LO, env!("CARGO_PKG_VERSION")),
    ]);
    software.put(sequence(tags::PURPOSE_OF_REFERENCE_CODE_SEQUENCE, purpose));
    object.put(sequence(tags::CONTRIBUTING_EQUIPMENT_SEQUENCE, software));
}

/// Where a plane lies, and which repetition and echo it belongs to.
fn place(plane: &mut InMemDicomObject, series: &Series<'_>, index: usize, pose: &Pose) {
    let arrangement = series.arrangement;
    plane.put_str(tags::IMAGE_POSITION_PATIENT, VR::DS, decimals(&pose.corner(&arrangement.framing)));
    plane.put_str(tags::IMAGE_ORIENTATION_PATIENT, VR::DS, decimals(&[pose.read, pose.phase].concat()));
    let echo = arrangement.place(index).map_or(0, |(counters, _)| usize::from(counters.echo));
    let echo_time = arrangement.header.all("sequenceParameters/TE").get(echo).and_then(|time| number(time.text()));
    plane.put_str(tags::ECHO_TIME, VR::DS, echo_time.unwrap_or_default());
    plane.put_str(tags::ECHO_NUMBERS, VR::IS, (echo + 1).to_string());
    let repetition = index / (arrangement.depth() * arrangement.counts[1]);
    plane.put_str(tags::ACQUISITION_NUMBER, VR::IS, (repetition + 1).to_string());
}

/// A text of the raw header as DICOM allows it. One that does not fit is left out, since part of an ID is another ID.
fn conforming(header: &Element, path: &str, vr: VR) -> String {
    let text = header.text_at(path);
    let digits = |text: &str, count| {
        Some(text.replace(['-', ':'], ""))
            .filter(|text| text.len() == count && text.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let value = match vr {
        VR::DA => digits(text.get(..10).unwrap_or(text), 8),
        VR::TM => digits(text.split(['.', '+', 'Z']).next().unwrap_or_default(), 6),
        VR::DS => number(text),
        VR::IS => text.parse::<i32>().ok().map(|number| number.to_string()),
        VR::CS => Some(text.to_ascii_uppercase()).filter(|code| CODES.contains(&code.as_str())),
        // A backslash would start a second value.
        _ => Some(text.replace(char::is_control, " ").replace('\\', "/"))
            .filter(|text| text.len() <= if vr == VR::SH { 16 } else { 64 }),
    };
    if value.is_none() && !text.is_empty() {
        log::warn!("DICOM cannot hold the header's {path}, so it is left empty");
    }
    value.unwrap_or_default()
}

fn number(text: &str) -> Option<String> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).map(decimal)
}

fn decimals(values: &[f32]) -> String {
    values.iter().map(|&value| decimal(value.into())).collect::<Vec<_>>().join("\\")
}

fn is_uid(text: &str) -> bool {
    let is_number = |part: &str| {
        part.bytes().all(|byte| byte.is_ascii_digit()) && (part == "0" || part.starts_with(|digit| digit != '0'))
    };
    text.len() <= 64 && ["0.", "1.", "2."].iter().any(|root| text.starts_with(root)) && text.split('.').all(is_number)
}

/// A random UUID, as a number.
fn random() -> Result<u128, FormatError> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(invalid)?;
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    Ok(u128::from_be_bytes(bytes))
}

/// The root 2.25 is set aside for UUIDs.
fn uid(uuid: u128) -> String {
    format!("2.25.{uuid}")
}
