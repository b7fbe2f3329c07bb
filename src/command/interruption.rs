//! Signals that end the command wait while it has unfinished files, so that it can remove them first.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use signal_hook::{consts, flag, low_level};

#[cfg(unix)]
const SIGNALS: [i32; 5] = [consts::SIGINT, consts::SIGTERM, consts::SIGHUP, consts::SIGQUIT, consts::SIGXFSZ];
#[cfg(not(unix))]
const SIGNALS: [i32; 2] = [consts::SIGINT, consts::SIGTERM];

/// Holds the number of a signal that has come, or zero.
pub struct Interruption(Arc<AtomicUsize>);

impl Interruption {
    /// Fails once a signal has come.
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.0.load(Ordering::Relaxed) == 0, "interrupted");
        Ok(())
    }
}

/// Runs `write`, which is the command's last work. If a signal comes meanwhile, it ends the command afterwards.
pub fn deferred(write: impl FnOnce(&Interruption) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let interruption = Interruption(Arc::default());
    for signal in SIGNALS {
        flag::register_usize(signal, interruption.0.clone(), signal as usize)?;
    }
    let result = write(&interruption);
    match interruption.0.load(Ordering::Relaxed) as i32 {
        0 => {}
        // A file has passed the limit on its size, and the error says which.
        #[cfg(unix)]
        consts::SIGXFSZ => {}
        signal => low_level::emulate_default_handler(signal)?,
    }
    result
}
