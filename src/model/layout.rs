//! How a network wants its k-space, and how its output becomes the image.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{ModelError, error::Result};
use crate::Matrix;

/// How a network wants its k-space, and how its output becomes the image.
///
/// The default is centred k-space, row by row, all real parts and then all imaginary parts, and an output that is
/// the image as it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// Each real part is followed by its imaginary part.
    pub interleaved: bool,
    /// Samples come column by column.
    pub column_order: bool,
    /// The centre of k-space is the first sample.
    pub uncentred: bool,
    /// The network takes the complex conjugate.
    pub conjugate: bool,
    /// The samples that the network reads, row by row in centred k-space; `None` for all.
    pub mask: Option<Vec<bool>>,
    /// What k-space is divided by, and the output multiplied by.
    pub scale: Scale,
    /// A fixed factor on the input alone.
    pub input_factor: f32,
    /// A fixed factor on the output alone.
    pub output_factor: f32,
    /// The network gives the real part, and gives the imaginary part too when fed -i times the k-space.
    pub run_twice: bool,
    /// The output is the complex conjugate of the image.
    pub conjugate_output: bool,
    /// The output comes column by column.
    pub transpose: bool,
    /// The order of the output's rows, and of its columns, is reversed.
    pub flip: [bool; 2],
    /// Pixels to move the output down, and to the right, wrapping round. Applies after `flip`.
    pub shift: [i32; 2],
    /// Pixels to cut from each edge of the output. Applies last.
    pub crop: usize,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            interleaved: false,
            column_order: false,
            uncentred: false,
            conjugate: false,
            mask: None,
            scale: Scale::default(),
            input_factor: 1.0,
            output_factor: 1.0,
            run_twice: false,
            conjugate_output: false,
            transpose: false,
            flip: [false; 2],
            shift: [0; 2],
            crop: 0,
        }
    }
}

/// What a slice is divided by before the network sees it. All but `None` make the receiver's gain irrelevant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scale {
    /// Nothing.
    None,
    /// The deviation of the noise in each part of a pixel.
    Noise,
    /// The root mean square of the complex samples.
    Rms,
    /// This percentile of the magnitude of the inverse FFT; 100 is its peak.
    Percentile(f32),
}

impl Default for Scale {
    fn default() -> Self {
        Self::Percentile(99.0)
    }
}

impl FromStr for Scale {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let percentile = text.strip_prefix("percentile:").and_then(|number| number.parse().ok());
        match text {
            "none" => Ok(Self::None),
            "noise" => Ok(Self::Noise),
            "rms" => Ok(Self::Rms),
            "peak" => Ok(Self::Percentile(100.0)),
            _ => percentile.map(Self::Percentile).ok_or("expected none, noise, rms, peak or percentile:P"),
        }
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => write!(formatter, "none"),
            Self::Noise => write!(formatter, "noise"),
            Self::Rms => write!(formatter, "rms"),
            Self::Percentile(percentile) => write!(formatter, "percentile:{percentile}"),
        }
    }
}

impl Layout {
    pub(crate) fn check(&self, matrix: Matrix, any_matrix: bool, networks: usize) -> Result<()> {
        let require = |holds: bool, rule: &str| if holds { Ok(()) } else { Err(ModelError::Mismatch(rule.into())) };
        let mask_fits = |mask: &Vec<bool>| mask.len() == matrix.pixels() && mask.contains(&true);
        require(self.mask.as_ref().is_none_or(mask_fits), "the mask must have the matrix's size, and keep a sample")?;
        let is_percentile = !matches!(self.scale, Scale::Percentile(share) if !(50.0..=100.0).contains(&share));
        require(is_percentile, "the percentile must be from 50 to 100")?;
        let factors = [self.input_factor, self.output_factor];
        require(factors.iter().all(|factor| factor.is_normal()), "the factors must be finite and not zero")?;
        require(self.crop <= Matrix::MAX_SIDE, "the crop is larger than any image")?;
        require(!self.run_twice || networks == 1, "a model has a second network or runs twice, not both")?;
        let is_plain = networks == 1 && *self == Self { scale: self.scale, ..Self::default() };
        require(!any_matrix || is_plain, "a model for any matrix takes no layout option but the scale")
    }

    /// For each sample of the network's input: its index in centred k-space. `dense` includes those off the mask.
    pub(crate) fn samples(&self, matrix: Matrix, dense: bool) -> Vec<u32> {
        let Matrix { rows, columns } = matrix;
        let (down, across) = if self.uncentred { (rows / 2, columns / 2) } else { (0, 0) };
        let index = |at: usize| {
            let (row, column) = if self.column_order { (at % rows, at / rows) } else { (at / columns, at % columns) };
            (row + down) % rows * columns + (column + across) % columns
        };
        let is_read = |&index: &usize| dense || self.mask.as_ref().is_none_or(|mask| mask[index]);
        (0..matrix.pixels()).map(index).filter(is_read).map(|index| index as u32).collect()
    }

    /// The size of the network's output for an image of this size.
    pub(crate) fn output_size(&self, matrix: Matrix) -> Matrix {
        Matrix::new(matrix.rows + 2 * self.crop, matrix.columns + 2 * self.crop)
    }

    /// For each pixel of the image: its index in an output of this size.
    pub(crate) fn pixels(&self, matrix: Matrix, output: Matrix) -> impl Iterator<Item = usize> + Clone {
        let source = move |at: usize, axis: usize, side: usize| {
            let at = ((at + self.crop) as i64 - i64::from(self.shift[axis])).rem_euclid(side as i64) as usize;
            if self.flip[axis] { side - 1 - at } else { at }
        };
        (0..matrix.rows).map(move |row| source(row, 0, output.rows)).flat_map(move |row| {
            (0..matrix.columns).map(move |column| source(column, 1, output.columns)).map(move |column| {
                if self.transpose { column * output.rows + row } else { row * output.columns + column }
            })
        })
    }

    /// The scale and every other field that is not at its default, as messages name them.
    pub(crate) fn set_fields(&self) -> Vec<String> {
        let flag = |is_set: bool, name: &str| is_set.then(|| format!("`Layout::{name}`"));
        let value =
            |is_set, name, value: &dyn fmt::Display| flag(is_set, name).map(|field| format!("{field} = {value}"));
        let fields = [
            value(true, "scale", &self.scale),
            flag(self.interleaved, "interleaved"),
            flag(self.column_order, "column_order"),
            flag(self.uncentred, "uncentred"),
            flag(self.conjugate, "conjugate"),
            flag(self.mask.is_some(), "mask"),
            value(self.input_factor != 1.0, "input_factor", &self.input_factor),
            value(self.output_factor != 1.0, "output_factor", &self.output_factor),
            flag(self.run_twice, "run_twice"),
            flag(self.conjugate_output, "conjugate_output"),
            flag(self.transpose, "transpose"),
            flag(self.flip[0], "flip[0]"),
            flag(self.flip[1], "flip[1]"),
            value(self.shift[0] != 0, "shift[0]", &self.shift[0]),
            value(self.shift[1] != 0, "shift[1]", &self.shift[1]),
            value(self.crop != 0, "crop", &self.crop),
        ];
        fields.into_iter().flatten().collect()
    }
}
