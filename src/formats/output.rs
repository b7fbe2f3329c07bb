//! Output files that appear whole or not at all, and never in place of raw data.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempDir};

use super::{
    FileError, FormatError, cfl,
    container::Container,
    dicom,
    error::{in_file, invalid},
    npy,
};

const PREFIX: &str = ".automap-gate-";

/// The files that one run writes. None of them changes until all have been written in full.
#[derive(Debug)]
pub struct Outputs {
    pending: Vec<Pending>,
}

#[derive(Debug)]
struct Pending {
    content: Content,
    target: PathBuf,
    /// What it gets with its name. Until then only its owner may read it, in case a killed run leaves it behind.
    permissions: Permissions,
}

#[derive(Debug)]
enum Content {
    File(NamedTempFile),
    Folder(TempDir),
}

impl Outputs {
    /// Checks, before any long work, that each of `outputs` can be written, and that it is neither an input, nor
    /// another output, nor a file that holds raw data.
    pub fn new(
        outputs: impl IntoIterator<Item = impl AsRef<Path>>,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self, FileError> {
        let inputs: Vec<_> = inputs.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
        let mut claimed: Vec<PathBuf> = Vec::new();
        for path in outputs {
            let path = path.as_ref();
            in_file(path, || {
                let target = real_path(path)?;
                if inputs.iter().any(|input| input.starts_with(&target)) {
                    return Err(invalid("this is an input or holds one, and inputs are never overwritten"));
                }
                if claimed.iter().any(|other| other.starts_with(&target) || target.starts_with(other)) {
                    return Err(invalid("two outputs have this name, or one lies inside the other"));
                }
                check_replaceable(path, &target)?;
                NamedTempFile::with_prefix_in(PREFIX, folder_of(&target))?;
                claimed.push(target);
                Ok(())
            })?;
        }
        Ok(Self { pending: Vec::new() })
    }

    /// Writes the content of `path` under a temporary name.
    pub fn stage<E: Into<FormatError>>(
        &mut self,
        path: &Path,
        content: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<(), FileError> {
        in_file(path, || {
            let target = real_path(path)?;
            if target.is_dir() {
                return Err(invalid("an output must be an ordinary file"));
            }
            let file = builder(0o666).tempfile_in(folder_of(&target))?;
            let permissions = hide(file.path(), &target)?;
            let mut writer = BufWriter::with_capacity(1 << 16, file.as_file());
            content(&mut writer).map_err(Into::into)?;
            writer.flush()?;
            drop(writer);
            // The earlier file must not give way to data that the disk may yet refuse.
            if target.exists() {
                file.as_file().sync_data()?;
            }
            self.pending.push(Pending { content: Content::File(file), target, permissions });
            Ok(())
        })
    }

    /// Has `content` fill a folder with a temporary name.
    pub(super) fn stage_folder(
        &mut self,
        path: &Path,
        content: impl FnOnce(&Path) -> Result<(), FormatError>,
    ) -> Result<(), FileError> {
        in_file(path, || {
            let target = real_path(path)?;
            check_replaceable(path, &target)?;
            let folder = builder(0o777).tempdir_in(folder_of(&target))?;
            let permissions = hide(folder.path(), &target)?;
            content(folder.path())?;
            if target.exists() {
                fs::read_dir(folder.path())?.try_for_each(|entry| File::open(entry?.path())?.sync_data())?;
            }
            self.pending.push(Pending { content: Content::Folder(folder), target, permissions });
            Ok(())
        })
    }

    /// Gives every pending file its name. Dropping `self` instead removes them.
    pub fn commit(self) -> Result<(), FileError> {
        self.pending.into_iter().try_for_each(|Pending { content, target, permissions }| {
            in_file(&target, || {
                match content {
                    Content::File(file) => drop(file.persist(&target).map_err(io::Error::from)?),
                    Content::Folder(folder) => replace_folder(folder, &target)?,
                }
                // As in `hide`, there may be no permissions to set.
                let _ = fs::set_permissions(&target, permissions);
                Ok(())
            })
        })
    }
}

/// A folder cannot be renamed onto one that holds files, so the earlier one first moves aside.
fn replace_folder(mut folder: TempDir, target: &Path) -> io::Result<()> {
    let aside = TempDir::with_prefix_in(PREFIX, folder_of(target))?;
    let earlier = aside.path().join("earlier");
    if target.exists() {
        fs::rename(target, &earlier)?;
    }
    fs::rename(folder.path(), target).inspect_err(|_| drop(fs::rename(&earlier, target)))?;
    folder.disable_cleanup(true);
    Ok(())
}

/// Where `path` really lies, links followed.
fn real_path(path: &Path) -> Result<PathBuf, FormatError> {
    let real = if path.exists() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let (folder, name) =
        real.parent().zip(real.file_name()).ok_or_else(|| invalid("an output must be an ordinary file"))?;
    Ok(fs::canonicalize(folder).map_err(|cause| invalid(format!("cannot open its folder: {cause}")))?.join(name))
}

fn folder_of(target: &Path) -> &Path {
    target.parent().expect("a real path has a folder")
}

fn check_replaceable(path: &Path, target: &Path) -> Result<(), FormatError> {
    let cause = match fs::metadata(target) {
        Err(_) => return Ok(()),
        Ok(_) if dicom::is_series_name(path) && dicom::is_series(target) => return Ok(()),
        Ok(_) if dicom::is_series_name(path) => {
            "a DICOM series replaces only the folder of an earlier one, with nothing else in it"
        }
        Ok(metadata) if !metadata.is_file() => "an output must be an ordinary file",
        Ok(_) if holds_raw_data(target)? => {
            "this file holds raw data or complex images, which are never overwritten: choose another name"
        }
        Ok(_) => return Ok(()),
    };
    Err(invalid(cause))
}

/// Only NumPy and BART files can be either a scan or an earlier result. No other container is ever written here.
fn holds_raw_data(path: &Path) -> Result<bool, FormatError> {
    if let Some(pair) = cfl::Pair::named(path) {
        return Ok(pair.holds_raw_data().unwrap_or(false));
    }
    Ok(match Container::of(path)? {
        Some(Container::Npy) => npy::holds_raw_data(path).unwrap_or(true),
        container => container.is_some(),
    })
}

/// Makes files or folders with this mode, less what the user's mask takes off.
fn builder(#[cfg_attr(not(unix), expect(unused_variables))] mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    builder
}

/// Closes a new file or folder to other users. Gives the permissions of what it will replace, or else those that it had.
fn hide(path: &Path, target: &Path) -> io::Result<Permissions> {
    let own = fs::metadata(path)?.permissions();
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        // Some file systems, such as that of a USB stick, have no permissions to set.
        let _ = fs::set_permissions(path, Permissions::from_mode(own.mode() & 0o700));
    }
    Ok(fs::metadata(target).map_or(own, |earlier| earlier.permissions()))
}
