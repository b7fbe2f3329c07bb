//! Headers and labels as consoles and converters really write them.

use automap_gate::{
    Complex32,
    formats::mrd::{AcquisitionHeader, Message},
};
use ndarray::{Array2, Array3, Axis, s};

use crate::support::{
    Replies, assert_close, assert_mentions, dft, flag, header, header_xml, limit, line, lines, noise, object,
    partitions, plain, play,
};

#[track_caller]
fn assert_planes(replies: &Replies, kspace: &Array3<Complex32>) {
    assert_eq!(replies.images.len(), kspace.len_of(Axis(0)), "{:?}", replies.texts);
    for (index, plane) in kspace.outer_iter().enumerate() {
        assert_close(&replies.pixels(index), &plain(&plane));
    }
}

/// Each plane with its number in `slice`, and with whatever else `edit` makes of that number.
fn numbered(kspace: &Array3<Complex32>, edit: impl Fn(&mut AcquisitionHeader)) -> Vec<Message> {
    let plane = |(slice, plane): (u16, ndarray::ArrayView2<'_, Complex32>)| {
        lines(&plane, |header| {
            header.slice = slice;
            edit(header);
        })
    };
    (0..).zip(kspace.outer_iter()).flat_map(plane).collect()
}

#[test]
fn headers_are_read_as_real_writers_leave_them() {
    let kspace = noise((5, 6), 20);
    let xml = header_xml([6, 5, 1], [6, 5, 1], None, &limit("kspace_encoding_step_1", 0, 0, 0));
    let with_limits =
        |limits: &str| xml.replace("</encodingLimits>", &format!("{limits}</encodingLimits>")).into_bytes();
    for xml in [
        format!("\u{feff}{}", xml.replace("><", ">\r\n <").replace(">6<", "> 6 <")).into_bytes(),
        xml.replace('<', "<ns0:")
            .replace("<ns0:/", "</ns0:")
            .replace("<ns0:?", "<?")
            .replace("xmlns", "xmlns:ns0")
            .into(),
        xml.replace("<z>1</z>", "<z/>").into(),
        xml.replace(">6<", ">6.0<").replace(">5<", ">5e0<").replace(">1<", ">0.9999<").into(),
        xml.replace(">150<", ">150,0<").replace(">25<", ">nan<").into(),
        header_xml([6, 5, 1], [0, 0, 0], None, "").into(),
        xml.replace("</encoding>", "</encoding><encoding><trajectory>spiral</trajectory></encoding>").into(),
        xml.replace("SECRET", &format!("{}{}", "<a>".repeat(50_000), "</a>".repeat(50_000))).into(),
        xml.replace("SECRET", "M~ller").bytes().map(|byte| if byte == b'~' { 0xfc } else { byte }).collect(),
        xml.replace("SECRET", "T1 & T2 <fast> &nbsp; TE < 5 ms").into(),
        with_limits("<slice><maximum>-1</maximum></slice><slice/><average><maximum>None</maximum></average>"),
        with_limits("<kspace_encoding_step_2><maximum>-1</maximum></kspace_encoding_step_2>"),
    ] {
        let replies = play(Message::Header(xml), lines(&kspace, |header| header.center_sample = 0));
        assert_close(&replies.pixels(0), &plain(&kspace));
    }
}

#[test]
fn partitions_that_a_2d_scan_announces_give_way() {
    let slices = noise((3, 5, 6), 1);
    let first = slices.slice(s![..1, .., ..]).to_owned();
    for limits in [limit("kspace_encoding_step_2", 0, 0, 0), limit("kspace_encoding_step_2", 0, 1, 1)] {
        let replies =
            play(Message::Header(header_xml([6, 5, 2], [6, 5, 1], None, &limits).into()), numbered(&first, |_| ()));
        assert_planes(&replies, &first);
        assert_eq!((replies.attribute(0, "flags").as_str(), { replies.images[0].header.field_of_view }[2]), ("", 25.0));
    }
    let placed = numbered(&slices, |header| header.position = [0.0, 0.0, 5.0 * f32::from(header.slice)]);
    assert_planes(&play(header([6, 5, 3], ""), placed), &slices);
    // With no positions, the data tell.
    let slices = dft(&object([20, 20, 18], 0.02, 2), &[0], 1.0).slice_move(s![7..13, .., ..]);
    assert_planes(&play(header([18, 20, 6], ""), numbered(&slices, |_| ())), &slices);
}

#[test]
fn partitions_that_are_numbered_in_slice_make_one_volume() {
    let kspace = object([16, 20, 18], 0.02, 3);
    let planes = dft(&kspace, &[0], 1.0);
    let replies = play(header([18, 20, 16], ""), numbered(&kspace, |_| ()));
    assert_planes(&replies, &planes);
    assert_mentions(&replies.texts[0], &["WARNING", "numbers the partitions"]);
    assert_planes(&play(header([18, 20, 16], ""), numbered(&kspace, |header| header.slice += 1)), &planes);
    let repeated = numbered(&kspace, |header| header.kspace_encode_step_2 = header.slice);
    assert_planes(&play(header([18, 20, 16], ""), repeated), &planes);

    let unclear = noise((4, 5, 6), 4);
    let replies = play(header([6, 5, 4], ""), numbered(&unclear, |_| ()));
    assert_planes(&replies, &dft(&unclear, &[0], 1.0));
    assert_mentions(&replies.texts[0], &["WARNING", "if these are 2D slices"]);
}

#[test]
fn a_trajectory_outranks_its_label() {
    let kspace = noise((6, 8), 5);
    let scan = |label: &str, point: fn(f32, f32) -> [f32; 2]| {
        let mut readouts = lines(&kspace, |header| header.trajectory_dimensions = 2);
        for (row, readout) in readouts.iter_mut().enumerate() {
            let Message::Acquisition(readout) = readout else { unreachable!() };
            readout.trajectory = (0..8).flat_map(|column| point(row as f32 - 3.0, column as f32 - 4.0)).collect();
        }
        play(Message::Header(header_xml([8, 6, 1], [8, 6, 1], None, "").replace("cartesian", label).into()), readouts)
    };
    assert_close(&scan("other", |row, column| [column / 8.0, row / 6.0]).pixels(0), &plain(&kspace));
    assert_close(&scan("cartesian", |_, _| [0.0; 2]).pixels(0), &plain(&kspace));
    let spokes = |row: f32, column: f32| [column * row.cos(), column * row.sin()];
    assert_mentions(&scan("cartesian", spokes).texts[0], &["ERROR", "different directions"]);
    assert_mentions(&scan("other", |_, _| [0.0; 2]).texts[0], &["ERROR", "--trajectory"]);
    // Lines that are not evenly spaced, or not evenly sampled, are read where they lie.
    for replies in [
        scan("other", |row, column| [column, row * row.abs() / 3.0]),
        scan("other", |row, column| [column * column.abs() / 4.0, row]),
    ] {
        assert!((replies.pixels(0) - plain(&kspace)).iter().any(|difference| difference.abs() > 0.5));
    }
}

#[test]
fn flagged_lines_are_used_if_the_image_lacks_just_them() {
    let kspace = noise((9, 6), 6);
    for (number, rows) in [(29, 3..6), (29, 0..9), (20, 4..5), (23, 0..2)] {
        let flagged = |header: &mut AcquisitionHeader| {
            header.flags = flag(number) * u64::from(rows.contains(&{ header.kspace_encode_step_1 }))
        };
        let navigators =
            lines(&Array2::ones((2, 6)), |header| (header.flags, header.kspace_encode_step_1) = (flag(24), 4));
        let replies = play(header([6, 9, 1], ""), [navigators, lines(&kspace, flagged)].concat());
        assert_close(&replies.pixels(0), &plain(&kspace));
        assert_eq!(replies.attribute(0, "flags"), "");
    }

    let mut shortened = kspace.clone();
    shortened.row_mut(0).fill(Complex32::ZERO);
    let dummy = vec![line(kspace.row(4), 0, |header| header.flags = flag(27))];
    let calibration = lines(&noise((3, 6), 7), |header| header.flags = flag(20));
    let other_slice = lines(&noise((9, 6), 8), |header| (header.flags, header.slice) = (flag(29), 1));
    for extra in [dummy, calibration, other_slice] {
        let replies = play(header([6, 9, 1], ""), [extra, lines(&kspace, |_| ()).split_off(1)].concat());
        assert_planes(&replies, &shortened.clone().insert_axis(Axis(0)));
    }
}

#[test]
fn zeros_beyond_the_limits_do_not_send_a_volume_again() {
    let mut kspace = noise((6, 4, 5), 9);
    kspace.slice_mut(s![5.., .., ..]).fill(Complex32::ZERO);
    let replies = play(header([5, 4, 6], &limit("kspace_encoding_step_2", 0, 4, 3)), partitions(&kspace, 0..6));
    assert_planes(&replies, &dft(&kspace, &[0], 1.0));
}

#[test]
fn marges_sizes_along_the_magnets_axes_are_put_in_the_order_of_the_readouts() {
    let kspace = noise((3, 4, 5), 10);
    let axes = "<userParameters><userParameterString><name>axesOrientation</name><value>2,0,1</value></userParameterString></userParameters>";
    let xml = header_xml([4, 3, 5], [4, 3, 5], None, "").replace("</encoding>", &format!("</encoding>{axes}"));
    let replies = play(Message::Header(xml.into()), partitions(&kspace, 0..3));
    assert_planes(&replies, &dft(&kspace, &[0], 1.0));
    assert_eq!({ replies.images[0].header.field_of_view }, [125.0, 100.0, 25.0]);
}

#[test]
fn whole_echo_trains_may_overrun_the_matrix() {
    let kspace = noise((12, 5), 11);
    let replies = play(header([5, 10, 1], &limit("kspace_encoding_step_1", 0, 11, 6)), lines(&kspace, |_| ()));
    assert_planes(&replies, &kspace.slice(s![1..11, ..]).insert_axis(Axis(0)).to_owned());
    assert_mentions(&replies.texts[0], &["WARNING", "2 lines lie beyond"]);
    let replies = play(header([5, 4, 1], &limit("kspace_encoding_step_1", 0, 11, 6)), lines(&kspace, |_| ()));
    assert_mentions(&replies.texts[0], &["ERROR", "outside"]);
}

#[test]
fn a_2d_slice_is_as_thick_as_the_wanted_image() {
    let xml = header_xml([6, 5, 1], [6, 5, 1], Some([150, 125, 7]), "");
    let replies = play(Message::Header(xml.into()), lines(&noise((5, 6), 12), |_| ()));
    assert_eq!({ replies.images[0].header.field_of_view }, [150.0, 125.0, 7.0]);
}
