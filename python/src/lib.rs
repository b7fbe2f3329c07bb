//! The compiled part of the Python package `automap_gate`. It only converts arguments, results and errors.

use std::{cell::RefCell, path::PathBuf};

use automap_gate::{
    Complex32, LoadError, Model, ModelError, Settings,
    formats::{self, Arrangement, Field, FileError, FormatError, ReadOptions, ScanFile, report},
    scan::{Reconstructor, ScanError, ScanSettings},
};
use ndarray::ArrayD;
use numpy::{Element, PyReadonlyArrayDyn, PyUntypedArrayMethods, ToPyArray};
use pyo3::{
    exceptions::{PyMemoryError, PyValueError},
    prelude::{Bound, FromPyObject, PyAny, PyErr, PyResult, Python, pyclass, pymethods, pymodule},
};

/// The keyword arguments of `Engine`, which has their defaults.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    model: Option<PathBuf>,
    force: Option<String>,
    refer_unfamiliar: bool,
    threshold: Option<f64>,
    probes: Option<usize>,
    noise_sd: Option<f32>,
    threads: usize,
    memory_budget: Option<usize>,
    channels: Vec<usize>,
    antennas: Option<Vec<usize>>,
    forward_fft: bool,
    complex: bool,
    plain: bool,
    uncertainty: bool,
    dwell_time: Option<f32>,
}

/// The images, their plain inverse FFT and uncertainty maps if those were asked for, the report as JSON, and the warnings.
type Outcome<'py> = (Array<'py>, Array<'py>, Array<'py>, Vec<u8>, Vec<String>);
type Places<'py> = Source<PyReadonlyArrayDyn<'py, f32>>;
type Array<'py> = Option<Bound<'py, PyAny>>;

#[pyclass(frozen)]
struct Engine(Reconstructor, Option<Field>);

/// A file, or an array in row-major order.
#[derive(FromPyObject)]
enum Source<A> {
    Array(A),
    File(PathBuf),
}

/// The keyword arguments of `reconstruct`. The trajectory comes with the planes, rows and columns of its image.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Description<'py> {
    axes: Vec<String>,
    mask: Option<PyReadonlyArrayDyn<'py, bool>>,
    readout: Option<String>,
    trajectory: Option<(Places<'py>, [usize; 3])>,
    calibration: Option<PyReadonlyArrayDyn<'py, Complex32>>,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(
        python: Python<'_>,
        options: Options,
        field_map: Option<Source<PyReadonlyArrayDyn<'_, f32>>>,
    ) -> PyResult<Self> {
        let mut field = field_map.map(field).transpose()?;
        field.iter_mut().for_each(|field| field.dwell_time_us = options.dwell_time);
        let Options { refer_unfamiliar, threshold, probes, noise_sd, threads, memory_budget, .. } = options;
        let Options { model, force, channels, antennas, forward_fft, complex, plain, uncertainty, .. } = options;
        let force =
            force.map(|path| path.parse()).transpose().map_err(|cause| value_error(format!("force: {cause}")))?;
        let settings = Settings {
            force,
            refer_unfamiliar,
            threshold,
            probes,
            noise_sd,
            threads,
            memory_budget,
            ..Settings::default()
        };
        let model = python.detach(|| model.map_or_else(Model::embedded, Model::open)).map_err(model_error)?;
        Ok(Self(
            Reconstructor::new(
                model,
                settings,
                ScanSettings { channels, antennas, forward_fft, complex, plain, uncertainty },
            ),
            field,
        ))
    }

    #[getter]
    fn model_hash(&self) -> &str {
        self.0.model().hash()
    }

    fn reconstruct<'py>(
        &self,
        python: Python<'py>,
        kspace: Source<PyReadonlyArrayDyn<'py, Complex32>>,
        scan: Description<'py>,
    ) -> PyResult<Outcome<'py>> {
        let (Description { axes, mask, readout, trajectory, calibration }, mut options) =
            (scan, ReadOptions::default());
        options.calibration = calibration.as_ref().map(copy).transpose()?;
        options.trajectory = match trajectory {
            Some((Source::File(path), matrix)) => Some(formats::read_trajectory(&path, matrix).map_err(file_error)?),
            Some((Source::Array(places), matrix)) => {
                Some(formats::trajectory_from_array(places.as_array(), matrix).map_err(scan_error)?)
            }
            None => None,
        };
        options.mask = mask.map(|mask| mask.as_array().to_owned());
        options.readout =
            readout.as_deref().map(str::parse).transpose().map_err(|cause| value_error(format!("readout: {cause}")))?;
        for name in axes {
            options.axes.push(name.parse().map_err(|cause| value_error(format!("axis {name:?}: {cause}")))?);
        }
        WARNINGS.take();
        let scan = match kspace {
            Source::File(path) => python.detach(|| ScanFile::open_with(&path, &options)).map_err(file_error)?,
            Source::Array(kspace) => {
                let kspace = copy(&kspace)?;
                python.detach(|| ScanFile::from_array(kspace, &options)).map_err(scan_error)?
            }
        };
        let (arrangement, result, report) = python
            .detach(|| {
                let scan = self.1.iter().cloned().fold(scan, ScanFile::with_field);
                let (arrangement, mut text) = (scan.arrangement.clone(), Vec::new());
                let result = scan.reconstruct(&self.0, || ())?;
                report::write(&mut text, self.model_hash(), &arrangement, &result.slices)?;
                Ok((arrangement, result, text))
            })
            .map_err(scan_error)?;
        let [images, plain, maps] =
            [&result.images, &result.plain, &result.maps].map(|pixels| array(python, &arrangement, pixels));
        Ok((array(python, &arrangement, &result.complex).or(images), plain, maps, report, WARNINGS.take()))
    }
}

/// Other threads may change an array once the interpreter's lock is released, so it is copied before.
fn copy<T: Element + Copy>(array: &PyReadonlyArrayDyn<'_, T>) -> PyResult<ArrayD<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(array.len()).map_err(|cause| PyMemoryError::new_err(cause.to_string()))?;
    values.extend_from_slice(array.as_slice()?);
    ArrayD::from_shape_vec(array.shape(), values).map_err(value_error)
}

fn field(source: Source<PyReadonlyArrayDyn<'_, f32>>) -> PyResult<Field> {
    match source {
        Source::File(path) => Field::open(&path).map_err(file_error),
        Source::Array(hertz) => Field::from_array(copy(&hertz)?).map_err(scan_error),
    }
}

fn file_error(error: FileError) -> PyErr {
    match &error.cause {
        FormatError::Io(cause) => std::io::Error::new(cause.kind(), error.to_string()).into(),
        FormatError::Scan(ScanError::Memory(_)) => PyMemoryError::new_err(error.to_string()),
        _ => value_error(error),
    }
}

fn array<'py, T: Element>(python: Python<'py>, arrangement: &Arrangement, pixels: &[T]) -> Array<'py> {
    (!pixels.is_empty()).then(|| arrangement.arrange(pixels).to_pyarray(python).into_any())
}

fn value_error(cause: impl ToString) -> PyErr {
    PyValueError::new_err(with_argument_names(cause))
}

/// The library's messages name the command's options.
fn with_argument_names(message: impl ToString) -> String {
    let names = ["axes", "dwell_time", "mask", "readout", "trajectory", "matrix", "calibration"];
    let rename =
        |text: String, name: &str| text.replace(&format!("--{}", name.replace('_', "-")), &format!("`{name}`"));
    names.into_iter().fold(message.to_string(), rename)
}

fn model_error(error: ModelError) -> PyErr {
    match &error {
        ModelError::File { cause, .. } => std::io::Error::new(cause.kind(), error.to_string()).into(),
        _ => value_error(error),
    }
}

fn scan_error(error: FormatError) -> PyErr {
    match error {
        FormatError::Scan(ScanError::Memory(_) | ScanError::Load(LoadError::Memory(_))) => {
            PyMemoryError::new_err(error.to_string())
        }
        _ => value_error(error),
    }
}

thread_local!(static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

/// Keeps the library's warnings for the thread whose call caused them.
struct WarningLog;

impl log::Log for WarningLog {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::Level::Warn && metadata.target().starts_with("automap_gate")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            WARNINGS.with_borrow_mut(|warnings| warnings.push(with_argument_names(record.args())));
        }
    }

    fn flush(&self) {}
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::Engine;

    #[pymodule_init]
    fn start(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        if log::set_logger(&super::WarningLog).is_ok() {
            log::set_max_level(log::LevelFilter::Warn);
        }
        Ok(())
    }
}
