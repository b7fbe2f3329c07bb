//! The server's side of one scan.

use std::io;

use super::{AcquisitionHeader, Image, Message, header};
use crate::{
    formats::{FormatError, error::invalid},
    scan::{Assembler, Reconstructor, Volume},
};

/// What a scan came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Images sent.
    pub images: usize,
    /// Those among them that are zero, because the slice could not be reconstructed.
    pub lost: usize,
}

/// Answers one scan, holding at most `max_samples` samples. Each image is sent as soon as its slice is complete.
///
/// The last message sent is always [`Message::Close`], after an error text if the scan fails.
pub fn serve(
    reconstructor: &Reconstructor,
    max_samples: usize,
    receive: impl FnMut() -> Result<Option<Message>, FormatError>,
    send: impl FnMut(Message) -> io::Result<()>,
) -> Result<Tally, FormatError> {
    let mut session = Session { reconstructor, send, tally: Tally::default() };
    if let Err(error) = session.converse(max_samples, receive) {
        // The client may be gone, and then the first error is the one to report.
        let _ = session.say("ERROR", &error).and_then(|()| (session.send)(Message::Close));
        return Err(error);
    }
    (session.send)(Message::Close)?;
    Ok(session.tally)
}

struct Session<'a, Send> {
    reconstructor: &'a Reconstructor,
    send: Send,
    tally: Tally,
}

impl<Send: FnMut(Message) -> io::Result<()>> Session<'_, Send> {
    fn converse(
        &mut self,
        max_samples: usize,
        mut receive: impl FnMut() -> Result<Option<Message>, FormatError>,
    ) -> Result<(), FormatError> {
        let mut assembler = loop {
            match receive()? {
                Some(Message::Header(xml)) => {
                    let encodings = header::encodings(&xml)?;
                    self.reconstructor.prepare(&encodings[0].framing)?;
                    break Assembler::new(encodings, max_samples);
                }
                Some(Message::Acquisition(_)) => return Err(invalid("a readout came before the header")),
                Some(Message::Text(_) | Message::Image(_)) => {}
                Some(Message::Close) | None => return Ok(()),
            }
        };
        loop {
            match receive()?.ok_or_else(|| invalid("the stream ended without CLOSE, so the scan counts as aborted"))? {
                Message::Acquisition(readout) => {
                    readout.feed(&mut assembler)?;
                    assembler.take_complete(readout.header.counters()).map_or(Ok(()), |done| self.deliver(done))?;
                }
                Message::Header(_) => return Err(invalid("a second header came: one connection carries one scan")),
                Message::Text(_) | Message::Image(_) => {}
                Message::Close => break,
            }
        }
        let shortfall = assembler.shortfall();
        assembler.finish().try_for_each(|done| self.deliver(done))?;
        Ok(shortfall.map_or(Ok(()), |missing| self.say("WARNING", missing))?)
    }

    fn deliver(&mut self, (source, volume): (AcquisitionHeader, Volume)) -> Result<(), FormatError> {
        let (framing, reconstructor) = (volume.framing, self.reconstructor);
        for (plane, slice) in reconstructor.slices(volume)?.enumerate() {
            let slice = slice?;
            self.tally.images += 1;
            if let Err(cause) = slice.verdict {
                self.tally.lost += 1;
                self.say("WARNING", format!("image {} is zero: {cause}", self.tally.images))?;
            }
            let mut image = Image::new(slice, plane, &framing, &source, reconstructor.model().hash());
            image.header.image_index = self.tally.images as u16;
            (self.send)(Message::Image(Box::new(image)))?;
        }
        Ok(())
    }

    /// The form in which python-ismrmrd-server's clients expect a log line.
    fn say(&mut self, severity: &str, text: impl std::fmt::Display) -> io::Result<()> {
        (self.send)(Message::Text(format!("{severity:<8} {text}")))
    }
}
