//! Each schedule does the work that its name says, to the depth that it says, on threads.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use upsweep::Schedule::{self, Auto, Blelloch, HillisSteele, Sequential};
use upsweep::{Adjoint, Monoid, Route, associative_scan};

const SCHEDULES: [Schedule; 4] = [Auto, Sequential, HillisSteele, Blelloch];

/// Tests take turns, since a caller that finds the pool in use works alone.
fn four_threads() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    upsweep::set_num_threads(4).unwrap();
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Joins neighbouring ranges, and counts how often. An element knows the longest chain of combines behind it.
#[derive(Default)]
struct Counter {
    work: AtomicUsize,
    threads: Mutex<HashSet<ThreadId>>,
    /// If set, no combine ends before a second thread has begun one, or else this time has come.
    patience: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Counted {
    first: usize,
    end: usize,
    depth: usize,
}

impl Monoid for &Counter {
    type Element = Counted;

    fn identity(&self) -> Counted {
        Counted { first: 0, end: 0, depth: 0 }
    }

    fn combine(&self, earlier: &Counted, later: &Counted) -> Counted {
        assert_eq!(earlier.end, later.first);
        self.work.fetch_add(1, Relaxed);
        self.threads.lock().unwrap().insert(thread::current().id());
        while self.patience.is_some_and(|end| self.threads.lock().unwrap().len() < 2 && Instant::now() < end)
        {
            thread::yield_now();
        }
        Counted { first: earlier.first, end: later.end, depth: earlier.depth.max(later.depth) + 1 }
    }

    fn cost(&self) -> usize {
        1000
    }
}

/// Counts each adjoint rule as work too.
impl Adjoint for &Counter {
    type Gradient = ();

    fn pull_earlier(&self, _: &Counted, _: &Counted, (): &()) {
        self.work.fetch_add(1, Relaxed);
    }

    fn pull_later(&self, _: &Counted, _: &Counted, (): &()) {
        self.work.fetch_add(1, Relaxed);
    }

    fn add(&self, (): &(), (): &()) {}

    fn zero(&self) {}
}

/// The work and the depth of a scan, which must be right.
fn count(counter: &Counter, schedule: Schedule, len: usize) -> (usize, usize) {
    let input: Vec<_> = (0..len).map(|first| Counted { first, end: first + 1, depth: 0 }).collect();
    let prefixes = associative_scan(counter).schedule(schedule).apply(&input);
    assert!(prefixes.iter().map(|prefix| (prefix.first, prefix.end)).eq((1..=len).map(|end| (0, end))));
    (counter.work.load(Relaxed), prefixes.iter().map(|prefix| prefix.depth).max().unwrap_or(0))
}

#[test]
fn work_and_depth_are_as_named() {
    let _pool = four_threads();
    for n in (1..300_usize).chain([1023, 1024, 1025, 10_000]) {
        let of = |schedule| count(&Counter::default(), schedule, n);
        let (floor, ceiling) = (n.ilog2() as usize, n.next_power_of_two().ilog2() as usize);
        assert_eq!(of(Sequential), (n - 1, n - 1));
        assert_eq!(of(HillisSteele), (n * ceiling + 1 - (1 << ceiling), ceiling));

        let (work, depth) = of(Blelloch);
        assert_eq!(work, 2 * n - 1 - n.count_ones() as usize - floor);
        assert!((ceiling..=2 * floor).contains(&depth));

        let (chunk, (work, depth)) = (4 * n.isqrt().max(4), of(Auto));
        assert_eq!(work, 2 * n - n.div_ceil(chunk) - chunk.min(n));
        assert_eq!(depth, chunk.min(n) + n.div_ceil(chunk) - 2);
    }
}

#[test]
fn backward_work_is_twice_the_forward_work() {
    let _pool = four_threads();
    let input: Vec<_> = (0..1024).map(|first| Counted { first, end: first + 1, depth: 0 }).collect();
    for (schedule, route) in SCHEDULES.into_iter().flat_map(|s| [(s, Route::Recurrence), (s, Route::Layers)])
    {
        let (counter, (forward, _)) = (Counter::default(), count(&Counter::default(), schedule, 1024));
        associative_scan(&counter).schedule(schedule).route(route).backward(&[(); 1024], &input).unwrap();
        // Each runs a forward pass first. A map that has met the far end needs no span any more.
        let backward = counter.work.load(Relaxed) - forward;
        assert_eq!(backward, 2 * forward, "{schedule:?}, {route:?}");
    }
}

#[test]
fn all_but_the_sequential_run_on_threads() {
    let _pool = four_threads();
    for schedule in SCHEDULES {
        let patience = (schedule != Sequential).then(|| Instant::now() + Duration::from_secs(60));
        let counter = Counter { patience, ..Counter::default() };
        count(&counter, schedule, 1000);
        assert_eq!(counter.threads.lock().unwrap().len() > 1, schedule != Sequential);
    }
}

/// 2×2 matrices of wrapping integers. They do not commute, and every order of summation is exact.
struct Matrices;

type Matrix = [[u64; 2]; 2];

fn entries(entry: impl Fn(usize, usize) -> u64) -> Matrix {
    [0, 1].map(|row| [0, 1].map(|col| entry(row, col)))
}

fn transposed(a: &Matrix) -> Matrix {
    entries(|row, col| a[col][row])
}

impl Monoid for Matrices {
    type Element = Matrix;

    fn identity(&self) -> Matrix {
        entries(|row, col| (row == col).into())
    }

    fn combine(&self, a: &Matrix, b: &Matrix) -> Matrix {
        entries(|row, col| a[row][0].wrapping_mul(b[0][col]).wrapping_add(a[row][1].wrapping_mul(b[1][col])))
    }

    fn cost(&self) -> usize {
        1000
    }
}

impl Adjoint for Matrices {
    type Gradient = Matrix;

    fn pull_earlier(&self, _: &Matrix, later: &Matrix, grad: &Matrix) -> Matrix {
        self.combine(grad, &transposed(later))
    }

    fn pull_later(&self, earlier: &Matrix, _: &Matrix, grad: &Matrix) -> Matrix {
        self.combine(&transposed(earlier), grad)
    }

    fn add(&self, a: &Matrix, b: &Matrix) -> Matrix {
        entries(|row, col| a[row][col].wrapping_add(b[row][col]))
    }

    fn zero(&self) -> Matrix {
        [[0; 2]; 2]
    }
}

#[test]
fn every_schedule_and_route_matches_the_definition() {
    let _pool = four_threads();
    for (n, reverse, exclusive) in (0..4 * 70).map(|case: usize| (case / 4, case & 1 == 1, case & 2 == 2)) {
        // A determinant of 1 keeps the products from wrapping to zero.
        let x: Vec<Matrix> = (0..n as u64).map(|i| [[1, i % 5], [i % 3, 1 + i % 5 * (i % 3)]]).collect();
        let grad: Vec<Matrix> = (0..n as u64).map(|i| [[i, 7], [i * i, 2]]).collect();
        let at = |k: usize| if reverse { n - 1 - k } else { k };
        let product = |steps: std::ops::Range<usize>| {
            steps.fold(Matrices.identity(), |y, k| Matrices.combine(&y, &x[at(k)]))
        };
        let end = |k: usize| k + usize::from(!exclusive);
        let outputs: Vec<_> = (0..n).map(|i| product(0..end(at(i)))).collect();
        // The O(N²) sum over every output that a factor reaches.
        let gradient = |k: usize| {
            (0..n).filter(|&j| end(j) > k).fold(Matrices.zero(), |sum, j| {
                let pulled = Matrices.combine(&grad[at(j)], &transposed(&product(k + 1..end(j))));
                Matrices.add(&sum, &Matrices.combine(&transposed(&product(0..k)), &pulled))
            })
        };
        let gradients: Vec<_> = (0..n).map(|i| gradient(at(i))).collect();

        for (schedule, route) in
            SCHEDULES.into_iter().flat_map(|s| [(s, Route::Recurrence), (s, Route::Layers)])
        {
            let scan = associative_scan(Matrices)
                .schedule(schedule)
                .route(route)
                .reverse(reverse)
                .exclusive(exclusive);
            assert_eq!(scan.apply(&x), outputs);
            assert_eq!(scan.backward(&grad, &x).unwrap(), gradients);
        }
    }
    assert!(associative_scan(Matrices).backward(&[], &[Matrices.identity()]).is_err());
}

#[test]
fn a_panic_in_the_operator_reaches_the_caller() {
    let _pool = four_threads();
    let mut input: Vec<_> = (0..5000).map(|first| Counted { first, end: first + 1, depth: 0 }).collect();
    for gap in [1, 280, 2500] {
        input[gap].first = 0;
        for schedule in SCHEDULES {
            assert!(
                std::panic::catch_unwind(|| associative_scan(&Counter::default())
                    .schedule(schedule)
                    .apply(&input))
                .is_err()
            );
        }
        input[gap].first = gap;
    }
}
