//! Zeroed memory for large tables that are read all over. With small pages, nearly every access would miss the TLB.

/// For plain integers the system zeroes a large block lazily, so the advice comes before the first touch.
pub fn zeroed<T: Clone + From<u8>>(length: usize) -> Vec<T> {
    #[cfg_attr(not(target_os = "linux"), allow(unused_mut))]
    let mut items = vec![T::from(0); length];
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = items.as_mut_ptr().cast::<u8>();
        let skipped = start.align_offset(HUGE_PAGE);
        let whole = size_of_val(&items[..]).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if whole > 0 {
            // SAFETY: the range lies within `items`, and this advice changes no byte. A refusal does no harm.
            let _ = unsafe { rustix::mm::madvise(start.add(skipped).cast(), whole, rustix::mm::Advice::LinuxHugepage) };
        }
    }
    items
}
