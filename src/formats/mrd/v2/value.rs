//! Values of any type of the schema, to and from the bytes of the Yardl format.

use std::{borrow::Cow, io::Read};

use dicom_core::chrono::DateTime;

use super::schema::{Extent, Type};
use crate::{
    formats::{
        FormatError,
        error::invalid,
        mrd::message::{MAX_MESSAGE_BYTES, value, values},
        numbers::Number,
    },
    scan::limits,
};

const SECONDS_IN_A_DAY: i64 = 86_400;

/// Names are borrowed from the schema.
#[derive(Clone, Debug, Default)]
pub(super) enum Value<'a> {
    #[default]
    Absent,
    Number(Number),
    /// A value of an enumeration, and its name.
    Symbol(Number, &'a str),
    /// Dates and times are read as their usual texts.
    Text(String),
    /// An array of floats in row-major order, with two for each complex number.
    Floats {
        shape: Vec<usize>,
        values: Cow<'a, [f32]>,
    },
    List(Vec<Value<'a>>),
    Record(Vec<(&'a str, Value<'a>)>),
    /// A case of a union, by its tag.
    Case(&'a str, Box<Value<'a>>),
    Map(Vec<(Value<'a>, Value<'a>)>),
}

impl Value<'_> {
    /// The number that it is, or those that it holds.
    pub fn numbers(&self) -> impl Iterator<Item = Number> {
        let (items, floats): (&[Self], &[f32]) = match self {
            Self::List(items) => (items, &[]),
            Self::Floats { values, .. } => (&[], values),
            single => (std::slice::from_ref(single), &[]),
        };
        let number =
            |item: &Self| if let Self::Number(number) | Self::Symbol(number, _) = item { Some(*number) } else { None };
        items.iter().filter_map(number).chain(floats.iter().map(|&float| Number::Real(float.into())))
    }
}

/// Reads one header or item, which may take no more memory than a message of MRD v1.
pub(super) struct Decoder<'r, R> {
    reader: &'r mut R,
    bytes: usize,
}

impl<'r, R: Read> Decoder<'r, R> {
    pub fn new(reader: &'r mut R) -> Self {
        Self { reader, bytes: 0 }
    }

    pub fn unsigned(&mut self) -> Result<u64, FormatError> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte: u8 = value(self.reader)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged())
    }

    fn signed(&mut self) -> Result<i64, FormatError> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Counts `count` things of `size` bytes against the limit.
    fn spend(&mut self, count: u64, size: usize) -> Result<usize, FormatError> {
        let count = usize::try_from(count).unwrap_or(usize::MAX);
        self.bytes = limits::check(
            "bytes in one message",
            self.bytes.saturating_add(count.saturating_mul(size)),
            MAX_MESSAGE_BYTES,
        )?;
        Ok(count)
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>, FormatError> {
        let count = self.unsigned()?;
        self.spend(count, 1)?;
        values(self.reader, count)
    }

    fn floats(&mut self, bytes: usize, count: u64) -> Result<Vec<f32>, FormatError> {
        self.spend(count, bytes)?;
        if bytes == 4 {
            values(self.reader, count)
        } else {
            Ok(values::<f64>(self.reader, count)?.iter().map(|&value| value as f32).collect())
        }
    }

    fn repeat<T>(
        &mut self,
        count: u64,
        mut read: impl FnMut(&mut Self) -> Result<T, FormatError>,
    ) -> Result<Vec<T>, FormatError> {
        (0..self.spend(count, size_of::<T>())?).map(|_| read(self)).collect()
    }

    pub fn value<'a>(&mut self, kind: &'a Type) -> Result<Value<'a>, FormatError> {
        let whole = |number: i128| Value::Number(Number::Whole(number));
        let moment = |seconds, format| {
            DateTime::from_timestamp(seconds, 0)
                .map_or(Value::Absent, |moment| Value::Text(moment.format(format).to_string()))
        };
        Ok(match kind {
            Type::Byte => whole(value::<u8>(self.reader)?.into()),
            Type::Unsigned => whole(self.unsigned()?.into()),
            Type::Signed => whole(self.signed()?.into()),
            Type::Date => moment(self.signed()?.saturating_mul(SECONDS_IN_A_DAY), "%Y-%m-%d"),
            Type::Time => moment(self.signed()? / 1_000_000_000, "%H:%M:%S"),
            &Type::Float { bytes, parts } => Value::Number(Number::Real(self.floats(bytes, parts as u64)?[0].into())),
            Type::Text => Value::Text(crate::formats::xml::decode(&self.bytes()?).into_owned()),
            Type::Enumeration { base, symbols } => {
                let number = self.value(base)?.numbers().next().ok_or_else(damaged)?;
                let symbol = symbols.iter().find(|symbol| Number::Whole(symbol.0) == number);
                symbol.map_or(Value::Number(number), |symbol| Value::Symbol(number, &symbol.1))
            }
            Type::Record(fields) => {
                let mut record = Vec::with_capacity(self.spend(fields.len() as u64, size_of::<(&str, Value<'_>)>())?);
                for (name, kind) in fields {
                    record.push((name.as_str(), self.value(kind)?));
                }
                Value::Record(record)
            }
            Type::Union(cases) => match cases.get(self.unsigned()? as usize).ok_or_else(damaged)? {
                (_, None) => Value::Absent,
                (tag, Some(kind)) if tag.is_empty() => self.value(kind)?,
                (tag, Some(kind)) => {
                    self.spend(1, size_of::<Value<'_>>())?;
                    Value::Case(tag, Box::new(self.value(kind)?))
                }
            },
            Type::Array { item, extent } => self.array(item, extent)?,
            Type::Map { key, value } => {
                let count = self.unsigned()?;
                Value::Map(self.repeat(count, |decoder| Ok((decoder.value(key)?, decoder.value(value)?)))?)
            }
        })
    }

    fn array<'a>(&mut self, item: &'a Type, extent: &Extent) -> Result<Value<'a>, FormatError> {
        let length = |decoder: &mut Self| Ok(usize::try_from(decoder.unsigned()?).unwrap_or(usize::MAX));
        let shape = match extent {
            Extent::Fixed(shape) => self.spend(shape.len() as u64, size_of::<usize>()).map(|_| shape.clone())?,
            Extent::Rank(rank) => self.repeat(*rank as u64, length)?,
            Extent::Free => self.unsigned().and_then(|rank| self.repeat(rank, length))?,
        };
        let count = shape.iter().fold(1, |count: u64, &length| count.saturating_mul(length as u64));
        Ok(match *item {
            Type::Float { bytes, parts } => {
                Value::Floats { shape, values: self.floats(bytes, count.saturating_mul(parts as u64))?.into() }
            }
            _ => Value::List(self.repeat(count, |decoder| decoder.value(item))?),
        })
    }
}

fn damaged() -> FormatError {
    invalid("the MRD v2 stream is damaged: it does not follow its own schema")
}

pub(super) fn put_unsigned(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Writes a value as this type. What the value lacks is written as absent, empty or zero, and what the type lacks is
/// left out, so one value serves every release. `None` if the value cannot be of the type.
pub(super) fn encode(kind: &Type, value: &Value<'_>, bytes: &mut Vec<u8>) -> Option<()> {
    let number = || value.numbers().next().unwrap_or(Number::Whole(0));
    match (kind, value) {
        (Type::Byte, _) => bytes.push(number().whole()? as u8),
        (Type::Unsigned, _) => put_unsigned(number().whole()? as u64, bytes),
        (Type::Signed | Type::Date | Type::Time, _) => {
            let number = number().whole()? as i64;
            put_unsigned((number << 1 ^ number >> 63) as u64, bytes);
        }
        (&Type::Float { bytes: width, parts }, _) => {
            for part in [number().real(), 0.0].into_iter().take(parts) {
                if width == 4 { bytes.extend((part as f32).to_le_bytes()) } else { bytes.extend(part.to_le_bytes()) }
            }
        }
        (Type::Text, _) => {
            let text = if let Value::Text(text) = value { text.as_str() } else { "" };
            put_unsigned(text.len() as u64, bytes);
            bytes.extend(text.as_bytes());
        }
        (Type::Enumeration { base, .. }, _) => encode(base, value, bytes)?,
        (Type::Record(fields), _) => {
            let given = if let Value::Record(given) = value { &given[..] } else { &[] };
            for (name, kind) in fields {
                // Early releases have the fields of `head` in the record itself.
                let absent = if name == "head" { value } else { &Value::Absent };
                encode(kind, given.iter().find(|field| field.0 == name).map_or(absent, |field| &field.1), bytes)?;
            }
        }
        (Type::Union(cases), _) => {
            let (index, value) = match value {
                Value::Case(tag, value) => (cases.iter().position(|case| case.0 == *tag)?, &**value),
                Value::Absent => (0, value),
                _ => (cases.iter().position(|case| case.1.is_some())?, value),
            };
            put_unsigned(index as u64, bytes);
            cases.get(index)?.1.as_ref().map_or(Some(()), |kind| encode(kind, value, bytes))?;
        }
        (Type::Array { item, extent }, _) => encode_array(item, extent, value, bytes)?,
        (Type::Map { key, value: kind }, _) => {
            let entries = if let Value::Map(entries) = value { &entries[..] } else { &[] };
            put_unsigned(entries.len() as u64, bytes);
            entries
                .iter()
                .try_for_each(|entry| encode(key, &entry.0, bytes).and_then(|()| encode(kind, &entry.1, bytes)))?;
        }
    }
    Some(())
}

fn encode_array(item: &Type, extent: &Extent, value: &Value<'_>, bytes: &mut Vec<u8>) -> Option<()> {
    let shape = match (value, extent) {
        (Value::Floats { shape, .. }, _) => shape.clone(),
        (Value::List(items), _) => vec![items.len()],
        (_, Extent::Fixed(shape)) => shape.clone(),
        (_, &Extent::Rank(rank @ 1..=16)) => vec![0; rank],
        _ => vec![0],
    };
    match extent {
        Extent::Fixed(fixed) => (*fixed == shape).then_some(())?,
        Extent::Rank(rank) => (*rank == shape.len()).then_some(())?,
        Extent::Free => put_unsigned(shape.len() as u64, bytes),
    }
    if !matches!(extent, Extent::Fixed(_)) {
        shape.iter().for_each(|&length| put_unsigned(length as u64, bytes));
    }
    match (value, item) {
        (Value::Floats { values, .. }, Type::Float { bytes: 4, parts: 1 }) => {
            bytes.extend_from_slice(bytemuck::cast_slice(values))
        }
        (Value::Floats { .. }, Type::Float { .. } | Type::Unsigned | Type::Signed) => {
            value.numbers().try_for_each(|number| encode(item, &Value::Number(number), bytes))?;
        }
        (Value::Floats { .. }, _) => return None,
        (Value::List(items), _) => items.iter().try_for_each(|value| encode(item, value, bytes))?,
        _ => {
            // A schema could otherwise ask for any number of zeros.
            let count = shape.iter().fold(1, |count: usize, &length| count.saturating_mul(length));
            (0..count)
                .try_for_each(|_| encode(item, &Value::Absent, bytes).filter(|()| bytes.len() < MAX_MESSAGE_BYTES))?;
        }
    }
    Some(())
}
