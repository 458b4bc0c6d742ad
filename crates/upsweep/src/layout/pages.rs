//! Advice to the operating system about fresh memory.

/// Asks for huge pages under memory that is about to be written whole, as NumPy does for its arrays.
/// The first write to small ones takes faults that cost more than a scan. No contents change.
pub fn ask_for_huge_pages(data: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = data.align_offset(HUGE_PAGE);
    let len = bytes.saturating_sub(start) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no contents, and the kernel checks the range.
        unsafe {
            libc::madvise(data.wrapping_add(start).cast(), len, libc::MADV_HUGEPAGE)
        };
    }
}
