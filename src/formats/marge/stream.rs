//! MaRGE's converters to MRD. Some give the matrix along the magnet's axes and some along the readout's, and only the
//! readouts show which. So those wait here for the end of the scan.

use std::str::FromStr;

use super::{MargeGeometry, samples};
use crate::{
    formats::{
        mrd::{Acquisition, Purpose},
        readouts::EncodingSpace,
        xml::Element,
    },
    scan::{ScanError, limits},
};

/// The order of a volume's axes in MaRGE's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeAxes {
    /// The magnet's x, y and z.
    Magnet,
    /// Partition, phase and read.
    Readout,
}

impl FromStr for VolumeAxes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "magnet" => Ok(Self::Magnet),
            "readout" => Ok(Self::Readout),
            _ => Err("expected magnet or readout"),
        }
    }
}

/// What the header of one of MaRGE's converters says.
#[derive(Clone, Copy, Debug)]
pub(in crate::formats) struct MargeHeader {
    pub geometry: MargeGeometry,
    /// The axes that its matrix goes along; `None` while it could be either.
    pub matrix_axes: Option<VolumeAxes>,
    partial_fourier: Option<f64>,
}

impl MargeHeader {
    /// `None` for a header that does not name the magnet's axes, and so is not MaRGE's.
    pub fn of(root: &Element) -> Option<Self> {
        let numbers = |kind: &str, name: &str| {
            let parameters = root.all(&format!("userParameters/userParameter{kind}"));
            let text = parameters.iter().find(|parameter| parameter.text_at("name") == name)?.text_at("value");
            text.split(',').map(|number| number.trim().parse().ok()).collect::<Option<Vec<f64>>>()
        };
        let number = |name| numbers("Double", name)?.first().copied();
        let metres = numbers("String", "dfov").and_then(|metres| <[f64; 3]>::try_from(metres).ok());
        let gradient = number("readout_gradient_intensity").unwrap_or(0.0);
        let geometry = MargeGeometry {
            axes: MargeGeometry::axes_from(&numbers("String", "axesOrientation")?)?,
            field_of_view: [0.0; 3],
            offset: metres.unwrap_or_default().map(|metres| (1e3 * metres) as f32),
            is_readout_reversed: gradient < 0.0,
            gradient: gradient.abs(),
            is_oblique: false,
        };
        Some(Self { geometry, matrix_axes: None, partial_fourier: number("parFourierFraction").filter(|&f| f < 1.0) })
    }

    /// Whether MaRGE wants its volume back along the magnet's axes, unless the user has `chosen`. `None` if that
    /// matters and nothing tells.
    pub fn reply_axes(&self, chosen: Option<VolumeAxes>) -> Option<VolumeAxes> {
        chosen.or(self.matrix_axes).or((self.geometry.axes == [0, 1, 2]).then_some(VolumeAxes::Readout))
    }
}

/// The readouts of one scan, as they came.
pub(in crate::formats) struct MargeStream {
    header: MargeHeader,
    /// The encoding, if the matrix goes along the readout's axes and if it goes along the magnet's.
    readings: [EncodingSpace; 2],
    readouts: Vec<Acquisition>,
    /// The memory that they take, counted in samples.
    held_samples: usize,
}

/// A scan as any other console would have sent it.
pub(in crate::formats) struct Settled {
    pub header: MargeHeader,
    pub encoding: EncodingSpace,
    pub readouts: Vec<Acquisition>,
    pub warning: Option<String>,
}

impl MargeStream {
    pub fn new(header: MargeHeader, readings: [EncodingSpace; 2]) -> Self {
        Self { header, readings, readouts: Vec::new(), held_samples: 0 }
    }

    pub fn hold(&mut self, readout: &Acquisition, max_samples: usize) -> Result<(), ScanError> {
        let bytes = readout.bytes();
        self.held_samples = limits::check("samples", self.held_samples + bytes / 8, max_samples)?;
        limits::headroom(2 * bytes)?;
        self.readouts.push(readout.clone());
        Ok(())
    }

    pub fn settle(mut self) -> Settled {
        let encoding = self.choose_reading();
        self.header.geometry.field_of_view = self.header.geometry.along_magnet(encoding.encoded.field_of_view);
        let warning = self.drop_estimates(&encoding);
        // The lines are means of a number of scans that is not stated, while each noise readout is a single one.
        if self.lines().all(|line| line.header.average == 0) {
            self.readouts.retain(|readout| readout.header.purpose() != Purpose::Noise);
        }
        for Acquisition { header, samples, .. } in &mut self.readouts {
            // Directions in the patient are not known to MaRGE, so any that it sends are placeholders.
            (header.read_dir, header.phase_dir, header.slice_dir) = Default::default();
            if self.header.geometry.is_readout_reversed {
                let length = samples.len() / usize::from(header.active_channels.max(1));
                samples.chunks_mut(length.max(1)).for_each(<[_]>::reverse);
                (header.discard_pre, header.discard_post) = (header.discard_post, header.discard_pre);
            }
        }
        Settled { header: self.header, encoding, readouts: self.readouts, warning }
    }

    fn lines(&self) -> impl Iterator<Item = &Acquisition> {
        self.readouts.iter().filter(|readout| readout.header.purpose() == Purpose::Image)
    }

    /// MaRGE measures whole readouts and every row, but perhaps not every partition.
    fn choose_reading(&mut self) -> EncodingSpace {
        let most = |size: fn(&Acquisition) -> usize| self.lines().map(size).max().unwrap_or(0);
        let partitions = most(|line| usize::from(line.header.kspace_encode_step_2) + 1);
        let rows = most(|line| usize::from(line.header.kspace_encode_step_1) + 1);
        let columns = most(|line| line.kept().map_or(0, |kept| kept.len()));
        let [readout, magnet] = self.readings;
        let [readout_fit, magnet_fit] = [readout, magnet].map(|EncodingSpace { encoded, .. }| {
            (columns == encoded.matrix[2], rows == encoded.matrix[1], partitions <= encoded.matrix[0])
        });
        if readout_fit != magnet_fit {
            let axes = if magnet_fit > readout_fit { VolumeAxes::Magnet } else { VolumeAxes::Readout };
            self.header.matrix_axes = Some(axes);
        }
        // Where the sizes do not tell, the field of view may still differ. The converters that give it along the
        // readout's axes are those that state limits.
        match self.header.matrix_axes {
            Some(VolumeAxes::Readout) => readout,
            None if readout.lines.is_stated => readout,
            _ => magnet,
        }
    }

    /// Leaves out the partitions that partial Fourier did not measure. Gives a warning if MaRGE had estimated them.
    fn drop_estimates(&mut self, encoding: &EncodingSpace) -> Option<String> {
        let partitions = encoding.encoded.matrix[0];
        let partition_of = |readout: &Acquisition| usize::from(readout.header.kspace_encode_step_2);
        let peak_from = |first| {
            samples::peak(self.lines().filter(|line| partition_of(line) >= first).flat_map(|line| &line.samples))
        };
        let is_filled_in = samples::is_filled_in(peak_from(partitions - 1), peak_from(0));
        let measured = match self.header.partial_fourier {
            _ if encoding.partitions.is_stated && encoding.partitions.last + 1 < partitions => {
                encoding.partitions.last + 1
            }
            Some(fraction) if is_filled_in => samples::kept_by_pocs(partitions, fraction),
            _ => partitions,
        };
        if measured == partitions {
            return None;
        }
        // They stay as readouts of zeros, so that the scan does not seem to have broken off.
        for line in self.readouts.iter_mut().filter(|line| partition_of(line) >= measured) {
            line.samples.fill(Default::default());
        }
        is_filled_in.then(|| samples::estimates_warning(measured, partitions))
    }
}
