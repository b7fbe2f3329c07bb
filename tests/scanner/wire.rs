//! Messages against bytes laid out by hand from the standard.

use automap_gate::{
    Complex32,
    formats::mrd::{Image, ImageHeader, Message},
};

use crate::support::{assert_mentions, encode};

/// An id, a header that is zero but for these offsets, and a body.
fn message(id: u16, length: usize, set: &[(usize, u8)], body: &[u8]) -> Vec<u8> {
    let mut header = vec![0; length];
    set.iter().for_each(|&(offset, byte)| header[offset] = byte);
    [&id.to_le_bytes(), &header[..], body].concat()
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn a_readout_is_found_behind_everything_that_is_passed_over() {
    let fields = [(0, 1), (2, 0x80), (34, 2), (38, 1), (172, 1), (176, 3), (242, 5), (248, 9)];
    let bytes = [
        message(1, 1024, &[(0, b'a')], &[]),
        message(2, 4, &[(0, 3)], b"abc"),
        message(6, 24, &[(16, 2)], b"ab"),
        message(1026, 40, &[(28, 3), (30, 2)], &[7; 24]),
        message(1030, 22, &[(0, 7), (4, 2), (6, 2), (14, 3)], &[7; 48]),
        message(1022, 206, &[(2, 2), (16, 3), (18, 2), (20, 1), (34, 1)], &[7; 12]),
        message(1008, 340, &fields, &floats(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 3.0, 4.0])),
        message(5, 4, &[(0, 3)], b"ab\0"),
    ]
    .concat();
    let mut reader = &bytes[..];
    let Some(Message::Acquisition(readout)) = Message::read(&mut reader).unwrap() else { panic!("not a readout") };
    let header = readout.header;
    assert_eq!((header.flags, header.center_sample, header.kspace_encode_step_1, header.slice), (0x80, 1, 5, 9));
    assert_eq!(readout.samples, [Complex32::new(1.0, 2.0), Complex32::new(3.0, 4.0)]);
    assert_eq!(Message::read(&mut reader).unwrap(), Some(Message::Text("ab".into())));
    assert_eq!(Message::read(&mut reader).unwrap(), None);
}

#[test]
fn an_image_is_written_as_the_standard_lays_it_out() {
    let pixels = vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    let zero: ImageHeader = bytemuck::Zeroable::zeroed();
    let header =
        ImageHeader { version: 1, data_type: 5, matrix_size: [3, 2, 1], channels: 1, image_series_index: 4, ..zero };
    let wanted = message(1022, 206, &[(0, 1), (2, 5), (16, 3), (18, 2), (20, 1), (34, 1), (128, 4)], &floats(&pixels));
    assert_eq!(encode(&[Message::Image(Box::new(Image { header, attribute_xml: String::new(), pixels }))]), wanted);
}

#[test]
fn bad_messages_are_refused_before_their_bodies_are_read() {
    for (bytes, words) in [
        (message(1008, 340, &[(35, 255), (39, 255)], &[]), &["bytes in one message", "33554432"][..]),
        (message(3, 4, &[(3, 255)], &[]), &["bytes in one message"]),
        (message(1030, 22, &[(0, 8), (4, 2), (13, 255), (21, 255)], &[]), &["bytes in one message"]),
        (message(1008, 340, &[(8, 0x10)], &[]), &["compressed"]),
        (message(1008, 100, &[], &[]), &["middle of a message"]),
        (message(999, 0, &[], &[]), &["999"]),
        (b"yardl\x01\0\0\0".to_vec(), &["MRD v2", "serve --stdio"]),
    ] {
        assert_mentions(Message::read(&mut &bytes[..]).unwrap_err().to_string(), words);
    }
}
