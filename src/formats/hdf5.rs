//! The two kinds of HDF5 file: ISMRMRD's readouts, and the arrays of fastMRI and M4Raw.

use std::{collections::BTreeSet, path::Path};

use hdf5_reader::{ByteOrder, CompoundField, Dataset, Datatype, Hdf5File, OpenOptions};
use ndarray::ArrayD;
use num_complex::{Complex32, Complex64};

use super::{
    Arrangement, AxisName, FormatError, ScanFile,
    error::invalid,
    layout::dot,
    mrd::{Acquisition, AcquisitionHeader, header},
};
use crate::scan::{
    Assembler, Counters, Framing, Space, Volume,
    limits::{self, MAX_SAMPLES},
};

/// Readouts in one file: their headers alone take 1.5 GB.
const MAX_READOUTS: usize = 1 << 22;

pub(super) fn read(path: &Path) -> Result<ScanFile, FormatError> {
    let options = OpenOptions::default().with_max_read_bytes(MAX_SAMPLES * size_of::<Complex64>());
    let file = Hdf5File::open_with_options(path, options).map_err(damaged)?;
    let root = file.root_group().map_err(damaged)?;
    let (groups, datasets) = root.member_names().map_err(damaged)?;
    let at_root =
        |name: &str| datasets.iter().any(|dataset| dataset == name).then(|| root.dataset(name).map_err(damaged));
    if let Some(kspace) = at_root("kspace") {
        return read_array(&kspace?, at_root("ismrmrd_header").transpose()?);
    }
    let scan_in =
        |group| Some((file.dataset(&format!("/{group}/xml")).ok()?, file.dataset(&format!("/{group}/data")).ok()?));
    match &groups.iter().filter_map(scan_in).collect::<Vec<_>>()[..] {
        [(xml, data)] => read_readouts(xml, data),
        [] => Err(invalid("neither ISMRMRD (a group with `xml` and `data`) nor fastMRI (`kspace` at the root)")),
        scans => {
            Err(invalid(format!("the file holds {} scans: copy the wanted group into a file of its own", scans.len())))
        }
    }
}

fn read_array(kspace: &Dataset, xml: Option<Dataset>) -> Result<ScanFile, FormatError> {
    use AxisName::{Coil, Column, Row, Slice};
    let shape: Vec<_> = kspace.shape().iter().map(|&length| length as usize).collect();
    let axes: &[_] = match shape.len() {
        3 => &[Slice, Row, Column],
        4 => &[Slice, Coil, Row, Column],
        _ => return Err(invalid(format!("`kspace` is shaped {shape:?}, not (slices, [coils,] rows, columns)"))),
    };
    let wanted = xml.map(|xml| header::wanted_space(text(&xml)?.as_bytes())).transpose()?;
    let count = limits::samples(&shape)?;
    let values = if is_complex(kspace, 4) {
        raw_values(kspace, count)?
    } else if is_complex(kspace, 8) {
        raw_values(kspace, count)?
            .iter()
            .map(|value: &Complex64| Complex32::new(value.re as f32, value.im as f32))
            .collect()
    } else {
        return Err(invalid("`kspace` must be complex64 or complex128"));
    };
    ScanFile::from_framed_array(ArrayD::from_shape_vec(shape, values).map_err(invalid)?, axes, |matrix| {
        let Some(Space { matrix: [_, y, x], field_of_view: [thickness, height, width] }) = wanted else {
            return Framing::whole(matrix);
        };
        // Here the rows are the header's x, and the published images are plain crops to the wanted matrix.
        let (x, y) = (x.max(1), y.max(1));
        let spacing = [thickness, width / x as f32, height / y as f32];
        Framing { spacing, ..Framing::whole([1, matrix[1].min(x), matrix[2].min(y)]) }
    })
}

fn is_complex(dataset: &Dataset, part_bytes: u8) -> bool {
    let part = Datatype::FloatingPoint { size: part_bytes, byte_order: ByteOrder::LittleEndian };
    let is_part = |names: [&str; 2], offset: u8| {
        let field = names.iter().find_map(|name| member(dataset, name));
        field.is_some_and(|field| field.datatype == part && field.byte_offset == u32::from(offset))
    };
    is_part(["r", "real"], 0) && is_part(["i", "imag"], part_bytes)
}

fn read_readouts(xml: &Dataset, data: &Dataset) -> Result<ScanFile, FormatError> {
    const HEAD_BYTES: usize = size_of::<AcquisitionHeader>();
    let mut assembler = Assembler::new(header::encodings(text(xml)?.as_bytes())?, MAX_SAMPLES);
    // Each writer lays its records out in its own way.
    let record_bytes = data.raw_element_size().map_err(damaged)?;
    let bytes_of = |field: &CompoundField, length: usize| {
        Some(field.byte_offset as usize..field.byte_offset as usize + length).filter(|range| range.end <= record_bytes)
    };
    let head = member(data, "head")
        .filter(|head| matches!(head.datatype, Datatype::Compound { size, .. } if size as usize == HEAD_BYTES));
    let head = head.and_then(|field| bytes_of(field, HEAD_BYTES));
    let reference = member(data, "data").and_then(|field| bytes_of(field, data.vlen_reference_size()));
    let (head, reference) = head.zip(reference).ok_or_else(|| invalid("`data` does not hold ISMRMRD readouts"))?;

    limits::check("readouts", data.num_elements().map_err(damaged)? as usize, MAX_READOUTS)?;
    for record in data.read_raw_bytes().map_err(damaged)?.chunks_exact(record_bytes) {
        let header: AcquisitionHeader = bytemuck::pod_read_unaligned(&record[head.clone()]);
        let bytes = data.resolve_vlen_reference_bytes(&record[reference.clone()], size_of::<f32>()).map_err(damaged)?;
        let (needed, present) = (header.samples()? * size_of::<Complex32>(), bytes.len());
        if needed != present {
            return Err(invalid(format!(
                "a readout's header announces {needed} bytes of samples, and it has {present}"
            )));
        }
        Acquisition { header, samples: bytemuck::pod_collect_to_vec(&bytes) }.feed(&mut assembler)?;
    }
    let shortfall = assembler.shortfall();
    arrange(assembler.finish().collect()).inspect(|_| shortfall.iter().for_each(|missing| log::warn!("{missing}")))
}

/// Orders the volumes by repetition, echo and position.
fn arrange(mut volumes: Vec<(AcquisitionHeader, Volume)>) -> Result<ScanFile, FormatError> {
    let (first, Volume { framing, .. }) =
        volumes.first().ok_or_else(|| invalid("the file holds no lines of an image"))?;
    let (first, framing) = (first.pose(), *framing);
    if volumes.iter().any(|(_, volume)| volume.framing != framing) {
        return Err(invalid("the encodings give images of different sizes, which one file cannot hold: use `serve`"));
    }
    if volumes.iter().all(|(source, _)| source.pose().is_aligned_with(&first)) {
        let frame = |source: &AcquisitionHeader| Counters { slice: 0, ..source.counters() };
        let depth = |source: &AcquisitionHeader| dot(source.position, first.normal);
        volumes.sort_by(|(a, _), (b, _)| frame(a).cmp(&frame(b)).then(depth(a).total_cmp(&depth(b))));
    }
    let places: Vec<_> = volumes.iter().map(|(source, _)| (source.counters(), source.pose())).collect();
    let distinct =
        |part: fn(Counters) -> Counters| places.iter().map(|place| part(place.0)).collect::<BTreeSet<_>>().len();
    let mut counts = [
        distinct(|counters| Counters { echo: 0, slice: 0, ..counters }),
        distinct(|Counters { echo, .. }| Counters { echo, ..Counters::default() }),
        distinct(|Counters { slice, .. }| Counters { slice, ..Counters::default() }),
    ];
    if counts.iter().product::<usize>() != volumes.len() {
        log::warn!("some repetitions or echoes lack slices, so the images are written as one flat list");
        counts = [1, 1, volumes.len()];
    }

    let planes = framing.delivered[0];
    let axes = [
        (AxisName::Repetition, counts[0] > 1),
        (AxisName::Echo, counts[1] > 1),
        (AxisName::Slice, counts[2] > 1 || planes == 1),
        (AxisName::Partition, planes > 1),
        (AxisName::Row, true),
        (AxisName::Column, true),
    ];
    let axes = axes.into_iter().filter_map(|(name, is_kept)| is_kept.then_some(name)).collect();
    let volumes = Box::new(volumes.into_iter().map(|(_, volume)| volume));
    Ok(ScanFile { layout: Arrangement { counts, framing, axes, places }, volumes })
}

fn member<'a>(dataset: &'a Dataset, name: &str) -> Option<&'a CompoundField> {
    let Datatype::Compound { fields, .. } = dataset.dtype() else { return None };
    fields.iter().find(|field| field.name == name)
}

fn raw_values<T: bytemuck::Pod>(dataset: &Dataset, count: usize) -> Result<Vec<T>, FormatError> {
    let mut values = limits::filled(count, T::zeroed())?;
    dataset.read_raw_bytes_into(bytemuck::cast_slice_mut(&mut values)).map_err(damaged)?;
    Ok(values)
}

fn text(dataset: &Dataset) -> Result<String, FormatError> {
    dataset.read_string().map_err(damaged)
}

fn damaged(cause: hdf5_reader::error::Error) -> FormatError {
    invalid(format!("cannot read this HDF5 file: {cause}"))
}
