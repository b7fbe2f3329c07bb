//! The bytes that the scanner sends for one scan, and what the host makes of them.

use std::{cell::Cell, path::Path};

use anyhow::{Context, ensure};
use automap_gate::{
    Complex32,
    formats::{
        ScanFile,
        mrd::{self, Acquisition, AcquisitionHeader, Message},
    },
    scan::Reconstructor,
};
use ndarray::{Array4, s};

use super::scenario::Scan;
use crate::receiver::{add_antennas, drifting_repeats, shorten};

const AVERAGES: usize = 4;
/// The noise that is added with antennas or averages, as a share of the root mean square of the scan's samples.
const ADDED_NOISE: f32 = 0.05;

/// One encoded message after another. The last is CLOSE, or half a readout if the connection is cut.
pub struct Script(pub Vec<Vec<u8>>);

impl Script {
    pub fn of_scan(scan: &Scan, folder: &Path) -> anyhow::Result<Self> {
        let volumes = ScanFile::open(&folder.join(&scan.kspace), &scan.axes)?.volumes;
        let mut frames = volumes.map(|volume| Ok(volume?.kspace)).collect::<anyhow::Result<Vec<_>>>()?;
        if let Some(slices) = &scan.slices {
            let count = frames.len();
            ensure!(slices.iter().all(|&slice| slice < count), "{:?} has only slices 0 to {}", scan.kspace, count - 1);
            frames = slices.iter().map(|&slice| frames[slice].clone()).collect();
        }
        if let Some((fault, last)) = scan.fault.zip(frames.last_mut()) {
            fault.apply_to_frame(last).with_context(|| format!("{:?}", scan.name))?;
        }
        let averages = |(seed, frame): (u64, &Array4<Complex32>)| {
            let finite = frame.iter().filter(|sample| sample.is_finite());
            let noise_sd = ADDED_NOISE * (finite.map(Complex32::norm_sqr).sum::<f32>() / frame.len() as f32).sqrt();
            let mut averages = scan
                .drift
                .map_or_else(|| vec![frame.clone()], |pixels| drifting_repeats(frame, AVERAGES, pixels, noise_sd));
            for (average, seed) in averages.iter_mut().zip(seed..) {
                add_antennas(average, scan.antennas.into(), noise_sd, seed << 16);
                scan.mask.into_iter().for_each(|mask| shorten(average, mask));
            }
            averages
        };
        let slices: Vec<_> = (0..).step_by(AVERAGES).zip(&frames).map(averages).collect();
        let mut script = Self::with_averages(&slices, None)?;
        if scan.cut_connection {
            let unsent = slices.iter().flatten().last().map_or(0, |last| measured_lines(last).count() / 2);
            script.0.truncate((script.0.len() - 1 - unsent).max(2));
            script.0.last_mut().context("the scan is empty")?.truncate(100);
        }
        Ok(script)
    }

    /// Each frame is one slice or slab, shaped (partitions, channels, rows, columns).
    pub fn new(frames: &[Array4<Complex32>]) -> anyhow::Result<Self> {
        Self::with_averages(&Vec::from_iter(frames.iter().map(|frame| vec![frame.clone()])), None)
    }

    /// One frame whose rows are readouts that carry no trajectory, for an image of these planes, rows and columns.
    pub fn off_grid(frame: &Array4<Complex32>, image: [usize; 3]) -> anyhow::Result<Self> {
        Self::with_averages(&[vec![frame.clone()]], Some(image))
    }

    /// Each slice has as many averages.
    fn with_averages(slices: &[Vec<Array4<Complex32>>], off_grid: Option<[usize; 3]>) -> anyhow::Result<Self> {
        let (z, channels, y, x) = slices.iter().flatten().next().context("the scan is empty")?.dim();
        let last_average = slices[0].len() - 1;
        ensure!(slices.iter().flatten().all(|frame| frame.dim() == (z, channels, y, x)), "the slices differ in size");
        let ([planes, rows, columns], kind) = off_grid.map_or(([z, y, x], "cartesian"), |image| (image, "other"));
        let space = format!(
            "<matrixSize><x>{columns}</x><y>{rows}</y><z>{planes}</z></matrixSize><fieldOfView_mm><x>240</x><y>240</y><z>{}</z></fieldOfView_mm>",
            6 * z
        );
        let xml = format!(
            "<ismrmrdHeader xmlns=\"http://www.ismrm.org/ISMRMRD\"><encoding><encodedSpace>{space}</encodedSpace>\
             <reconSpace>{space}</reconSpace><encodingLimits><average><minimum>0</minimum>\
             <maximum>{last_average}</maximum><center>0</center></average></encodingLimits>\
             <trajectory>{kind}</trajectory></encoding></ismrmrdHeader>"
        );
        let mut messages = vec![Message::Header(xml.into_bytes())];
        let frames =
            slices.iter().enumerate().flat_map(|(slice, averages)| (0..).zip(averages).map(move |each| (slice, each)));
        for (slice, (average, frame)) in frames {
            for (partition, row) in measured_lines(frame) {
                let header = AcquisitionHeader {
                    number_of_samples: x.try_into()?,
                    active_channels: channels.try_into()?,
                    center_sample: (x / 2) as u16,
                    kspace_encode_step_1: row.try_into()?,
                    kspace_encode_step_2: partition.try_into()?,
                    slice: slice.try_into()?,
                    average,
                    position: [0.0, 0.0, (6 * z * slice) as f32],
                    read_dir: [1.0, 0.0, 0.0],
                    phase_dir: [0.0, 1.0, 0.0],
                    slice_dir: [0.0, 0.0, 1.0],
                    ..AcquisitionHeader::default()
                };
                let samples = frame.slice(s![partition, .., row, ..]).iter().copied().collect();
                messages.push(Message::Acquisition(Box::new(Acquisition { header, trajectory: Vec::new(), samples })));
            }
        }
        messages.push(Message::Close);
        let encode = |message: &Message| {
            let mut bytes = Vec::new();
            message.write(&mut bytes).map(|()| bytes)
        };
        Ok(Self(messages.iter().map(encode).collect::<Result<_, _>>()?))
    }

    /// The host's replies, each with the index of the message that it answers.
    pub fn replies(&self, host: &Reconstructor) -> Vec<(usize, Message)> {
        let (mut replies, received) = (Vec::new(), Cell::new(0));
        let receive = || {
            self.0.get(received.replace(received.get() + 1)).map_or(Ok(None), |bytes| Message::read(&mut &bytes[..]))
        };
        // A scan that fails is told by its replies.
        let _ = mrd::serve(host, &mrd::ServeOptions::default(), receive, |reply| {
            replies.push((received.get() - 1, reply));
            Ok(())
        });
        replies
    }
}

/// The partition and row of each line that is not all zero. The others are never sent.
fn measured_lines(frame: &Array4<Complex32>) -> impl Iterator<Item = (usize, usize)> {
    let (partitions, _, rows, _) = frame.dim();
    ndarray::indices((partitions, rows)).into_iter().filter(|&(partition, row)| {
        frame.slice(s![partition, .., row, ..]).iter().any(|&sample| sample != Complex32::ZERO)
    })
}
