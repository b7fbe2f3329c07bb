//! What a run may replace, and what it leaves behind.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    process::{Command, Stdio},
};

use automap_gate::formats::DicomAttribute;

use crate::{
    folder::{Folder, npy_bytes},
    support::{COMMAND, assert_mentions, header, lines, noise, play},
};

#[test]
fn no_output_replaces_raw_data() {
    let folder = Folder::new();
    ["k.npy", "other.npy"].iter().for_each(|name| folder.save(name, &noise((2, 4, 5), 1)));
    folder.write("parts.npy", npy_bytes("<f4", "False", "(1, 2, 2)", bytemuck::cast_slice(&[1_f32, -1.0, 0.0, 2.0])));
    folder.write("bart.hdr", "# Dimensions\n1 1\n");
    folder.write("bart.cfl", bytemuck::cast_slice::<f32, u8>(&[1.0, 2.0]));
    for name in ["other.npy", "parts.npy", "bart.cfl", "bart.hdr"] {
        folder.assert_refuses("", &format!("k.npy -o {name}"), &["raw data"]);
    }
    for name in ["ismrmrd.h5", "marge.mat", "marge.mrd", "arrays.npz"] {
        folder.copy_fixture(name);
        folder.assert_refuses("", &format!("k.npy -o out.npy --report {name}"), &["raw data"]);
    }
    let calibration = Command::new(COMMAND)
        .args(["calibrate", "--output", "k.npy", "other.npy"])
        .current_dir(folder.path(""))
        .output();
    assert_mentions(String::from_utf8(calibration.unwrap().stderr).unwrap(), &["raw data"]);
    // Earlier results may be replaced, even with a last axis of two.
    (0..2).for_each(|_| drop(folder.recon("k.npy -o out.cfl --uncertainty map.npy --report r.json")));
    folder.save("k.npy", &noise((4, 5, 2), 1));
    (0..2).for_each(|_| drop(folder.recon("k.npy -o out.npy --axes row,column,slice")));
}

#[test]
fn an_interrupted_run_leaves_nothing_behind() {
    let folder = Folder::new();
    folder.save("k.npy", &noise((1500, 2, 2), 2));
    let unfinished = || folder.contents().into_iter().map(|file| file.0).find(|path| path.is_dir());
    for (name, number) in [("INT", 2), ("TERM", 15), ("HUP", 1)] {
        let mut command = Command::new(COMMAND);
        command.args(["recon", "k.npy", "-o", "out.nii", "-o", "out.dcm"]).current_dir(folder.path(""));
        let mut run = command.stderr(Stdio::null()).spawn().unwrap();
        let staged = loop {
            assert!(run.try_wait().unwrap().is_none());
            if let Some(path) = unfinished().filter(|path| path.join("plane-00001.dcm").exists()) {
                break path;
            }
        };
        // A run that is killed outright cannot clean up, so nobody else may read its files.
        assert_eq!(fs::metadata(staged).unwrap().permissions().mode() & 0o077, 0);
        Command::new("sh").args(["-c", &format!("kill -{name} {}", run.id())]).status().unwrap();
        assert_eq!((run.wait().unwrap().signal(), folder.contents().len()), (Some(number), 1));
    }
    assert!(folder.run_after("umask 022", "k.npy -o out.nii").status.success());
    assert_eq!(fs::metadata(folder.path("out.nii")).unwrap().permissions().mode() & 0o777, 0o644);
}

#[test]
fn a_dicom_series_appears_whole_and_replaces_only_an_earlier_one() {
    let folder = Folder::new();
    let planes = || fs::read_dir(folder.path("out.dcm")).unwrap().count();
    folder.save("k.npy", &noise((3, 15, 200), 3));
    folder.assert_refuses("ulimit -f 4", "k.npy -o out.dcm", &["out.dcm"]);
    folder.recon("k.npy -o out.dcm");
    assert_eq!(planes(), 3);
    folder.save("k.npy", &noise((2, 4, 5), 3));
    folder.recon("k.npy -o out.dcm");
    assert_eq!((planes(), folder.contents().len()), (2, 2));
    folder.assert_refuses("", "k.npy -o out.dcm --report out.dcm/r.json", &["inside"]);
    folder.save("out.dcm/plane-00009.dcm", &noise((4, 5), 3));
    folder.assert_refuses("", "out.dcm/plane-00009.dcm -o out.dcm", &["holds one"]);
    folder.assert_refuses("", "k.npy -o out.dcm", &["nothing else in it"]);
    fs::rename(folder.path("out.dcm/plane-00009.dcm"), folder.path("out.dcm/notes.txt")).unwrap();
    folder.assert_refuses("", "k.npy -o out.dcm", &["nothing else in it"]);
}

#[test]
fn a_3d_scan_that_memory_cannot_hold_is_an_error_and_no_abort() {
    let folder = Folder::new();
    folder.write("k.npy", npy_bytes("<c8", "True", "(128, 256, 256)", &[]));
    fs::File::options().write(true).open(folder.path("k.npy")).unwrap().set_len(128 + (64 << 20)).unwrap();
    // In turn, there is no room for the file, for its images, and for the volume in row-major order.
    for megabytes in [100, 130, 180] {
        let output =
            folder.run_after(&format!("ulimit -v {megabytes}000"), "k.npy -o out.npy --axes partition,row,column");
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert_mentions(String::from_utf8(output.stderr).unwrap(), &["memory"]);
    }
}

#[test]
fn only_what_dicom_can_hold_and_what_is_the_users_to_say_is_a_tag() {
    let long_name = format!("PatientName={}", "я".repeat(65));
    for (text, words) in [
        ("PatientID", "KEYWORD=VALUE"),
        ("Patient=A", "not a DICOM keyword"),
        ("ImageComments=none", "set from the scan"),
        ("PixelSpacing=1", "set from the scan"),
        ("PatientBirthDate=28021970", "1970-02-28"),
        ("PatientSex=female", "codes"),
        ("StudyInstanceUID=7", "UID"),
        ("PixelData=0", "only texts"),
        (&long_name, "64 characters"),
    ] {
        assert_mentions(text.parse::<DicomAttribute>().unwrap_err(), &[words]);
    }
}

#[test]
fn the_command_says_which_channels_it_used_as_what() {
    let folder = Folder::new();
    fs::copy("src/command/demo/head-channels.npy", folder.path("k.npy")).unwrap();
    let printed = |options| folder.recon(&format!("k.npy -o out.npy --axes {options}"));
    assert_mentions(printed("coil,row,column"), &["channels: 0-1 as coils; 2 as antennas, which lowered the noise by"]);
    assert_mentions(printed("coil,row,column --channels 1"), &["channels: 1 as coils; 0,2 unused\n"]);
    assert!(!printed("slice,row,column").contains("channels"));
}

#[test]
fn unfamiliar_anatomy_is_marked_wherever_a_verdict_appears() {
    let (folder, mut stripes) = (Folder::new(), noise((64, 64), 4) * 0.05);
    [(32, 32, 64.0), (32, 36, 25.0), (32, 28, 25.0)]
        .into_iter()
        .for_each(|(row, column, size)| stripes[[row, column]] += size);
    folder.save("k.npy", &stripes);
    let printed = folder.recon("k.npy -o out.dcm --uncertainty map.nii --report r.json --force network");
    assert_eq!(folder.report()[0]["unfamiliar"], true);
    assert_mentions(printed, &["network, unfamiliar", "1 unfamiliar"]);
    let text_of = |name| String::from_utf8_lossy(&fs::read(folder.path(name)).unwrap()).into_owned();
    assert_mentions(text_of("out.dcm/plane-00001.dcm"), &["AI was tested on. automap-gate: network, unfamiliar"]);
    assert_mentions(text_of("map.nii"), &["unfamiliar 1"]);
    let replies = play(header([64, 64, 1], ""), lines(&stripes, |_| ()));
    assert_mentions(
        replies.attribute(0, "unfamiliar") + &replies.attribute(0, "ImageComments"),
        &["true", "unfamiliar"],
    );
}
