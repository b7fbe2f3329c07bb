//! The recipe's model for twofold undersampling.

use automap_gate::{Matrix, Model, model::ImportOptions};

pub const MATRIX: Matrix = Matrix::new(24, 20);

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/exported/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn options() -> ImportOptions {
    // One byte a sample ends the file. Reading it so keeps these tests free of the file formats.
    let bytes = std::fs::read(fixture("masked-24x20.mask.npy")).unwrap();
    let mut options = ImportOptions::new(MATRIX);
    options.layout.mask = Some(bytes[bytes.len() - MATRIX.pixels()..].iter().map(|&byte| byte != 0).collect());
    options.layout.scale = "peak".parse().unwrap();
    options
}

pub fn model() -> Model {
    Model::import(fixture("masked-24x20.onnx"), &options()).unwrap()
}
