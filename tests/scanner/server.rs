//! `serve` as a process, on loopback and on pipes.

use std::{
    io::{BufRead, BufReader, Read, Write},
    iter,
    net::{Shutdown, TcpStream},
    process::{Child, ChildStderr, Command, Stdio},
};

use automap_gate::formats::mrd::Message;
use ndarray::Axis;

use crate::support::{
    COMMAND, Replies, assert_close, assert_mentions, encode, header, header_xml, lines, noise, plain,
};

struct Server {
    process: Child,
    log: BufReader<ChildStderr>,
    address: String,
}

impl Server {
    fn start(options: &[&str]) -> Self {
        let mut command = Command::new(COMMAND);
        command.args(["serve", "--listen", "0", "--force", "ifft"]).args(options).stderr(Stdio::piped());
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
    let mut server = Server::start(&["--scan-memory", "1"]);
    let (sound, wanted) = (scan(1), plain(&noise((17, 18), 1)));
    let _stalled = server.send(&sound[..sound.len() / 2]);
    let broken_header = header_xml([8, 8, 1], [8, 8, 1], None, "").replace("SECRET", "&SECRET<");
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

#[test]
fn a_client_that_stalls_is_told_so() {
    let server = Server::start(&["--timeout", "1"]);
    assert_mentions(&replies(server.send(&scan(1)[..1000])).texts[0], &["ERROR", "stalled"]);
}

#[test]
fn a_client_on_pipes_may_send_everything_before_it_reads() {
    let kspace = noise((200, 15, 30), 3);
    let slices =
        (0..).zip(kspace.outer_iter()).flat_map(|(slice, kspace)| lines(&kspace, |header| header.slice = slice));
    let script: Vec<_> = iter::once(header([30, 15, 1], "")).chain(slices).chain([Message::Close]).collect();
    let mut process =
        Command::new(COMMAND).args(["serve", "--stdio"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    process.stdin.as_mut().unwrap().write_all(&encode(&script)).unwrap();
    let replies = replies(process.stdout.take().unwrap());
    assert!(process.wait().unwrap().success());
    assert_close(&replies.pixels(199), &plain(&kspace.index_axis(Axis(0), 199)));
    assert_eq!(replies.attribute(199, "reason"), "matrix");
    assert_eq!(replies.attribute(199, "model"), automap_gate::Model::embedded().unwrap().hash());
}
