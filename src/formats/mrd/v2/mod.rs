//! MRD v2, translated to and from the messages of version 1.
//!
//! Its releases differ, and each reader demands its own. So a stream is read by the schema that it carries, and is
//! answered with that same schema.

mod schema;
mod value;

use std::{
    io::{self, BufRead, Read},
    sync::Arc,
};

use quick_xml::escape::escape;

use self::{
    schema::{Schema, Type},
    value::{Decoder, Value, encode, put_unsigned},
};
use super::{
    Acquisition, Field, Image, Message,
    image::UINT16,
    message::{explain, value as fixed},
};
use crate::formats::{FormatError, error::invalid, numbers::Number};

const SIGNATURE: [u8; 9] = *b"yardl\x01\0\0\0";

pub(super) struct Reader {
    item: Arc<Type>,
    /// Everything up to the first item, with which the reply starts too.
    start: Vec<u8>,
    /// The header as XML, until it is handed out.
    header: Option<Vec<u8>>,
    items_left_in_block: u64,
}

impl Reader {
    /// Reads the schema and the header.
    pub fn open(input: &mut impl Read) -> Result<Self, FormatError> {
        let mut input = Recorder { input, bytes: Vec::new() };
        if fixed::<[u8; 9]>(&mut input)? != SIGNATURE {
            return Err(invalid("not an MRD stream, or one in an unknown version of the Yardl format"));
        }
        let mut decoder = Decoder::new(&mut input);
        let schema = Schema::parse(&decoder.bytes()?)
            .ok_or_else(|| invalid("the schema of this stream is not one of MRD v2"))?;
        let mut xml = String::new();
        write_xml("header", &decoder.value(&schema.header)?, &mut xml);
        let header = (!xml.is_empty()).then(|| xml.into_bytes());
        Ok(Self { item: schema.item, start: input.bytes, header, items_left_in_block: 0 })
    }

    pub fn writer(&self) -> Writer {
        Writer { item: self.item.clone(), start: self.start.clone() }
    }

    /// The header, then each readout, then [`Message::Close`]. `None` if the input ends between two blocks.
    pub fn next(&mut self, input: &mut impl BufRead) -> Result<Option<Message>, FormatError> {
        if let Some(xml) = self.header.take() {
            return Ok(Some(Message::Header(xml)));
        }
        loop {
            if self.items_left_in_block == 0 {
                if input.fill_buf().map_err(explain)?.is_empty() {
                    return Ok(None);
                }
                self.items_left_in_block = Decoder::new(input).unsigned()?;
            }
            let Some(left) = self.items_left_in_block.checked_sub(1) else { return Ok(Some(Message::Close)) };
            self.items_left_in_block = left;
            if let Value::Case("acquisition", record) = Decoder::new(input).value(&self.item)? {
                let mut readout = Box::<Acquisition>::default();
                fill(&mut readout, *record)?;
                return Ok(Some(Message::Acquisition(readout)));
            }
        }
    }
}

/// Takes each field by its name, whether or not the release keeps it in a record of its own.
fn fill(readout: &mut Acquisition, record: Value<'_>) -> Result<(), FormatError> {
    let Value::Record(fields) = record else { return Ok(()) };
    for (name, value) in fields {
        let mut set = |name, values: &mut dyn Iterator<Item = Number>| {
            Field::called(name).map_or(Ok(()), |field| field.set(&mut readout.header, values))
        };
        let whole = |length: usize| [Number::Whole(length as i128)].into_iter();
        match (name, value) {
            ("head" | "idx", record) => fill(readout, record)?,
            ("data", Value::Floats { shape, values }) if shape.len() == 2 => {
                set("activechannels", &mut whole(shape[0]))?;
                set("numberofsamples", &mut whole(shape[1]))?;
                if values.len() != 2 * shape[0] * shape[1] {
                    return Err(invalid("the samples of a readout are not complex"));
                }
                readout.samples = bytemuck::cast_slice(&values).to_vec();
            }
            ("trajectory", Value::Floats { shape, values }) if shape.len() == 2 && !values.is_empty() => {
                // Version 2 gives one coordinate of all samples after another. Only the first three are of k-space.
                let (dimensions, samples) = (shape[0].min(3), shape[1]);
                set("trajectorydimensions", &mut whole(dimensions))?;
                readout.trajectory = vec![0.0; dimensions * samples];
                for (axis, coordinates) in values.chunks_exact(samples).take(dimensions).enumerate() {
                    let places = readout.trajectory[axis..].iter_mut().step_by(dimensions);
                    places.zip(coordinates).for_each(|(place, &coordinate)| *place = coordinate);
                }
            }
            ("sampletimens", value) => {
                set("sampletimeus", &mut value.numbers().map(|time| Number::Real(time.real() / 1e3)))?
            }
            // Beside `head`, release 2.2.1 has a `phase` that is not the counter.
            ("phase", Value::Floats { .. }) => {}
            (name, value) => set(name, &mut value.numbers())?,
        }
    }
    Ok(())
}

/// The header as version 1 would have it. The names of the two versions differ only in case and punctuation.
fn write_xml(name: &str, value: &Value<'_>, xml: &mut String) {
    let mut leaf = |text: &dyn std::fmt::Display| *xml += &format!("<{name}>{text}</{name}>");
    match value {
        Value::Absent | Value::Map(_) => {}
        Value::Number(Number::Whole(number)) => leaf(number),
        Value::Number(Number::Real(number)) => leaf(&(*number as f32)),
        Value::Symbol(_, symbol) => leaf(symbol),
        Value::Text(text) => leaf(&escape(text)),
        Value::Floats { values, .. } => values.iter().take(MAX_LISTED).for_each(|value| leaf(value)),
        Value::List(items) => items.iter().take(MAX_LISTED).for_each(|item| write_xml(name, item, xml)),
        Value::Case(_, value) => write_xml(name, value, xml),
        Value::Record(fields) => {
            *xml += &format!("<{name}>");
            fields.iter().for_each(|(name, value)| write_xml(&name[..name.len().min(MAX_NAME_BYTES)], value, xml));
            *xml += &format!("</{name}>");
        }
    }
}

/// These keep the XML in proportion to the header. Nothing that is used comes near them.
const MAX_LISTED: usize = 1024;
const MAX_NAME_BYTES: usize = 40;

pub(super) struct Writer {
    item: Arc<Type>,
    /// The schema and the header, as they came.
    pub start: Vec<u8>,
}

impl Writer {
    /// Writes an image, or the end of the stream. Version 2 has no texts, so warnings go to the log.
    pub fn write(&self, message: &Message, bytes: &mut Vec<u8>) -> io::Result<()> {
        match message {
            Message::Image(image) => {
                bytes.try_reserve(size_of_val(&image.pixels[..]) + image.attribute_xml.len())?;
                put_unsigned(1, bytes);
                encode(&self.item, &item(image).map_err(io::Error::other)?, bytes)
                    .ok_or_else(|| io::Error::other("the schema of this stream has no place for the images"))?;
            }
            Message::Close => put_unsigned(0, bytes),
            Message::Text(text) => {
                text.strip_prefix("WARNING").into_iter().for_each(|text| log::warn!("{}", text.trim()))
            }
            _ => {}
        }
        Ok(())
    }
}

fn item(image: &Image) -> Result<Value<'_>, FormatError> {
    let header = image.header;
    let whole = |number: u32| Value::Number(Number::Whole(number.into()));
    let triple = |values: [f32; 3]| Value::Floats { shape: vec![3], values: values.to_vec().into() };
    let [columns, rows, planes] = header.matrix_size.map(usize::from);
    let attribute = |(name, values): (String, Vec<String>)| {
        (Value::Text(name), Value::List(values.into_iter().map(Value::Text).collect()))
    };
    let record = Value::Record(vec![
        ("measurementuid", whole(header.measurement_uid)),
        ("fieldofview", triple(header.field_of_view)),
        ("position", triple(header.position)),
        ("coldir", triple(header.read_dir)),
        ("linedir", triple(header.phase_dir)),
        ("slicedir", triple(header.slice_dir)),
        ("patienttableposition", triple(header.patient_table_position)),
        ("slice", whole(header.slice.into())),
        ("contrast", whole(header.contrast.into())),
        ("phase", whole(header.phase.into())),
        ("repetition", whole(header.repetition.into())),
        ("set", whole(header.set.into())),
        ("imagetype", whole(header.image_type.into())),
        ("imageindex", whole(header.image_index.into())),
        ("imageseriesindex", whole(header.image_series_index.into())),
        ("data", Value::Floats { shape: vec![1, planes, rows, columns], values: image.pixels[..].into() }),
        ("meta", Value::Map(image.attributes()?.into_iter().map(attribute).collect())),
    ]);
    Ok(Value::Case(if header.data_type == UINT16 { "imageuint16" } else { "imagefloat" }, Box::new(record)))
}

/// Keeps a copy of what is read.
struct Recorder<'a, R> {
    input: &'a mut R,
    bytes: Vec<u8>,
}

impl<R: Read> Read for Recorder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&count| self.bytes.extend_from_slice(&buffer[..count]))
    }
}
