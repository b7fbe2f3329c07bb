//! The schema that a v2 stream carries, as types. Nothing in the stream can be read, or even skipped, without it.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::formats::xml::plain_name;

/// No release nests its types half as deep, nor has a fiftieth as many once they are written out.
const MAX_DEPTH: usize = 48;
const MAX_TYPES: usize = 1 << 17;

/// Names of fields and cases are in lower case and without punctuation, since releases differ in their spelling.
/// A value of any type takes at least one byte, so the work of reading is bounded by the length of the stream.
#[derive(Debug, PartialEq)]
pub(super) enum Type {
    /// One byte, where wider integers take as many as they need.
    Byte,
    Unsigned,
    Signed,
    /// Days since 1970.
    Date,
    /// Nanoseconds since midnight.
    Time,
    /// One float of 4 or 8 bytes, or the two of a complex number.
    Float {
        bytes: usize,
        parts: usize,
    },
    Text,
    Enumeration {
        base: Arc<Type>,
        symbols: Vec<(i128, String)>,
    },
    Record(Vec<(String, Arc<Type>)>),
    /// The tag and the type of each case. The empty case has no type, and an optional value has no tag.
    Union(Vec<(String, Option<Arc<Type>>)>),
    /// A vector is an array of one dimension.
    Array {
        item: Arc<Type>,
        extent: Extent,
    },
    Map {
        key: Arc<Type>,
        value: Arc<Type>,
    },
}

#[derive(Debug, PartialEq)]
pub(super) enum Extent {
    Fixed(Vec<usize>),
    /// The stream gives the length of each of this many dimensions.
    Rank(usize),
    /// The stream gives the rank too.
    Free,
}

/// The two parts of an MRD stream.
pub(super) struct Schema {
    pub header: Arc<Type>,
    /// A union of readouts, images and much else.
    pub item: Arc<Type>,
}

impl Schema {
    /// `None` if the text is not the schema of a header and a stream of items.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let json: Json = serde_json::from_slice(text).ok()?;
        let [header, data] = &json["protocol"]["sequence"].as_array()?[..] else { return None };
        let definitions =
            json["types"].as_array()?.iter().filter_map(|definition| Some((definition["name"].as_str()?, definition)));
        let mut compiler = Compiler { definitions: definitions.collect(), types: 0 };
        let header = compiler.compile(&header["type"], &[], 0)?;
        Some(Self { header, item: compiler.compile(&data["type"]["stream"]["items"], &[], 0)? })
    }
}

struct Compiler<'a> {
    definitions: std::collections::BTreeMap<&'a str, &'a Json>,
    types: usize,
}

/// The type that stands for each parameter of a generic definition.
type Arguments<'a> = [(&'a str, Arc<Type>)];

impl Compiler<'_> {
    fn compile(&mut self, json: &Json, arguments: &Arguments<'_>, depth: usize) -> Option<Arc<Type>> {
        self.types += 1;
        if depth > MAX_DEPTH || self.types > MAX_TYPES {
            return None;
        }
        if let Some(name) = json.as_str() {
            let argument = arguments.iter().find(|argument| argument.0 == name).map(|argument| argument.1.clone());
            return argument.or_else(|| primitive(name).map(Arc::new)).or_else(|| self.named(name, Vec::new(), depth));
        }
        let mut inner = |json: &Json| self.compile(json, arguments, depth + 1);
        let length = |json: &Json| json["length"].as_u64().map(|length| length as usize);
        let compiled = if let Some(cases) = json.as_array() {
            let mut case = |case: &Json| match case["tag"].as_str().or(case["label"].as_str()) {
                _ if case.is_null() => Some((String::new(), None)),
                Some(tag) => Some((plain_name(tag), Some(inner(&case["type"])?))),
                None => Some((String::new(), Some(inner(case)?))),
            };
            Type::Union(cases.iter().map(&mut case).collect::<Option<_>>()?)
        } else if let Some(array) = json.get("vector").or(json.get("array")) {
            let extent = match &array["dimensions"] {
                _ if json.get("vector").is_some() => {
                    length(array).map_or(Extent::Rank(1), |length| Extent::Fixed(vec![length]))
                }
                Json::Array(all) => {
                    all.iter().map(length).collect::<Option<_>>().map_or(Extent::Rank(all.len()), Extent::Fixed)
                }
                rank => rank.as_u64().map_or(Extent::Free, |rank| Extent::Rank(rank as usize)),
            };
            if matches!(&extent, Extent::Fixed(lengths) if lengths.contains(&0)) {
                return None;
            }
            Type::Array { item: inner(&array["items"])?, extent }
        } else if let Some(map) = json.get("map") {
            Type::Map { key: inner(&map["keys"])?, value: inner(&map["values"])? }
        } else {
            let given = json["typeArguments"].as_array().into_iter().flatten().map(inner).collect::<Option<_>>()?;
            return self.named(json["name"].as_str()?, given, depth);
        };
        Some(Arc::new(compiled))
    }

    fn named(&mut self, name: &str, given: Vec<Arc<Type>>, depth: usize) -> Option<Arc<Type>> {
        let definition = *self.definitions.get(name.rsplit('.').next()?)?;
        let parameters = definition["typeParameters"].as_array().into_iter().flatten().filter_map(Json::as_str);
        let arguments: Vec<_> = parameters.zip(given).collect();
        if let Some(fields) = definition["fields"].as_array().filter(|fields| !fields.is_empty()) {
            let mut field = |field: &Json| {
                Some((plain_name(field["name"].as_str()?), self.compile(&field["type"], &arguments, depth + 1)?))
            };
            Some(Arc::new(Type::Record(fields.iter().map(&mut field).collect::<Option<_>>()?)))
        } else if let Some(values) = definition["values"].as_array() {
            self.types += values.len();
            let base = Arc::new(primitive(definition["base"].as_str().unwrap_or("int32"))?);
            let symbol = |value: &Json| Some((value["value"].as_i64()?.into(), plain_name(value["symbol"].as_str()?)));
            Some(Arc::new(Type::Enumeration { base, symbols: values.iter().filter_map(symbol).collect() }))
        } else {
            self.compile(&definition["type"], &arguments, depth + 1)
        }
    }
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "bool" | "int8" | "uint8" => Type::Byte,
        "uint16" | "uint32" | "uint64" | "size" => Type::Unsigned,
        "int16" | "int32" | "int64" | "datetime" => Type::Signed,
        "date" => Type::Date,
        "time" => Type::Time,
        "float32" => Type::Float { bytes: 4, parts: 1 },
        "float64" => Type::Float { bytes: 8, parts: 1 },
        "complexfloat32" => Type::Float { bytes: 4, parts: 2 },
        "complexfloat64" => Type::Float { bytes: 8, parts: 2 },
        "string" => Type::Text,
        _ => return None,
    })
}
