//! The bytes that the scanner sends for one scan, and what the host makes of them.

use std::{cell::Cell, path::Path};

use anyhow::{Context, ensure};
use automap_gate::{
    Complex32,
    formats::{
        mrd::{self, Acquisition, AcquisitionHeader, Message},
        npy,
    },
    scan::Reconstructor,
};
use ndarray::{ArrayView4, Axis};

use super::scenario::Scan;

/// One encoded message after another. The last is CLOSE, or half a readout if the connection is cut.
pub struct Script(pub Vec<Vec<u8>>);

impl Script {
    pub fn of_scan(scan: &Scan, folder: &Path) -> anyhow::Result<Self> {
        let mut kspace = npy::read_kspace(folder.join(&scan.kspace))?;
        if let Some(slices) = &scan.slices {
            let count = kspace.len_of(Axis(0));
            ensure!(slices.iter().all(|&slice| slice < count), "{:?} has only slices 0 to {}", scan.kspace, count - 1);
            kspace = kspace.select(Axis(0), slices);
        }
        if let Some((fault, last)) = scan.fault.zip(kspace.outer_iter_mut().next_back()) {
            fault.apply(last);
        }
        let mut script = Self::new(kspace.view().insert_axis(Axis(1)))?;
        if scan.cut_connection {
            script.0.truncate((script.0.len() - 1 - kspace.len_of(Axis(1)) / 2).max(2));
            script.0.last_mut().context("the scan is empty")?.truncate(100);
        }
        Ok(script)
    }

    /// `kspace` is shaped (slices, partitions, rows, columns). Lines that are all zero are never sent.
    pub fn new(kspace: ArrayView4<'_, Complex32>) -> anyhow::Result<Self> {
        let (_, z, y, x) = kspace.dim();
        let space = format!(
            "<matrixSize><x>{x}</x><y>{y}</y><z>{z}</z></matrixSize><fieldOfView_mm><x>240</x><y>240</y><z>{}</z></fieldOfView_mm>",
            6 * z
        );
        let xml = format!(
            "<ismrmrdHeader xmlns=\"http://www.ismrm.org/ISMRMRD\"><encoding><encodedSpace>{space}</encodedSpace>\
             <reconSpace>{space}</reconSpace><trajectory>cartesian</trajectory></encoding></ismrmrdHeader>"
        );
        let mut messages = vec![Message::Header(xml.into_bytes())];
        for (index, line) in kspace.rows().into_iter().enumerate() {
            let slice = u16::try_from(index / (z * y))?;
            let header = AcquisitionHeader {
                number_of_samples: x.try_into()?,
                active_channels: 1,
                center_sample: (x / 2) as u16,
                kspace_encode_step_1: (index % y).try_into()?,
                kspace_encode_step_2: (index / y % z).try_into()?,
                slice,
                position: [0.0, 0.0, 6.0 * z as f32 * f32::from(slice)],
                read_dir: [1.0, 0.0, 0.0],
                phase_dir: [0.0, 1.0, 0.0],
                slice_dir: [0.0, 0.0, 1.0],
                ..AcquisitionHeader::default()
            };
            if line.iter().any(|&sample| sample != Complex32::ZERO) {
                messages.push(Message::Acquisition(Box::new(Acquisition {
                    header,
                    trajectory: Vec::new(),
                    samples: line.to_vec(),
                })));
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
