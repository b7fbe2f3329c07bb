//! One libFuzzer entry for each parser. `tests/fuzz/run` builds and runs it.

#![no_main]
#![allow(unsafe_code)]

#[path = "../../xtask/src/faults.rs"]
#[expect(dead_code, reason = "scenarios only name the faults")]
mod faults;
mod onnx;
#[path = "../../xtask/src/hil/scenario.rs"]
#[expect(dead_code, reason = "scenarios are only parsed")]
mod scenario;

use std::{env, fs, io, sync::LazyLock};

use automap_gate::{
    Complex32, Model, Settings,
    formats::{
        Field, FormatError, ScanFile,
        mrd::{self, Acquisition, AcquisitionHeader, Message},
    },
    scan::{Reconstructor, ScanSettings},
};

/// Large scans are refused for want of memory, so that the time goes to parsing.
static RECONSTRUCTOR: LazyLock<Reconstructor> = LazyLock::new(|| {
    let settings = Settings { memory_budget: Some(50_000), ..Settings::default() };
    Reconstructor::new(Model::embedded().unwrap(), settings, ScanSettings::default())
});

/// libFuzzer passes over arguments that begin with two dashes.
static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| match env::args().nth(1).as_deref() {
    Some("--stream") => stream,
    Some("--mrd2") => pipes,
    Some("--npy" | "--npz" | "--mat" | "--hdf5") => file,
    Some("--field") => field,
    Some("--xml") => xml,
    Some("--cfl") => cfl,
    Some("--scenario") => scenario,
    Some("--model") => onnx::model,
    Some("--import") => onnx::import,
    other => panic!("{other:?} is not a parser"),
});

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: libFuzzer passes a buffer of this size, which is never null.
    PARSER(unsafe { std::slice::from_raw_parts(data, size) });
    0
}

fn options() -> mrd::ServeOptions {
    let mut options = mrd::ServeOptions::default();
    options.max_samples = 1 << 12;
    options
}

fn serve(receive: impl FnMut() -> Result<Option<Message>, FormatError>) {
    let mut last = None;
    let _ = mrd::serve(&RECONSTRUCTOR, &options(), receive, |reply| {
        if let Message::Image(image) = &reply {
            assert!(image.pixels.iter().all(|pixel| pixel.is_finite()) && image.attributes().is_ok());
        }
        last.insert(reply).write(&mut io::sink())
    });
    assert_eq!(last, Some(Message::Close));
}

fn stream(mut bytes: &[u8]) {
    serve(|| Message::read(&mut bytes));
}

fn pipes(bytes: &[u8]) {
    let _ = mrd::serve_pipes(&RECONSTRUCTOR, &options(), io::Cursor::new(bytes.to_vec()), io::sink());
}

fn xml(bytes: &[u8]) {
    let line = |kspace_encode_step_1| {
        let header =
            AcquisitionHeader { active_channels: 1, center_sample: 2, kspace_encode_step_1, ..Default::default() };
        Message::Acquisition(Box::new(Acquisition { header, trajectory: Vec::new(), samples: vec![Complex32::ONE; 4] }))
    };
    let mut script = [Message::Header(bytes.into()), line(0), line(1), Message::Close].into_iter();
    serve(|| Ok(script.next()));
}

fn cfl(bytes: &[u8]) {
    replace_file("k.cfl", &[1; 8 * 24]);
    replace_file("k.hdr", bytes);
    open("k.hdr");
}

fn file(bytes: &[u8]) {
    replace_file("scan", bytes);
    open("scan");
}

fn field(bytes: &[u8]) {
    replace_file("field", bytes);
    let Ok(field) = Field::open("field".as_ref()) else { return };
    replace_file("scan", include_bytes!("../fixtures/scans/marge.mat"));
    let scan = ScanFile::open("scan".as_ref(), &[]).unwrap().with_field(field);
    drop(scan.reconstruct(&RECONSTRUCTOR, || ()));
}

/// A scan that opens and is reconstructed has as many images as it announced.
fn open(name: &str) {
    let Ok(scan) = ScanFile::open(name.as_ref(), &[]) else { return };
    if scan.arrangement.pixels() <= 1 << 12 {
        let planes = scan.volumes.map(|volume| Some(RECONSTRUCTOR.slices(volume.ok()?).ok()?.count()));
        assert!(planes.sum::<Option<usize>>().is_none_or(|planes| planes == scan.arrangement.slices()));
    }
}

fn scenario(bytes: &[u8]) {
    let _ = scenario::Scenario::parse(&String::from_utf8_lossy(bytes)).map_err(|error| error.to_string());
}

/// Writing over a file would make ext4 flush it to disk each time.
fn replace_file(name: &str, bytes: &[u8]) {
    let _ = fs::remove_file(name);
    fs::write(name, bytes).unwrap();
}
