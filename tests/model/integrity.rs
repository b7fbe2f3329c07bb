//! Damaged, foreign and future files stop at start-up, and stored ones keep opening.

use std::fs;

use automap_gate::{Engine, Matrix, Model, ModelError, Settings};
use prost::Message;
use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tempfile::TempDir;
use tract_onnx::pb::{ModelProto, StringStringEntryProto};

use crate::{Graph, assert_refused, fixture, import, noise, reconstruct, unscaled};

const STORED: &str = "format-1/masked.onnx";
const MATRIX: Matrix = Matrix::new(24, 20);

/// The stored model, changed and given a checksum that fits again.
fn resealed(change: impl FnOnce(&mut ModelProto)) -> Vec<u8> {
    let mut model = ModelProto::decode(&fs::read(fixture(STORED)).unwrap()[..]).unwrap();
    let mut checksum = model.metadata_props.pop().unwrap();
    change(&mut model);
    let body = model.encode_to_vec();
    checksum.value = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&body));
    [body, ModelProto { metadata_props: vec![checksum], ..ModelProto::default() }.encode_to_vec()].concat()
}

fn with_manifest(from: &str, to: &str) -> Vec<u8> {
    resealed(|model| {
        let manifest = &mut model.metadata_props.last_mut().unwrap().value;
        assert!(manifest.contains(from));
        *manifest = manifest.replace(from, to);
    })
}

#[test]
fn any_changed_or_missing_byte_is_refused() {
    let (bytes, mut random) = (fs::read(fixture(STORED)).unwrap(), Xoshiro256PlusPlus::seed_from_u64(0));
    for at in (0..40).map(|_| random.next_u64() as usize % bytes.len()).chain([0, bytes.len() - 1]) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        assert!(Model::from_bytes(&damaged).is_err() && Model::from_bytes(&bytes[..at]).is_err(), "at byte {at}");
    }
    let mut damaged = bytes.clone();
    damaged[bytes.len() - 1] ^= 1;
    assert_refused(Model::from_bytes(&damaged), &["checksum", "damaged"]);
}

#[test]
fn each_kind_of_wrong_file_gets_its_own_message() {
    assert_refused(Model::open(fixture("absent.onnx")), &["absent.onnx"]);
    assert_refused(Model::open(fixture("format-1/masked.npy")), &["malformed", "not ONNX"]);
    assert_refused(Model::open(fixture("exported/zhu-torch.onnx")), &["automap-gate import"]);
    assert_refused(Model::from_bytes(&with_manifest("\"version\":1", "\"version\":4")), &["version 4", "newer"]);
    assert_refused(Model::from_bytes(&with_manifest("\"rows\":24", "\"rows\":0")), &["impossible matrix"]);
    assert_refused(Model::from_bytes(&with_manifest("\"rows\":24", "\"rows\":25")), &["mask"]);
}

#[test]
fn weights_that_no_longer_give_the_known_output_stop_loading() {
    let load = |bytes: Vec<u8>| Engine::load(&Model::from_bytes(&bytes).unwrap(), MATRIX, &Settings::default());
    assert!(load(resealed(|_| ())).is_ok());
    let scrambled = resealed(|model| {
        let weights = model.graph.as_mut().unwrap().initializer.iter_mut().max_by_key(|tensor| tensor.raw_data.len());
        weights.unwrap().raw_data.rotate_left(1);
    });
    assert_refused(load(scrambled), &["self-test"]);
}

#[test]
fn absurd_sizes_and_places_are_refused_before_anything_is_read() {
    let first_constant = |change: &dyn Fn(&mut tract_onnx::pb::TensorProto)| {
        resealed(|model| change(&mut model.graph.as_mut().unwrap().initializer[0]))
    };
    assert_refused(Model::from_bytes(&first_constant(&|tensor| tensor.dims = vec![1 << 40, 1 << 40])), &["limit"]);
    assert_refused(Model::from_bytes(&first_constant(&|tensor| tensor.dims.push(2))), &["its shape needs"]);

    let folder = TempDir::new().unwrap();
    let outside = StringStringEntryProto { key: "location".into(), value: "../weights".into() };
    fs::write(folder.path().join("model.onnx"), first_constant(&|tensor| tensor.external_data = vec![outside.clone()]))
        .unwrap();
    assert_refused(Model::open(folder.path().join("model.onnx")), &["outside its folder"]);

    let mut graph = Graph::new(MATRIX);
    let (image, pads) = (graph.image(Graph::INPUT, 2), graph.integers(&[0, 0, 1 << 20, 1 << 20, 0, 0, 0, 0]));
    graph.node("Pad", &[&image, &pads], &[]);
    assert!(matches!(import(graph, &unscaled(MATRIX)), Err(ModelError::Limit { .. })));
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "slow under an emulator, and no different on ARM")]
fn weights_over_100_mb_lie_in_a_second_file_that_the_checksum_covers() {
    let matrix = Matrix::new(59, 60);
    let mut graph = Graph::new(matrix);
    graph.dense(Graph::INPUT, 2 * matrix.pixels(), matrix.pixels());
    let (model, folder) = (import(graph, &unscaled(matrix)).unwrap(), TempDir::new().unwrap());
    let path = folder.path().join("large.onnx");
    model.save(&path).unwrap();
    assert!(fs::metadata(&path).unwrap().len() < 100_000);

    let (opened, kspace) = (Model::open(&path).unwrap(), noise(1, matrix));
    let [before, after] =
        [&model, &opened].map(|model| reconstruct(model, matrix, &Settings::default(), kspace.as_slice().unwrap()).0);
    assert_eq!((before, model.hash()), (after, opened.hash()));
    assert_refused(Model::from_bytes(&fs::read(&path).unwrap()), &["opened by path"]);

    let data = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).find(|other| *other != path).unwrap();
    let mut weights = fs::read(&data).unwrap();
    weights[70_000_000] ^= 1;
    fs::write(&data, weights).unwrap();
    assert_refused(Model::open(&path), &["checksum", ".data"]);
    fs::remove_file(&data).unwrap();
    assert_refused(Model::open(&path), &[".data"]);
}
