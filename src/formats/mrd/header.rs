//! The XML header. Only its encodings are read, so that patient details can reach no message or log.

use std::str::FromStr;

use quick_xml::DeError;
use serde::Deserialize;

use crate::{
    formats::{FormatError, error::invalid},
    scan::{Encoding, Framing, Space, Span},
};

#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    encoding: Vec<EncodingElement>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EncodingElement {
    encoded_space: SpaceElement,
    recon_space: Option<SpaceElement>,
    #[serde(default)]
    encoding_limits: Limits,
    #[serde(default)]
    trajectory: String,
}

#[derive(Deserialize)]
struct SpaceElement {
    #[serde(rename = "matrixSize")]
    matrix: Triple,
    #[serde(rename = "fieldOfView_mm", default)]
    field_of_view: Triple,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Triple {
    x: String,
    y: String,
    z: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    kspace_encoding_step_1: Limit,
    kspace_encoding_step_2: Limit,
    average: Limit,
    slice: Limit,
    contrast: Limit,
    phase: Limit,
    repetition: Limit,
    set: Limit,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limit {
    minimum: String,
    maximum: String,
    center: String,
}

/// Every encoding of the header, of which there is at least one.
pub(in crate::formats) fn encodings(xml: &[u8]) -> Result<Vec<Encoding>, FormatError> {
    let encoding = |element: &EncodingElement| {
        let (encoded, wanted) = element.spaces()?;
        let limits = &element.encoding_limits;
        let mut volumes = 1_usize;
        for limit in [&limits.slice, &limits.contrast, &limits.phase, &limits.repetition, &limits.set] {
            volumes = volumes.saturating_mul(limit.span(1)?.len());
        }
        Ok(Encoding {
            volumes,
            matrix: encoded.matrix,
            framing: Framing::new(encoded, wanted)?,
            partitions: limits.kspace_encoding_step_2.span(encoded.matrix[0])?,
            lines: limits.kspace_encoding_step_1.span(encoded.matrix[1])?,
            averages: limits.average.span(1)?,
        })
    };
    parse(xml)?.iter().map(encoding).collect()
}

/// The image that the first encoding asks for.
pub(in crate::formats) fn wanted_space(xml: &[u8]) -> Result<Space, FormatError> {
    Ok(parse(xml)?[0].spaces()?.1)
}

fn parse(xml: &[u8]) -> Result<Vec<EncodingElement>, FormatError> {
    let header: Header = quick_xml::de::from_str(&String::from_utf8_lossy(xml)).map_err(|error| match error {
        DeError::Custom(cause) if cause.starts_with("missing field") => {
            invalid(format!("the XML header has a {cause}"))
        }
        // The parser's other messages quote the document.
        _ => invalid("the header is not well-formed ISMRMRD XML"),
    })?;
    if header.encoding.is_empty() {
        return Err(invalid("the XML header has no `encoding` element; from MaRGE, save kSpace3D as .npy instead"));
    }
    Ok(header.encoding)
}

impl EncodingElement {
    fn spaces(&self) -> Result<(Space, Space), FormatError> {
        let trajectory = self.trajectory.trim().to_ascii_lowercase();
        if !["cartesian", ""].contains(&trajectory.as_str()) {
            return Err(invalid(format!(
                "the trajectory is \"{trajectory:.32}\", and only Cartesian data is supported"
            )));
        }
        Ok((self.encoded_space.space()?, self.recon_space.as_ref().unwrap_or(&self.encoded_space).space()?))
    }
}

impl SpaceElement {
    fn space(&self) -> Result<Space, FormatError> {
        let [z, y, x] = self.matrix.numbers("matrixSize", 1_u32)?.map(|length| length as usize);
        // Some writers give a 2D scan no partition at all.
        Ok(Space { matrix: [z.max(1), y, x], field_of_view: self.field_of_view.numbers("fieldOfView_mm", 0.0)? })
    }
}

impl Triple {
    fn numbers<T: FromStr + Copy>(&self, name: &str, absent: T) -> Result<[T; 3], FormatError> {
        Ok([number(&self.z, name, absent)?, number(&self.y, name, absent)?, number(&self.x, name, absent)?])
    }
}

impl Limit {
    /// Limits that span nothing are what writers leave when they fill none in.
    fn span(&self, length: usize) -> Result<Span, FormatError> {
        let read = |text, absent: usize| number(text, "encodingLimits", absent as u32).map(|value| value as usize);
        let (first, last) = (read(&self.minimum, 0)?, read(&self.maximum, 0)?);
        let centre = read(&self.center, length / 2)?;
        let is_stated = last > first || (last == first && length == 1);
        Ok(if is_stated { Span { first, last, centre, is_stated } } else { Span::whole(length) })
    }
}

fn number<T: FromStr>(text: &str, name: &str, absent: T) -> Result<T, FormatError> {
    match text.trim() {
        "" => Ok(absent),
        text => text
            .parse()
            .map_err(|_| invalid(format!("`{name}` in the XML header holds \"{text:.32}\", not a valid number"))),
    }
}
