//! Zeroed memory for large tables that are read all over. With small pages, nearly every access would miss the TLB.

use memmap2::MmapMut;

pub fn zeroed(bytes: usize) -> MmapMut {
    let pages = MmapMut::map_anon(bytes.max(size_of::<u64>())).expect("the job's memory was checked beforehand");
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        // It is only a hint, so a refusal does no harm.
        let _ = (bytes > HUGE_PAGE).then(|| pages.advise(memmap2::Advice::HugePage));
    }
    pages
}
