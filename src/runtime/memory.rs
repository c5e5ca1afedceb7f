//! A rank's buffers during a run. The input and the output may be the same memory, so they are held as pointers.

use super::sites::Region;
use std::marker::PhantomData;
use std::ptr;

/// Every slice that it hands out borrows it, so no two that overlap are alive at once.
pub struct Memory<'a> {
    /// In the order of [`super::sites::Buffer`].
    buffers: [*mut [u8]; 3],
    borrowed: PhantomData<&'a mut [u8]>,
}

impl<'a> Memory<'a> {
    /// # Safety
    /// For `'a`, `input` must be valid to read and `output` to write, and nothing else may change either or read `output`.
    pub unsafe fn new(input: *const [u8], output: *mut [u8], scratch: &'a mut [u8]) -> Self {
        Self { buffers: [input.cast_mut(), output, scratch], borrowed: PhantomData }
    }

    pub fn address(&self, Region { buffer, bytes }: &Region) -> *mut [u8] {
        let buffer = self.buffers[*buffer as usize];
        assert!(bytes.start <= bytes.end && bytes.end <= buffer.len(), "the buffers have the plan's lengths");
        ptr::slice_from_raw_parts_mut(buffer.cast::<u8>().wrapping_add(bytes.start), bytes.len())
    }

    fn writable(&self, region: &Region) -> *mut [u8] {
        assert!(region.buffer != super::sites::Buffer::Input || region.bytes.is_empty(), "the input is only read");
        self.address(region)
    }

    pub fn read(&self, region: &Region) -> &[u8] {
        // SAFETY: it lies in a buffer, and any slice that writes borrows `self` mutably.
        unsafe { &*self.address(region) }
    }

    pub fn write(&mut self, region: &Region) -> &mut [u8] {
        // SAFETY: it lies in a buffer that may be written, and no other slice is alive.
        unsafe { &mut *self.writable(region) }
    }

    pub fn write_and_read(&mut self, written: &Region, read: &Region) -> (&mut [u8], &[u8]) {
        let (a, b) = (self.writable(written), self.address(read));
        assert!(a.addr() + a.len() <= b.addr() || b.addr() + b.len() <= a.addr(), "a merge has two places");
        // SAFETY: as above, and the two do not overlap.
        unsafe { (&mut *a, &*b) }
    }

    /// Nothing moves if the two are the same memory.
    pub fn copy(&mut self, from: &Region, to: &Region) {
        if self.address(from).addr() != self.address(to).addr() {
            let (to, from) = self.write_and_read(to, from);
            to.copy_from_slice(from);
        }
    }
}
