//! Output files that appear whole or not at all.

use std::{
    fs,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use super::{
    FileError, FormatError,
    error::{in_file, invalid},
};

/// The files that one run writes. None of them changes until all have been written in full.
#[derive(Debug)]
pub struct Outputs {
    staged: Vec<(NamedTempFile, PathBuf)>,
}

impl Outputs {
    /// Checks, before any long work, that each of `outputs` can be written and is neither an input nor another output.
    pub fn new(
        outputs: impl IntoIterator<Item = impl AsRef<Path>>,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self, FileError> {
        let inputs: Vec<_> = inputs.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
        let mut claimed = Vec::new();
        for path in outputs {
            in_file(path.as_ref(), || {
                let (_trial, target) = temporary_beside(path.as_ref())?;
                if inputs.contains(&target) {
                    return Err(invalid("this is an input, and inputs are never overwritten"));
                }
                if claimed.contains(&target) {
                    return Err(invalid("two outputs have this name"));
                }
                claimed.push(target);
                Ok(())
            })?;
        }
        Ok(Self { staged: Vec::new() })
    }

    /// Writes the content of `path` under a temporary name.
    pub fn stage<E: Into<FormatError>>(
        &mut self,
        path: &Path,
        content: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<(), FileError> {
        in_file(path, || {
            let (file, target) = temporary_beside(path)?;
            let mut writer = BufWriter::with_capacity(1 << 16, file.as_file());
            content(&mut writer).map_err(Into::into)?;
            writer.flush()?;
            drop(writer);
            // The earlier file must not give way to data that the disk may yet refuse.
            if target.exists() {
                file.as_file().sync_data()?;
            }
            self.staged.push((file, target));
            Ok(())
        })
    }

    /// Gives every staged file its name. Dropping `self` instead removes them.
    pub fn commit(self) -> Result<(), FileError> {
        self.staged.into_iter().try_for_each(|(file, target)| {
            in_file(&target, || file.persist(&target).map(drop).map_err(|failure| failure.error.into()))
        })
    }
}

/// A new file in the folder where `path` really lies, links followed, and that real path.
fn temporary_beside(path: &Path) -> Result<(NamedTempFile, PathBuf), FormatError> {
    let existing = fs::metadata(path).ok();
    let real = if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let is_special = existing.as_ref().is_some_and(|metadata| !metadata.is_file());
    let (Some(folder), Some(name), false) = (real.parent(), real.file_name(), is_special) else {
        return Err(invalid("an output must be an ordinary file"));
    };
    let folder = fs::canonicalize(folder).map_err(|cause| invalid(format!("cannot open its folder: {cause}")))?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let file = builder.prefix(".automap-gate-").tempfile_in(&folder)?;
    if let Some(metadata) = existing {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    Ok((file, folder.join(name)))
}
