//! Scans over TCP. One thread serves all clients in turn, so an idle one costs a descriptor and nothing else.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Read, Write},
    net::{self, Shutdown},
    panic::{self, AssertUnwindSafe},
    time::{Duration, Instant},
};

use mio::{
    Events, Interest, Poll, Token,
    net::{TcpListener, TcpStream},
};

use super::{
    Message, ServeOptions, Tally,
    message::explain,
    pipes::{BACKLOG_BYTES, CHUNK_BYTES, stopped_reading},
    session::Session,
};
use crate::{
    formats::{FormatError, error::invalid},
    scan::Reconstructor,
};

/// When there are this many, the slowest gives way to a new one.
const MAX_CLIENTS: usize = 256;
/// No client gives way before it has had this long.
const GRACE: Duration = Duration::from_secs(1);
/// How long a failed client may go on sending. Closing at once would reset the connection and destroy the error text.
const LINGER: Duration = Duration::from_secs(2);
/// How often timeouts are looked at, and a waiting connection that could not be taken is tried again.
const TICK: Duration = Duration::from_millis(100);
/// The least time between two warnings that connections cannot be taken.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const LISTENER: Token = Token(0);
const CLIENT: Token = Token(1);

/// Answers MRD v1 scans as [`serve`](super::serve) does, one for each connection, and logs a line for each. It returns
/// only if the system can no longer wait for connections.
pub fn serve_tcp(reconstructor: &Reconstructor, options: &ServeOptions, listener: net::TcpListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let (mut listener, mut poll, mut events) =
        (TcpListener::from_std(listener), Poll::new()?, Events::with_capacity(64));
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let (mut clients, mut buffer) = (Vec::<Client<'_>>::new(), vec![0; CHUNK_BYTES]);
    let (mut scans, mut is_busy, mut retry_at, mut warned_at) = (0, false, None, None::<Instant>);
    loop {
        // Asking again makes the system tell of connections that are already waiting.
        if retry_at.take_if(|time| *time <= Instant::now()).is_some() {
            poll.registry().reregister(&mut listener, LISTENER, Interest::READABLE)?;
        }
        let wait =
            if is_busy { Some(Duration::ZERO) } else { (!clients.is_empty() || retry_at.is_some()).then_some(TICK) };
        match poll.poll(&mut events, wait) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        is_busy = false;
        clients.retain_mut(|client| {
            let progress = client.step(&mut buffer);
            is_busy |= progress == Progress::Some;
            progress != Progress::Done
        });
        if !events.iter().any(|event| event.token() == LISTENER) {
            continue;
        }
        let accepted = if clients.len() < MAX_CLIENTS {
            accept(&listener, &poll)
        } else {
            Err(io::Error::other("too many clients"))
        };
        retry_at = Some(Instant::now());
        match accepted {
            Ok(stream) => {
                scans += 1;
                clients.push(Client::new(scans, stream, reconstructor, options));
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {}
            Err(error) => {
                if warned_at.is_none_or(|time| time.elapsed() > WARNING_INTERVAL) {
                    log::warn!("no room for another connection ({error}), so the slowest clients give way");
                    warned_at = Some(Instant::now());
                }
                if !drop_slowest(&mut clients) {
                    retry_at = Some(Instant::now() + TICK);
                }
            }
        }
    }
}

fn accept(listener: &TcpListener, poll: &Poll) -> io::Result<TcpStream> {
    let (mut stream, _) = listener.accept()?;
    stream.set_nodelay(true).map_err(|_| ErrorKind::ConnectionAborted)?;
    poll.registry().register(&mut stream, CLIENT, Interest::READABLE | Interest::WRITABLE)?;
    Ok(stream)
}

/// Ends the scan of the client that has moved the fewest bytes a second. Says whether it did.
fn drop_slowest(clients: &mut Vec<Client<'_>>) -> bool {
    let pace = |client: &Client<'_>| client.moved_bytes as f64 / client.started.elapsed().as_secs_f64();
    let slowest = (0..clients.len()).min_by(|&a, &b| pace(&clients[a]).total_cmp(&pace(&clients[b])));
    let Some(index) = slowest.filter(|&index| clients[index].started.elapsed() >= GRACE) else { return false };
    clients.remove(index).take(Err(invalid("the server is full, and this client was the slowest")));
    true
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    None,
    Some,
    Done,
}

struct Client<'a> {
    number: u64,
    stream: TcpStream,
    /// `None` once the scan is over.
    session: Option<Session<'a>>,
    /// Whether the client may still be sending when the scan is over.
    has_failed: bool,
    /// Bytes that make no whole message yet, and how many are needed before it is worth trying again.
    inbox: Vec<u8>,
    needed_bytes: usize,
    outbox: VecDeque<u8>,
    moved_bytes: usize,
    started: Instant,
    last_heard: Instant,
    timeout: Duration,
    lingers_until: Option<Instant>,
}

impl<'a> Client<'a> {
    fn new(number: u64, stream: TcpStream, reconstructor: &'a Reconstructor, options: &'a ServeOptions) -> Self {
        Self {
            number,
            stream,
            session: Some(Session::new(reconstructor, options)),
            has_failed: false,
            inbox: Vec::new(),
            needed_bytes: 1,
            outbox: VecDeque::new(),
            moved_bytes: 0,
            started: Instant::now(),
            last_heard: Instant::now(),
            timeout: options.timeout,
            lingers_until: None,
        }
    }

    /// Writes what the client will take, and reads and answers one chunk. It never waits.
    fn step(&mut self, buffer: &mut [u8]) -> Progress {
        let moved_before = self.moved_bytes;
        if let Err(error) = flush(&mut self.stream, &mut self.outbox).map(|count| self.moved_bytes += count) {
            self.abandon(error);
            return Progress::Done;
        }
        if self.session.is_none() && self.outbox.is_empty() && self.lingers_until.is_none() {
            if !self.has_failed || self.stream.shutdown(Shutdown::Write).is_err() {
                return Progress::Done;
            }
            self.lingers_until = Some(Instant::now() + LINGER);
        }
        let was_running = self.session.is_some();
        if self.outbox.len() < BACKLOG_BYTES {
            match self.stream.read(buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) if self.lingers_until.is_some() => return Progress::Done,
                Ok(0) if self.inbox.is_empty() => self.take(Ok(None)),
                Ok(0) => self.take(Err(explain(ErrorKind::UnexpectedEof.into()))),
                Ok(count) => self.receive(&buffer[..count]),
                Err(error) => self.take(Err(error.into())),
            }
        }
        if self.lingers_until.is_some_and(|time| time <= Instant::now()) {
            return Progress::Done;
        }
        if self.moved_bytes == moved_before && was_running == self.session.is_some() {
            if self.last_heard.elapsed() < self.timeout {
                return Progress::None;
            }
            if !was_running || self.outbox.len() >= BACKLOG_BYTES {
                self.abandon(stopped_reading());
                return Progress::Done;
            }
            self.take(Err(explain(ErrorKind::TimedOut.into())));
        }
        self.last_heard = Instant::now();
        Progress::Some
    }

    fn receive(&mut self, bytes: &[u8]) {
        self.moved_bytes += bytes.len();
        if self.session.is_none() {
            return;
        }
        if let Err(error) = self.inbox.try_reserve(bytes.len()) {
            return self.take(Err(io::Error::from(error).into()));
        }
        self.inbox.extend_from_slice(bytes);
        let mut used = 0;
        while self.session.is_some() && self.inbox.len() - used >= self.needed_bytes {
            let mut source = Partial { bytes: &self.inbox[used..], position: 0, needed: None };
            let message = Message::read_one(&mut source);
            self.needed_bytes = source.needed.unwrap_or(1);
            if source.needed.is_none() {
                used += source.position;
                message.transpose().into_iter().for_each(|message| self.take(message.map(Some)));
            }
        }
        self.inbox.drain(..used);
    }

    /// Hands the session a message, or the end of its input. A panic ends this scan and no other.
    fn take(&mut self, received: Result<Option<Message>, FormatError>) {
        let Self { session: Some(session), stream, outbox, .. } = self else { return };
        let mut send = |message: Message| {
            let mut bytes = Vec::new();
            message.write(&mut bytes)?;
            outbox.try_reserve(bytes.len()).map_err(|_| ErrorKind::OutOfMemory)?;
            outbox.extend(&bytes);
            flush(stream, outbox).map(drop)
        };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| session.take(received, &mut send)));
        match outcome.unwrap_or_else(|_| Some(Err(invalid("a bug in automap-gate ended this scan")))) {
            Some(Ok(Tally { images, lost })) => log::info!("scan {}: {images} images, {lost} lost", self.number),
            Some(Err(error)) => {
                log::warn!("scan {}: {error}", self.number);
                self.has_failed = true;
            }
            None => return,
        }
        self.session = None;
    }

    /// Gives up on a client that takes no more replies.
    fn abandon(&self, error: io::Error) {
        if !self.has_failed {
            log::warn!("scan {}: {error}", self.number);
        }
    }
}

/// Writes as much as the system takes without waiting, and says how much that was.
fn flush(stream: &mut TcpStream, outbox: &mut VecDeque<u8>) -> io::Result<usize> {
    let waiting = outbox.len();
    while !outbox.is_empty() {
        match stream.write(outbox.as_slices().0) {
            Ok(count) => drop(outbox.drain(..count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(waiting - outbox.len())
}

/// The bytes that have come so far. It notes how many a read that failed would have needed.
struct Partial<'a> {
    bytes: &'a [u8],
    position: usize,
    needed: Option<usize>,
}

impl Read for Partial<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.position + buffer.len();
        let Some(bytes) = self.bytes.get(self.position..end) else {
            self.needed = Some(end);
            return Ok(0);
        };
        buffer.copy_from_slice(bytes);
        self.position = end;
        Ok(buffer.len())
    }
}
