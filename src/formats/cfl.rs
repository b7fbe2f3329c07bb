//! BART's pair of files: a `.hdr` that lists the sizes, and a `.cfl` of bare complex values.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use ndarray::{ArrayD, IxDyn, ShapeBuilder};

use super::{
    Arrangement, AxisName, FileError, FormatError, Outputs, ReadOptions, ScanFile, array,
    error::{in_file, invalid},
    numbers::ComplexType,
};
use crate::{
    Complex32,
    scan::{Framing, limits},
};

const DIMENSIONS: usize = 16;
const MAX_HEADER_BYTES: u64 = 1 << 16;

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

    /// The size of each dimension.
    pub fn sizes(&self) -> Result<Vec<usize>, FileError> {
        in_file(&self.header, || {
            let mut header = Vec::new();
            File::open(&self.header)?.take(MAX_HEADER_BYTES).read_to_end(&mut header)?;
            sizes(&String::from_utf8_lossy(&header))
        })
    }

    /// All values, which must fill an array of this shape.
    pub fn values(&self, shape: &[usize]) -> Result<Vec<Complex32>, FileError> {
        in_file(&self.data, || {
            let mut file = File::open(&self.data)?;
            let (count, present) = (limits::samples(shape)?, file.metadata()?.len());
            let needed = (count * size_of::<Complex32>()) as u64;
            if present != needed {
                return Err(invalid(format!(
                    "the sizes in the header need {needed} bytes, and the file has {present}"
                )));
            }
            ComplexType::NATIVE.read(&mut file, count)
        })
    }

    /// Given axes replace BART's meanings, for the dimensions that are longer than 1.
    pub fn read(&self, options: &ReadOptions) -> Result<ScanFile, FileError> {
        let (sizes, is_off_grid) = (self.sizes()?, options.trajectory.is_some());
        // BART keeps one plane of a 3D scan in the two dimensions that it had there, and the samples and readouts of a
        // trajectory in dimensions 1 and 2.
        let grid = match sizes[..] {
            [1, ..] if is_off_grid => [1, 2, 0],
            [1, (2..), (2..), ..] if options.axes.is_empty() => [1, 2, 0],
            [(2..), 1, (2..), ..] if options.axes.is_empty() => [0, 2, 1],
            _ => [0, 1, 2],
        };
        let (shape, axes) = match options.axes[..] {
            [] => in_file(&self.header, || by_meaning(&sizes, grid))?,
            _ => (sizes.into_iter().filter(|&size| size != 1).collect(), Vec::new()),
        };
        let values = self.values(&shape)?;
        in_file(&self.data, || {
            let kspace = ArrayD::from_shape_vec(IxDyn(&shape).f(), values).map_err(invalid)?;
            let mut scan = array::scan(kspace, options, &axes, Framing::whole)?;
            scan.arrangement.bart_dimensions = if is_off_grid { [0, 1, 2] } else { grid };
            Ok(scan)
        })
    }

    /// Whether the pair holds k-space. Magnitude images have no imaginary parts and no negative values.
    pub fn holds_raw_data(&self) -> Result<bool, FormatError> {
        let mut file = File::open(&self.data)?;
        let mut left = file.metadata()?.len() as usize / size_of::<Complex32>();
        while left > 0 {
            let values = ComplexType::NATIVE.read(&mut file, left.min(1 << 16))?;
            if values.iter().any(|value| value.im != 0.0 || value.re < 0.0) {
                return Ok(true);
            }
            left -= values.len();
        }
        Ok(false)
    }

    pub fn stage<T: Copy + Into<Complex32>>(
        &self,
        outputs: &mut Outputs,
        arrangement: &Arrangement,
        pixels: &[T],
    ) -> Result<(), FileError> {
        let mut kept = meanings(arrangement.bart_dimensions);
        kept.retain(|(_, name)| ![AxisName::Coil, AxisName::Average].contains(name));
        let (dimensions, axes): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
        let array = arrangement.with_axes(pixels, &axes);
        let mut sizes = [1; DIMENSIONS];
        dimensions.iter().zip(array.shape()).for_each(|(&dimension, &size)| sizes[dimension] = size);
        outputs.stage(&self.header, |writer| {
            writeln!(writer, "# Dimensions\n{}", sizes.map(|size| size.to_string()).join(" "))
        })?;
        outputs.stage(&self.data, |writer| {
            array.t().rows().into_iter().try_for_each(|row| {
                writer
                    .write_all(bytemuck::cast_slice(&row.iter().map(|&pixel| pixel.into()).collect::<Vec<Complex32>>()))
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

/// What each dimension means, from the fastest. `grid` gives those of the columns, the rows and the partitions.
fn meanings(grid: [usize; 3]) -> Vec<(usize, AxisName)> {
    use AxisName::{Average, Coil, Column, Echo, Partition, Repetition, Row, Slice};
    let mut meanings: Vec<_> = grid.into_iter().zip([Column, Row, Partition]).collect();
    meanings.extend([(3, Coil), (5, Echo), (10, Repetition), (13, Slice), (14, Average)]);
    meanings.sort_by_key(|&(dimension, _)| dimension);
    meanings
}

/// The shape and the names of the axes, from the fastest. Rows and columns are always among them.
fn by_meaning(sizes: &[usize], grid: [usize; 3]) -> Result<(Vec<usize>, Vec<AxisName>), FormatError> {
    let size = |dimension: usize| sizes.get(dimension).copied().unwrap_or(1);
    let used = (0..sizes.len().max(2)).filter(|&dimension| grid[..2].contains(&dimension) || size(dimension) > 1);
    used.map(|dimension| match meanings(grid).into_iter().find(|&(known, _)| known == dimension) {
        Some((_, name)) => Ok((size(dimension), name)),
        None => {
            Err(invalid(format!("dimension {dimension} has no meaning here: name those longer than 1 with --axes")))
        }
    })
    .collect()
}
