//! The last guard of memory. Jobs are refused by estimate before they start; where an estimate falls short, a failed
//! allocation still ends in an error and exit status 2, not in an abort.

use super::output::draft;
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// The system's allocator, except that a failure ends the process with exit status 2.
pub struct Guarded;

// SAFETY: each call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for Guarded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        or_exit(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        or_exit(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        or_exit(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn or_exit(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        out_of_memory(size);
    }
    #[cfg(target_os = "linux")]
    if size >= 4 << 20 {
        // Large tables are read all over, and with small pages nearly every access would miss the TLB.
        let before = block.addr() % 4096;
        // SAFETY: these are the pages of the block, and this advice changes no byte. A refusal does no harm.
        let _ = unsafe {
            rustix::mm::madvise(block.wrapping_sub(before).cast(), before + size, rustix::mm::Advice::LinuxHugepage)
        };
    }
    block
}

#[cold]
fn out_of_memory(size: usize) -> ! {
    static FAILED: AtomicBool = AtomicBool::new(false);
    if FAILED.swap(true, Ordering::Relaxed) {
        // The first thread to fail needs a moment to say so.
        std::thread::sleep(Duration::from_secs(1));
    } else {
        let advice = "use a smaller job or fewer threads, or allow the process more memory";
        let _ = writeln!(io::stderr(), "error: out of memory when asking for {size} more bytes; {advice}");
        draft::discard_all();
    }
    std::process::exit(2)
}
