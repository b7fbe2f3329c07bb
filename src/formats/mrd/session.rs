//! The server's side of one scan.

use std::{io, mem, time::Duration};

use super::{Header, Message, VolumeAxes, image::Planes};
use crate::{
    Trajectory,
    formats::{
        Field, FormatError,
        error::invalid,
        field::StreamField,
        marge::MargeGeometry,
        readouts::{Assembled, Assembler},
        scale::GreyScale,
    },
    scan::{Reconstructor, limits::MAX_SAMPLES},
};

/// How scans are answered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServeOptions {
    /// The most samples that the unfinished slices of one scan may hold.
    pub max_samples: usize,
    /// Sends 16-bit images in place of floats. They wait for the end of the scan, so that all get one scale.
    pub sixteen_bits: bool,
    /// How long a client may neither send nor read.
    pub timeout: Duration,
    /// The axes of the volume that goes back to MaRGE in MRD v2. `None` follows the matrix in its header.
    pub reply_axes: Option<VolumeAxes>,
    /// The magnet's field, with which every scan is straightened.
    pub field: Option<Field>,
    /// For scans that are not Cartesian by their header, and whose readouts carry none.
    pub trajectory: Option<Trajectory>,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            max_samples: MAX_SAMPLES,
            sixteen_bits: false,
            timeout: Duration::from_secs(120),
            reply_axes: None,
            field: None,
            trajectory: None,
        }
    }
}

/// What a scan came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Planes sent.
    pub images: usize,
    /// Those among them that are zero, because the slice could not be reconstructed.
    pub lost: usize,
}

/// Answers one scan, whose messages the caller carries. Each image is sent as soon as its slice is complete.
///
/// If `receive` fails or ends before [`Message::Close`], the slices that had begun are sent too, flagged. The last
/// message sent is always [`Message::Close`], after an error text if the scan fails.
pub fn serve(
    reconstructor: &Reconstructor,
    options: &ServeOptions,
    receive: impl FnMut() -> Result<Option<Message>, FormatError>,
    mut send: impl FnMut(Message) -> io::Result<()>,
) -> Result<Tally, FormatError> {
    Session::new(reconstructor, options).run(receive, &mut send)
}

const UNCLEAR_REPLY: &str = "the matrix could go along the magnet's axes or along the readout's, so the volume goes \
    back as (partition, phase, read). MaRGE's distortion correction and local denoising need --reply-axes magnet";

pub(super) type Sink<'a> = dyn FnMut(Message) -> io::Result<()> + 'a;

pub(super) struct Session<'a> {
    reconstructor: &'a Reconstructor,
    options: &'a ServeOptions,
    /// Whether a 3D scan goes out once, as one image.
    pub sends_whole_volumes: bool,
    /// The geometry of a MaRGE scan whose volume goes out along the magnet's axes.
    along_magnet: Option<MargeGeometry>,
    /// `None` before the header.
    assembler: Option<Assembler>,
    /// `None` before the header too.
    field: Option<StreamField>,
    /// Images that wait for their scale, and their pixels.
    unscaled: (Vec<Planes>, usize),
    images_sent: usize,
    tally: Tally,
}

impl<'a> Session<'a> {
    pub fn new(reconstructor: &'a Reconstructor, options: &'a ServeOptions) -> Self {
        Self {
            reconstructor,
            options,
            sends_whole_volumes: false,
            along_magnet: None,
            assembler: None,
            field: None,
            unscaled: (Vec::new(), 0),
            images_sent: 0,
            tally: Tally::default(),
        }
    }

    pub fn run(
        mut self,
        mut receive: impl FnMut() -> Result<Option<Message>, FormatError>,
        send: &mut Sink<'_>,
    ) -> Result<Tally, FormatError> {
        loop {
            if let Some(outcome) = self.take(receive(), send) {
                return outcome;
            }
        }
    }

    /// Answers one message, or the end of the input, or its failure. Gives the outcome once the scan is over.
    pub fn take(
        &mut self,
        received: Result<Option<Message>, FormatError>,
        send: &mut Sink<'_>,
    ) -> Option<Result<Tally, FormatError>> {
        let outcome = match received {
            Ok(Some(Message::Close)) => self.finish(false, send),
            Ok(Some(message)) => Err(self.answer(message, send).err()?),
            Ok(None) if self.assembler.is_none() => Ok(()),
            // What goes wrong in delivering the rest must not hide why the scan broke off.
            broken => {
                let _ = self.finish(true, send);
                Err(broken
                    .err()
                    .unwrap_or_else(|| invalid("the stream ended without CLOSE, so the scan counts as aborted")))
            }
        };
        self.assembler = None;
        let outcome = outcome.and(self.send_scaled(send));
        if let Err(error) = &outcome {
            // The client may be gone, and then the first error is the one to report.
            let _ = say(send, "ERROR", error);
        }
        let closed = send(Message::Close);
        Some(outcome.and(closed.map_err(Into::into)).map(|()| self.tally))
    }

    fn answer(&mut self, message: Message, send: &mut Sink<'_>) -> Result<(), FormatError> {
        match (message, &mut self.assembler) {
            (Message::Header(_), Some(_)) => {
                return Err(invalid("a second header came: one connection carries one scan"));
            }
            (Message::Header(xml), None) => {
                let header = Header::parse(&xml)?;
                self.field = self.options.field.clone().map(|field| StreamField::new(field, &header));
                header.encodings[0]
                    .iter()
                    .filter(|encoding| {
                        encoding.other_trajectory.is_none() && header.marge.is_none() && self.field.is_none()
                    })
                    .try_for_each(|encoding| self.reconstructor.prepare(encoding.encoded.matrix, &encoding.framing))?;
                self.assembler =
                    Some(Assembler::new(&header, self.options.max_samples, self.options.trajectory.as_ref()));
            }
            (Message::Acquisition(_), None) => return Err(invalid("a readout came before the header")),
            (Message::Acquisition(readout), Some(assembler)) => {
                if let Some(counters) = assembler.push(&readout)?
                    && !(self.sends_whole_volumes && assembler.has_partitions(counters))
                    && let Some(assembled) = assembler.take_complete(counters)?
                {
                    self.deliver(assembled, send)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, broke_off: bool, send: &mut Sink<'_>) -> Result<(), FormatError> {
        let Some(assembler) = self.assembler.take() else { return Ok(()) };
        let mut remainder = assembler.finish(broke_off)?;
        let mut warnings = mem::take(&mut remainder.warnings);
        self.field.iter_mut().for_each(|field| field.marge = remainder.marge.map(|marge| marge.geometry));
        if let Some(marge) = remainder.marge.filter(|_| self.sends_whole_volumes) {
            match marge.reply_axes(self.options.reply_axes) {
                Some(axes) => self.along_magnet = (axes == VolumeAxes::Magnet).then_some(marge.geometry),
                None => warnings.push(UNCLEAR_REPLY.into()),
            }
        }
        remainder.into_volumes().try_for_each(|assembled| self.deliver(assembled?, send))?;
        Ok(warnings.iter().try_for_each(|warning| say(send, "WARNING", warning))?)
    }

    fn deliver(&mut self, mut assembled: Assembled, send: &mut Sink<'_>) -> Result<(), FormatError> {
        self.field.iter_mut().try_for_each(|field| field.attach(&mut assembled))?;
        let Assembled { counters, source, volume, warnings } = assembled;
        warnings.iter().try_for_each(|warning| say(send, "WARNING", warning))?;
        let (framing, reconstructor) = (volume.framing, self.reconstructor);
        let (depth, mut slices) = (if self.sends_whole_volumes { framing.delivered[0] } else { 1 }, Vec::new());
        for (plane, slice) in reconstructor.slices(volume)?.enumerate() {
            let slice = slice?;
            self.tally.images += 1;
            if let Err(cause) = &slice.verdict {
                self.tally.lost += 1;
                say(send, "WARNING", format!("plane {} is zero: {cause}", self.tally.images))?;
            }
            slices.push(slice);
            if slices.len() == depth {
                let (slices, first_plane) = (mem::take(&mut slices), plane + 1 - depth);
                self.send_or_hold(Planes { slices, first_plane, framing, source, variant: counters.variant }, send)?;
            }
        }
        Ok(())
    }

    fn send_or_hold(&mut self, planes: Planes, send: &mut Sink<'_>) -> Result<(), FormatError> {
        if !self.options.sixteen_bits {
            return self.send_image(planes, None, send);
        }
        self.unscaled.1 += planes.slices.iter().map(|slice| slice.image.len()).sum::<usize>();
        self.unscaled.0.push(planes);
        // A pixel takes half the memory of a sample.
        if self.unscaled.1 / 2 > self.options.max_samples {
            say(
                send,
                "WARNING",
                "the images so far fill the memory for one scan, so later ones get a scale of their own",
            )?;
            self.send_scaled(send)?;
        }
        Ok(())
    }

    fn send_scaled(&mut self, send: &mut Sink<'_>) -> Result<(), FormatError> {
        let (waiting, _) = mem::take(&mut self.unscaled);
        let scale = GreyScale::of(
            waiting.iter().flat_map(|planes| &planes.slices).filter_map(|slice| slice.image.as_slice_memory_order()),
        );
        waiting.into_iter().try_for_each(|planes| self.send_image(planes, Some(&scale), send))
    }

    fn send_image(
        &mut self,
        planes: Planes,
        scale: Option<&GreyScale>,
        send: &mut Sink<'_>,
    ) -> Result<(), FormatError> {
        let mut image = planes.into_image(self.reconstructor.model().hash(), scale)?;
        if let Some(geometry) = &self.along_magnet {
            image.transpose(geometry.along_magnet([0, 1, 2]))?;
        }
        self.images_sent += 1;
        image.header.image_index = self.images_sent as u16;
        Ok(send(Message::Image(Box::new(image)))?)
    }
}

/// The form in which python-ismrmrd-server's clients expect a log line.
fn say(send: &mut Sink<'_>, severity: &str, text: impl std::fmt::Display) -> io::Result<()> {
    send(Message::Text(format!("{severity:<8} {text}")))
}
