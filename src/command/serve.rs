//! `serve`: the MRD v1 stream over TCP, or over standard input and output.

use std::{
    io::{self, BufReader, BufWriter, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use automap_gate::{
    Complex32, Matrix,
    formats::{
        FormatError,
        mrd::{self, Message, Tally},
    },
    scan::{Framing, Reconstructor, limits::MAX_SAMPLES},
};

use crate::{LostSlices, guarded, options::EngineOptions};

/// Clients served at one time. More wait until one of these ends or times out.
const MAX_CLIENTS: usize = 32;
/// Messages held for a client that does not read until it has sent everything.
const BACKLOG: usize = 1024;
const BUFFER_BYTES: usize = 1 << 16;
/// How long a failed client may go on sending. Closing at once would reset the connection and destroy the error text.
const LINGER: Duration = Duration::from_secs(2);
const SAMPLES_PER_MEBIBYTE: usize = (1 << 20) / size_of::<Complex32>();

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("transport").required(true))]
pub struct Arguments {
    /// Answers one scan on standard input and output
    #[arg(long, group = "transport")]
    stdio: bool,
    /// Answers scans over TCP, at HOST:PORT or at a PORT on loopback [default: 127.0.0.1:9002]
    #[arg(long, group = "transport", value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "9002")]
    listen: Option<String>,
    /// Drops a TCP client that neither sends nor reads for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Refuses a scan whose unfinished slices need more k-space than this
    #[arg(long, value_name = "MIB", default_value_t = MAX_SAMPLES / SAMPLES_PER_MEBIBYTE)]
    scan_memory: usize,
    #[command(flatten)]
    engine: EngineOptions,
}

struct Server {
    reconstructor: Reconstructor,
    max_samples: usize,
    timeout: Duration,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let reconstructor = arguments.engine.reconstructor(false)?;
    // A wrong setting or a damaged model must stop the server now, and not the first scan.
    let matrix = reconstructor.model().matrix().unwrap_or(Matrix::new(16, 16));
    reconstructor.prepare(&Framing::whole([1, matrix.rows, matrix.columns]))?;
    let max_samples = arguments.scan_memory.saturating_mul(SAMPLES_PER_MEBIBYTE);
    let server = Server { reconstructor, max_samples, timeout: Duration::from_secs(arguments.timeout) };
    let Some(address) = arguments.listen else {
        let Tally { lost, .. } = server.answer(io::stdin(), io::stdout())?;
        ensure!(lost == 0, LostSlices(lost));
        return Ok(());
    };

    let port = address.strip_prefix(':').unwrap_or(&address).parse::<u16>();
    let address = port.map_or(address, |port| format!("127.0.0.1:{port}"));
    let listener = TcpListener::bind(&address).with_context(|| format!("cannot listen on {address}"))?;
    log::info!("listening on {}", listener.local_addr()?);
    let (free, vacancies) = mpsc::channel();
    (0..MAX_CLIENTS).try_for_each(|_| free.send(()))?;
    thread::scope(|scope| {
        for (number, ()) in (1_u64..).zip(vacancies) {
            let (server, free, connection) = (&server, free.clone(), listener.accept());
            scope.spawn(move || {
                match guarded(|| Ok(server.answer_client(&connection?.0)?)) {
                    Ok(Tally { images, lost }) => log::info!("scan {number}: {images} images, {lost} lost"),
                    Err(error) => log::warn!("scan {number}: {error}"),
                }
                free.send(())
            });
        }
    });
    Ok(())
}

impl Server {
    fn answer_client(&self, mut stream: &TcpStream) -> Result<Tally, FormatError> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.timeout))?;
        stream.set_write_timeout(Some(self.timeout))?;
        let outcome = self.answer(stream, stream);
        if outcome.is_err() && stream.shutdown(Shutdown::Write).and(stream.set_read_timeout(Some(LINGER))).is_ok() {
            let (start, mut waste) = (Instant::now(), [0; 4096]);
            while start.elapsed() < LINGER && stream.read(&mut waste).is_ok_and(|bytes| bytes > 0) {}
        }
        outcome
    }

    /// A thread of its own does the writing, so that a client that is still sending cannot deadlock with us.
    fn answer(&self, input: impl Read, output: impl Write + Send) -> Result<Tally, FormatError> {
        let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
        let (queue, messages) = mpsc::sync_channel::<Message>(BACKLOG);
        thread::scope(|scope| {
            let writer = scope.spawn(move || {
                let mut output = BufWriter::with_capacity(BUFFER_BYTES, output);
                messages.into_iter().try_for_each(|message| message.write(&mut output).and_then(|()| output.flush()))
            });
            let send = move |message| queue.send(message).map_err(|_| io::Error::other("the client stopped reading"));
            let tally = mrd::serve(&self.reconstructor, self.max_samples, || Message::read(&mut input), send)?;
            writer.join().expect("the writer does not panic")?;
            Ok(tally)
        })
    }
}
