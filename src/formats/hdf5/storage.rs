//! How the HDF5 library gets at the file.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use hdf5_reader::{BlockCacheStorage, FileStorage, Storage, StorageBuffer, error::Result};

use crate::scan::limits;

const BLOCK_BYTES: usize = 1 << 14;
const CACHED_BLOCKS: usize = 64;
/// Memory is looked at each time that this much more has been read.
const CHECKED_BYTES: usize = 1 << 20;
/// What the library may take before the next look, since it copies what it reads and may inflate it.
const SPARE_BYTES: usize = 1 << 23;

/// The library aborts when it cannot have memory, so a read fails first if memory is nearly gone. It also reads each
/// readout in several small pieces, which a cache of blocks keeps from each being a call to the system.
pub(super) struct GuardedFile {
    file: Arc<FileStorage>,
    blocks: BlockCacheStorage,
    bytes_read: AtomicUsize,
}

impl GuardedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = Arc::new(FileStorage::open(path)?);
        Ok(Self {
            blocks: BlockCacheStorage::new(file.clone(), BLOCK_BYTES, CACHED_BLOCKS),
            file,
            bytes_read: 0.into(),
        })
    }
}

impl Storage for GuardedFile {
    fn len(&self) -> u64 {
        self.file.len()
    }

    fn read_range(&self, offset: u64, length: usize) -> Result<StorageBuffer> {
        let before = self.bytes_read.fetch_add(length, Ordering::Relaxed);
        if length as u64 <= self.len() && before % CHECKED_BYTES + length >= CHECKED_BYTES {
            limits::headroom(2 * length + SPARE_BYTES).map_err(io::Error::other)?;
        }
        if length < BLOCK_BYTES { self.blocks.read_range(offset, length) } else { self.file.read_range(offset, length) }
    }
}
