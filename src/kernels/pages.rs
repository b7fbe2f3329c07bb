//! Advice to the system about memory that is about to be filled. A refusal is no error.

use std::ops::Range;

/// Small pages make large buffers slower both to fill and to stream, and pages that are asked for together come faster than
/// one by one.
#[allow(unsafe_code)]
pub(crate) fn prepare_pages(addresses: Range<usize>) {
    #[cfg(target_os = "linux")]
    for (unit, advice) in [(2 << 20, libc::MADV_HUGEPAGE), (4 << 10, libc::MADV_POPULATE_WRITE)] {
        let (start, end) = (addresses.start.next_multiple_of(unit), addresses.end / unit * unit);
        if start < end {
            // SAFETY: this advice changes the content of no memory, wherever it points.
            unsafe { libc::madvise(std::ptr::without_provenance_mut(start), end - start, advice) };
        }
    }
    #[cfg(not(target_os = "linux"))]
    drop(addresses);
}
