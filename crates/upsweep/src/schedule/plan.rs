//! Which axes of a call become a tile's lanes and groups, and how large a tile is.

use super::{Algebra, pool};
use crate::error::Result;
use crate::kernel::Layout;
use crate::layout::{LINE, Operand, Region, Sweep, Walk};

/// Lines in a tile that is copied. With half as many, cutting tiles took a third of the time.
const TILE_LINES: usize = 256;

/// Lines in a tile whose lanes are chunks of time. Each such tile pays for a serial hand-over.
const WINDOW_LINES: usize = 512;

/// Lines in a tile that is as a rule used where it lies.
const RUN_LINES: usize = 2048;

/// Lines of each lane in such a tile, if the lanes of some operand lie side by side. Many of them then share a tile.
const CROSSED_LINES: usize = 16;

/// Steps in a tile whose lanes are neighbours in memory. Each step is a stream to the prefetcher.
const ROW_STEPS: usize = 8;

/// The most lines side by side in such a tile: a 4 KiB page.
const ROW_LINES: usize = 64;

/// The fewest rows in a *band*: a tile that takes one line from each of several rows.
const BAND_LINES: usize = 16;

/// The most lines in a row that is cut into bands.
const WIDEST_BAND: usize = 4;

/// A task of fewer lines takes longer to set up than to run.
const FEWEST_LINES: usize = 64;

/// The fewest bytes of a row of numbers that are worth a thread in a plain recurrence. On halves of this, two threads
/// were slower than one. So were two that took windows of time in turn, as a wavefront.
const NARROWEST_PIECE: usize = 1024;

/// An operand of up to so many lines is as a rule in the cache already.
const CACHED_LINES: usize = 1024;

/// The shortest chunk of time that repays its summary.
const SHORTEST_CHUNK: usize = 16;

/// The cut of a call into tasks, each of some lanes for all their steps.
#[derive(Clone, Copy)]
pub struct Plan {
    /// The axis that a tile's lanes run along. If there is none, each group is a single lane.
    lanes: Option<usize>,
    /// Another axis that makes up a task's groups. If there is none, they follow each other along `lanes`.
    fold: Option<usize>,
    /// The most positions of that in a task.
    band: usize,
    /// Lanes in a group.
    width: usize,
    /// Tasks along `lanes`, and the most groups in each.
    panels: usize,
    groups: usize,
    pub tasks: usize,
    pub threads: usize,
    /// The most steps in a tile.
    pub steps: usize,
    /// The most steps in a chunk, if time is split.
    pub chunk: Option<usize>,
    /// Whether the kernels are told what memory comes next. Those that take any lanes where they lie prefetch as they go.
    pub looks_ahead: bool,
}

/// The extent of a call, as far as a plan depends on it.
struct Extent<'a, 'b> {
    lead: &'a Operand<'b>,
    steps: usize,
    /// Bytes that one step of one group takes in a tile.
    step_bytes: usize,
    /// The fewest steps of groups that are worth a tile.
    fewest: usize,
    /// Lines that all steps of all lanes take.
    lines: usize,
    /// The last batch axis, if it lies inside time in memory.
    inner: Option<usize>,
    /// Another batch axis along which some operand is contiguous, as where an input is in Fortran's order.
    crossing: Option<usize>,
}

fn len(lead: &Operand, axis: Option<usize>) -> usize {
    axis.map_or(1, |axis| lead.axes()[axis].len)
}

impl Extent<'_, '_> {
    /// How many steps of one group fit in so many lines.
    fn steps_in(&self, lines: usize) -> usize {
        (lines * LINE / self.step_bytes).max(self.fewest)
    }
}

impl Plan {
    pub fn new<A: Algebra>(sweep: &Sweep, may_split_time: bool) -> Self {
        let (lead, steps, width) = (sweep.lead(), sweep.steps(), A::Layout::WIDTH);
        let [rows, size, parts] = sweep.state();
        let entries = sweep.legs[0].factors.as_ref().map_or(0, Operand::entries).max(rows * size * parts);
        let lane_bytes = entries * size_of::<<A::Layout as Layout>::Real>();
        let lines = lead.lanes().saturating_mul(steps).saturating_mul(lane_bytes) / LINE;
        let fewest = if width == 1 && size > 1 { lead.interleaved() } else { 1 };
        let inner = lead.inner_axis();
        let crossing =
            sweep.legs[0].operands().filter_map(Operand::contiguous_axis).find(|&axis| Some(axis) != inner);
        let extent = Extent { lead, steps, step_bytes: lane_bytes * width, fewest, lines, inner, crossing };
        let plan = if A::Layout::SUITS_ANY_LANES {
            Self::in_runs(&extent, width, may_split_time)
        } else {
            Self { looks_ahead: lines > CACHED_LINES, ..Self::abreast(&extent, width, may_split_time) }
        };
        // Lanes that lie side by side are the cheapest to scan, and the dearest to pass between cores.
        let side_by_side = plan.lanes.is_some() && plan.lanes == extent.inner;
        let line = if side_by_side { 1 } else { 5 } + 5 * (A::COST - 1);
        let nanoseconds = lines.saturating_mul(line * sweep.legs[0].operands().count().max(2)) / 2;
        let threads = pool::threads_for(nanoseconds.max(lead.lanes().saturating_mul(4)));
        let row = lead.abreast();
        let pieces = (lead.lanes() / row)
            .saturating_mul((row.saturating_mul(lane_bytes * A::COST) / NARROWEST_PIECE).max(1));
        plan.shared(lead, if side_by_side && size == 1 { threads.min(pieces) } else { threads })
    }

    /// Tasks of up to `groups` single lanes, for a caller that cuts time by itself.
    pub fn of_lanes(lead: &Operand, groups: usize, threads: usize) -> Self {
        let axis = lead.inner_axis().or(lead.longest_axis(None));
        Self::with_tiles(axis, 1, lead.steps(), groups).shared(lead, threads)
    }

    /// Evens out the tasks. The thread count has a say only here, in nothing that changes rounding.
    fn shared(self, lead: &Operand, threads: usize) -> Self {
        let lanes = len(lead, self.lanes);
        let (folded, whole_groups) = (len(lead, self.fold), lanes / self.width);
        let slabs = lead.lanes() / (lanes * folded) * folded.div_ceil(self.band);
        let panels = whole_groups.div_ceil(self.groups).next_multiple_of(threads.div_ceil(slabs));
        let groups = whole_groups.div_ceil(panels.max(1)).max(1);
        let panels = whole_groups.div_ceil(groups) + usize::from(!lanes.is_multiple_of(self.width));
        Self { groups, panels, tasks: slabs * panels, threads, ..self }
    }

    /// Runs `work` on each thread, with the numbers of the tasks that fall to it.
    pub fn share(
        &self,
        threads: usize,
        work: impl Fn(&mut dyn Iterator<Item = usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        // Neighbouring tasks go out together, since small ones would contend for the tickets.
        let (tasks, batch) = (self.tasks, (self.tasks / (16 * threads)).max(1));
        pool::share(threads, tasks.div_ceil(batch), &|tickets| {
            work(&mut tickets.flat_map(|ticket| ticket * batch..tasks.min((ticket + 1) * batch)))
        })
    }

    fn with_tiles(lanes: Option<usize>, width: usize, steps: usize, groups: usize) -> Self {
        Self {
            lanes,
            fold: None,
            band: usize::MAX,
            width,
            panels: 1,
            groups,
            tasks: 1,
            threads: 1,
            steps,
            chunk: None,
            looks_ahead: false,
        }
    }

    /// For lanes that are neighbours in memory: a few steps of many of them.
    fn in_rows(extent: &Extent, width: usize) -> Self {
        let groups = (extent.lead.abreast() / width).clamp(1, extent.steps_in(ROW_LINES));
        let steps = (extent.steps_in(ROW_LINES * ROW_STEPS) / groups).min(extent.steps_in(TILE_LINES));
        Self::with_tiles(extent.inner, width, steps, groups)
    }

    /// Whether the time of `lead` is worth splitting for the sake of threads, if its lanes are used where they lie.
    pub fn splits_runs(lead: &Operand) -> bool {
        let step_bytes = lead.entries() * lead.dtype().working().real().size();
        lead.lanes() < 4 && lead.steps() >= 2 * RUN_LINES * LINE / step_bytes
    }

    /// For layouts that use their lanes where they lie.
    fn in_runs(extent: &Extent, width: usize, may_split_time: bool) -> Self {
        let (lead, run) = (extent.lead, extent.steps_in(RUN_LINES));
        let leaves_gaps = width >= 4 * lead.lanes() && extent.steps >= SHORTEST_CHUNK * width;
        if may_split_time && (Self::splits_runs(lead) || leaves_gaps) {
            // Chunks of a window that lay a whole number of pages apart would evict each other from the cache.
            let chunk = if width == 1 { run } else { run - run / 32 };
            return Self { chunk: Some(chunk), ..Self::with_tiles(None, width, run, 1) };
        }
        if extent.inner.is_some() {
            return Self::in_rows(extent, width);
        }
        let lines = if extent.crossing.is_some() { CROSSED_LINES } else { RUN_LINES / 4 };
        let steps = extent.steps_in(lines * width).min(extent.steps).max(1);
        Self::with_tiles(extent.crossing.or(lead.longest_axis(None)), width, steps, (run / steps).min(256))
    }

    /// For layouts that fill a vector with lanes, or else with chunks of time.
    fn abreast(extent: &Extent, width: usize, may_split_time: bool) -> Self {
        let (inner, rows) = (extent.inner, extent.lead.abreast());
        let foldable = rows < 2 * width && rows != width && rows <= extent.steps_in(TILE_LINES);
        let long = may_split_time && extent.steps >= SHORTEST_CHUNK * width;
        let few = |axis| {
            4 * len(extent.lead, axis) < 3 * width
                || (len(extent.lead, axis) < 2 * width && extent.lines > 1 << 14)
        };
        let (lanes, fold) = match inner {
            // Numbers that fill a vector where they lie are up to ten times slower by any other way.
            Some(_)
                if extent.step_bytes == LINE && rows >= width && !(foldable && extent.crossing.is_some()) =>
            {
                (inner, None)
            }
            Some(_) if !foldable && !few(inner) => (inner, None),
            Some(_) if foldable && !few(extent.lead.longest_axis(inner)) => {
                let pays = extent.steps >= extent.steps_in(FEWEST_LINES / 2) / rows;
                (extent.lead.longest_axis(inner), inner.filter(|_| pays))
            }
            _ if long && few(extent.lead.longest_axis(None)) => (None, inner.filter(|_| foldable)),
            _ => (extent.lead.longest_axis(None), None),
        };
        // Rows of one line would each be a miss in an operand that has another order than the lead. A few steps of
        // slightly wider ones would not repay their task.
        let columns = rows.div_ceil(width);
        let is_banded = rows == width || (columns <= WIDEST_BAND && extent.steps < FEWEST_LINES / columns);
        if let Some(last @ 2..) = lanes.filter(|_| lanes == inner && extent.step_bytes == LINE && is_banded) {
            let band = BAND_LINES.max(TILE_LINES / extent.steps.max(1));
            return Self {
                fold: Some(last - 1),
                band,
                ..Self::with_tiles(inner, width, TILE_LINES / band, 1)
            };
        }
        if lanes.is_some() && lanes == inner {
            return Self::in_rows(extent, width);
        }
        let steps_in = |lines| extent.steps_in(lines) / len(extent.lead, fold);
        let steps = steps_in(TILE_LINES).max(2);
        let groups = if fold.is_some() { 1 } else { (steps / extent.steps.max(1)).max(1) };
        let chunk = (lanes.is_none() && long).then(|| steps_in(WINDOW_LINES).max(4 * SHORTEST_CHUNK));
        Self { fold, chunk, ..Self::with_tiles(lanes, width, steps, groups) }
    }

    /// The first step of a task. Lanes that do not fill a vector are a task of their own.
    pub fn region(&self, lead: &Operand, task: usize) -> Region {
        let mut at = Region { slab: task / self.panels, ..Region::FIRST };
        if let Some(axis) = self.lanes {
            let (len, width) = (lead.axes()[axis].len, self.width);
            let group = (task % self.panels * self.groups).min(len / width);
            at.lanes = Walk { first: group * width, ..Walk::along(axis, width.min(len - group * width)) };
            at.groups = Walk { by: width, ..Walk::along(axis, (len / width - group).clamp(1, self.groups)) };
        }
        if let Some(axis) = self.fold {
            let len = lead.axes()[axis].len;
            let first = at.slab % len.div_ceil(self.band) * self.band;
            at.groups = Walk { first, ..Walk::along(axis, self.band.min(len - first)) };
            at.slab /= len.div_ceil(self.band);
        }
        at
    }
}
