//! The patient, the study and the protocol that a series is filed under: from the raw header, or from the user.

use std::str::FromStr;

use dicom_core::{
    Tag, VR,
    dictionary::{DataDictionary, DataDictionaryEntry},
};
use dicom_dictionary_std::{StandardDataDictionary, tags};
use dicom_object::InMemDicomObject;
use xxhash_rust::xxh3::xxh3_128;

use super::values::{conforming, expected, random, uid};
use crate::formats::{Arrangement, FormatError, PatientPosition};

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
/// What says how the images were made and where they lie. These and the group of the pixels are not the user's to set.
const RESERVED: [Tag; 16] = [
    tags::SPECIFIC_CHARACTER_SET,
    tags::SOP_CLASS_UID,
    tags::SOP_INSTANCE_UID,
    tags::SERIES_INSTANCE_UID,
    tags::INSTANCE_NUMBER,
    tags::MODALITY,
    tags::IMAGE_TYPE,
    tags::IMAGE_COMMENTS,
    tags::DERIVATION_DESCRIPTION,
    tags::IMAGE_POSITION_PATIENT,
    tags::IMAGE_ORIENTATION_PATIENT,
    tags::PATIENT_ORIENTATION,
    tags::SLICE_LOCATION,
    tags::SLICE_THICKNESS,
    tags::SPACING_BETWEEN_SLICES,
    tags::NOMINAL_SCANNED_PIXEL_SPACING,
];
const PIXEL_GROUP: u16 = 0x28;

/// An attribute for a DICOM series. It is parsed from `KEYWORD=VALUE`, such as `PatientName=Doe^Jane`.
#[derive(Clone, PartialEq, Eq)]
pub struct DicomAttribute {
    tag: Tag,
    vr: VR,
    value: String,
}

/// The value may name a patient, so it is never shown.
impl std::fmt::Debug for DicomAttribute {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("DicomAttribute").field("tag", &self.tag).finish_non_exhaustive()
    }
}

impl FromStr for DicomAttribute {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (keyword, value) = text.split_once('=').ok_or("expected KEYWORD=VALUE, such as PatientID=7")?;
        let entry = StandardDataDictionary.by_name(keyword.trim());
        let entry =
            entry.ok_or_else(|| format!("`{keyword}` is not a DICOM keyword, such as PatientName or StudyID"))?;
        let (tag, vr) = (entry.tag(), entry.vr().relaxed());
        if RESERVED.contains(&tag) || tag.group() < tags::MODALITY.group() || tag.group() == PIXEL_GROUP {
            return Err(format!("{keyword} describes the images, and is set from the scan"));
        }
        let value = allowed(tag, vr, value.trim()).ok_or_else(|| format!("{keyword} takes {}", expected(vr)))?;
        Ok(Self { tag, vr, value })
    }
}

fn allowed(tag: Tag, vr: VR, text: &str) -> Option<String> {
    conforming(text, vr).filter(|value| match tag {
        _ if value.is_empty() => true,
        tags::PATIENT_SEX => ["M", "F", "O"].contains(&value.as_str()),
        tags::PATIENT_POSITION => value.parse::<PatientPosition>().is_ok(),
        _ => true,
    })
}

/// What all series of a scan share. `is_placed` says that they are MR images with a place in the patient.
pub(super) fn filing(
    arrangement: &Arrangement,
    given: &[DicomAttribute],
    is_placed: bool,
) -> Result<InMemDicomObject, FormatError> {
    let (header, mut object) = (&arrangement.header, InMemDicomObject::new_empty());
    object.put_str(tags::SPECIFIC_CHARACTER_SET, VR::CS, "ISO_IR 192");
    object.put_str(tags::LATERALITY, VR::CS, "");
    for &(path, tag, vr, is_required) in FROM_HEADER.iter().chain(FROM_HEADER_FOR_MR.iter().filter(|_| is_placed)) {
        let value = allowed(tag, vr, header.text_at(path)).unwrap_or_else(|| {
            if given.iter().all(|attribute| attribute.tag != tag) {
                log::warn!("DICOM cannot hold the header's {path}, so it is left empty");
            }
            String::new()
        });
        if is_required || !value.is_empty() {
            object.put_str(tag, vr, value);
        }
    }

    let fresh = random()?;
    let scan_number = *arrangement.scan_number.get_or_init(|| fresh);
    let uid_at = |path, bits| conforming(header.text_at(path), VR::UI).unwrap_or_else(|| uid(bits));
    let study = uid_at("studyInformation/studyInstanceUID", study_number(given).unwrap_or(scan_number));
    object.put_str(tags::STUDY_INSTANCE_UID, VR::UI, study);
    if is_placed {
        let frame = uid_at("measurementInformation/frameOfReferenceUID", scan_number ^ 1);
        object.put_str(tags::FRAME_OF_REFERENCE_UID, VR::UI, frame);
        // The raw header does not name the kind of sequence, and "research mode" claims none.
        object.put_str(tags::SCANNING_SEQUENCE, VR::CS, "RM");
        object.put_str(tags::SEQUENCE_VARIANT, VR::CS, "NONE");
        object.put_str(tags::MR_ACQUISITION_TYPE, VR::CS, if arrangement.framing.kept[0] > 1 { "3D" } else { "2D" });
        for (tag, vr) in [
            (tags::POSITION_REFERENCE_INDICATOR, VR::LO),
            (tags::SCAN_OPTIONS, VR::CS),
            (tags::ECHO_TRAIN_LENGTH, VR::IS),
            (tags::ECHO_TIME, VR::DS),
        ] {
            object.put_str(tag, vr, "");
        }
    }
    if let Some(patient) = arrangement.patient_position {
        object.put_str(tags::PATIENT_POSITION, VR::CS, patient.code());
    }
    for DicomAttribute { tag, vr, value } in given {
        object.put_str(*tag, *vr, value.as_str());
    }
    Ok(object)
}

/// Scans that the user files under the same patient and the same study get the same number, in any run.
fn study_number(given: &[DicomAttribute]) -> Option<u128> {
    let value = |tag| given.iter().rfind(|attribute| attribute.tag == tag).map_or("", |attribute| &attribute.value);
    let patient = [tags::PATIENT_ID, tags::PATIENT_NAME].map(value);
    let study = [tags::STUDY_ID, tags::ACCESSION_NUMBER].map(value);
    let rest = [tags::PATIENT_BIRTH_DATE, tags::STUDY_DATE, tags::INSTITUTION_NAME].map(value);
    let is_named = patient != ["", ""] && study != ["", ""];
    is_named.then(|| xxh3_128([&patient[..], &study, &rest].concat().join("\\").as_bytes()))
}
