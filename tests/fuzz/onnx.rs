//! Models. Random bytes would only ever hit the weights and the checksum, so these mutations aim at the structure.

use std::{mem, slice};

use automap_gate::{Complex32, Engine, Matrix, Model, Settings, formats::npy, model::ImportOptions};
use prost::Message;
use tract_onnx::pb::ModelProto;

/// The checksum's entry ends the file, and the checksum itself ends that.
const TRAILER_BYTES: usize = 59;

pub fn model(bytes: &[u8]) {
    Model::from_bytes(bytes).iter().for_each(run);
}

/// The fixtures have two layouts between them.
pub fn import(bytes: &[u8]) {
    crate::replace_file("source.onnx", bytes);
    let [mut cropped, mut masked] = [0, 1].map(|_| ImportOptions::new(Matrix::new(9, 8)));
    (cropped.output_index, cropped.layout.crop) = (1, 4);
    let mask = npy::read_real(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/exported/mask.npy")).unwrap();
    masked.layout.mask = Some(mask.iter().map(|&value| value > 0.0).collect());
    (masked.layout.uncentred, masked.layout.conjugate) = (true, true);
    Model::import("source.onnx", &cropped).or_else(|_| Model::import("source.onnx", &masked)).iter().for_each(run);
}

fn run(model: &Model) {
    let matrix = model.matrix().unwrap_or(Matrix::new(16, 17));
    let settings = Settings { memory_budget: Some(1 << 26), ..Settings::default() };
    if let Ok(mut engine) = Engine::load(model, matrix, &settings) {
        let kspace: Vec<_> = (0..matrix.pixels()).map(|at| Complex32::cis((at * at) as f32)).collect();
        let mut image = vec![0.0; kspace.len()];
        let _ = engine.reconstruct(&kspace, &mut image);
        assert!(image.iter().all(|pixel| pixel.is_finite()));
    }
}

unsafe extern "C" {
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, capacity: usize) -> usize;
}

/// Whatever is not an ONNX graph gets libFuzzer's own mutations.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(data: *mut u8, size: usize, capacity: usize, seed: u32) -> usize {
    // SAFETY: libFuzzer passes a buffer of this capacity.
    let buffer = unsafe { slice::from_raw_parts_mut(data, capacity) };
    let mut bytes = mutate_model(&buffer[..size], seed as usize).unwrap_or_else(|| mutate(&buffer[..size], capacity));
    bytes.truncate(capacity);
    buffer[..bytes.len()].copy_from_slice(&bytes);
    bytes.len()
}

fn mutate_model(bytes: &[u8], seed: usize) -> Option<Vec<u8>> {
    let mut model = ModelProto::decode(bytes).ok()?;
    let (graph, is_imported) =
        (model.graph.as_mut()?, model.metadata_props.iter().any(|entry| entry.key.ends_with("checksum")));
    fn any<T>(items: &mut [T], seed: usize) -> Option<&mut T> {
        items.get_mut((seed / 16).checked_rem(items.len())?)
    }
    match seed % 16 {
        0..8 if is_imported => {
            let manifest = model.metadata_props.iter_mut().find(|entry| entry.key.ends_with("manifest"))?;
            // A window that starts at a field, since most of the text is long lists of numbers.
            let start = *any(&mut Vec::from_iter(manifest.value.match_indices("\":").map(|(at, _)| at + 2)), seed)?;
            let end = manifest.value[start..].find([',', '}']).map_or(start, |length| start + length);
            let text = String::from_utf8_lossy(&mutate(&manifest.value.as_bytes()[start..end], 24)).into_owned();
            manifest.value.replace_range(start..end, &text);
        }
        0..4 | 8..11 => mutate_message(any(&mut graph.node, seed)?),
        4..8 | 11..14 => {
            let tensor = any(&mut graph.initializer, seed)?;
            let weights = (tensor.raw_data.len() > 256).then(|| mem::take(&mut tensor.raw_data));
            mutate_message(tensor);
            weights.into_iter().for_each(|weights| tensor.raw_data = weights);
        }
        14 => mutate_message(any(if seed & 1 << 20 == 0 { &mut graph.input } else { &mut graph.output }, seed)?),
        _ => return None,
    }
    let mut bytes = model.encode_to_vec();
    if let Some(body) = bytes.len().checked_sub(TRAILER_BYTES).filter(|_| is_imported) {
        let checksum = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&bytes[..body]));
        bytes.splice(bytes.len() - checksum.len().., checksum.into_bytes());
    }
    Some(bytes)
}

fn mutate_message<M: Message + Default>(message: &mut M) {
    let bytes = message.encode_to_vec();
    if let Some(mutant) = (0..50).find_map(|_| M::decode(&mutate(&bytes, bytes.len() + 32)[..]).ok()) {
        *message = mutant;
    }
}

fn mutate(bytes: &[u8], capacity: usize) -> Vec<u8> {
    let mut mutant = bytes.to_vec();
    mutant.resize(capacity, 0);
    // SAFETY: the buffer has this capacity.
    let size = unsafe { LLVMFuzzerMutate(mutant.as_mut_ptr(), bytes.len().min(capacity), capacity) };
    mutant.truncate(size);
    mutant
}
