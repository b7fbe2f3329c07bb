//! A field map from a NIfTI-1 file, on a grid of its own.

use std::io::{self, Read};

use ndarray::{Array3, Ix3};

use crate::{
    formats::{
        FormatError,
        arrangement::{cross, dot},
        error::{cut_short, invalid},
        numbers::{NumberKind, NumberType},
    },
    scan::limits,
};

const HEADER_BYTES: usize = 348;

#[derive(Debug)]
pub(super) struct Grid {
    /// By slice, row and column, which are the file's axes from the last to the first.
    pub hertz: Array3<f32>,
    /// `None` if the file does not say where it lies.
    pub lattice: Option<Lattice>,
}

/// Where the voxels of a grid lie, in millimetres and the patient's LPS axes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lattice {
    pub first: [f32; 3],
    /// From one plane, row and column to the next.
    pub steps: [[f32; 3]; 3],
}

impl Lattice {
    pub fn position(&self, index: [usize; 3]) -> [f32; 3] {
        [0, 1, 2].map(|i| self.first[i] + (0..3).map(|axis| index[axis] as f32 * self.steps[axis][i]).sum::<f32>())
    }

    /// The inverse of [`Lattice::position`], by Cramer's rule.
    pub fn index(&self, position: [f32; 3]) -> [f32; 3] {
        let offset = [0, 1, 2].map(|i| position[i] - self.first[i]);
        [0, 1, 2].map(|axis| {
            let normal = cross(self.steps[(axis + 1) % 3], self.steps[(axis + 2) % 3]);
            dot(offset, normal) / dot(self.steps[axis], normal)
        })
    }
}

struct Header {
    bytes: [u8; HEADER_BYTES],
    is_big_endian: bool,
}

impl Header {
    fn numbers<const N: usize>(&self, kind: NumberKind, width: usize, offset: usize) -> [f32; N] {
        let number = NumberType::new(kind, width, self.is_big_endian).expect("the header has usual widths");
        std::array::from_fn(|index| number.single(&self.bytes[offset + index * width..]))
    }

    fn shorts<const N: usize>(&self, offset: usize) -> [i16; N] {
        self.numbers(NumberKind::Signed, 2, offset).map(|short| short as i16)
    }

    fn floats<const N: usize>(&self, offset: usize) -> [f32; N] {
        self.numbers(NumberKind::Float, 4, offset)
    }

    fn element(&self) -> Option<NumberType> {
        use NumberKind::{Float, Signed, Unsigned};
        let (kind, bytes) = match self.shorts(70) {
            [2] => (Unsigned, 1),
            [4] => (Signed, 2),
            [8] => (Signed, 4),
            [16] => (Float, 4),
            [64] => (Float, 8),
            [256] => (Signed, 1),
            [512] => (Unsigned, 2),
            [768] => (Unsigned, 4),
            [1024] => (Signed, 8),
            _ => return None,
        };
        NumberType::new(kind, bytes, self.is_big_endian)
    }

    /// From the `sform` if there is one, and otherwise from the `qform`.
    fn lattice(&self) -> Option<Lattice> {
        let to_world: [[f32; 4]; 3] = match self.shorts(252) {
            [_, (1..)] => [280, 296, 312].map(|offset| self.floats(offset)),
            [(1..), _] => {
                let ([b, c, d, x, y, z], [handedness, width, height, depth]) = (self.floats(256), self.floats(76));
                let a = (1.0 - b * b - c * c - d * d).max(0.0).sqrt();
                let depth = if handedness < 0.0 { -depth } else { depth };
                [
                    [a * a + b * b - c * c - d * d, 2.0 * (b * c - a * d), 2.0 * (b * d + a * c), x],
                    [2.0 * (b * c + a * d), a * a + c * c - b * b - d * d, 2.0 * (c * d - a * b), y],
                    [2.0 * (b * d - a * c), 2.0 * (c * d + a * b), a * a + d * d - b * b - c * c, z],
                ]
                .map(|[i, j, k, offset]| [i * width, j * height, k * depth, offset])
            }
            _ => return None,
        };
        let millimetres = match self.bytes[123] & 7 {
            1 => 1e3,
            3 => 1e-3,
            _ => 1.0,
        };
        // NIfTI's axes are RAS.
        let column =
            |column: usize| [(0, -1.0), (1, -1.0), (2, 1.0)].map(|(i, sign)| sign * millimetres * to_world[i][column]);
        Some(Lattice { first: column(3), steps: [2, 1, 0].map(column) })
    }
}

impl Grid {
    pub fn read(mut reader: impl Read) -> Result<Self, FormatError> {
        let mut bytes = [0; HEADER_BYTES];
        reader.read_exact(&mut bytes).map_err(cut_short)?;
        if !bytes.ends_with(b"n+1\0") {
            return Err(invalid("not a NIfTI-1 file that holds its own values"));
        }
        let header = Header { bytes, is_big_endian: bytes[0] == 0 };
        let element = header.element().ok_or_else(|| invalid("a field map must hold real numbers"))?;
        let [axes, lengths @ ..] = header.shorts::<8>(40).map(|length| length.max(0) as usize);
        let [columns, rows, slices, rest @ ..]: [usize; 7] =
            std::array::from_fn(|axis| if axis < axes { lengths[axis] } else { 1 });
        if rest != [1; 4] {
            return Err(invalid("a field map must be one volume, and this file holds several"));
        }
        let (count, [start, slope, intercept]) = (limits::samples(&[slices, rows, columns])?, header.floats(108));
        let extensions = (start as u64).max(HEADER_BYTES as u64 + 4) - HEADER_BYTES as u64;
        io::copy(&mut reader.by_ref().take(extensions), &mut io::sink())?;
        let (slope, intercept) = if slope.is_normal() { (slope, intercept) } else { (1.0, 0.0) };
        let values = element.read_real_parts(&mut reader, count)?.into_iter().map(|value| slope * value.re + intercept);
        let lattice = header.lattice();
        if lattice.is_some_and(|lattice| !lattice.index([1.0; 3]).iter().all(|index| index.is_finite())) {
            return Err(invalid("the orientation in its header is not finite, or gives a voxel no volume"));
        }
        Ok(Self { hertz: limits::collect(Ix3(slices, rows, columns), values)?, lattice })
    }

    /// Linear between voxels, and carried on for up to one voxel beyond the outermost. `None` further out.
    pub fn at(&self, index: [f32; 3]) -> Option<f32> {
        let sides: [usize; 3] = self.hertz.dim().into();
        if !(0..3).all(|axis| (-1.0..=sides[axis] as f32).contains(&index[axis])) {
            return None;
        }
        let mut sum = 0.0;
        for corner in 0..8 {
            let (mut at, mut weight) = ([0; 3], 1.0);
            for (axis, side) in sides.into_iter().enumerate() {
                let (first, is_second) = ((index[axis] as usize).min(side.saturating_sub(2)), corner >> axis & 1);
                // Rounding must not let a wild neighbour into a voxel that lies on the grid.
                let share = ((index[axis] - first as f32) * 1024.0).round() / 1024.0;
                at[axis] = (first + is_second).min(side - 1);
                weight *= f64::from(if is_second == 1 { share } else { 1.0 - share });
            }
            sum += weight * f64::from(self.hertz[at]);
        }
        Some((sum as f32).clamp(f32::MIN, f32::MAX))
    }
}
