//! Between a model in memory and its files.
//!
//! The last entry of a model file is the checksum of every byte before it. Weights over 100 MB lie in a second file
//! that is named after its own checksum. So the model's checksum covers them too, and a new model never overwrites
//! another's weights.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    fs::File,
    io::{self, Read, Seek, Write},
    path::{Component, Path},
    sync::{Arc, Mutex, PoisonError},
};

use prost::Message;
use tract_onnx::pb::{
    GraphProto, ModelProto, NodeProto, StringStringEntryProto, TensorProto,
    tensor_proto::{DataLocation, DataType},
};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{
    Node, Onnx,
    constant::{byte_length, external_place, stored_type, without_data},
    element::gather_raw_data,
    tensor_of,
};
use crate::model::{
    ModelError,
    error::{Result, malformed, unsupported, within},
};

const MANIFEST_KEY: &str = "automap_gate.manifest";
const CHECKSUM_KEY: &str = "automap_gate.checksum";
/// Protobuf's own limit.
const MAX_FILE_BYTES: usize = i32::MAX as usize;
const MAX_NODES: usize = 4096;
const MAX_INLINE_BYTES: usize = 100_000_000;
/// Smaller constants stay in the model file, where other tools need shapes and scales to be.
const MIN_EXTERNAL_BYTES: usize = 1 << 20;
const PIECE_BYTES: usize = 1 << 18;

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>> {
    let in_file = |cause| ModelError::File { path: path.into(), cause };
    let file = File::open(path).map_err(in_file)?;
    let length = within(&[file.metadata().map_err(in_file)?.len() as usize], MAX_FILE_BYTES, "bytes in its file")?;
    let mut bytes = Vec::with_capacity(length);
    file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes).map_err(in_file)?;
    Ok(bytes)
}

impl Onnx {
    /// `folder` is where external data may lie.
    pub fn parse(bytes: &[u8], folder: Option<&Path>) -> Result<Self> {
        let mut header = ModelProto::decode(bytes).map_err(|cause| malformed(format!("it is not ONNX: {cause}")))?;
        let mut graph = header.graph.take().ok_or_else(|| malformed("it has no graph"))?;
        within(&[graph.node.len()], MAX_NODES, "nodes")?;
        if !graph.sparse_initializer.is_empty() {
            return Err(unsupported("it has sparse constants"));
        }
        // Exporters leave batch sizes here that contradict the input's.
        graph.value_info.clear();
        let mut tensors = std::mem::take(&mut graph.initializer);
        for node in graph.node.extract_if(.., |node| node.standard_type() == "Constant") {
            tensors.push(constant_value(node)?);
        }

        let mut onnx = Self {
            header,
            graph,
            constants: BTreeMap::new(),
            files: HashMap::new(),
            paths: Vec::new(),
            data_name: None,
        };
        for mut tensor in tensors {
            let (name, length) = (tensor.name.clone(), byte_length(&tensor)?);
            let available = match external_place(&tensor) {
                Some((location, offset)) => onnx.open_data(location, folder)?.saturating_sub(offset).min(length as u64),
                None if tensor.raw_data.is_empty() && length > 0 => {
                    let data_type = stored_type(&tensor)?;
                    gather_raw_data(&mut tensor, data_type);
                    tensor.raw_data.len() as u64
                }
                None => tensor.raw_data.len() as u64,
            };
            if available != length as u64 {
                return Err(malformed(format!(
                    "constant {name:?} has {available} bytes, and its shape needs {length}"
                )));
            }
            onnx.add_constant(name, tensor);
        }
        onnx.graph.input.retain(|input| !onnx.constants.contains_key(&input.name));
        onnx.sort_nodes();
        onnx.widen_halves()?;
        // The casts that this adds count too, or import could write a file that does not open.
        within(&[onnx.graph.node.len()], MAX_NODES, "nodes")?;
        Ok(onnx)
    }

    /// The bytes of the constants that are held in memory.
    pub fn held_bytes(&self) -> usize {
        self.constants.values().map(|tensor| tensor.raw_data.len()).sum()
    }

    /// Returns the file's length.
    fn open_data(&mut self, location: &str, folder: Option<&Path>) -> Result<u64> {
        let folder =
            folder.ok_or_else(|| unsupported("its weights are in another file, so it must be opened by path"))?;
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(malformed(format!("its external data {location:?} lies outside its folder")));
        }
        let path = folder.join(location);
        let in_file = |cause| ModelError::File { path: path.clone(), cause };
        // This is checked before the file is opened, since opening a pipe would wait for ever.
        let metadata = path.metadata().map_err(in_file)?;
        if !metadata.is_file() {
            return Err(malformed(format!("its external data {location:?} is not a file")));
        }
        if let Entry::Vacant(entry) = self.files.entry(location.into()) {
            entry.insert(Arc::new(Mutex::new(File::open(&path).map_err(in_file)?)));
            self.paths.push(path.clone());
        }
        Ok(metadata.len())
    }

    /// Takes our entries out of the metadata, and returns the manifest.
    pub fn take_manifest(&mut self) -> Option<String> {
        self.header.metadata_props.retain(|entry| entry.key != CHECKSUM_KEY);
        let manifests = self.header.metadata_props.extract_if(.., |entry| entry.key == MANIFEST_KEY);
        manifests.last().map(|entry| entry.value)
    }

    /// Checks the bytes that this was parsed from, and its external data. Returns the model's hash.
    pub fn verify(&mut self, bytes: &[u8]) -> Result<String> {
        let (body, end) = bytes.split_at(bytes.len().saturating_sub(trailer(&digits(0)).len()));
        let hash = digits(xxh3_128(body));
        if end != trailer(&hash) {
            return Err(ModelError::Checksum("the model".into()));
        }
        for (location, file) in &self.files {
            let (mut file, mut hasher) = (file.lock().unwrap_or_else(PoisonError::into_inner), Hasher(Xxh3::new()));
            file.rewind()?;
            io::copy(&mut io::BufReader::with_capacity(PIECE_BYTES, &*file), &mut hasher)?;
            if hasher.data_name() != *location {
                return Err(ModelError::Checksum(format!("{location:?}")));
            }
            self.data_name = Some(location.clone());
        }
        Ok(hash)
    }

    /// Decides which file each constant will be saved in. Call it after any change to the constants.
    pub fn settle(&mut self) -> Result<()> {
        let total = self.constants.values().map(|tensor| byte_length(tensor)).sum::<Result<usize>>()?;
        let split = total > MAX_INLINE_BYTES;
        for (name, tensor) in self.constants.clone() {
            if external_place(&tensor).is_some() && !(split && is_large(&tensor)) {
                self.add_constant(name, self.inlined(&tensor)?);
            }
        }
        self.data_name = None;
        if split {
            let mut hasher = Hasher(Xxh3::new());
            self.write_data(&mut hasher)?;
            self.data_name = Some(hasher.data_name());
        }
        Ok(())
    }

    pub fn data_name(&self) -> Option<&str> {
        self.data_name.as_deref()
    }

    /// Writes the content of the external-data file.
    pub fn write_data(&self, target: &mut dyn Write) -> io::Result<()> {
        let mut piece = vec![0; PIECE_BYTES];
        for tensor in self.constants.values().filter(|tensor| is_large(tensor)) {
            let length = byte_length(tensor).map_err(io::Error::other)?;
            for start in (0..length).step_by(PIECE_BYTES) {
                let piece = &mut piece[..PIECE_BYTES.min(length - start)];
                self.read_bytes(tensor, start, piece)?;
                target.write_all(piece)?;
            }
        }
        Ok(())
    }

    /// The model file, and the model's hash.
    pub fn encode(&self, manifest: String) -> (Vec<u8>, String) {
        let mut offset = 0;
        let mut stored = |name: &String, tensor: &TensorProto| match self.data_name().filter(|_| is_large(tensor)) {
            None => TensorProto { name: name.clone(), ..tensor.clone() },
            Some(location) => {
                let length = byte_length(tensor).unwrap_or(0);
                let place =
                    [("location", location.into()), ("offset", offset.to_string()), ("length", length.to_string())];
                offset += length;
                TensorProto {
                    name: name.clone(),
                    data_location: Some(DataLocation::External as i32),
                    external_data: place.map(|(key, value)| entry(key, value)).into(),
                    ..without_data(tensor)
                }
            }
        };
        let initializer = self.constants.iter().map(|(name, tensor)| stored(name, tensor)).collect();
        let mut model =
            ModelProto { graph: Some(GraphProto { initializer, ..self.graph.clone() }), ..self.header.clone() };
        // Before version 4, every initializer had to be an input too.
        model.ir_version = model.ir_version.max(4);
        model.metadata_props.push(entry(MANIFEST_KEY, manifest));
        let mut bytes = model.encode_to_vec();
        let hash = digits(xxh3_128(&bytes));
        bytes.extend(trailer(&hash));
        (bytes, hash)
    }
}

fn constant_value(mut node: NodeProto) -> Result<TensorProto> {
    let (Some(attribute), Some(name)) = (node.attribute.pop(), node.output.first()) else {
        return Err(node.invalid("it has no value"));
    };
    let tensor = match (attribute.name.as_str(), attribute.t) {
        ("value", Some(tensor)) => tensor,
        ("value_float", _) => tensor_of(DataType::Float, &[], &[attribute.f]),
        ("value_floats", _) => tensor_of(DataType::Float, &[attribute.floats.len()], &attribute.floats),
        ("value_int", _) => tensor_of(DataType::Int64, &[], &[attribute.i]),
        ("value_ints", _) => tensor_of(DataType::Int64, &[attribute.ints.len()], &attribute.ints),
        _ => return Err(node.unsupported("its value is not a plain tensor of numbers")),
    };
    Ok(TensorProto { name: name.clone(), ..tensor })
}

fn is_large(tensor: &TensorProto) -> bool {
    byte_length(tensor).is_ok_and(|length| length >= MIN_EXTERNAL_BYTES)
}

fn entry(key: &str, value: String) -> StringStringEntryProto {
    StringStringEntryProto { key: key.into(), value }
}

/// Protobuf merges messages that follow one another, so this adds one entry to the metadata before it.
fn trailer(hash: &str) -> Vec<u8> {
    ModelProto { metadata_props: vec![entry(CHECKSUM_KEY, hash.into())], ..ModelProto::default() }.encode_to_vec()
}

fn digits(hash: u128) -> String {
    format!("{hash:032x}")
}

struct Hasher(Xxh3);

impl Hasher {
    fn data_name(&self) -> String {
        format!("automap-{}.data", digits(self.0.digest128()))
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
