//! Prefetching. A kernel that computes much for each line keeps too few misses in flight by itself.

use smallvec::SmallVec;

use crate::layout::{Axis, Block, LINE, Leg, Operand, Region};

/// How far ahead of itself a kernel that streams through memory asks for it, in bytes.
const DISTANCE: isize = 4096;

/// Memory that is about to be needed.
#[derive(Default)]
pub struct Lookahead(SmallVec<[Spans; 5]>);

/// Equal spans of memory at equal distances, and how far into the first one we are.
struct Spans {
    start: *const u8,
    lines: usize,
    apart: Axis,
    taken: usize,
}

impl Lookahead {
    /// All that a leg reads and writes in a region.
    pub fn of(leg: &Leg, at: &Region) -> Self {
        Self(leg.operands().rev().filter_map(|operand| Spans::of(&operand.block(at))).collect())
    }

    /// Reads ahead all of an operand, in order.
    pub fn fetch_all(operand: &Operand) {
        operand.blocks().for_each(|block| Self(Spans::of(&block).into_iter().collect()).fetch(usize::MAX));
    }

    /// Asks for `count` more lines, and for none outside a span, which another thread may be writing.
    #[inline(always)]
    pub fn fetch(&mut self, mut count: usize) {
        while count > 0
            && let Some(spans) = self.0.last()
        {
            let taken = count.min(spans.lines - spans.taken);
            let mut lines = self.take(taken);
            (0..taken).for_each(|_| lines.fetch());
            count -= taken;
        }
    }

    /// The next `count` lines, for the caller to fetch. They may run past the end of a span.
    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Lines {
        let Some(spans) = self.0.last_mut() else {
            return Lines { next: (&raw const *self).cast(), stride: 0 };
        };
        let lines = Lines { next: spans.start.wrapping_add(spans.taken * LINE), stride: LINE };
        spans.taken += count;
        if spans.taken >= spans.lines {
            (spans.start, spans.taken) = (spans.start.wrapping_offset(spans.apart.stride), 0);
            spans.apart.len -= 1;
            if spans.apart.len == 0 {
                self.0.pop();
            }
        }
        lines
    }
}

impl Spans {
    /// The whole block as one span, or else one for each position of its outermost axis.
    fn of(block: &Block) -> Option<Self> {
        let (axes, size) = (block.axes(), block.dtype().size());
        let outermost =
            (0..6).filter(|&axis| axes[axis].len > 1).max_by_key(|&axis| axes[axis].stride.unsigned_abs());
        [None, outermost].into_iter().find_map(|apart| {
            let (mut start, mut span, mut bytes) = (block.data().cast_const(), 0, size);
            for (_, axis) in axes.iter().enumerate().filter(|&(index, _)| Some(index) != apart) {
                let reach = axis.len.saturating_sub(1) as isize * axis.stride;
                start = start.wrapping_offset(reach.min(0));
                span += reach.unsigned_abs();
                bytes *= axis.len;
            }
            // A whole line comes with the least of each position.
            let positions = outermost.filter(|_| apart.is_none()).map_or(0, |axis| axes[axis].len);
            let (apart, bytes) = (apart.map_or(Axis::UNIT, |axis| axes[axis]), bytes.max(positions * LINE));
            (span < bytes + bytes / 2).then_some(Self {
                start,
                lines: (start.addr() % LINE + span) / LINE + 1,
                apart,
                taken: 0,
            })
        })
    }
}

/// Consecutive cache lines, or else one that is at hand already.
#[derive(Clone, Copy)]
pub struct Lines {
    next: *const u8,
    stride: usize,
}

impl Lines {
    /// Asks for one more line.
    #[inline(always)]
    pub fn fetch(&mut self) {
        prefetch(self.next);
        self.next = self.next.wrapping_add(self.stride);
    }
}

/// Asks for a line that follows `address`, in the direction of the sign of `stride`.
#[inline(always)]
pub fn prefetch_stream(address: *const u8, stride: isize) {
    prefetch(address.wrapping_offset(onward(stride)));
}

/// [`DISTANCE`], with the sign of `stride`.
#[inline(always)]
pub fn onward(stride: isize) -> isize {
    if stride < 0 { -DISTANCE } else { DISTANCE }
}

/// How far ahead a kernel that takes whole steps looks: the fewest steps that cover [`DISTANCE`].
#[derive(Clone, Copy)]
pub struct Stream(isize);

impl Stream {
    pub fn by(stride: isize) -> Self {
        Self(stride * (DISTANCE as usize).div_ceil(stride.unsigned_abs().max(1)) as isize)
    }

    pub fn bytes(self) -> isize {
        self.0
    }

    #[inline(always)]
    pub fn ahead(self, address: *const u8) -> Lines {
        Lines { next: address.wrapping_offset(self.0), stride: LINE }
    }
}

/// Asks for the line at any address, valid or not, into the second-level cache.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
