//! A device that is wrong in any one way must fail the run.

use std::{fs, io::BufReader, net::TcpListener, thread, time::Duration};

use automap_gate::{
    Model, Settings,
    formats::mrd::{self, Image, Message},
    scan::{Reconstructor, ScanSettings},
};

use super::{Arguments, root, run};

/// Plays one slice to a device on loopback that passes each image through `tamper`, and gives the JUnit file.
fn play(settings: Settings, budget_ms: u32, tamper: fn(&mut Image)) -> (anyhow::Result<()>, String) {
    play_scan("head-32.npy", "slices = [0]", settings, budget_ms, tamper)
}

/// As [`play`], for one of the demonstration's files and further keys of its scan.
fn play_scan(
    file: &str,
    keys: &str,
    settings: Settings,
    budget_ms: u32,
    tamper: fn(&mut Image),
) -> (anyhow::Result<()>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = vec![listener.local_addr().unwrap().to_string()];
    thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        let device = Reconstructor::new(Model::embedded().unwrap(), settings, ScanSettings::default());
        let mut input = BufReader::new(&stream);
        let send = |mut message| {
            if let Message::Image(image) = &mut message {
                tamper(image);
            }
            message.write(&mut &stream)
        };
        mrd::serve(&device, &mrd::ServeOptions::default(), || Message::read(&mut input), send)
    });
    let folder = tempfile::tempdir().unwrap();
    let (scenario, junit) = (folder.path().join("scenario.toml"), folder.path().join("junit.xml"));
    let kspace = root().join("src/command/demo").join(file);
    let text = format!(
        "\u{feff}budget_ms = {budget_ms}\r\nline_ms = 0\r\n[[scan]]\r\nname = '<a> & b'\r\nkspace = {kspace:?}\r\n{keys}"
    );
    fs::write(&scenario, text).unwrap();
    let (scenario, command) = (Some(scenario), Vec::new());
    let result = run(Arguments {
        scenario,
        address,
        device_models: None,
        no_budget: false,
        timeout: 60,
        junit: Some(junit.clone()),
        command,
    });
    (result, fs::read_to_string(junit).unwrap())
}

#[test]
fn a_right_device_passes() {
    let (result, junit) = play(Settings::default(), 60_000, |_| ());
    result.unwrap();
    assert!(junit.contains(r#"failures="0""#) && junit.contains("&lt;a&gt; &amp; b"), "{junit}");
}

#[test]
fn a_wrong_device_fails() {
    let usual = Settings::default;
    for (cause, (result, junit)) in [
        ("pixels", play(usual(), 60_000, |image| image.pixels.chunks_mut(32).for_each(<[f32]>::reverse))),
        ("header", play(usual(), 60_000, |image| image.header.slice = 7)),
        ("the host&apos;s is &quot;", play(Settings { threshold: Some(1e-6), ..usual() }, 60_000, |_| ())),
        ("budget", play(usual(), 10, |_| thread::sleep(Duration::from_millis(20)))),
    ] {
        assert!(result.is_err() && junit.contains(r#"failures="1""#) && junit.contains(cause), "{cause}: {junit}");
    }
}

#[test]
fn a_device_that_misreports_its_channels_or_the_anatomy_fails() {
    fn replace(image: &mut Image, name: &str, [old, new]: [&str; 2]) {
        let [old, new] = [old, new].map(|value| format!("<name>{name}</name><value>{value}<"));
        image.attribute_xml = image.attribute_xml.replace(&old, &new);
        image.header.attribute_string_len = image.attribute_xml.len() as u32;
    }
    let keys = "axes = 'coil, row, column'\nexpect = ['coils', 'antennas']";
    let play = |tamper| play_scan("head-channels.npy", keys, Settings::default(), 60_000, tamper);
    play(|_| ()).0.unwrap();
    for (cause, (result, junit)) in [
        ("channels.antennas is", play(|image| replace(image, "channels.antennas", ["2", "1"]))),
        ("measured_share is", play(|image| replace(image, "measured_share", ["1.0", "0.99"]))),
        ("unfamiliar is", play(|image| replace(image, "unfamiliar", ["false", "true"]))),
    ] {
        assert!(result.is_err() && junit.contains(cause), "{cause}: {junit}");
    }
}

#[test]
fn a_scan_counts_as_shortened_only_with_a_mask() {
    let play = |keys| play_scan("head-32.npy", keys, Settings::default(), 60_000, |_| ());
    play("slices = [0]\nmask = 'lines:0.5'\nexpect = ['shortened']").0.unwrap();
    assert!(play("slices = [0]\nexpect = ['shortened']").1.contains("expected [&quot;shortened"));
}

#[test]
fn antennas_and_drift_are_played_and_mended() {
    let play = |keys| play_scan("head-96.npy", keys, Settings::default(), 60_000, |_| ());
    play("slices = [0]\nantennas = 3\ndrift = 3\nexpect = ['network', 'antennas', 'unflagged']").0.unwrap();
    assert!(play("slices = [0]\nfault = 'spike'\nexpect = ['unflagged']").1.contains("expected [&quot;unflagged"));
}
