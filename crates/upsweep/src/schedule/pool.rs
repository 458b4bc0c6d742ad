//! The threads that help a caller.
//!
//! The caller works too, and waits only for helpers that have started. So a call is no slower than
//! on one thread when the other cores are busy, as they are after every PyTorch operation.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Error, Result};
use crate::kernel::DefaultFloatMode;

const MOST_THREADS: usize = 1024;

/// What a helper costs its caller, in nanoseconds. With this, a second thread joins at 32,000
/// `f32` factors, where it was first seen to gain.
const WAKING: usize = 2500;

/// How long a helper stays awake for the next call. It covers PyTorch's way from a forward pass to
/// its backward pass.
const LINGERING: Duration = Duration::from_micros(150);

/// How often work has been offered to helpers.
static OFFERS: AtomicUsize = AtomicUsize::new(0);

/// Zero until first read or set.
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether this thread is doing its share of some work, which then has all the threads it wants.
    static SHARING: Cell<bool> = const { Cell::new(false) };
}

/// How many threads a call may use, its caller's included.
///
/// Unless [`set_num_threads`] was called, this is `OMP_NUM_THREADS`, or else the number of cores.
pub fn num_threads() -> usize {
    if THREADS.load(Relaxed) == 0 {
        let asked = std::env::var("OMP_NUM_THREADS").unwrap_or_default();
        let asked = asked.split(',').next().and_then(|n| n.trim().parse().ok()).filter(|&n| n > 0);
        let n = asked.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        let _ = THREADS.compare_exchange(0, n.min(MOST_THREADS), Relaxed, Relaxed);
    }
    THREADS.load(Relaxed)
}

/// Sets how many threads a call may use, from 1 to 1024. Results do not depend on it.
///
/// ```
/// upsweep::set_num_threads(3)?;
/// assert_eq!(upsweep::num_threads(), 3);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn set_num_threads(n: usize) -> Result<()> {
    if !(1..=MOST_THREADS).contains(&n) {
        return Err(Error::Threads { n, limit: MOST_THREADS });
    }
    THREADS.store(n, Relaxed);
    Ok(())
}

/// How many threads to use on work that would take one of them about so many nanoseconds.
/// `work / n + WAKING * n` is least at the root of their ratio.
pub fn threads_for(nanoseconds: usize) -> usize {
    if SHARING.get() { 1 } else { (nanoseconds / WAKING).isqrt().clamp(1, num_threads()) }
}

/// Whether so many equal tasks keep so many threads busy nearly to the end.
pub fn is_balanced(tasks: usize, threads: usize) -> bool {
    tasks >= 4 * threads || tasks.is_multiple_of(threads)
}

/// The numbers of the tasks that fall to one thread. They are handed out in rising order.
pub struct Tickets<'a> {
    next: &'a AtomicUsize,
    tasks: usize,
}

impl Iterator for Tickets<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        Some(self.next.fetch_add(1, Relaxed)).filter(|&task| task < self.tasks)
    }
}

/// Runs `work` on up to `threads` threads, which share `tasks` tickets between them.
pub fn share(threads: usize, tasks: usize, work: &(dyn Fn(Tickets) -> Result<()> + Sync)) -> Result<()> {
    let next = AtomicUsize::new(0);
    let work = || work(Tickets { next: &next, tasks });
    if threads.min(tasks) < 2 {
        return work();
    }
    let (error, panic) = (OnceLock::new(), Mutex::new(None));
    with_helpers(threads.min(tasks) - 1, &|| {
        let was_sharing = SHARING.replace(true);
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(failure)) => drop(error.set(failure)),
            Err(payload) => _ = panic.lock().unwrap().get_or_insert(payload),
        }
        SHARING.set(was_sharing);
    });
    if let Some(payload) = panic.into_inner().unwrap() {
        resume_unwind(payload);
    }
    error.into_inner().map_or(Ok(()), Err)
}

/// Runs `work` on each item, on up to `threads` threads.
pub fn for_each<I: ExactSizeIterator + Send>(threads: usize, items: I, work: impl Fn(I::Item) + Sync) {
    let (count, items) = (items.len(), Mutex::new(items));
    let next = || items.lock().unwrap().next();
    let shared = share(threads, count, &|tickets| {
        tickets.map_while(|_| next()).for_each(&work);
        Ok(())
    });
    shared.expect("nothing here fails");
}

/// Runs `work` on near-equal parts of `0..len`, one for each of up to `threads` threads.
pub fn for_each_part(threads: usize, len: usize, work: impl Fn(Range<usize>) + Sync) {
    let parts = threads.min(len);
    for_each(parts, 0..parts, |part| work(part * len / parts..(part + 1) * len / parts));
}

/// Spins until another thread has made `attempt` succeed. Such waits last microseconds, less than
/// a sleep would, unless that thread has lost its core.
pub fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut spins = 0_u64;
    loop {
        match attempt() {
            Some(value) => return value,
            None if spins < 200 => std::hint::spin_loop(),
            None => thread::yield_now(),
        }
        spins += 1;
    }
}

/// Runs `work`, which must not unwind, here and on each helper that arrives before it is done.
fn with_helpers(helpers: usize, work: &(dyn Fn() + Sync)) {
    // SAFETY: helpers reach `work` only under the read lock, and it is taken back below, under
    // the write lock, before this function returns.
    let offered: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(work) };
    let offer = Arc::new(RwLock::new(Some(offered)));
    if let Some(pool) = pool() {
        let number = OFFERS.load(Relaxed) + 1;
        for _ in 0..helpers {
            let offer = Arc::clone(&offer);
            pool.spawn(move || {
                if let Ok(Some(work)) = offer.try_read().as_deref() {
                    let _mode = DefaultFloatMode::enter();
                    work();
                }
                let done = Instant::now();
                while OFFERS.load(Relaxed) <= number && done.elapsed() < LINGERING {
                    thread::yield_now();
                }
            });
        }
        OFFERS.fetch_add(1, Relaxed);
    }
    work();
    *wait_for(|| offer.try_write().ok()) = None;
}

/// This process's pool. Without one the caller works alone, so this never waits for the lock,
/// which a `fork` can leave held for good.
fn pool() -> Option<Arc<ThreadPool>> {
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    let (process, helpers) = (std::process::id(), num_threads().max(2) - 1);
    let mut slot = POOL.try_lock().ok()?;
    // A parent's pool has no threads here, and dropping it would take their locks.
    std::mem::forget(slot.take_if(|(owner, _)| *owner != process));
    if slot.as_ref().is_none_or(|(_, pool)| pool.current_num_threads() != helpers) {
        let builder = ThreadPoolBuilder::new().num_threads(helpers).thread_name(|i| format!("upsweep-{i}"));
        *slot = Some((process, Arc::new(builder.build().ok()?)));
    }
    slot.as_ref().map(|(_, pool)| Arc::clone(pool))
}
