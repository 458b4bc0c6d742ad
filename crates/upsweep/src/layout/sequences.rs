//! Sequences that are packed along time.

use std::ops::Range;

/// Where each sequence lies, in scan order.
#[derive(Clone, Copy, Debug)]
pub enum Sequences<'a> {
    /// By checked offsets. With `reverse` they count from the far end.
    Ragged {
        offsets: &'a [usize],
        reverse: bool,
    },
    Equal {
        count: usize,
        len: usize,
    },
}

impl Sequences<'_> {
    pub fn count(self) -> usize {
        match self {
            Self::Ragged { offsets, .. } => offsets.len() - 1,
            Self::Equal { count, .. } => count,
        }
    }

    /// The first step of a sequence. One past the last, it is the end of all.
    #[inline(always)]
    pub fn start(self, index: usize) -> usize {
        match self {
            Self::Ragged { offsets, reverse: false } => offsets[index],
            Self::Ragged { offsets, .. } => offsets[offsets.len() - 1] - offsets[offsets.len() - 1 - index],
            Self::Equal { len, .. } => index * len,
        }
    }

    /// The steps of consecutive sequences.
    #[inline(always)]
    pub fn steps(self, indices: Range<usize>) -> Range<usize> {
        self.start(indices.start)..self.start(indices.end)
    }

    /// The length of each, if they all have the same and it is not zero.
    pub fn common_len(self) -> Option<usize> {
        let len = self.start(self.count()).checked_div(self.count()).filter(|&len| len > 0)?;
        (0..=self.count()).all(|index| self.start(index) == index * len).then_some(len)
    }

    /// How many sequences start before `step`.
    pub fn before(self, step: usize) -> usize {
        match self {
            Self::Ragged { offsets, reverse: false } => offsets.partition_point(|&start| start < step),
            Self::Ragged { offsets, .. } => {
                offsets.len() - offsets.partition_point(|&end| offsets[offsets.len() - 1] - end >= step)
            }
            Self::Equal { len, .. } => step.div_ceil(len),
        }
        .min(self.count())
    }
}
