//! A scratch folder in which `recon` is run as a user runs it.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Output},
};

use automap_gate::{Complex32, formats::npy};
use ndarray::{ArrayD, ArrayRef, Dimension};
use serde_json::Value;

use crate::support::{COMMAND, assert_mentions};

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("scans d'été ").tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn save<D: Dimension>(&self, name: &str, kspace: &ArrayRef<Complex32, D>) {
        npy::write(&mut fs::File::create(self.path(name)).unwrap(), kspace.view()).unwrap();
    }

    pub fn copy_fixture(&self, name: &str) {
        fs::copy(format!("tests/fixtures/scans/{name}"), self.path(name)).unwrap();
    }

    pub fn load(&self, name: &str) -> ArrayD<f32> {
        npy::read_real(self.path(name)).unwrap()
    }

    pub fn report(&self) -> Vec<Value> {
        serde_json::from_slice::<Value>(&fs::read(self.path("r.json")).unwrap()).unwrap()["slices"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// `setup` is shell code, for `ulimit`.
    pub fn run_after(&self, setup: &str, arguments: &str) -> Output {
        let script = format!("{setup}\nexec \"$0\" recon {arguments}");
        Command::new("sh").args(["-c", &script, COMMAND]).current_dir(self.0.path()).output().unwrap()
    }

    #[track_caller]
    pub fn recon(&self, arguments: &str) -> String {
        let output = self.run_after("", arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a run that succeeds prints on standard error.
    #[track_caller]
    pub fn warnings(&self, arguments: &str) -> String {
        let output = self.run_after("", arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn contents(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let paths = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect();
        files.sort();
        files
    }

    /// Under caps of 1 GB and 10 s: status 1, one error line that names the cause, and no file touched.
    #[track_caller]
    pub fn assert_refuses(&self, setup: &str, arguments: &str, words: &[&str]) {
        let before = self.contents();
        let output = self.run_after(&format!("ulimit -v 1000000; ulimit -t 10; {setup}"), arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        let errors = message.lines().filter(|line| !line.starts_with("warn: ")).count();
        assert!(output.status.code() == Some(1) && errors == 1, "{arguments}: {output:?}");
        assert_mentions(message, words);
        assert!(self.contents() == before, "{arguments} changed the folder");
    }
}

pub fn npy_bytes(element: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{element}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:<117}\n").as_bytes(), data].concat()
}
