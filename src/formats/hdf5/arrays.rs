//! A bare array of k-space in an HDF5 file, such as those of fastMRI and M4Raw.

use std::f32::consts::TAU;

use hdf5_reader::Dataset;
use ndarray::{ArrayD, Axis, IxDyn, ShapeBuilder};

use super::{damaged, types};
use crate::{
    Complex32,
    formats::{
        AxisName::{Coil, Column, Partition, Row, Slice},
        FormatError, ReadOptions, ScanFile, array, container,
        error::invalid,
        mrd::wanted_space,
        numbers::ComplexType,
        xml::Element,
    },
    scan::{Framing, Space, limits},
};

/// The headers of M4Raw give the thickness of its slices and not their distance, so the set is known by its protocol:
/// coils, rows and columns, and the field of view.
const M4RAW: ([usize; 3], [f32; 3]) = ([4, 256, 256], [5.0, 240.0, 240.0]);
const M4RAW_SLICE_STEP: f32 = 6.0;

/// `None` if the array is not one of complex samples.
pub(super) fn complex_shape(dataset: &Dataset, is_from_matlab: bool) -> Option<Vec<usize>> {
    let mut shape: Vec<_> = dataset.shape().iter().map(|&length| length as usize).collect();
    if is_from_matlab {
        shape.reverse();
    }
    let is_complex = types::complex(dataset.dtype()).is_some();
    container::complex_shape(&shape, is_complex)
        .filter(|_| is_complex || types::number(dataset.dtype()).is_some())
        .map(Vec::from)
}

pub(super) fn read(
    name: &str,
    dataset: &Dataset,
    xml: Option<Vec<u8>>,
    is_from_matlab: bool,
    options: &ReadOptions,
) -> Result<ScanFile, FormatError> {
    let mut kspace = samples(dataset, is_from_matlab)?;
    let usual_axes: &[_] = match (name, kspace.ndim()) {
        ("kspace", 3) if xml.is_some() => &[Slice, Row, Column],
        ("kspace", 4) if !is_from_matlab => &[Slice, Coil, Row, Column],
        ("kSpace3D", 3) => &[Partition, Row, Column],
        _ => &[],
    };
    let Some(xml) =
        xml.filter(|_| usual_axes.contains(&Slice) && (options.axes.is_empty() || options.axes == usual_axes))
    else {
        return array::scan(kspace, options, usual_axes, Framing::whole);
    };

    // In fastMRI the rows are the header's x, and the published images are plain crops to the wanted matrix.
    let header = Element::parse(&xml)?;
    let Space { matrix: [_, y, x], field_of_view } = wanted_space(&header)?;
    let ([thickness, height, width], (x, y)) = (field_of_view, (x.max(1), y.max(1)));
    let &[.., rows, columns] = kspace.shape() else { unreachable!("it has three or four axes") };
    let kept = if columns < y { [columns.min(rows), columns] } else { [x.min(rows), y] };
    let is_m4raw = kspace.shape()[1..] == M4RAW.0 && field_of_view == M4RAW.1;
    for (axis, kept) in (kspace.ndim() - 2..).map(Axis).zip(kept) {
        move_for_crop(&mut kspace, axis, kept);
    }
    let mut scan = array::scan(kspace, options, usual_axes, |_| Framing {
        spacing: [thickness, width / x as f32, height / y as f32],
        ..Framing::whole([1, kept[0], kept[1]])
    })?;
    scan.arrangement.header = header;
    if is_m4raw && options.field_of_view.is_none() {
        scan.arrangement.slice_step = M4RAW_SLICE_STEP;
    }
    Ok(scan)
}

/// fastMRI's crop starts at (N - n) / 2 and ours at N / 2 - n / 2, which is one pixel later for an odd part of an even
/// axis. A ramp of phase moves the image by that pixel.
fn move_for_crop(kspace: &mut ArrayD<Complex32>, axis: Axis, kept: usize) {
    let length = kspace.len_of(axis);
    if (length - kept) / 2 != length / 2 - kept / 2 {
        for (index, mut samples) in kspace.axis_iter_mut(axis).enumerate() {
            samples *= Complex32::cis(-TAU * (index as f32 - (length / 2) as f32) / length as f32);
        }
    }
}

fn samples(dataset: &Dataset, is_from_matlab: bool) -> Result<ArrayD<Complex32>, FormatError> {
    let shape = complex_shape(dataset, is_from_matlab).ok_or_else(|| invalid("the array is not complex"))?;
    let count = limits::samples(&shape)?;
    let part = types::number(dataset.dtype());
    let complex = types::complex(dataset.dtype()).or(part.map(ComplexType::pair)).expect("it has a complex shape");
    let is_planar = is_from_matlab && part.is_some();
    let values = if complex == ComplexType::NATIVE && !is_planar {
        let mut values = limits::filled(count, Complex32::ZERO)?;
        dataset.read_raw_bytes_into(bytemuck::cast_slice_mut(&mut values)).map_err(damaged)?;
        values
    } else {
        limits::check("bytes in a sample", complex.bytes, 4 * super::SAMPLE_BYTES)?;
        let mut stored = limits::filled(count * complex.bytes, 0)?;
        dataset.read_raw_bytes_into(&mut stored).map_err(damaged)?;
        let mut stored = &stored[..];
        if is_planar {
            let mut values = complex.part.read_real_parts(&mut stored, count)?;
            complex.part.read_imaginary_parts(&mut stored, &mut values).map(|()| values)?
        } else {
            complex.read(&mut stored, count)?
        }
    };
    ArrayD::from_shape_vec(IxDyn(&shape).set_f(is_from_matlab), values).map_err(invalid)
}
