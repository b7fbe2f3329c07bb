//! An image as MRD sends it, with the verdict in its attributes.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AcquisitionHeader;
use crate::{
    formats::{FormatError, error::invalid, report},
    scan::{Framing, Slice},
};

pub(super) const FLOAT32: u16 = 5;
const MAGNITUDE: u16 = 1;

/// The fixed part of an image, with the names that the standard gives its fields.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
#[expect(missing_docs, reason = "the ISMRMRD standard defines each field")]
pub struct ImageHeader {
    pub version: u16,
    pub data_type: u16,
    pub flags: u64,
    pub measurement_uid: u32,
    pub matrix_size: [u16; 3],
    pub field_of_view: [f32; 3],
    pub channels: u16,
    pub position: [f32; 3],
    pub read_dir: [f32; 3],
    pub phase_dir: [f32; 3],
    pub slice_dir: [f32; 3],
    pub patient_table_position: [f32; 3],
    pub average: u16,
    pub slice: u16,
    pub contrast: u16,
    pub phase: u16,
    pub repetition: u16,
    pub set: u16,
    pub acquisition_time_stamp: u32,
    pub physiology_time_stamp: [u32; 3],
    pub image_type: u16,
    pub image_index: u16,
    pub image_series_index: u16,
    pub user_int: [i32; 8],
    pub user_float: [f32; 8],
    pub attribute_string_len: u32,
}

/// One image of `f32` pixels.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// Size, counters and geometry.
    pub header: ImageHeader,
    /// An `ismrmrdMeta` document, or nothing.
    pub attribute_xml: String,
    /// Row by row.
    pub pixels: Vec<f32>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename = "ismrmrdMeta")]
struct Attributes {
    #[serde(default)]
    meta: Vec<Attribute>,
}

#[derive(Deserialize, Serialize)]
struct Attribute {
    name: String,
    #[serde(default)]
    value: Vec<String>,
}

impl Image {
    /// The values of each attribute, by name.
    pub fn attributes(&self) -> Result<BTreeMap<String, Vec<String>>, FormatError> {
        let attributes: Attributes = quick_xml::de::from_str(&self.attribute_xml).map_err(invalid)?;
        Ok(attributes.meta.into_iter().map(|attribute| (attribute.name, attribute.value)).collect())
    }

    /// The image of one plane of the volume whose first readout was `source`.
    pub(super) fn new(slice: Slice, plane: usize, framing: &Framing, source: &AcquisitionHeader, model: &str) -> Self {
        let mut fields = report::entry(&slice);
        fields.insert("model".into(), model.into());
        fields.insert("DataRole".into(), "Image".into());
        fields.insert("ImageComments".into(), format!("automap-gate: {}", report::caption(&slice)).into());
        let mut meta = Vec::new();
        fields.into_iter().for_each(|(name, value)| flatten(name, value, &mut meta));
        let xml = quick_xml::se::to_string(&Attributes { meta }).expect("names and values are plain text");
        let attribute_xml = format!("<?xml version=\"1.0\"?>{xml}");

        let ([planes, rows, columns], [thickness, height, width]) = (framing.delivered, framing.spacing);
        let header = ImageHeader {
            version: 1,
            data_type: FLOAT32,
            image_type: MAGNITUDE,
            channels: 1,
            matrix_size: [columns as u16, rows as u16, 1],
            field_of_view: [columns as f32 * width, rows as f32 * height, thickness],
            position: source.pose().moved(framing.plane_offset(plane)),
            slice: (usize::from(source.slice) * planes + plane) as u16,
            // Clients append the images of a series to one array, so each size needs its own.
            image_series_index: source.encoding_space_ref.wrapping_add(1),
            attribute_string_len: attribute_xml.len() as u32,
            measurement_uid: source.measurement_uid,
            read_dir: source.read_dir,
            phase_dir: source.phase_dir,
            slice_dir: source.slice_dir,
            patient_table_position: source.patient_table_position,
            contrast: source.contrast,
            phase: source.phase,
            repetition: source.repetition,
            set: source.set,
            acquisition_time_stamp: source.acquisition_time_stamp,
            physiology_time_stamp: source.physiology_time_stamp,
            ..ImageHeader::zeroed()
        };
        Self { header, attribute_xml, pixels: slice.image.into_raw_vec_and_offset().0 }
    }
}

/// Attributes are flat, and each needs a value.
fn flatten(name: String, value: Value, meta: &mut Vec<Attribute>) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match value {
        Value::Object(fields) => {
            fields.into_iter().for_each(|(key, value)| flatten(format!("{name}.{key}"), value, meta))
        }
        Value::Null => {}
        Value::Array(values) if values.is_empty() => {}
        Value::Array(values) => meta.push(Attribute { name, value: values.iter().map(text).collect() }),
        value => meta.push(Attribute { name, value: vec![text(&value)] }),
    }
}
