//! A stream of either version as a source of messages, and a stored stream as a scan.

use std::io::BufRead;

use super::{Header, Message, message::explain, v2};
use crate::{
    Trajectory,
    formats::{
        FormatError, ScanFile,
        error::invalid,
        readouts::{Assembler, scan_file},
    },
    scan::limits::MAX_SAMPLES,
};

pub(super) enum Stream {
    Version1,
    Version2(Box<v2::Reader>),
}

impl Stream {
    /// No message of version 1 starts with the first letter of "yardl".
    pub fn open(input: &mut impl BufRead) -> Result<Self, FormatError> {
        let is_version_2 = input.fill_buf().map_err(explain)?.starts_with(b"y");
        Ok(if is_version_2 { Self::Version2(Box::new(v2::Reader::open(input)?)) } else { Self::Version1 })
    }

    /// The next message, or `None` if the input ends between two.
    pub fn next(&mut self, input: &mut impl BufRead) -> Result<Option<Message>, FormatError> {
        match self {
            Self::Version1 => Message::read(input),
            Self::Version2(reader) => reader.next(input),
        }
    }
}

pub(in crate::formats) fn read(
    input: &mut impl BufRead,
    trajectory: Option<&Trajectory>,
) -> Result<ScanFile, FormatError> {
    let (mut stream, mut scan) = (Stream::open(input)?, None);
    loop {
        match (stream.next(input)?.ok_or_else(|| invalid("the file is cut short: its stream has no end"))?, &mut scan) {
            (Message::Header(_), Some(_)) => return Err(invalid("the stream has a second header")),
            (Message::Header(xml), None) => {
                let header = Header::parse(&xml)?;
                scan = Some((Assembler::new(&header, MAX_SAMPLES, trajectory), header));
            }
            (Message::Acquisition(readout), Some((assembler, _))) => drop(assembler.push(&readout)?),
            (Message::Acquisition(_) | Message::Close, _) => {
                let (assembler, header) =
                    scan.ok_or_else(|| invalid("the stream has no header before its readouts"))?;
                return scan_file(assembler, header);
            }
            _ => {}
        }
    }
}
