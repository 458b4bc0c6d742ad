//! Copies of a kernel for the sets of tiles that it usually has.

use super::{Layout, Tiles};

/// A bit for each of the [`Tiles`] that a pass may have.
pub mod has {
    pub const FACTORS: u8 = 1;
    pub const ADDENDS: u8 = 2;
    pub const PREFIXES: u8 = 4;
    pub const STATES: u8 = 8;
    pub const GRADIENTS: u8 = 16;
    pub const KEEP: u8 = 32;
}

/// [`vectorized`](super::simd::vectorized), with a copy of the code for each usual set of `$tiles`, which knows that it has just those.
/// Asking at each line takes the other copy up to half as long again. SSE2 and debug builds have only that one, which
/// saves minutes of compiling.
macro_rules! specialized {
    ($simd:ident, $tiles:ident: $($usual:expr),* => $body:expr) => {{
        #[allow(unused_imports, reason = "no set may be usual")]
        use $crate::kernel::specialize::has::*;
        // It is read once, since another thread may change it.
        #[allow(unused_variables, reason = "no set may be usual")]
        let level = $crate::kernel::simd::level();
        match $tiles.present() {
            $(present if !cfg!(debug_assertions) && present == $usual && $crate::kernel::simd::is_tuned(level) => vectorized!(tuned level, $simd => {
                let $tiles = &$tiles.only($usual);
                $body
            }),)*
            _ => vectorized!($simd => $body),
        }
    }};
}
pub(super) use specialized;

impl<L: Layout> Tiles<'_, L> {
    /// Which of them it [`has`].
    pub fn present(&self) -> u8 {
        let tiles = [&self.factors, &self.addends, &self.prefixes, &self.states, &self.gradients];
        tiles.iter().rfold(self.keep.is_some().into(), |bits, tile| bits << 1 | u8::from(tile.is_some()))
    }

    /// The same tiles, of which the compiler then knows that just these are `present`.
    #[inline(always)]
    pub fn only(&self, present: u8) -> Self {
        #[inline(always)]
        fn known<T>(tile: Option<T>, bit: u8) -> Option<T> {
            if bit == 0 { None } else { Some(tile.expect("it is present")) }
        }
        Self {
            factors: known(self.factors, present & has::FACTORS),
            addends: known(self.addends, present & has::ADDENDS),
            prefixes: known(self.prefixes, present & has::PREFIXES),
            states: known(self.states, present & has::STATES),
            gradients: known(self.gradients, present & has::GRADIENTS),
            keep: known(self.keep, present & has::KEEP),
            ..*self
        }
    }
}
