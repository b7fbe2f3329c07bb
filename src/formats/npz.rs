//! NumPy's `.npz`: a ZIP archive of `.npy` arrays.

use std::io::{self, BufReader, Read, Seek};

use ndarray::ArrayD;
use zip::{ZipArchive, result::ZipError};

use super::{
    FormatError,
    container::{choose, has_plane},
    error::invalid,
    npy::Header,
};
use crate::{Complex32, scan::limits};

const MAX_ARRAYS: usize = 4096;

/// The array that is `wanted`, or else the one that can be a scan.
pub(super) fn read(reader: impl Read + Seek, wanted: Option<&str>) -> Result<ArrayD<Complex32>, FormatError> {
    let mut archive = ZipArchive::new(reader).map_err(damaged)?;
    let mut candidates = Vec::new();
    for index in 0..limits::check("arrays in an archive", archive.len(), MAX_ARRAYS)? {
        let member = archive.by_index(index).map_err(damaged)?;
        let Some(name) = member.name().map_err(damaged)?.strip_suffix(".npy").map(str::to_owned) else { continue };
        // An array that cannot be read, such as one of objects, is not the scan.
        if Header::read(&mut BufReader::new(member)).is_ok_and(|header| header.complex_shape().is_some_and(has_plane)) {
            candidates.push((name, index));
        }
    }
    let mut member = BufReader::new(archive.by_index(choose(candidates, wanted)?.1).map_err(damaged)?);
    let array = Header::read(&mut member)?.read_complex(&mut member)?;
    // The checksum is compared only when the end is reached.
    io::copy(&mut member.take(1), &mut io::sink())?;
    Ok(array)
}

fn damaged(cause: ZipError) -> FormatError {
    invalid(format!("cannot read this .npz file: {cause}"))
}
