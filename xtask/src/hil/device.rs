//! One scan's connection to the device under test.

use std::{
    io::{BufReader, Read, Write},
    net::{Shutdown, TcpStream},
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use automap_gate::formats::mrd::Message;

use super::script::Script;

type Input = Box<dyn Write + Send>;
type Output = Box<dyn Read + Send>;

/// How to reach a device.
pub enum Device {
    /// A program and its arguments, started once for each scan.
    Command(Vec<String>),
    Address(String),
}

/// When each message of the script was sent, and each reply with the time at which it came.
pub struct Recording {
    pub sent: Vec<Instant>,
    pub replies: Vec<(Instant, Message)>,
}

/// Whatever is left of a connection when it is dropped is ended.
enum Connection {
    Process(Child),
    Socket(TcpStream),
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = match self {
            Self::Process(child) => child.kill().and_then(|()| child.wait().map(drop)),
            Self::Socket(stream) => stream.shutdown(Shutdown::Both),
        };
    }
}

impl Device {
    /// Sends a message every `pace` and records the replies up to CLOSE, waiting at most `patience` after the script.
    pub fn play(&self, script: &Script, pace: Duration, patience: Duration) -> anyhow::Result<Recording> {
        let (connection, mut input, output) = self.connect()?;
        let socket = if let Connection::Socket(stream) = &connection { Some(stream.try_clone()?) } else { None };
        let (start, messages) = (Instant::now(), script.0.clone());
        let deadline = start + pace * messages.len() as u32 + patience;
        // Both threads end when the connection does. Neither is joined, since a device may hang.
        let (sent_times, sent) = mpsc::channel();
        thread::spawn(move || {
            for (index, bytes) in (0..).zip(messages) {
                thread::sleep((start + pace * index).saturating_duration_since(Instant::now()));
                if sent_times.send(Instant::now()).is_err() || input.write_all(&bytes).is_err() {
                    break;
                }
            }
            socket.map(|socket| socket.shutdown(Shutdown::Write))
        });
        let (reply_queue, incoming) = mpsc::channel();
        thread::spawn(move || {
            let mut output = BufReader::with_capacity(1 << 16, output);
            while let Some(reply) = Message::read(&mut output).transpose() {
                let is_broken = reply.is_err();
                if reply_queue.send((Instant::now(), reply)).is_err() || is_broken {
                    break;
                }
            }
        });

        let mut replies = Vec::new();
        while !matches!(replies.last(), Some((_, Message::Close))) {
            match incoming.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok((time, reply)) => replies.push((time, reply.context("the device's reply is not MRD")?)),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    bail!("the device had not sent CLOSE {patience:?} after the scan")
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => bail!("the device hung up without sending CLOSE"),
            }
        }
        Ok(Recording { sent: sent.try_iter().collect(), replies })
    }

    fn connect(&self) -> anyhow::Result<(Connection, Input, Output)> {
        match self {
            Self::Command(words) => {
                let child =
                    Command::new(&words[0]).args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
                let mut child = child.with_context(|| format!("cannot start {:?}", words[0]))?;
                let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
                Ok((Connection::Process(child), Box::new(input), Box::new(output)))
            }
            Self::Address(address) => {
                let stream = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
                stream.set_nodelay(true)?;
                Ok((Connection::Socket(stream.try_clone()?), Box::new(stream.try_clone()?), Box::new(stream)))
            }
        }
    }
}
