//! An image as MRD sends it, with the verdict in its attributes.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use ndarray::ArrayView3;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AcquisitionHeader;
use crate::{
    formats::{
        FormatError,
        error::invalid,
        report,
        scale::{GreyScale, decimal},
    },
    scan::{Framing, Slice, limits},
};

pub(super) const UINT16: u16 = 1;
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

/// One image.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// Size, counters and geometry.
    pub header: ImageHeader,
    /// An `ismrmrdMeta` document, or nothing.
    pub attribute_xml: String,
    /// Row by row. They are whole numbers if the header says that they travel as 16 bits.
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

    /// Gives a volume without directions these of its planes, rows and columns as its new axes.
    pub(super) fn transpose(&mut self, axes: [usize; 3]) -> Result<(), FormatError> {
        // The header lists its sizes from the columns to the planes.
        let ImageHeader { matrix_size, field_of_view, .. } = self.header;
        let shape = [2, 1, 0].map(|axis| usize::from(matrix_size[axis]));
        let volume = ArrayView3::from_shape(shape, &self.pixels).map_err(invalid)?.permuted_axes(axes);
        self.pixels = limits::copy(&volume)?.into_raw_vec_and_offset().0;
        let sources = [2, 1, 0].map(|axis| 2 - axes[axis]);
        self.header.matrix_size = sources.map(|source| matrix_size[source]);
        self.header.field_of_view = sources.map(|source| field_of_view[source]);
        Ok(())
    }
}

/// Consecutive planes of one volume, which go out as one image.
pub(super) struct Planes {
    pub slices: Vec<Slice>,
    pub first_plane: usize,
    pub framing: Framing,
    /// The volume's first readout.
    pub source: AcquisitionHeader,
    pub variant: u16,
}

impl Planes {
    /// The image, in 16 bits if a scale is given.
    pub fn into_image(self, model: &str, scale: Option<&GreyScale>) -> Result<Image, FormatError> {
        let mut meta = self.verdicts();
        let mut add = |name: &str, values: &[&str]| {
            meta.push(Attribute { name: name.into(), value: values.iter().map(|&value| value.into()).collect() })
        };
        let (source, caption) = match &self.slices[..] {
            [slice] => (format!("{} automap-gate", report::sentence(slice)), report::caption(slice)),
            slices => ("automap-gate".into(), report::overview(slices, usize::MAX)),
        };
        add("model", &[model]);
        add("DataRole", &["Image"]);
        add("ImageComments", &[&format!("{source}: {caption}")]);
        // The reference converter to DICOM reads these two. It would spell a single comment out letter by letter.
        add("ImageComment", &[&source, &caption]);
        add("ImageType", &report::image_type(&self.slices));
        if self.variant > 0 {
            add("variant", &[&self.variant.to_string()]);
        }
        if let Some(scale) = scale {
            let [centre, width] = scale.window();
            for (name, value) in
                [("RealWorldValueSlope", scale.slope), ("WindowCenter", centre), ("WindowWidth", width)]
            {
                add(name, &[&decimal(value)]);
            }
        }
        let xml = quick_xml::se::to_string(&Attributes { meta }).expect("names and values are plain text");
        let attribute_xml = format!("<?xml version=\"1.0\"?>{xml}");

        let mut pixels = limits::room(self.slices.iter().map(|slice| slice.image.len()).sum())?;
        self.slices.iter().for_each(|slice| pixels.extend(&slice.image));
        if let Some(scale) = scale {
            pixels.iter_mut().for_each(|pixel| *pixel = scale.store(*pixel).into());
        }
        let data_type = if scale.is_some() { UINT16 } else { FLOAT32 };
        let header = ImageHeader { data_type, attribute_string_len: attribute_xml.len() as u32, ..self.header() };
        Ok(Image { header, attribute_xml, pixels })
    }

    /// The fields of the report. With several planes, each attribute has one value for each, which may be empty.
    fn verdicts(&self) -> Vec<Attribute> {
        let of_slice = |slice| {
            let mut meta = Vec::new();
            report::entry(slice).into_iter().for_each(|(name, value)| flatten(name, value, &mut meta));
            meta
        };
        if let [slice] = &self.slices[..] {
            return of_slice(slice);
        }
        let mut columns = BTreeMap::new();
        for (plane, slice) in self.slices.iter().enumerate() {
            for Attribute { name, value } in of_slice(slice) {
                columns.entry(name).or_insert_with(|| vec![String::new(); self.slices.len()])[plane] = value.join(",");
            }
        }
        columns.into_iter().map(|(name, value)| Attribute { name, value }).collect()
    }

    fn header(&self) -> ImageHeader {
        let Self { framing, source, first_plane, .. } = self;
        let ([planes, rows, columns], [thickness, height, width]) = (framing.delivered, framing.spacing);
        let depth = self.slices.len();
        ImageHeader {
            version: 1,
            image_type: MAGNITUDE,
            channels: 1,
            matrix_size: [columns, rows, depth].map(|length| length as u16),
            field_of_view: [columns as f32 * width, rows as f32 * height, depth as f32 * thickness],
            position: source.pose().moved(framing.plane_offset(first_plane + depth / 2)),
            slice: (usize::from(source.slice) * (planes / depth) + first_plane) as u16,
            // Clients append the images of a series to one array, so each size needs its own.
            image_series_index: source.encoding_space_ref.wrapping_add(1),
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
        }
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
