//! What kind of file a path names, and which of its arrays is the scan.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    iter,
    path::Path,
};

use super::{FormatError, error::invalid};

/// The names that consoles and data sets give to k-space, in lower case and without punctuation.
const KSPACE_NAMES: [&str; 2] = ["kspace3d", "kspace"];
const LISTED_NAMES: usize = 8;

/// The kinds of file that say what they are in their first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Container {
    Npy,
    Npz,
    Matlab,
    Hdf5,
    /// MATLAB's version 7.3, which is HDF5 with the axes reversed.
    MatlabHdf5,
    MrdStream1,
    MrdStream2,
}

impl Container {
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        let mut bytes_at = |offset: u64| {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(offset))?;
            file.by_ref().take(16).read_to_end(&mut bytes).map(|_| bytes)
        };
        let start = bytes_at(0)?;
        let known = [(&b"\x93NUMPY"[..], Self::Npy), (b"PK\x03\x04", Self::Npz), (b"yardl", Self::MrdStream2)];
        if let Some(&(_, container)) = known.iter().find(|(signature, _)| start.starts_with(signature)) {
            return Ok(Some(container));
        }
        let is_matlab = start.starts_with(b"MATLAB");
        // HDF5 may follow a block of the writer's own, whose size is a power of two.
        for offset in iter::once(0).chain((9..63).map(|power| 1 << power)).take_while(|&offset| offset < length) {
            if bytes_at(offset)?.starts_with(b"\x89HDF\r\n\x1a\n") {
                return Ok(Some(if is_matlab { Self::MatlabHdf5 } else { Self::Hdf5 }));
            }
        }
        // An MRD v1 stream starts with the id of a configuration or of the header.
        let is_stream = matches!(start[..], [1..=3, 0, ..]);
        Ok(is_matlab.then_some(Self::Matlab).or(is_stream.then_some(Self::MrdStream1)))
    }
}

/// The shape of an array as complex samples. A real array must hold their two parts on its last axis.
pub(super) fn complex_shape(shape: &[usize], is_complex: bool) -> Option<&[usize]> {
    match shape {
        _ if is_complex => Some(shape),
        [samples @ .., 2] if samples.len() >= 2 => Some(samples),
        _ => None,
    }
}

/// Whether complex samples of this shape could be a scan, and not a number or a list.
pub(super) fn has_plane(shape: &[usize]) -> bool {
    shape.iter().filter(|&&length| length > 1).count() >= 2
}

/// Chooses among the named things in a file that could be a scan: the one that is wanted, the only one, or the only
/// one that is called k-space.
pub(super) fn choose<T>(mut candidates: Vec<(String, T)>, wanted: Option<&str>) -> Result<(String, T), FormatError> {
    let names: Vec<_> = candidates.iter().take(LISTED_NAMES).map(|(name, _)| format!("`{name:.64}`")).collect();
    let names = names.join(", ") + if candidates.len() > LISTED_NAMES { " and more" } else { "" };
    let only = |is_meant: &dyn Fn(&str) -> bool| {
        let mut meant = (0..candidates.len()).filter(|&index| is_meant(&candidates[index].0));
        meant.next().filter(|_| meant.next().is_none())
    };
    let index = match (wanted, candidates.len()) {
        (_, 0) => {
            return Err(invalid(
                "the file holds no scan: neither readouts of an image, nor an array that is complex or has the real \
                 and imaginary parts on its last axis",
            ));
        }
        (Some(wanted), _) => only(&|name| name == wanted.trim_matches('/'))
            .ok_or_else(|| invalid(format!("the file has no scan called `{wanted}`, only {names}")))?,
        (None, 1) => 0,
        (None, _) => {
            let index =
                only(&|name| KSPACE_NAMES.contains(&super::xml::plain_name(name).as_str())).ok_or_else(|| {
                    invalid(format!("the file holds several scans or arrays, {names}: choose one with --dataset"))
                })?;
            log::info!("reading `{}` of the arrays {names}; --dataset chooses another", candidates[index].0);
            index
        }
    };
    Ok(candidates.swap_remove(index))
}
