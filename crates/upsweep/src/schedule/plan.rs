//! Which axes of a call become a tile's lanes and groups, and how large a tile is.

use super::pool;
use crate::layout::{Operand, Region, TIME, Walk};

/// Lines in a tile. Up to four tiles are in use at once, in a 32 to 48 KiB cache.
const TILE_LINES: usize = 128;

/// Lines in a tile whose lanes are chunks of time. Each such tile pays for a serial hand-over.
const WINDOW_LINES: usize = 512;

/// Steps in a tile whose lanes are neighbours in memory. Each step is a stream to the prefetcher.
const ROW_STEPS: usize = 8;

/// The most groups side by side in such a tile: a 4 KiB page of numbers.
const ROW_GROUPS: usize = 64;

/// The shortest chunk of time that repays its summary.
const SHORTEST_CHUNK: usize = 16;

/// The cut of a call into tasks, each of some lanes for all their steps.
pub struct Plan {
    /// The axis that fills vectors. If there is none, a task is a single lane of each group.
    lanes: Option<usize>,
    /// A short axis, inside time in memory, that makes up a task's groups. If there is none,
    /// its groups follow each other along `lanes`.
    fold: Option<usize>,
    /// Lanes in a vector.
    width: usize,
    /// Tasks along `lanes`, and the most groups in each.
    panels: usize,
    groups: usize,
    pub tasks: usize,
    pub threads: usize,
    /// The most steps in a tile.
    pub steps: usize,
    /// The most steps in a chunk, if vectors are filled with chunks of time.
    pub chunk: Option<usize>,
}

impl Plan {
    /// For `factors` of `steps` steps in all, where a step of a lane takes `entries` lines.
    pub fn new(factors: &Operand, steps: usize, entries: usize, width: usize) -> Self {
        let axes = factors.axes();
        let len = |axis: Option<usize>| axis.map_or(1, |axis| axes[axis].len);
        let longest =
            |skipped| (TIME + 1..axes.len()).filter(|&a| Some(a) != skipped).max_by_key(|&a| axes[a].len);
        let inner = Some(axes.len() - 1)
            .filter(|&last| axes[last].stride.unsigned_abs() < axes[TIME].stride.unsigned_abs());
        let foldable = len(inner) < 2 * width && len(inner) != width && len(inner) * entries <= TILE_LINES;

        let lines = factors.lanes().saturating_mul(steps).saturating_mul(entries) / width;
        let long = steps >= SHORTEST_CHUNK * width;
        let few = |lanes: usize| 4 * lanes < 3 * width || (lanes < 2 * width && lines > 1 << 14);
        let (lanes, fold) = match inner {
            Some(_) if !foldable && !few(len(inner)) => (inner, None),
            Some(_) if foldable && !few(len(longest(inner))) => (longest(inner), inner),
            _ if long && few(len(longest(None))) => (None, inner.filter(|_| foldable)),
            _ => (longest(None), None),
        };

        let step_lines = len(fold) * entries;
        let (tile_steps, most_groups) = if lanes.is_some() && lanes == inner {
            let groups = (len(lanes) / width).clamp(1, (ROW_GROUPS / entries).max(1));
            ((TILE_LINES / (groups * entries)).max(ROW_STEPS.div_ceil(entries)), groups)
        } else {
            let tile_steps = (TILE_LINES / step_lines).max(2);
            (tile_steps, if fold.is_some() { 1 } else { (tile_steps / steps.max(1)).max(1) })
        };

        // From here on the thread count has a say, in nothing that changes rounding.
        let threads = pool::threads_for(lines.saturating_mul(2));
        let slabs = factors.lanes() / (len(lanes) * len(fold));
        let whole_groups = len(lanes) / width;
        let panels = whole_groups.div_ceil(most_groups).max(threads.div_ceil(slabs)).min(whole_groups);
        let groups = whole_groups.div_ceil(panels.max(1)).max(1);
        let panels = whole_groups.div_ceil(groups) + usize::from(len(lanes) % width > 0);
        let chunk = (lanes.is_none() && long).then(|| (WINDOW_LINES / step_lines).max(4 * SHORTEST_CHUNK));
        Self { lanes, fold, width, panels, groups, tasks: slabs * panels, threads, steps: tile_steps, chunk }
    }

    /// The first step of a task. Lanes that do not fill a vector are a task of their own.
    pub fn region(&self, factors: &Operand, task: usize) -> Region {
        let whole = [self.lanes.unwrap_or(TIME), self.fold.unwrap_or(TIME)];
        let mut at = factors.locate(task / self.panels, &whole);
        if let Some(axis) = self.lanes {
            let (len, width) = (factors.axes()[axis].len, self.width);
            let first = (task % self.panels * self.groups).min(len / width);
            at.origin[axis] = first * width;
            at.lanes = Walk { axis, by: 1, len: width.min(len - first * width) };
            at.groups = Walk { axis, by: width, len: (len / width - first).clamp(1, self.groups) };
        }
        if let Some(axis) = self.fold {
            at.groups = Walk { axis, by: 1, len: factors.axes()[axis].len };
        }
        at
    }
}
