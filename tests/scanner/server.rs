//! `serve` as a process, on loopback and on pipes.

use std::{
    io::{BufRead, BufReader, Read, Write},
    iter,
    net::{Shutdown, TcpStream},
    process::{Child, ChildStderr, Command, Stdio},
    time::Duration,
};

use automap_gate::{Complex32, formats::mrd::Message};
use ndarray::{Axis, s};

use crate::support::{
    COMMAND, Replies, assert_close, assert_mentions, encode, header, header_xml, limit, lines, noise, plain, play,
};

struct Server {
    process: Child,
    log: BufReader<ChildStderr>,
    address: String,
}

impl Server {
    /// `setup` is shell code, for `ulimit`.
    fn start(setup: &str, options: &str) -> Self {
        let mut command = Command::new("sh");
        let script = format!("{setup}\nexec \"$0\" serve --listen 0 --force ifft {options}");
        command.args(["-c", &script, COMMAND]).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut server = Self { log: BufReader::new(process.stderr.take().unwrap()), process, address: String::new() };
        server.address = server.log_line().split_whitespace().last().unwrap().into();
        assert!(server.address.starts_with("127.0.0.1:"), "{}", server.address);
        server
    }

    fn log_line(&mut self) -> String {
        self.log.by_ref().lines().next().unwrap().unwrap()
    }

    fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn replies(reader: impl Read) -> Replies {
    let mut reader = BufReader::new(reader);
    Replies::new(iter::from_fn(|| Message::read(&mut reader).unwrap()).collect())
}

fn scan(seed: u64) -> Vec<u8> {
    encode(&[vec![header([18, 17, 1], "")], lines(&noise((17, 18), seed), |_| ()), vec![Message::Close]].concat())
}

#[test]
fn bad_clients_get_an_error_and_cost_the_next_nothing() {
    let mut server = Server::start("", "--scan-memory 1");
    let (sound, wanted) = (scan(1), plain(&noise((17, 18), 1)));
    let _stalled = server.send(&sound[..sound.len() / 2]);
    let broken_header = header_xml([8, 8, 1], [8, 8, 1], None, "").replace("</ismrmrdHeader>", "");
    for (bytes, cause) in [
        (vec![0xab; 100_000], "not the id"),
        (sound[..sound.len() - 30].to_vec(), "middle of a message"),
        (encode(&[header([18, 17, 1], "")]), "without CLOSE"),
        (encode(&[Message::Header(broken_header.into())]), "well-formed"),
        (encode(&[vec![header([16, 16, 1024], "")], lines(&noise((1, 16), 2), |_| ())].concat()), "limit of 131072"),
    ] {
        let stream = server.send(&bytes);
        stream.shutdown(Shutdown::Write).unwrap();
        assert_mentions(&replies(stream).texts[0], &["ERROR", cause]);
        assert_close(&replies(server.send(&sound)).pixels(0), &wanted);
        let log = server.log_line() + &server.log_line();
        assert!(log.contains(cause) && !log.contains("SECRET"), "{log}");
    }
}

/// The input stays open until the server has ended.
fn through_pipes(options: &[&str], script: &[Message]) -> (Replies, Option<i32>) {
    let mut command = Command::new(COMMAND);
    command.args(["serve", "--stdio"]).args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut process = command.spawn().unwrap();
    let mut input = process.stdin.take().unwrap();
    input.write_all(&encode(script)).unwrap();
    (replies(process.stdout.take().unwrap()), process.wait().unwrap().code())
}

#[test]
fn a_scan_that_stalls_or_ends_without_close_is_delivered_flagged() {
    let mut kspace = noise((17, 18), 1);
    kspace.slice_mut(s![16.., ..]).fill(Complex32::ZERO);
    let script = [vec![header([18, 17, 1], "")], lines(&kspace.slice(s![..16, ..]), |_| ())].concat();
    let server = Server::start("", "--timeout 1");
    let (stalled, cut) = (server.send(&encode(&script)), server.send(&encode(&script)));
    cut.shutdown(Shutdown::Write).unwrap();
    let (piped, status) = through_pipes(&["--timeout", "1", "--force", "ifft"], &script);
    assert_eq!(status, Some(1));
    for (replies, cause) in [(replies(stalled), "stalled"), (replies(cut), "without CLOSE"), (piped, "stalled")] {
        assert_mentions(&replies.texts[0], &["ERROR", cause]);
        assert_close(&replies.pixels(0), &plain(&kspace));
        assert_mentions(replies.attribute(0, "flags"), &["lost_lines"]);
    }
}

#[test]
fn averages_that_come_after_their_slice_was_dropped_are_delivered_flagged() {
    // Three slices of 256 kB each are more than half of the memory.
    let kspace = noise((4, 128, 256), 4);
    let pass = |average| {
        (0..)
            .zip(kspace.outer_iter())
            .take(4 - 3 * usize::from(average))
            .flat_map(move |(slice, kspace)| lines(&kspace, |header| (header.slice, header.average) = (slice, average)))
    };
    let script: Vec<_> =
        iter::once(header([256, 128, 1], "")).chain(pass(0)).chain(pass(1)).chain([Message::Close]).collect();
    let (replies, status) = through_pipes(&["--scan-memory", "1", "--model", "models/automap-32.onnx"], &script);
    assert_eq!((status, replies.images.len()), (Some(0), 5));
    assert_eq!([0, 4].map(|image| replies.attribute(image, "flags")), ["", "lost_lines"]);
    assert_mentions(&replies.texts[0], &["WARNING", "state the averages"]);
}

#[test]
fn sixteen_bit_images_share_one_scale_and_carry_their_verdict() {
    let kspace = noise((5, 6), 5);
    let readouts = [lines(&(&kspace * 1e-6), |_| ()), lines(&(&kspace * 1e-5), |header| header.slice = 1)].concat();
    let head = header([6, 5, 1], &limit("slice", 0, 1, 0));
    let (replies, _) =
        through_pipes(&["--uint16"], &[vec![head.clone()], readouts.clone(), vec![Message::Close]].concat());
    let (floats, slope) = (play(head, readouts), replies.attribute(1, "RealWorldValueSlope").parse::<f32>().unwrap());
    for image in 0..2 {
        assert_eq!({ replies.images[image].header.data_type }, 1);
        assert!((replies.pixels(image) - floats.pixels(image) / slope).iter().all(|error| error.abs() < 0.52));
    }
    assert_eq!(replies.pixels(1).fold(0.0, |peak: f32, &pixel| peak.max(pixel)), 32767.0);
    assert_mentions(replies.attribute(0, "ImageComment"), &["without AI", ". automap-gate,ifft (matrix)"]);
    assert_eq!(replies.attribute(0, "RescaleSlope"), "");
    assert_eq!(replies.attribute(0, "ImageType"), "ORIGINAL,PRIMARY,OTHER,IFFT");
}

#[test]
fn idle_and_trickling_clients_neither_end_the_server_nor_shut_out_a_scan() {
    let (sound, wanted) = (scan(1), plain(&noise((17, 18), 1)));
    // The second crowd is more than the server has descriptors for, and the third more than it takes at once.
    for (setup, crowd) in [("ulimit -v 300000", 100), ("ulimit -n 24", 30), ("", 260)] {
        let mut server = Server::start(setup, "");
        let _crowd: Vec<_> = (0..crowd).map(|client| server.send(&sound[..client % 2 * 9])).collect();
        assert_close(&replies(server.send(&sound)).pixels(0), &wanted);
        let lines = iter::repeat_with(|| server.log_line()).take_while(|line| !line.contains("1 images")).count();
        assert!(lines <= 20, "{setup}: {lines} lines");
    }
}

#[test]
fn a_client_on_pipes_may_send_everything_before_it_reads() {
    let kspace = noise((200, 15, 30), 3);
    let slices =
        (0..).zip(kspace.outer_iter()).flat_map(|(slice, kspace)| lines(&kspace, |header| header.slice = slice));
    let script: Vec<_> = iter::once(header([30, 15, 1], "")).chain(slices).chain([Message::Close]).collect();
    let (replies, status) = through_pipes(&[], &script);
    assert_eq!(status, Some(0));
    assert_close(&replies.pixels(199), &plain(&kspace.index_axis(Axis(0), 199)));
    assert_eq!(replies.attribute(199, "reason"), "matrix");
    assert_eq!(replies.attribute(199, "model"), automap_gate::Model::embedded().unwrap().hash());
}
