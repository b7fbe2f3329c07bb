//! BART's pair of files: a `.hdr` that lists the sizes, and a `.cfl` of bare complex values.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use ndarray::{ArrayD, IxDyn, ShapeBuilder};

use super::{
    Arrangement, AxisName, FileError, FormatError, Outputs, ScanFile,
    error::{in_file, invalid},
};
use crate::{Complex32, scan::limits};

const DIMENSIONS: usize = 16;
const MAX_HEADER_BYTES: u64 = 1 << 16;
const MEANINGS: [(usize, AxisName); 8] = [
    (0, AxisName::Column),
    (1, AxisName::Row),
    (2, AxisName::Partition),
    (3, AxisName::Coil),
    (5, AxisName::Echo),
    (10, AxisName::Repetition),
    (13, AxisName::Slice),
    (14, AxisName::Average),
];

pub(super) struct Pair {
    header: PathBuf,
    data: PathBuf,
}

impl Pair {
    /// The pair of which `path` names either file.
    pub fn named(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?;
        let [header, data] = if extension.starts_with(char::is_uppercase) { ["HDR", "CFL"] } else { ["hdr", "cfl"] };
        match extension.to_ascii_lowercase().as_str() {
            "cfl" => Some(Self { header: path.with_extension(header), data: path.to_owned() }),
            "hdr" => Some(Self { header: path.to_owned(), data: path.with_extension(data) }),
            _ => None,
        }
    }

    /// An input may also be named without an extension, as BART's own commands name it.
    pub fn for_input(path: &Path) -> Option<Self> {
        Self::named(path).or_else(|| {
            Self::named(&path.with_added_extension("cfl")).filter(|pair| !path.exists() && pair.data.exists())
        })
    }

    pub fn into_paths(self) -> Vec<PathBuf> {
        vec![self.header, self.data]
    }

    /// `axes` replaces BART's meanings, for the dimensions that are longer than 1.
    pub fn read(&self, axes: &[AxisName]) -> Result<ScanFile, FileError> {
        let (shape, axes) = in_file(&self.header, || {
            let sizes = sizes(&io::read_to_string(File::open(&self.header)?.take(MAX_HEADER_BYTES))?)?;
            if axes.is_empty() {
                by_meaning(&sizes)
            } else {
                Ok((sizes.into_iter().filter(|&size| size != 1).collect(), axes.to_vec()))
            }
        })?;
        in_file(&self.data, || {
            let mut file = File::open(&self.data)?;
            let (count, present) = (limits::samples(&shape)?, file.metadata()?.len());
            let needed = (count * size_of::<Complex32>()) as u64;
            if present != needed {
                return Err(invalid(format!(
                    "the sizes in the header need {needed} bytes, and the file has {present}"
                )));
            }
            let mut values = limits::filled(count, Complex32::ZERO)?;
            file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
            ScanFile::from_array(ArrayD::from_shape_vec(IxDyn(&shape).f(), values).map_err(invalid)?, &axes)
        })
    }

    pub fn stage(&self, outputs: &mut Outputs, layout: &Arrangement, pixels: &[f32]) -> Result<(), FileError> {
        let kept = MEANINGS.iter().filter(|(_, name)| ![AxisName::Coil, AxisName::Average].contains(name));
        let (dimensions, axes): (Vec<_>, Vec<_>) = kept.copied().unzip();
        let array = layout.arrange(pixels, &axes);
        let mut sizes = [1; DIMENSIONS];
        dimensions.iter().zip(array.shape()).for_each(|(&dimension, &size)| sizes[dimension] = size);
        outputs.stage(&self.header, |writer| {
            writeln!(writer, "# Dimensions\n{}", sizes.map(|size| size.to_string()).join(" "))
        })?;
        outputs.stage(&self.data, |writer| {
            array.t().rows().into_iter().try_for_each(|row| {
                writer.write_all(bytemuck::cast_slice(&row.iter().map(Complex32::from).collect::<Vec<_>>()))
            })
        })
    }
}

fn sizes(header: &str) -> Result<Vec<usize>, FormatError> {
    let lines = || header.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    let is_section =
        |line: &str, name: &str| line.strip_prefix('#').is_some_and(|rest| rest.trim().eq_ignore_ascii_case(name));
    if lines().any(|line| is_section(line, "Data")) {
        return Err(invalid("a `# Data` section, which names another file, is not supported"));
    }
    let line = lines().skip_while(|line| !is_section(line, "Dimensions")).nth(1);
    let line = line.ok_or_else(|| invalid("not a BART header: it has no `# Dimensions` with a line of sizes below"))?;
    let size = |word: &str| word.parse().map_err(|_| invalid(format!("\"{word:.32}\" is not the size of a dimension")));
    let sizes: Vec<_> = line.split_whitespace().map(size).collect::<Result<_, _>>()?;
    limits::samples(&sizes)?;
    Ok(sizes)
}

/// The shape and the names of the axes, from the fastest. Rows and columns are always among them.
fn by_meaning(sizes: &[usize]) -> Result<(Vec<usize>, Vec<AxisName>), FormatError> {
    let size = |dimension: usize| sizes.get(dimension).copied().unwrap_or(1);
    let used = (0..sizes.len().max(2)).filter(|&dimension| dimension < 2 || size(dimension) > 1);
    used.map(|dimension| match MEANINGS.iter().find(|&&(known, _)| known == dimension) {
        Some(&(_, name)) => Ok((size(dimension), name)),
        None => {
            Err(invalid(format!("dimension {dimension} has no meaning here: name those longer than 1 with --axes")))
        }
    })
    .collect()
}
