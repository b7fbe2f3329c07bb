//! From readouts to images, against a plain DFT. Sizes are odd and unequal, since even squares hide mistakes.

use std::cell::Cell;

use automap_gate::{
    Complex32, Model, Path, Settings,
    formats::mrd::{self, Message},
    scan::{Reconstructor, ScanSettings},
};
use ndarray::{Array1, Array2, Axis, array, s, stack};

use crate::support::{
    Replies, assert_close, assert_mentions, coil_lines, dft, flag, forcing, header, header_xml, limit, line, lines,
    noise, partitions, plain, play, play_to,
};

fn root_sum_of_squares(images: &[Array2<f32>]) -> Array2<f32> {
    images.iter().fold(Array2::zeros(images[0].dim()), |sum, image| sum + image * image).sqrt()
}

#[test]
fn lines_are_placed_by_their_counters() {
    let kspace = noise((5, 7), 1);
    let mut readouts = lines(&kspace, |_| ());
    readouts.rotate_left(2);
    readouts.swap(0, 3);
    let replies = play(header([7, 5, 1], ""), readouts);
    assert_eq!({ replies.images[0].header.matrix_size }, [7, 5, 1]);
    assert_close(&replies.pixels(0), &plain(&kspace));
}

#[test]
fn the_centre_of_an_odd_axis_is_half_its_length_rounded_down() {
    let replies = play(header([5, 1, 1], ""), lines(&Array2::ones((1, 5)), |_| ()));
    assert_close(&replies.pixels(0), &array![[0.0, 0.0, 5_f32.sqrt(), 0.0, 0.0]]);
}

#[test]
fn readouts_that_are_not_image_lines_are_kept_out() {
    let kspace = noise((4, 6), 2);
    for number in [19, 20, 23, 24, 26, 27, 28, 29, 30, 31] {
        let mut readouts = lines(&kspace, |header| header.flags = flag(20) | flag(21) | flag(25) | flag(8));
        for (place, length) in [(2, 6), (5, 11)] {
            let loud = Array1::from_elem(length, Complex32::from(100.0));
            readouts.insert(place, line(loud.view(), 0, |header| header.flags = flag(number)));
        }
        let replies = play(header([6, 4, 1], ""), readouts);
        assert_eq!(replies.images.len(), 1);
        assert_close(&replies.pixels(0), &plain(&kspace));
    }
}

#[test]
fn each_line_is_divided_by_its_own_number_of_averages() {
    let (first, second) = (noise((5, 6), 3), noise((5, 6), 4));
    let mut readouts = lines(&first, |_| ());
    readouts.extend(lines(&second.slice(s![..2, ..]), |header| header.average = 1));
    let mut mean = first.clone();
    mean.slice_mut(s![..2, ..]).assign(&((&first + &second) / 2.0).slice(s![..2, ..]));
    let replies = play(header([6, 5, 1], &limit("average", 0, 1, 0)), readouts);
    assert_eq!(replies.images.len(), 1);
    assert_close(&replies.pixels(0), &plain(&mean));
}

#[test]
fn averages_that_the_header_left_out_send_the_image_again() {
    let (first, second) = (noise((5, 6), 3), noise((5, 6), 4));
    let readouts = [lines(&first, |_| ()), lines(&second, |header| header.average = 1)].concat();
    let replies = play(header([6, 5, 1], ""), readouts);
    assert_eq!(replies.images.len(), 2);
    assert_close(&replies.pixels(1), &plain(&((first + second) / 2.0)));
}

#[test]
fn interleaved_slices_echoes_and_repetitions_each_go_out_when_complete() {
    let kspace = noise((8, 3, 5), 5);
    let counters = |image: usize| [image & 1, image >> 1 & 1, image >> 2].map(|counter| counter as u16);
    let readouts = ndarray::indices((3, 8)).into_iter().map(|(row, image)| {
        line(kspace.slice(s![image, row, ..]), row, |header| {
            [header.slice, header.contrast, header.repetition] = counters(image)
        })
    });
    let mut script = [header([5, 3, 1], "")].into_iter().chain(readouts).chain([Message::Close]);
    let (received, mut times, mut replies) = (Cell::new(0), Vec::new(), Vec::new());
    let receive = || Ok(script.next().inspect(|_| received.set(received.get() + 1)));
    let send = |reply| {
        times.push(received.get());
        replies.push(reply);
        Ok(())
    };
    mrd::serve(&forcing(Some(Path::Ifft), ScanSettings::default()), &mrd::ServeOptions::default(), receive, send)
        .unwrap();
    assert_eq!(times, Vec::from_iter(18..=26));
    let replies = Replies::new(replies);
    for (index, image) in replies.images.iter().enumerate() {
        assert_eq!([image.header.slice, image.header.contrast, image.header.repetition], counters(index));
        assert_close(&replies.pixels(index), &plain(&kspace.index_axis(Axis(0), index)));
    }
}

#[test]
fn partial_fourier_asymmetric_echoes_discards_and_reversed_lines_land_on_the_grid() {
    let mut kspace = noise((7, 8), 6);
    kspace.slice_mut(s![..2, ..]).fill(Complex32::ZERO);
    kspace.slice_mut(s![.., ..2]).fill(Complex32::ZERO);
    let junk = Array1::from_elem(3, Complex32::from(100.0));
    let readouts = (2..7).map(|row| {
        let (step, centre, flags) = if row % 2 == 0 { (1, 2, 0) } else { (-1, 3, flag(22)) };
        let stored = ndarray::concatenate![Axis(0), junk, kspace.slice(s![row, 2..;step]), junk.slice(s![..1])];
        line(stored.view(), row - 2, |header| {
            (header.discard_pre, header.discard_post, header.center_sample, header.flags) = (3, 1, 3 + centre, flags);
        })
    });
    let replies = play(header([8, 7, 1], &limit("kspace_encoding_step_1", 0, 4, 1)), readouts.collect());
    assert_close(&replies.pixels(0), &plain(&kspace));
}

#[test]
fn oversampling_by_any_factor_is_cropped_and_the_field_of_view_follows() {
    for (encoded, wanted) in [([16, 12, 1], [8, 8, 1]), ([15, 7, 1], [6, 7, 1]), ([14, 10, 1], [9, 5, 1])] {
        for lost_line in [None, Some(3)] {
            let mut kspace = noise((encoded[1], encoded[0]), 7);
            lost_line.inspect(|&row| kspace.row_mut(row).fill(Complex32::ZERO));
            let replies = play(Message::Header(header_xml(encoded, wanted, None, "").into()), lines(&kspace, |_| ()));
            let [left, top] = [0, 1].map(|axis| encoded[axis] / 2 - wanted[axis] / 2);
            assert_close(&replies.pixels(0), &plain(&kspace).slice(s![top..top + wanted[1], left..left + wanted[0]]));
            assert_eq!({ replies.images[0].header.field_of_view }, wanted.map(|side| 25.0 * side as f32));
        }
    }
}

#[test]
fn a_finer_wanted_matrix_is_interpolated_at_the_same_brightness() {
    let kspace = noise((5, 6), 8);
    let xml = header_xml([6, 5, 1], [12, 10, 1], Some([150, 125, 25]), "");
    let replies = play(Message::Header(xml.into()), lines(&kspace, |_| ()));
    assert_close(&replies.pixels(0).slice(s![1..;2, ..;2]), &plain(&kspace));
    assert_eq!({ replies.images[0].header.field_of_view }, [150.0, 125.0, 25.0]);
}

#[test]
fn a_3d_scan_gives_each_plane_at_its_own_position() {
    let mut kspace = noise((7, 4, 6), 9);
    kspace.slice_mut(s![5.., .., ..]).fill(Complex32::ZERO);
    let mut readouts = partitions(&kspace, 0..5);
    for readout in &mut readouts {
        let Message::Acquisition(readout) = readout else { unreachable!() };
        (readout.header.position, readout.header.slice_dir) = ([1.0, 2.0, 3.0], [0.0, -1.0, 0.0]);
    }
    let xml = header_xml([6, 4, 7], [6, 4, 4], None, &limit("kspace_encoding_step_2", 0, 4, 3));
    let replies = play(Message::Header(xml.into()), readouts);
    let planes = plain(&dft(&kspace, &[0], 1.0));
    assert_eq!(replies.images.len(), 4);
    for (index, y) in [52.0, 27.0, 2.0, -23.0].into_iter().enumerate() {
        assert_close(&replies.pixels(index), &planes.index_axis(Axis(0), index + 1));
        assert_eq!({ replies.images[index].header.position }, [1.0, y, 3.0]);
        assert_eq!(replies.attribute(index, "flags"), "");
    }
}

#[test]
fn kspace_that_the_model_was_not_made_for_is_referred_with_the_reason() {
    let settings = Settings { threshold: Some(1e9), ..Settings::default() };
    let gated = Reconstructor::new(Model::embedded().unwrap(), settings, ScanSettings::default());
    let kspace = noise((4, 20, 36), 10);
    let oversampled =
        |partitions| Message::Header(header_xml([36, 20, partitions], [18, 20, partitions], None, "").into());
    let all = lines(&kspace.index_axis(Axis(0), 0), |_| ());
    for (header, readouts, reason) in [
        (oversampled(1), all.iter().step_by(2).cloned().collect(), "undersampled"),
        (oversampled(1), all[..9].to_vec(), "zero_padded"),
        (oversampled(4), partitions(&kspace, [0, 2].into_iter()), "undersampled"),
        (oversampled(4), partitions(&kspace, 0..2), "zero_padded"),
        (oversampled(4), partitions(&kspace, 2..4), "zero_padded"),
    ] {
        let replies = play_to(&gated, header, readouts);
        assert_eq!([replies.attribute(0, "path"), replies.attribute(0, "reason")], ["ifft", reason]);
    }
}

#[test]
fn one_lost_line_of_a_3d_scan_is_flagged() {
    let mut readouts = partitions(&noise((3, 16, 18), 11), 0..3);
    readouts.remove(20);
    assert_eq!(play(header([18, 16, 3], ""), readouts).attribute(2, "flags"), "lost_lines");
}

#[test]
fn a_3d_scan_that_broke_off_is_flagged_and_partial_fourier_is_not() {
    let (kspace, promised) = (noise((10, 8, 9), 22), |last| limit("kspace_encoding_step_2", 0, last, 5));
    for (limits, came, flags) in
        [(promised(6), 7, ""), (String::new(), 7, ""), (promised(9), 7, "lost_lines"), (String::new(), 5, "lost_lines")]
    {
        assert_eq!(play(header([9, 8, 10], &limits), partitions(&kspace, 0..came)).attribute(0, "flags"), flags);
    }
}

/// The flags of a scan of 12 partitions, or one, of 20 rows, all announced, whose lines come times `gain` or not at all.
fn flags_of(depth: usize, kept_rows: usize, gain: impl Fn(usize, usize) -> Option<f32>) -> String {
    let kspace = noise((depth, 20, 16), 26);
    let readouts = ndarray::indices((depth, 20)).into_iter().filter_map(|(partition, row)| {
        let samples = &kspace.slice(s![partition, row, ..]) * gain(partition, row)?;
        Some(line(samples.view(), row, |header| header.kspace_encode_step_2 = partition as u16))
    });
    let limits = limit("kspace_encoding_step_1", 0, 19, 10) + &limit("kspace_encoding_step_2", 0, depth - 1, depth / 2);
    let xml = header_xml([16, 20, depth], [16, kept_rows, depth], None, &limits);
    play(Message::Header(xml.into()), readouts.collect()).attribute(0, "flags")
}

#[test]
fn announced_lines_that_never_come_are_flagged_unless_they_lie_at_the_edges() {
    let sent = |is_sent: bool| is_sent.then_some(1.0);
    let radius = |partition: usize, row: usize| (partition as f32 / 6.0 - 1.0).hypot(row as f32 / 10.0 - 1.0);
    assert_eq!(flags_of(1, 20, |_, row| sent(row < 18)), "");
    assert_eq!(flags_of(12, 20, |partition, row| sent(radius(partition, row) <= 1.0)), "");
    assert_eq!(flags_of(1, 20, |_, row| sent([5, 8, 9, 10, 11, 12, 14, 17].contains(&row))), "");
    assert_eq!(flags_of(1, 20, |_, row| sent(row < 13)), "lost_lines");
    assert_eq!(flags_of(12, 20, |_, row| sent(row < 13)), "lost_lines");
    assert_eq!(flags_of(12, 20, |partition, row| sent(partition < 9 || [partition, row] == [9, 0])), "lost_lines");
    assert_eq!(flags_of(12, 20, |partition, row| sent(partition > 0 || row != 10)), "lost_lines");
}

#[test]
fn a_line_with_no_signal_is_flagged_although_a_transform_hides_it() {
    for (depth, kept_rows) in [(1, 16), (12, 20)] {
        let faint = |partition, row| Some(if [partition, row] == [depth / 2, 7] { 0.01 } else { 1.0 });
        assert_eq!(flags_of(depth, kept_rows, |_, _| Some(1.0)), "");
        assert_eq!(flags_of(depth, kept_rows, faint), "lost_lines");
    }
}

#[test]
fn a_readout_that_was_cut_short_is_flagged() {
    let kspace = noise((16, 18), 27);
    let mut readouts = lines(&kspace, |_| ());
    readouts[8] = line(kspace.slice(s![8, 6..12]), 8, |_| ());
    assert_eq!(play(header([18, 16, 1], ""), readouts).attribute(0, "flags"), "lost_lines");
}

#[test]
fn a_readout_of_zeros_is_no_average() {
    let kspace = noise((5, 6), 28);
    let readouts = [lines(&kspace, |_| ()), lines(&Array2::zeros((5, 6)), |header| header.average = 1)].concat();
    assert_close(&play(header([6, 5, 1], &limit("average", 0, 1, 0)), readouts).pixels(0), &plain(&kspace));
}

#[test]
fn announced_slices_and_averages_that_never_come_are_warned_of() {
    let readouts = lines(&noise((5, 6), 29), |_| ());
    let texts = |limits: &str, readouts: &[Message]| play(header([6, 5, 1], limits), readouts.to_vec()).texts.concat();
    assert_eq!(texts(&limit("slice", 0, 0, 0), &readouts), "");
    assert_mentions(
        texts(&(limit("slice", 0, 2, 1) + &limit("contrast", 0, 1, 0)), &readouts),
        &["WARNING", "1 of the 6"],
    );
    assert_mentions(texts(&limit("average", 0, 3, 0), &readouts), &["WARNING", "averages"]);
    assert_mentions(texts("", &[]), &["WARNING", "0 of the 1"]);
}

#[test]
fn lines_beyond_the_limits_send_the_image_again_only_once() {
    let kspace = noise((8, 6), 30);
    let replies = play(header([6, 8, 1], &limit("kspace_encoding_step_1", 0, 4, 4)), lines(&kspace, |_| ()));
    assert_eq!(replies.images.len(), 2);
    assert_close(&replies.pixels(1), &plain(&kspace));
}

#[test]
fn a_spike_between_the_samples_that_cropping_keeps_is_flagged() {
    let mut kspace = noise((16, 64), 23);
    let flags = |kspace: &Array2<Complex32>| {
        play(Message::Header(header_xml([64, 16, 1], [32, 16, 1], None, "").into()), lines(kspace, |_| ()))
            .attribute(0, "flags")
    };
    assert_eq!(flags(&kspace), "");
    kspace[[2, 9]] += 25.0;
    assert_eq!(flags(&kspace), "spike");
}

#[test]
fn averages_may_be_counted_from_one() {
    let readouts = [1, 2].map(|average| lines(&noise((3, 4), 24), |header| header.average = average)).concat();
    // The second header ends the scan, so only an image that was already complete comes back.
    let replies = play(header([4, 3, 1], &limit("average", 1, 2, 1)), [readouts, vec![header([4, 3, 1], "")]].concat());
    assert_eq!(replies.images.len(), 1);
}

#[test]
fn the_fallback_of_the_chosen_coils_is_their_root_sum_of_squares() {
    let kspace = noise((3, 18, 17), 12);
    let through = |channels: &[usize]| {
        let scan = ScanSettings { channels: channels.to_vec(), ..ScanSettings::default() };
        play_to(&forcing(Some(Path::Ifft), scan), header([17, 18, 1], ""), coil_lines(&kspace))
    };
    let wanted = root_sum_of_squares(&[0, 2].map(|coil| plain(&kspace.index_axis(Axis(0), coil))));
    assert_close(&through(&[0, 2]).pixels(0), &wanted);
    assert_eq!(through(&[0, 2]).attribute(0, "channels.coils"), "0,2");
    assert_mentions(&through(&[3]).texts[0], &["no channel 3"]);
}

#[test]
fn one_referred_coil_takes_the_accepted_ones_with_it() {
    let head = automap_gate::formats::npy::read_kspace("src/command/demo/head-96.npy").unwrap();
    let (sound, undersampled) = (head.index_axis(Axis(0), 0), head.index_axis(Axis(0), 4));
    let settings = Settings { threshold: Some(1e9), ..Settings::default() };
    let gated = Reconstructor::new(Model::embedded().unwrap(), settings, ScanSettings::default());
    let through = |kspace| play_to(&gated, header([96, 96, 1], ""), coil_lines(&kspace));
    assert_eq!(through(stack![Axis(0), sound, sound]).attribute(0, "path"), "network");
    let mixed = through(stack![Axis(0), sound, undersampled]);
    assert_eq!(mixed.attribute(0, "reason"), "undersampled");
    assert_close(&mixed.pixels(0), &root_sum_of_squares(&[plain(&sound), plain(&undersampled)]));
}

#[test]
fn the_other_sign_of_the_exponent_is_a_setting() {
    let kspace = noise((3, 5, 4), 13);
    let reconstructor = forcing(Some(Path::Ifft), ScanSettings { forward_fft: true, ..ScanSettings::default() });
    let replies = play_to(&reconstructor, header([4, 5, 3], ""), partitions(&kspace, 0..3));
    assert_close(&replies.pixels(0), &dft(&kspace, &[0, 1, 2], -1.0).index_axis(Axis(0), 0).mapv(|pixel| pixel.norm()));
}

#[test]
fn a_noise_scan_sets_the_level_allowing_for_bandwidth_and_averages() {
    let kspace = noise((16, 18), 14);
    let samples = Array1::from_elem(64, Complex32::new(3.0, -3.0));
    let mut readouts = vec![line(samples.view(), 0, |header| (header.flags, header.sample_time_us) = (flag(19), 5.0))];
    (0..4).for_each(|average| {
        readouts.extend(lines(&kspace, |header| (header.average, header.sample_time_us) = (average, 20.0)))
    });
    let replies = play(header([18, 16, 1], &limit("average", 0, 3, 0)), readouts);
    assert!((replies.attribute(0, "noise_sd").parse::<f32>().unwrap() - 0.75).abs() < 1e-5);
}

#[test]
fn a_spike_is_flagged_since_the_fallback_does_not_cure_it() {
    let mut kspace = Array2::ones((8, 8));
    kspace[[1, 6]] += 80.0;
    assert_eq!(play(header([8, 8, 1], ""), lines(&kspace, |_| ())).attribute(0, "flags"), "spike");
}

#[test]
fn receiver_gain_scales_the_image_and_changes_no_verdict() {
    let (kspace, gated) = (noise((2, 16, 19), 21), forcing(None, ScanSettings::default()));
    let through = |gain: f32| play_to(&gated, header([19, 16, 1], ""), coil_lines(&(&kspace * gain)));
    let usual = through(1.0);
    for gain in [1e-25, 1e-6, 1e5, 1e25] {
        let replies = through(gain);
        assert_close(&(replies.pixels(0) / gain), &usual.pixels(0));
        assert_eq!(replies.attribute(0, "ImageComments"), usual.attribute(0, "ImageComments"));
    }
}

#[test]
fn a_slice_with_nan_costs_only_itself() {
    let mut kspace = noise((2, 4, 6), 15);
    kspace[[0, 1, 2]].im = f32::NAN;
    let readouts = [0, 1].map(|slice| lines(&kspace.index_axis(Axis(0), slice), |header| header.slice = slice as u16));
    let replies = play(header([6, 4, 1], ""), readouts.concat());
    assert_eq!((replies.attribute(0, "path").as_str(), replies.pixels(0).sum()), ("none", 0.0));
    assert_mentions(&replies.texts[0], &["WARNING", "row 1, column 2"]);
    assert_close(&replies.pixels(1), &plain(&kspace.index_axis(Axis(0), 1)));
}

#[test]
fn scans_that_contradict_themselves_or_a_limit_are_refused_by_name() {
    let (kspace, usual) = (noise((8, 8), 16), || header([8, 8, 1], ""));
    let edited = |from, to| Message::Header(header_xml([8, 8, 1], [8, 8, 1], None, "").replace(from, to).into());
    for (header, readouts, words) in [
        (header([64, 8, 1], ""), lines(&noise((8, 128), 17), |_| ()), &["128", "64"][..]),
        (usual(), lines(&kspace, |header| header.kspace_encode_step_1 += 1), &["line 8", "outside"]),
        (usual(), lines(&kspace, |header| header.kspace_encode_step_2 = 1), &["partition 1"]),
        (usual(), lines(&kspace, |header| header.encoding_space_ref = 1), &["encoding 1"]),
        (usual(), lines(&kspace, |header| header.discard_pre = 9), &["discards 9"]),
        (
            usual(),
            [lines(&kspace.slice(s![..1, ..]), |_| ()), coil_lines(&noise((2, 8, 8), 18))].concat(),
            &["channels"],
        ),
        (usual(), coil_lines(&noise((129, 1, 8), 19)), &["129 coils", "128"]),
        (
            usual(),
            lines(&kspace, |header| header.position = [0.0, 0.0, header.kspace_encode_step_1.into()]),
            &["positions"],
        ),
        (usual(), vec![usual()], &["second header"]),
        (header([8, 4096, 1], ""), vec![], &["4096", "2048"]),
        (header([2048, 2048, 2048], ""), vec![], &["samples", "268435456"]),
        (edited("cartesian", "epi"), vec![], &["epi", "Cartesian"]),
        (edited("cartesian", "spiral"), lines(&kspace, |_| ()), &["spiral", "--trajectory"]),
        (edited("encoding>", "other>"), vec![], &["no `encoding`"]),
        (edited("<x>8", "<x>-8"), vec![], &["matrixSize", "-8"]),
        (edited("<x>8", "<x>0"), vec![], &["empty"]),
        (edited("</ismrmrdHeader>", ""), vec![], &["well-formed"]),
        (lines(&kspace, |_| ()).remove(0), vec![], &["before the header"]),
    ] {
        let replies = play(header, readouts);
        assert_mentions(&replies.texts[0], words);
        assert!(replies.images.is_empty() && !replies.texts[0].contains("SECRET"), "{words:?}");
    }
}
