//! Messages to and from bytes.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};

use super::{
    Acquisition, AcquisitionHeader, Image, ImageHeader,
    image::{FLOAT32, UINT16},
};
use crate::{
    formats::{FormatError, error::invalid},
    scan::limits,
};

/// The most bytes that any counted part of a message may have: 32 MiB.
pub(super) const MAX_MESSAGE_BYTES: usize = 1 << 25;

const CONFIG_FILE: u16 = 1;
const CONFIG_TEXT: u16 = 2;
const HEADER: u16 = 3;
const CLOSE: u16 = 4;
const TEXT: u16 = 5;
const QUERY: u16 = 6;
const ACQUISITION: u16 = 1008;
const IMAGE: u16 = 1022;
const WAVEFORM: u16 = 1026;
const ARRAY: u16 = 1030;
/// A v2 stream starts with "yardl".
const VERSION_2: u16 = u16::from_le_bytes(*b"ya");

/// One message of the stream, in either direction.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// The scan's XML header.
    Header(Vec<u8>),
    /// A readout.
    Acquisition(Box<Acquisition>),
    /// A reconstructed image.
    Image(Box<Image>),
    /// A line for the other side's log. The server starts each with `ERROR` or `WARNING`.
    Text(String),
    /// The end of the scan.
    Close,
}

impl Message {
    /// The next message, or `None` if the input ends between two.
    ///
    /// Configurations, queries, waveforms, arrays and images of types that the server does not send are passed over.
    pub fn read(reader: &mut impl BufRead) -> Result<Option<Self>, FormatError> {
        while !reader.fill_buf().map_err(explain)?.is_empty() {
            if let Some(message) = Self::read_one(reader)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Writes the message. The counts in its header must be those of its content.
    pub fn write(&self, writer: &mut impl Write) -> io::Result<()> {
        let mut put = |id: u16, parts: &[&[u8]]| {
            writer.write_all(&id.to_le_bytes())?;
            parts.iter().try_for_each(|part| writer.write_all(part))
        };
        match self {
            Self::Header(xml) => put(HEADER, &[bytes_of(&(xml.len() as u32)), xml]),
            Self::Text(text) => put(TEXT, &[bytes_of(&(text.len() as u32)), text.as_bytes()]),
            Self::Close => put(CLOSE, &[]),
            Self::Acquisition(readout) => put(
                ACQUISITION,
                &[bytes_of(&readout.header), cast_slice(&readout.trajectory), cast_slice(&readout.samples)],
            ),
            Self::Image(image) => {
                let xml = image.attribute_xml.as_bytes();
                let integers = (image.header.data_type == UINT16)
                    .then(|| Vec::from_iter(image.pixels.iter().map(|&pixel| pixel as u16)));
                let pixels = integers.as_deref().map_or(cast_slice(&image.pixels), cast_slice);
                put(IMAGE, &[bytes_of(&image.header), bytes_of(&(xml.len() as u64)), xml, pixels])
            }
        }
    }

    /// The next message, or `None` if it is one that is passed over.
    pub(super) fn read_one(reader: &mut impl Read) -> Result<Option<Self>, FormatError> {
        let unwanted_bytes = match value(reader)? {
            CLOSE => return Ok(Some(Self::Close)),
            HEADER => return Ok(Some(Self::Header(text::<u32>(reader)?))),
            TEXT => return Ok(Some(Self::Text(String::from_utf8_lossy(&text::<u32>(reader)?).into_owned()))),
            ACQUISITION => {
                let header: AcquisitionHeader = value(reader)?;
                let count = header.samples()? as u64;
                let coordinates = u64::from(header.trajectory_dimensions) * u64::from(header.number_of_samples);
                let (trajectory, samples) = (values(reader, coordinates)?, values(reader, count)?);
                return Ok(Some(Self::Acquisition(Box::new(Acquisition { header, trajectory, samples }))));
            }
            IMAGE => {
                let header: ImageHeader = value(reader)?;
                let attribute_xml = String::from_utf8_lossy(&text::<u64>(reader)?).into_owned();
                let count = header.matrix_size.map(u64::from).iter().product::<u64>() * u64::from(header.channels);
                let pixels = match header.data_type {
                    FLOAT32 => values(reader, count)?,
                    UINT16 => values::<u16>(reader, count)?.into_iter().map(f32::from).collect(),
                    other => return skip(reader, count.saturating_mul(element_bytes(other)?)).map(|()| None),
                };
                return Ok(Some(Self::Image(Box::new(Image { header, attribute_xml, pixels }))));
            }
            CONFIG_FILE => 1024,
            CONFIG_TEXT => value::<u32>(reader)?.into(),
            QUERY => value::<[u64; 3]>(reader)?[2],
            WAVEFORM => {
                let [.., samples, channels, _, _, _, _] = value::<[u16; 20]>(reader)?;
                u64::from(samples) * u64::from(channels) * 4
            }
            ARRAY => {
                let [data_type, _version, rank] = value::<[u16; 3]>(reader)?;
                values(reader, rank.into())?.into_iter().fold(element_bytes(data_type)?, u64::saturating_mul)
            }
            VERSION_2 => return Err(invalid("this is an MRD v2 stream, which only `serve --stdio` and `recon` take")),
            id => return Err(invalid(format!("{id} is not the id of an MRD v1 message"))),
        };
        skip(reader, unwanted_bytes).map(|()| None)
    }
}

fn element_bytes(data_type: u16) -> Result<u64, FormatError> {
    match data_type {
        1 | 2 => Ok(2),
        3..=5 => Ok(4),
        6 | 7 => Ok(8),
        8 => Ok(16),
        _ => Err(invalid(format!("{data_type} is not an MRD data type"))),
    }
}

pub(super) fn value<T: Pod>(reader: &mut impl Read) -> Result<T, FormatError> {
    let mut value = T::zeroed();
    reader.read_exact(bytes_of_mut(&mut value)).map_err(explain)?;
    Ok(value)
}

pub(super) fn values<T: Pod>(reader: &mut impl Read, count: u64) -> Result<Vec<T>, FormatError> {
    check_length(count.saturating_mul(size_of::<T>() as u64))?;
    let mut values = limits::filled(count as usize, T::zeroed())?;
    reader.read_exact(cast_slice_mut(&mut values)).map_err(explain)?;
    Ok(values)
}

/// Some senders count a final NUL, and some send none.
fn text<Count: Pod + Into<u64>>(reader: &mut impl Read) -> Result<Vec<u8>, FormatError> {
    let count = value::<Count>(reader)?.into();
    let mut bytes: Vec<u8> = values(reader, count)?;
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    Ok(bytes)
}

fn skip(reader: &mut impl Read, bytes: u64) -> Result<(), FormatError> {
    values::<u8>(reader, bytes).map(drop)
}

fn check_length(bytes: u64) -> Result<usize, FormatError> {
    Ok(limits::check("bytes in one message", bytes.try_into().unwrap_or(usize::MAX), MAX_MESSAGE_BYTES)?)
}

pub(super) fn explain(error: io::Error) -> FormatError {
    match error.kind() {
        ErrorKind::UnexpectedEof => invalid("the stream ended in the middle of a message"),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => invalid("the stream stalled: nothing came within the timeout"),
        _ => error.into(),
    }
}
