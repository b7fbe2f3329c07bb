//! HDF5 files: ISMRMRD's readouts, the arrays of fastMRI and M4Raw, and any other bare array.

mod arrays;
mod readouts;
mod storage;
mod types;

use std::{collections::BTreeSet, panic, path::Path, sync::Arc};

use hdf5_reader::{Dataset, Datatype, Hdf5File, OpenOptions, StringSize};

use self::{readouts::Table, storage::GuardedFile};
use super::{
    FormatError, ReadOptions, ScanFile,
    container::{choose, has_plane},
    error::invalid,
};
use crate::scan::limits::{self, MAX_SAMPLES};

const MAX_OBJECTS: usize = 4096;
/// The most bytes of a sample: two doubles.
const SAMPLE_BYTES: usize = 16;
const MAX_HEADER_BYTES: usize = 1 << 25;

/// `is_from_matlab` says that the axes of its arrays are stored in reverse.
pub(super) fn read(path: &Path, is_from_matlab: bool, options: &ReadOptions) -> Result<ScanFile, FormatError> {
    // The library is young, and a damaged file must not take the host down with it.
    let outcome = panic::catch_unwind(|| find_and_read(path, is_from_matlab, options));
    outcome.unwrap_or_else(|_| Err(invalid("cannot read this HDF5 file: it is damaged")))
}

fn find_and_read(path: &Path, is_from_matlab: bool, options: &ReadOptions) -> Result<ScanFile, FormatError> {
    // Each chunk is read once, so a cache of them would only take memory.
    let settings = OpenOptions::default().with_max_read_bytes(MAX_SAMPLES * SAMPLE_BYTES).with_chunk_cache_bytes(0);
    let storage = Arc::new(GuardedFile::open(path).map_err(damaged)?);
    let file = Hdf5File::from_storage_with_options(storage, settings).map_err(damaged)?;
    let (mut tables, mut arrays, mut headers) = (Vec::new(), Vec::new(), Vec::new());
    let (mut waiting, mut seen) = (vec![(String::new(), file.root_group().map_err(damaged)?)], BTreeSet::new());
    let mut objects = 0;
    while let Some((path, group)) = waiting.pop() {
        if !seen.insert(group.address()) {
            continue;
        }
        let (groups, datasets) = group.member_names().map_err(damaged)?;
        objects = limits::check("objects in an HDF5 file", objects + groups.len() + datasets.len(), MAX_OBJECTS)?;
        let path_of = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") };
        // An object that cannot be opened, such as a broken link, is not the scan.
        waiting.extend(groups.iter().rev().filter_map(|name| Some((path_of(name), group.group(name).ok()?))));
        for (name, dataset) in datasets.iter().filter_map(|name| Some((name, group.dataset(name).ok()?))) {
            if Table::is_one(&dataset) {
                tables.push((path.clone(), (dataset, group.dataset("xml").ok())));
            } else if arrays::complex_shape(&dataset, is_from_matlab).is_some_and(|shape| has_plane(&shape)) {
                arrays.push((path_of(name), dataset));
                headers.push((path_of(name), group.dataset("ismrmrd_header").ok()));
            }
        }
    }

    // Files of readouts also hold arrays, such as a phantom or coil maps, which are read only if they are named.
    let is_array_wanted = arrays
        .iter()
        .any(|(name, _)| Some(name.as_str()) == options.dataset.as_deref().map(|name| name.trim_matches('/')));
    if tables.is_empty() || is_array_wanted {
        let (name, dataset) = choose(arrays, options.dataset.as_deref())?;
        let header = headers.into_iter().find(|header| header.0 == name).and_then(|header| header.1);
        return arrays::read(&name, &dataset, header.as_ref().map(text).transpose()?, is_from_matlab, options);
    }
    options.check_unused()?;
    if tables.len() > 1 && options.dataset.is_none() {
        // A noise measurement or a calibration often has a group of its own.
        tables.retain(|(_, (data, _))| Table::open(data).and_then(|table| table.has_image()).unwrap_or(true));
    }
    let (_, (data, xml)) = choose(tables, options.dataset.as_deref())?;
    let xml = text(&xml.ok_or_else(|| invalid("the readouts have no header `xml` beside them"))?)?;
    Table::open(&data)?.read(&xml, options.trajectory.as_ref())
}

/// The bytes of a text, in whatever encoding.
fn text(dataset: &Dataset) -> Result<Vec<u8>, FormatError> {
    limits::check("bytes in a header", dataset.raw_byte_len().map_err(damaged)?, MAX_HEADER_BYTES)?;
    let stored = dataset.read_raw_bytes().map_err(damaged)?;
    match (dataset.dtype(), stored.get(..dataset.vlen_reference_size())) {
        (Datatype::VarLen { .. } | Datatype::String { size: StringSize::Variable, .. }, Some(reference)) => {
            dataset.resolve_vlen_reference_bytes(reference, 1).map_err(damaged)
        }
        _ => Ok(stored),
    }
}

fn damaged(cause: hdf5_reader::error::Error) -> FormatError {
    invalid(format!("cannot read this HDF5 file: {cause}"))
}
