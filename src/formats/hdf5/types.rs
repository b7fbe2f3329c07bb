//! HDF5's descriptions of numbers, as ours.

use hdf5_reader::{ByteOrder, CompoundField, Datatype};

use crate::formats::{
    numbers::{ComplexType, NumberKind, NumberType},
    xml::plain_name,
};

pub(super) fn number(datatype: &Datatype) -> Option<NumberType> {
    let (kind, size, byte_order) = match *datatype {
        Datatype::FloatingPoint { size, byte_order } => (NumberKind::Float, size, byte_order),
        Datatype::FixedPoint { size, signed: true, byte_order } => (NumberKind::Signed, size, byte_order),
        Datatype::FixedPoint { size, byte_order, .. } | Datatype::Bitfield { size, byte_order } => {
            (NumberKind::Unsigned, size, byte_order)
        }
        _ => return None,
    };
    NumberType::new(kind, size.into(), byte_order == ByteOrder::BigEndian)
}

/// A record with a real and an imaginary part, in either order and with any padding.
pub(super) fn complex(datatype: &Datatype) -> Option<ComplexType> {
    let &Datatype::Compound { size, .. } = datatype else { return None };
    let [real, imaginary] = ComplexType::FIELD_NAMES.map(|names| names.iter().find_map(|name| member(datatype, name)));
    let (real, imaginary) = real.zip(imaginary).filter(|(real, imaginary)| real.datatype == imaginary.datatype)?;
    let (part, offsets) = (number(&real.datatype)?, [real, imaginary].map(|field| field.byte_offset as usize));
    offsets.iter().all(|offset| offset + part.bytes <= size as usize).then_some(ComplexType {
        part,
        offsets,
        bytes: size as usize,
    })
}

pub(super) fn members(datatype: &Datatype) -> &[CompoundField] {
    if let Datatype::Compound { fields, .. } = datatype { fields } else { &[] }
}

pub(super) fn member<'a>(datatype: &'a Datatype, name: &str) -> Option<&'a CompoundField> {
    members(datatype).iter().find(|field| plain_name(&field.name) == name)
}
