//! A firmware loop: load once, then gate each slice with no allocation.
//!
//!     cargo run --release --example firmware

use automap_gate::{Complex32, Engine, Matrix, Model, Settings, Verdict};

const MATRIX: Matrix = Matrix::new(96, 96);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let settings = Settings { memory_budget: Some(16 << 20), ..Settings::default() };
    let mut engine = Engine::load(&Model::embedded()?, MATRIX, &settings)?;
    let mut kspace = vec![Complex32::ZERO; MATRIX.pixels()];
    let mut image = vec![0.0; MATRIX.pixels()];
    println!("{} bytes reserved, {} kernels", engine.reserved_bytes(), engine.instruction_set());
    println!("at most {} multiply-adds a slice", engine.most_multiply_adds());

    // The demonstration scan stands in for the receiver. Its samples are the last bytes of the file.
    let file = include_bytes!("../src/command/demo/head-96.npy");
    let slice_bytes = size_of_val(kspace.as_slice());
    for received in file[file.len() % slice_bytes..].chunks_exact(slice_bytes) {
        for (sample, [re, im]) in kspace.iter_mut().zip(received.as_chunks().0.as_chunks().0) {
            *sample = Complex32::new(f32::from_le_bytes(*re), f32::from_le_bytes(*im));
        }
        match engine.reconstruct(&kspace, &mut image) {
            Ok(Verdict { path, reason, flags, unfamiliar, .. }) => {
                let mark = if unfamiliar { ", unfamiliar" } else { "" };
                println!("{}: {reason:?}, flags {:#b}{mark}", path.name(), flags.bits());
            }
            Err(error) => println!("no image: {error}"),
        }
    }
    Ok(())
}
