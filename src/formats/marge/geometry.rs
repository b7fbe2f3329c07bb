//! Where a MaRGE scan lies in the magnet, and how the patient lies there.

use std::str::FromStr;

use crate::{
    formats::arrangement::{Pose, cross},
    scan::Volume,
};

/// Of protons in water.
pub(in crate::formats) const HERTZ_PER_TESLA: f64 = 42.576_385e6;

/// What MaRGE says of a scan's place. The image's indices rise along the magnet's axes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::formats) struct MargeGeometry {
    /// The magnet's axis, from 0 for x, of the partitions, the rows and the columns.
    pub axes: [usize; 3],
    /// In millimetres along x, y and z; zero if unknown.
    pub field_of_view: [f32; 3],
    /// The middle of the image, in millimetres along x, y and z.
    pub offset: [f32; 3],
    /// The readout's gradient was negative, so its samples came from the other end of k-space.
    pub is_readout_reversed: bool,
    /// The strength of that gradient, in tesla a metre; zero if unknown.
    pub gradient: f64,
    /// The field of view was turned away from the magnet's axes.
    pub is_oblique: bool,
}

impl MargeGeometry {
    /// A field map with a geometry lies in the magnet as a patient in this position does.
    pub const POSITION_OF_MAPS: PatientPosition = PatientPosition("FFS");

    /// Tells a volume what its gradient makes of a field. That stands over any stated dwell time, since MaRGE's own
    /// correction goes by it.
    pub fn describe_readout(&self, volume: &mut Volume) {
        let metres = 1e-3 * f64::from(self.field_of_view[self.axes[2]]);
        let dwell_time_us = (1e6 / (HERTZ_PER_TESLA * self.gradient * metres)) as f32;
        volume.dwell_time_us = Some(dwell_time_us).filter(|time| time.is_normal()).or(volume.dwell_time_us);
        volume.is_readout_reversed = self.is_readout_reversed;
    }

    /// The axes from MaRGE's `axesOrientation`, which starts with the readout's, if it names each axis once.
    pub fn axes_from(orientation: &[f64]) -> Option<[usize; 3]> {
        let &[read, phase, partition] = orientation else { return None };
        [0.0, 1.0, 2.0]
            .iter()
            .all(|axis| orientation.contains(axis))
            .then(|| [partition, phase, read].map(|a| a as usize))
    }

    /// Values for x, y and z, in the order of partitions, rows and columns.
    pub fn along_image<T: Copy>(&self, values: [T; 3]) -> [T; 3] {
        self.axes.map(|axis| values[axis])
    }

    /// Values for the partitions, rows and columns, in the order x, y, z.
    pub fn along_magnet<T: Copy>(&self, values: [T; 3]) -> [T; 3] {
        let mut ordered = values;
        self.axes.into_iter().zip(values).for_each(|(axis, value)| ordered[axis] = value);
        ordered
    }

    /// Where the scan lies in a patient who has this position.
    pub fn pose(&self, patient: PatientPosition) -> Pose {
        let directions = patient.magnet_axes();
        let middle = [0, 1, 2].map(|i| (0..3).map(|axis| self.offset[axis] * directions[axis][i]).sum());
        let [normal, phase, read] = self.along_image(directions);
        Pose::new(middle, read, phase, normal)
    }
}

/// How a patient lies in the magnet. It is parsed from one of DICOM's codes, such as `FFS` for feet first and supine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatientPosition(&'static str);

impl PatientPosition {
    pub(in crate::formats) const CODES: [&str; 8] = ["FFS", "FFP", "FFDL", "FFDR", "HFS", "HFP", "HFDL", "HFDR"];

    /// DICOM's code.
    pub fn code(self) -> &'static str {
        self.0
    }

    /// MaRGE's x, y and z in the patient's LPS axes. Its x points into the bore, and its y towards the floor.
    fn magnet_axes(self) -> [[f32; 3]; 3] {
        let (first_in, lying) = self.0.split_at(2);
        let x = [0.0, 0.0, if first_in == "FF" { -1.0 } else { 1.0 }];
        let y = match lying {
            "S" => [0.0, 1.0, 0.0],
            "P" => [0.0, -1.0, 0.0],
            "DL" => [1.0, 0.0, 0.0],
            _ => [-1.0, 0.0, 0.0],
        };
        [x, y, cross(x, y)]
    }
}

impl FromStr for PatientPosition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let code = Self::CODES.into_iter().find(|code| code.eq_ignore_ascii_case(text.trim()));
        code.map(Self).ok_or_else(|| format!("expected one of {}", Self::CODES.join(", ")))
    }
}
