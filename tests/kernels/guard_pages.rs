//! An allocator that gives every buffer pages of its own, between two that fault when touched.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout},
    cell::Cell,
    ptr::null_mut,
};

/// A multiple of every page size in use.
const PAGE: usize = 1 << 16;

thread_local!(static AT_END: Cell<bool> = const { Cell::new(false) });

#[global_allocator]
static ALLOCATOR: Guarded = Guarded;

struct Guarded;

pub fn at_both_ends(mut test: impl FnMut()) {
    // Printing a backtrace makes more allocations than a process may have mappings.
    std::panic::set_hook(Box::new(|panic| eprintln!("{panic}")));
    for at_end in [false, true] {
        AT_END.set(at_end);
        test();
    }
}

// SAFETY: each buffer is aligned as asked, and lies in a mapping of its own that is found again from its address.
unsafe impl GlobalAlloc for Guarded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let usable = layout.size().next_multiple_of(PAGE);
        let offset = if AT_END.get() { usable - layout.pad_to_align().size() } else { 0 };
        // SAFETY: only the new mapping is touched. The slack beyond its guards, left by aligning it, is given back.
        unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let mapped = libc::mmap(null_mut(), usable + 3 * PAGE, libc::PROT_NONE, flags, -1, 0);
            if mapped == libc::MAP_FAILED {
                return null_mut();
            }
            let slack = mapped.addr().next_multiple_of(PAGE) - mapped.addr();
            libc::munmap(mapped, slack);
            libc::munmap(mapped.byte_add(slack + usable + 2 * PAGE), PAGE - slack);
            let start = mapped.byte_add(slack + PAGE);
            libc::mprotect(start, usable, libc::PROT_READ | libc::PROT_WRITE);
            start.byte_add(offset).cast()
        }
    }

    unsafe fn dealloc(&self, buffer: *mut u8, layout: Layout) {
        let length = layout.size().next_multiple_of(PAGE) + 2 * PAGE;
        // SAFETY: this is the mapping that `alloc` made for the buffer.
        unsafe { libc::munmap(buffer.sub(buffer.addr() % PAGE + PAGE).cast(), length) };
    }
}

#[test]
fn the_bytes_on_each_side_of_a_buffer_are_guarded() {
    let mut outside = [-1_isize, 100].into_iter();
    at_both_ends(|| {
        let (buffer, mut pipe) = (Box::new([0_u8; 100]), [0; 2]);
        // SAFETY: the kernel reads the byte for us, and reports a fault instead of raising it.
        let [within, beyond] = unsafe {
            libc::pipe(pipe.as_mut_ptr());
            [0, outside.next().unwrap()].map(|at| libc::write(pipe[1], buffer.as_ptr().wrapping_offset(at).cast(), 1))
        };
        assert_eq!((within, beyond), (1, -1));
    });
}
