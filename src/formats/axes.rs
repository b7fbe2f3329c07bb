//! What the axes of a bare array mean.

use std::{fmt, str::FromStr};

use ndarray::{ArrayD, Axis};

use super::{FormatError, error::invalid};

/// What an axis of an array means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AxisName {
    /// Time frames, each reconstructed by itself.
    Repetition,
    /// Echoes, each reconstructed by itself.
    Echo,
    /// 2D slices, or the slabs of a 3D scan.
    Slice,
    /// Repeats, which are averaged.
    Average,
    /// The third axis of k-space in a 3D scan.
    Partition,
    /// Receiver channels.
    Coil,
    /// The rows of k-space and of the image.
    Row,
    /// Their columns.
    Column,
}

impl AxisName {
    /// In the order in which a scan is worked through.
    pub(super) const ALL: [Self; 8] = [
        Self::Repetition,
        Self::Echo,
        Self::Slice,
        Self::Average,
        Self::Partition,
        Self::Coil,
        Self::Row,
        Self::Column,
    ];
    /// Those that images have, in the same order.
    pub(super) const OF_IMAGES: [Self; 6] =
        [Self::Repetition, Self::Echo, Self::Slice, Self::Partition, Self::Row, Self::Column];

    /// An array whose axes have these `names`, with all of [`AxisName::ALL`] in their order.
    pub(super) fn with_all<T>(mut array: ArrayD<T>, names: &[Self]) -> ArrayD<T> {
        let order = Self::ALL.map(|name| {
            names.iter().position(|&axis| axis == name).unwrap_or_else(|| {
                array.insert_axis_inplace(Axis(array.ndim()));
                array.ndim() - 1
            })
        });
        array.permuted_axes(&order[..])
    }
}

impl fmt::Display for AxisName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for AxisName {
    type Err = String;

    /// Takes the plural too.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let is_meant =
            |name: &Self| text.strip_prefix(&name.to_string()).is_some_and(|rest| ["", "s", "es"].contains(&rest));
        let known = Self::ALL.into_iter().find(is_meant);
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(|name| name.to_string()).join(", ")))
    }
}

/// The name of each axis of an array of this shape: those that were given, or else the usual ones.
pub(super) fn name_axes(shape: &[usize], given: &[AxisName]) -> Result<Vec<AxisName>, FormatError> {
    use AxisName::{Column, Row, Slice};
    let axes: &[_] = match (shape, given) {
        ([_, _], []) => &[Row, Column],
        // One plane, wherever its writer kept the axis of length 1.
        ([(2..), (2..), 1], []) => &[Row, Column, Slice],
        ([(2..), 1, (2..)], []) => &[Row, Slice, Column],
        ([_, _, _], []) => &[Slice, Row, Column],
        _ => given,
    };
    let count = |name| axes.iter().filter(|&&axis| axis == name).count();
    if axes.len() != shape.len() || count(Row) * count(Column) == 0 || axes.iter().any(|&name| count(name) > 1) {
        return Err(invalid(format!(
            "name each axis of this complex array, shaped {shape:?}, once and in its own order with --axes. \
             The names are {}, and the last two must be among them",
            AxisName::ALL.map(|name| name.to_string()).join(", ")
        )));
    }
    Ok(axes.to_vec())
}
