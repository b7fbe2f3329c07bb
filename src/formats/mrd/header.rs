//! What the XML header says of the grid. A field that the image does not need never refuses a scan, and no message
//! quotes a field that could name a patient.

use crate::{
    formats::{
        FormatError,
        error::invalid,
        numbers::Number,
        readouts::{Encoding, NamedCounter, Span},
        xml::{Element, plain_name},
    },
    scan::{Framing, Space},
};

const MAX_ENCODINGS: usize = 64;

pub(in crate::formats) struct Header {
    /// Each encoding, or why it cannot be used. At least one can.
    pub encodings: Vec<Result<Encoding, String>>,
    pub root: Element,
}

impl Header {
    pub fn parse(xml: &[u8]) -> Result<Self, FormatError> {
        let root = Element::parse(xml)?;
        let elements = root.all("encoding").into_iter().take(MAX_ENCODINGS);
        let encodings: Vec<_> =
            elements.map(|element| encoding(element, &root).map_err(|error| error.to_string())).collect();
        match encodings.first() {
            None => Err(invalid(
                "the header has no `encoding` element; if MaRGE exported this file, give its .mat file instead",
            )),
            Some(Err(cause)) if encodings.iter().all(Result::is_err) => Err(invalid(cause)),
            Some(_) => Ok(Self { encodings, root }),
        }
    }
}

/// The image that the first encoding asks for.
pub(in crate::formats) fn wanted_space(root: &Element) -> Result<Space, FormatError> {
    let element =
        root.all("encoding").into_iter().next().ok_or_else(|| invalid("the header has no `encoding` element"))?;
    Ok(spaces(element)?[1])
}

fn encoding(element: &Element, root: &Element) -> Result<Encoding, FormatError> {
    let other_trajectory = match plain_name(element.text_at("trajectory")).as_str() {
        "" | "cartesian" => None,
        "epi" => return Err(invalid("the trajectory is \"epi\"; only Cartesian data is supported")),
        name => ["radial", "goldenangle", "spiral"].into_iter().find(|&known| known == name).or(Some("other")),
    };
    let limit = |name: &str, length| span(element, &format!("encodingLimits/{name}"), length);
    let mut spaces = spaces(element)?;
    if let Some(axes) = marge_axes(root).filter(|_| element.all("encodingLimits/kspace_encoding_step_1").is_empty()) {
        // Sizes are in the order z, y, x, so axis `a` of the magnet is at `2 - a`.
        let order = [2, 1, 0].map(|axis| 2 - axes[axis]);
        spaces = spaces.map(|space| Space {
            matrix: order.map(|i| space.matrix[i]),
            field_of_view: order.map(|i| space.field_of_view[i]),
        });
    }
    let [encoded, wanted] = spaces;
    let [partitions, rows, _] = encoded.matrix;
    // The other limits only say how much to expect, so the image does not need them.
    let hint = |name| limit(name, 1).unwrap_or(Span::whole(1));
    let weighting = NamedCounter::called(&plain_name(root.text_at("sequenceParameters/diffusionDimension")));
    Ok(Encoding {
        encoded,
        wanted,
        framing: Framing::new(encoded, wanted)?,
        partitions: if partitions > 1 {
            limit("kspace_encoding_step_2", partitions)?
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
    })
}

/// The magnet's axis of the readout, the lines and the partitions. MaRGE's converters that state no limits give the
/// matrix and the field of view along the magnet's axes, and name those in a user parameter.
fn marge_axes(root: &Element) -> Option<[usize; 3]> {
    let parameters = root.all("userParameters/userParameterString");
    let text = parameters.iter().find(|parameter| parameter.text_at("name") == "axesOrientation")?.text_at("value");
    let axes: [usize; 3] =
        text.split(',').map(|axis| axis.trim().parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()?;
    (0..3).all(|axis| axes.contains(&axis)).then_some(axes)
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
