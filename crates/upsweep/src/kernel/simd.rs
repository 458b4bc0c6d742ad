//! The choice of instruction set, made at run time.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fearless_simd::Level;

use crate::error::{Error, Result};

/// What this machine runs, best first.
static LEVELS: LazyLock<Vec<(&str, Level)>> = LazyLock::new(|| {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let levels = [
        ("avx512", best.as_avx512().map(Level::Avx512)),
        ("avx2", best.as_avx2().map(Level::Avx2)),
        ("sse2", best.as_sse2().map(Level::Sse2)),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [(if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }, Some(best))];
    levels.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
});

static CHOSEN: AtomicUsize = AtomicUsize::new(0);

/// The instruction sets that this machine runs, best first: some of `"avx512"`, `"avx2"`,
/// `"sse2"` and `"neon"`.
pub fn simd_levels() -> Vec<&'static str> {
    LEVELS.iter().map(|(name, _)| *name).collect()
}

/// The instruction set in use. It starts as the best of [`simd_levels`].
pub fn simd_level() -> &'static str {
    LEVELS[CHOSEN.load(Relaxed)].0
}

/// Uses another of [`simd_levels`] in the whole process, to test or to time it.
///
/// ```
/// let oldest = *upsweep::simd_levels().last().unwrap();
/// upsweep::set_simd_level(oldest)?;
/// assert_eq!(upsweep::simd_level(), oldest);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn set_simd_level(level: &str) -> Result<()> {
    let index = LEVELS.iter().position(|(name, _)| *name == level);
    let unknown = || Error::SimdLevel { level: level.to_owned(), available: simd_levels() };
    CHOSEN.store(index.ok_or_else(unknown)?, Relaxed);
    Ok(())
}

/// Whether the instruction set in use holds a cache line in one register.
pub fn has_whole_line_registers() -> bool {
    simd_level() == "avx512"
}

#[inline]
pub(super) fn level() -> Level {
    LEVELS[CHOSEN.load(Relaxed)].1
}

/// Whether an instruction set is worth several copies of a kernel. Few machines have only SSE2.
#[inline]
pub(super) fn is_tuned(level: Level) -> bool {
    match level {
        #[cfg(target_arch = "x86_64")]
        Level::Sse2(_) => false,
        _ => true,
    }
}

/// Evaluates an expression, compiled for the instruction set in use. All that it calls must be
/// `#[inline(always)]`. Unlike the library's own macro, this compiles only [`simd_levels`], or after
/// `tuned` and a level of which [`is_tuned`] holds, only such levels.
macro_rules! vectorized {
    (tuned $level:ident, $simd:ident => $body:expr) => {
        $crate::kernel::simd::vectorized!(@ $level, $simd => $body, unreachable!("it is not tuned"))
    };
    ($simd:ident => $body:expr) => {
        $crate::kernel::simd::vectorized!(@ $crate::kernel::simd::level(), $simd => $body, $body)
    };
    (@ $level:expr, $simd:ident => $body:expr, $on_sse2:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx512($simd) => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Avx2($simd) => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body),
            #[cfg(target_arch = "x86_64")]
            fearless_simd::Level::Sse2($simd) => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $on_sse2),
            #[cfg(target_arch = "x86_64")]
            _ => unreachable!("not one of `simd_levels`"),
            #[cfg(not(target_arch = "x86_64"))]
            level => fearless_simd::dispatch!(level, $simd => $body),
        }
    };
}
pub(super) use vectorized;
