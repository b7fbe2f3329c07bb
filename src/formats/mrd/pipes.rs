//! One scan over a pair of pipes, in either version of MRD.
//!
//! Pipes have no timeouts, so a thread waits on each, and the session waits on those threads. The one that writes also
//! lets a client send everything before it reads.

use std::{
    io::{self, BufReader, Cursor, ErrorKind, Read, Write},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use super::{Message, ServeOptions, Tally, session::Session, stream::Stream};
use crate::{formats::FormatError, scan::Reconstructor};

pub(super) const CHUNK_BYTES: usize = 1 << 16;
/// Replies held for a client that does not read until it has sent everything: 128 MiB.
pub(super) const BACKLOG_BYTES: usize = 1 << 27;
const CHUNKS_READ_AHEAD: usize = 16;
const STACK_BYTES: usize = 1 << 17;

/// Answers one scan as [`serve`](super::serve) does, in the version of MRD that it comes in. The timeout runs from the
/// first byte on. MRD v2 has no texts, so its warnings go to the log, and it gets each 3D scan as one image.
///
/// After a timeout, the thread that waits on the stalled pipe is left behind.
pub fn serve_pipes(
    reconstructor: &Reconstructor,
    options: &ServeOptions,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<Tally, FormatError> {
    let mut input = BufReader::with_capacity(CHUNK_BYTES, Inlet::new(input, options.timeout)?);
    let mut outlet = Outlet::new(output, options.timeout)?;
    let mut stream = Stream::open(&mut input)?;
    let mut session = Session::new(reconstructor, options);
    let writer = if let Stream::Version2(reader) = &stream { Some(reader.writer()) } else { None };
    if let Some(writer) = &writer {
        session.sends_whole_volumes = true;
        outlet.send(writer.start.clone())?;
    }
    let mut send = |message: Message| {
        let mut bytes = Vec::new();
        match &writer {
            Some(writer) => writer.write(&message, &mut bytes)?,
            None => message.write(&mut bytes)?,
        }
        outlet.send(bytes)
    };
    let outcome = session.run(|| stream.next(&mut input), &mut send);
    let drained = outlet.drain_to(0);
    outcome.and_then(|tally| Ok(drained.map(|()| tally)?))
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn(work).map(drop)
}

struct Inlet {
    chunks: Receiver<io::Result<Vec<u8>>>,
    /// `None` until the first has come.
    chunk: Option<Cursor<Vec<u8>>>,
    timeout: Duration,
}

impl Inlet {
    fn new(mut input: impl Read + Send + 'static, timeout: Duration) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(CHUNKS_READ_AHEAD);
        let mut buffer = vec![0; CHUNK_BYTES];
        spawn(move || {
            loop {
                let chunk = match input.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    count => count.map(|count| buffer[..count].to_vec()),
                };
                let has_failed = chunk.is_err();
                if sender.send(chunk).is_err() || has_failed {
                    return;
                }
            }
        })?;
        Ok(Self { chunks, chunk: None, timeout })
    }
}

impl Read for Inlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = match self.chunk.as_mut().map(|chunk| chunk.read(buffer)) {
            None => Duration::MAX,
            Some(Ok(0)) => self.timeout,
            Some(count) => return count,
        };
        match self.chunks.recv_timeout(timeout) {
            Ok(chunk) => self.chunk.insert(Cursor::new(chunk?)).read(buffer),
            Err(RecvTimeoutError::Timeout) => Err(ErrorKind::TimedOut.into()),
            Err(RecvTimeoutError::Disconnected) => Ok(0),
        }
    }
}

struct Outlet {
    queue: Sender<Vec<u8>>,
    /// The length of each chunk that was written.
    written: Receiver<io::Result<usize>>,
    waiting_bytes: usize,
    timeout: Duration,
}

impl Outlet {
    fn new(mut output: impl Write + Send + 'static, timeout: Duration) -> io::Result<Self> {
        let ((queue, messages), (report, written)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        spawn(move || {
            for message in messages {
                for chunk in message.chunks(CHUNK_BYTES) {
                    let outcome = output.write_all(chunk).and_then(|()| output.flush());
                    let has_failed = outcome.is_err();
                    if report.send(outcome.map(|()| chunk.len())).is_err() || has_failed {
                        return;
                    }
                }
            }
        })?;
        Ok(Self { queue, written, waiting_bytes: 0, timeout })
    }

    fn send(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.drain_to(BACKLOG_BYTES)?;
        self.waiting_bytes += bytes.len();
        self.queue.send(bytes).map_err(|_| stopped_reading())
    }

    fn drain_to(&mut self, bytes: usize) -> io::Result<()> {
        while let Ok(written) = self.written.try_recv() {
            self.waiting_bytes -= written?;
        }
        while self.waiting_bytes > bytes {
            // A client that has stalled once is not waited for again.
            let written = self.written.recv_timeout(self.timeout).inspect_err(|_| self.timeout = Duration::ZERO);
            self.waiting_bytes -= written.map_err(|_| stopped_reading())??;
        }
        Ok(())
    }
}

pub(super) fn stopped_reading() -> io::Error {
    io::Error::other("the client stopped reading")
}
