//! What the XML header says of the grid. A field that the image does not need never refuses a scan, and no message
//! quotes a field that could name a patient.

use crate::{
    Matrix,
    formats::{
        FormatError,
        error::invalid,
        marge::MargeHeader,
        numbers::Number,
        readouts::{EncodingSpace, NamedCounter, Span},
        xml::{Element, plain_name},
    },
    scan::{Framing, Space},
};

const MAX_ENCODINGS: usize = 64;

pub(in crate::formats) struct Header {
    /// Each encoding, or why it cannot be used. At least one can.
    pub encodings: Vec<Result<EncodingSpace, String>>,
    /// What MaRGE adds, and the first encoding with its matrix along the readout's axes and along the magnet's.
    pub marge: Option<(MargeHeader, [EncodingSpace; 2])>,
    pub root: Element,
}

impl Header {
    pub fn parse(xml: &[u8]) -> Result<Self, FormatError> {
        let root = Element::parse(xml)?;
        let elements = root.all("encoding").into_iter().take(MAX_ENCODINGS);
        let as_stated = |element| encoding(element, &root, spaces(element)?);
        let encodings: Vec<_> = elements.map(|element| as_stated(element).map_err(|error| error.to_string())).collect();
        match encodings.first() {
            None => Err(invalid(
                "the header has no `encoding` element; if MaRGE exported this file, give its .mat file instead",
            )),
            Some(Err(cause)) if encodings.iter().all(Result::is_err) => Err(invalid(cause)),
            Some(_) => {
                let marge = MargeHeader::of(&root).map(|marge| marge_readings(&marge, &root).map(|both| (marge, both)));
                Ok(Self { encodings, marge: marge.transpose()?, root })
            }
        }
    }
}

/// The image that the first encoding asks for.
pub(in crate::formats) fn wanted_space(root: &Element) -> Result<Space, FormatError> {
    let element =
        root.all("encoding").into_iter().next().ok_or_else(|| invalid("the header has no `encoding` element"))?;
    Ok(spaces(element)?[1])
}

/// See [`Header::marge`].
fn marge_readings(marge: &MargeHeader, root: &Element) -> Result<[EncodingSpace; 2], FormatError> {
    let element = root.all("encoding")[0];
    let (stated, geometry) = (spaces(element)?, marge.geometry);
    // The converter with those limits also lists the field of view from the magnet's z to its x, whatever the axes.
    let readout = stated.map(|space| match has_limits_in_array_order(element, stated[0].matrix) {
        true => Space { field_of_view: geometry.along_image(space.field_of_view), ..space },
        false => space,
    });
    let magnet = stated.map(|Space { matrix: [z, y, x], field_of_view: [depth, height, width] }| Space {
        matrix: geometry.along_image([x, y, z]),
        field_of_view: geometry.along_image([width, height, depth]),
    });
    Ok([encoding(element, root, readout)?, encoding(element, root, magnet)?])
}

/// One of MaRGE's converters gives steps 0, 1 and 2 the sizes of the partitions, the rows and the columns.
fn has_limits_in_array_order(element: &Element, [partitions, _, columns]: [usize; 3]) -> bool {
    let size =
        |step| whole(element, &format!("encodingLimits/kspace_encoding_step_{step}/maximum"), 0).map(|last| last + 1);
    partitions != columns && [size(0).ok(), size(2).ok()] == [Some(partitions), Some(columns)]
}

fn encoding(
    element: &Element,
    root: &Element,
    [mut encoded, wanted]: [Space; 2],
) -> Result<EncodingSpace, FormatError> {
    let other_trajectory = match plain_name(element.text_at("trajectory")).as_str() {
        "" | "cartesian" => None,
        "epi" => {
            return Err(invalid(
                "the trajectory is \"epi\"; Cartesian, radial, spiral and other scans are read, but not EPI",
            ));
        }
        name => ["radial", "goldenangle", "spiral"].into_iter().find(|&known| known == name).or(Some("other")),
    };
    // Off the grid, some converters give the numbers of samples and readouts here, which may be too many for a grid.
    if other_trajectory.is_some() && encoded.matrix.iter().any(|&side| side > Matrix::MAX_SIDE) {
        encoded = wanted;
    }
    let calibration = plain_name(element.text_at("parallelImaging/calibrationMode"));
    let limit = |name: &str, length| span(element, &format!("encodingLimits/{name}"), length);
    let [partitions, rows, _] = encoded.matrix;
    // A 2D scan encodes nothing through its slice, and what converters state for that is often not its thickness.
    if partitions == 1 && wanted.field_of_view[0] > 0.0 {
        encoded.field_of_view[0] = wanted.field_of_view[0] / wanted.matrix[0] as f32;
    }
    // The other limits only say how much to expect, so the image does not need them.
    let hint = |name| limit(name, 1).unwrap_or(Span::whole(1));
    let weighting = NamedCounter::called(&plain_name(root.text_at("sequenceParameters/diffusionDimension")));
    Ok(EncodingSpace {
        encoded,
        wanted,
        framing: Framing::new(encoded, wanted)?,
        partitions: if partitions > 1 {
            let step = if has_limits_in_array_order(element, encoded.matrix) { 0 } else { 2 };
            limit(&format!("kspace_encoding_step_{step}"), partitions)?
        } else {
            hint("kspace_encoding_step_2").on_one()
        },
        lines: limit("kspace_encoding_step_1", rows)?,
        averages: if weighting == Some(NamedCounter::Average) { Span::whole(1) } else { hint("average") },
        volumes: ["slice", "contrast", "phase", "repetition", "set"]
            .map(|name| hint(name).len())
            .into_iter()
            .fold(1, usize::saturating_mul),
        weighting,
        other_trajectory,
        has_segments: hint("segment").len() > 1,
        has_separate_calibration: ["separate", "external"].contains(&calibration.as_str()),
    })
}

/// The encoded space and the wanted one.
fn spaces(element: &Element) -> Result<[Space; 2], FormatError> {
    if element.all("encodedSpace/matrixSize").is_empty() {
        return Err(invalid("the header's `encoding` has no `encodedSpace` with a `matrixSize`"));
    }
    let encoded = space(element, "encodedSpace")?;
    // A wanted image of one pixel is what writers leave when they fill none in.
    let is_stated = |wanted: &Space| [1, 2].iter().all(|&axis| wanted.matrix[axis] > 1);
    Ok([encoded, space(element, "reconSpace").ok().filter(is_stated).unwrap_or(encoded)])
}

fn space(element: &Element, name: &str) -> Result<Space, FormatError> {
    let length = |axis| whole(element, &format!("{name}/matrixSize/{axis}"), 1);
    let extent = |axis| {
        element
            .text_at(&format!("{name}/fieldOfView_mm/{axis}"))
            .parse()
            .ok()
            .filter(|size: &f32| size.is_normal() && *size > 0.0)
    };
    // Some writers give a 2D scan no partition at all.
    let matrix = [length("z")?.max(1), length("y")?, length("x")?];
    Ok(Space { matrix, field_of_view: ["z", "y", "x"].map(|axis| extent(axis).unwrap_or(0.0)) })
}

/// Limits that span nothing are what writers leave when they fill none in.
fn span(element: &Element, path: &str, length: usize) -> Result<Span, FormatError> {
    let read = |name, absent| whole(element, &format!("{path}/{name}"), absent);
    let (first, last) = (read("minimum", 0)?, read("maximum", 0)?);
    if last < first || (last == first && length > 1) {
        return Ok(Span::whole(length));
    }
    // Counters that fill the axis need no centre. Halving an odd length leaves a half, which is dropped.
    let centre = element
        .text_at(&format!("{path}/center"))
        .parse()
        .ok()
        .filter(|&centre: &f64| centre >= 0.0 && centre.fract() == 0.5);
    let centre = match centre {
        _ if last - first + 1 == length || length == 1 => first + length / 2,
        Some(centre) => centre as usize,
        None => read("center", length / 2)?,
    };
    Ok(Span { first, last, centre, is_stated: true })
}

fn whole(element: &Element, path: &str, absent: usize) -> Result<usize, FormatError> {
    match element.text_at(path) {
        "" => Ok(absent),
        text => (text.parse().ok().and_then(|value| u32::try_from(Number::Real(value).whole()?).ok()))
            .map(|value| value as usize)
            .ok_or_else(|| invalid(format!("`{path}` in the header holds \"{text:.32}\", not a whole number from 0"))),
    }
}
