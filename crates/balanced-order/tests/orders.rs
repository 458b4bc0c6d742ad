//! Every method against a recount of all pairs after every prefix.

use std::collections::HashSet;

use balanced_order::Family::{Ah, At, Ht};
use balanced_order::{Error, Family, Meter, Method, Order, Sizes, Triple, imbalance};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SEARCH: Method = Method::Search { budget: Method::DEFAULT_BUDGET };
const CHOICES: [&[Family]; 7] = [&[Ah], &[At], &[Ht], &[Ah, At], &[Ht, Ah], &[At, Ht], &[Ah, At, Ht]];

fn axes(family: Family) -> &'static [usize] {
    match family {
        Ah => &[0, 1],
        At => &[0, 2],
        Ht => &[1, 2],
    }
}

fn key(triple: Triple, sizes: Sizes, axes: &[usize]) -> usize {
    axes.iter().fold(0, |key, &axis| key * sizes[axis] + triple[axis])
}

fn worst_by_recounting(order: impl IntoIterator<Item = Triple>, sizes: Sizes, axes: &[usize]) -> usize {
    let mut counts = vec![0; axes.iter().map(|&axis| sizes[axis]).product()];
    let spreads = order.into_iter().map(|triple| {
        counts[key(triple, sizes, axes)] += 1;
        counts.iter().max().unwrap() - counts.iter().min().unwrap()
    });
    spreads.max().unwrap_or(0)
}

/// Equivalent to an imbalance of at most 1, and cheap enough for large sizes.
fn no_block_repeats(order: &Order, axes: &[usize]) -> bool {
    let block: usize = axes.iter().map(|&axis| order.sizes()[axis]).product();
    let mut seen = vec![0; block];
    order.iter().enumerate().all(|(i, triple)| {
        let count = &mut seen[key(triple, order.sizes(), axes)];
        *count += 1;
        *count == i / block + 1
    })
}

fn lists_every_triple(order: &Order) -> bool {
    order.len() == order.sizes().iter().product()
        && order.iter().enumerate().all(|(i, triple)| order.position(triple) == Some(i))
        && no_block_repeats(order, &[0, 1, 2])
}

fn sizes_up_to(n: usize) -> impl Iterator<Item = Sizes> {
    (0..n * n * n).map(move |i| [i / (n * n) + 1, i / n % n + 1, i % n + 1])
}

fn assert_optimal_up_to(n: usize, method: Method) {
    for sizes in sizes_up_to(n) {
        for families in CHOICES {
            let order = Order::with_method(sizes, families, method).unwrap();
            assert!(lists_every_triple(&order), "{sizes:?} {families:?}");
            for &family in families {
                assert!(worst_by_recounting(&order, sizes, axes(family)) <= 1, "{sizes:?} {families:?}");
            }
        }
    }
}

#[test]
fn the_closed_form_is_optimal_on_every_small_size() {
    assert_optimal_up_to(10, Method::ClosedForm);
}

#[test]
fn the_search_is_optimal_on_every_small_size() {
    assert_optimal_up_to(5, SEARCH);
}

#[test]
fn wrong_calls_are_typed_errors() {
    let sizes = [usize::MAX / 2 + 1, 1, 1];
    assert_eq!(Order::new(sizes, &[Ah]).unwrap_err(), Error::Overflow { sizes });
    assert_eq!(imbalance([], [usize::MAX; 3]), Err(Error::Overflow { sizes: [usize::MAX; 3] }));
    assert_eq!(Order::new([2; 3], &[]).unwrap_err(), Error::NoFamily);
    assert_eq!("ha".parse::<Family>(), Err(Error::UnknownFamily { name: "ha".into() }));
    assert_eq!(imbalance([[0, 2, 0]], [2; 3]), Err(Error::OutOfRange { triple: [0, 2, 0], sizes: [2; 3] }));
    for method in [Method::Greedy, SEARCH] {
        assert!(matches!(Order::with_method([50; 3], &[Ah], method), Err(Error::TooManyTriples { .. })));
        assert_eq!(Order::interruptible([3; 3], &[Ah], method, || true).unwrap_err(), Error::Interrupted);
    }
}

#[test]
fn the_search_takes_exactly_its_budget_before_it_gives_up() {
    for (sizes, budget) in [([3; 3], 0), ([3; 3], 26), ([7, 8, 9], 3000)] {
        let mut steps = 0;
        let count = || {
            steps += 1;
            false
        };
        let error = Order::interruptible(sizes, &Family::ALL, Method::Search { budget }, count).unwrap_err();
        assert_eq!((error, steps), (Error::BudgetSpent { budget, sizes }, budget));
    }
}

#[test]
fn an_empty_set_gives_an_empty_order_however_large_the_others() {
    for sizes in [[0, 3, 2], [usize::MAX, usize::MAX, 0], [0; 3]] {
        for method in [Method::ClosedForm, Method::Greedy, SEARCH] {
            let order = Order::with_method(sizes, &Family::ALL, method).unwrap();
            assert_eq!((order.is_empty(), order.get(0), order.position([0; 3])), (true, None, None));
            assert_eq!(imbalance(&order, sizes), Ok([0; 3]));
        }
    }
}

#[test]
fn iteration_skips_from_both_ends_of_a_huge_order() {
    let order = Order::new([100_000; 3], &Family::ALL).unwrap();
    let (far, last) = (10_usize.pow(14), order.len() - 1);
    assert_eq!(order.iter().step_by(far).nth(3), order.get(3 * far));
    assert_eq!(order.iter().rev().nth(far), order.get(last - far));
    assert_eq!((order.iter().count(), order.iter().last()), (last + 1, order.get(last)));
    assert_eq!(order.get(last + 1), None);
}

#[test]
fn a_meter_counts_pairs_too_many_for_an_array() {
    let mut meter = Meter::new([1 << 20; 3]).unwrap();
    for triple in [[5, 6, 7], [5, 6, 8], [5, 6, 7], [9, 6, 7], [8, 6, 7]] {
        meter.push(triple).unwrap();
    }
    assert_eq!(meter.worst(), [3, 2, 4]);
}

/// Sizes with a factor common to all and one for each two, since gcds steer the formulas.
fn entangled(most: usize) -> impl Strategy<Value = Sizes> {
    (1..=2_usize, [1..=most, 1..=most, 1..=most], [1..=most, 1..=most, 1..=most])
        .prop_map(|(all, own, shared)| [0, 1, 2].map(|i| all * own[i] * shared[i] * shared[(i + 1) % 3]))
}

/// Sizes whose product is near the limit, of any shape.
fn enormous() -> impl Strategy<Value = Sizes> {
    (any::<usize>(), any::<usize>(), 1..usize::BITS, 1..usize::BITS, 0..3_usize).prop_map(
        |(x, y, p, q, by)| {
            let a = (x >> p).max(1);
            let h = ((y >> q) % (isize::MAX as usize / a)).max(1);
            let mut sizes = [a, h, isize::MAX as usize / a / h];
            sizes.rotate_left(by);
            sizes
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_closed_form_is_optimal_on_large_unequal_sizes(
        sizes in prop_oneof![entangled(4), [1..60_usize, 1..60, 1..60]],
        choice in prop_oneof![0..7_usize, Just(6)],
    ) {
        let order = Order::new(sizes, CHOICES[choice]).unwrap();
        prop_assert!(lists_every_triple(&order));
        prop_assert!(CHOICES[choice].iter().all(|&family| no_block_repeats(&order, axes(family))));
    }

    #[test]
    fn up_to_two_families_leave_single_tags_even(sizes in [1..40_usize, 1..40, 1..40], choice in 0..6_usize) {
        let order = Order::new(sizes, CHOICES[choice]).unwrap();
        prop_assert!((0..3).all(|axis| no_block_repeats(&order, &[axis])));
    }

    #[test]
    fn positions_invert_triples_up_to_the_size_limit(
        sizes in prop_oneof![enormous(), entangled(100)],
        choice in prop_oneof![0..7_usize, Just(6)],
        at: usize,
    ) {
        let order = Order::new(sizes, CHOICES[choice]).unwrap();
        for i in [0, at % order.len(), order.len() - 1] {
            prop_assert_eq!(order.position(order.get(i).unwrap()), Some(i));
        }
    }

    #[test]
    fn no_pair_repeats_at_the_start_of_a_far_block(sizes in enormous(), at: usize) {
        let order = Order::new(sizes, &Family::ALL).unwrap();
        for axes in Family::ALL.map(axes) {
            let block = sizes[axes[0]] * sizes[axes[1]];
            let window = order.iter().skip(at % order.len() / block * block).take(block.min(500));
            let pairs: HashSet<_> = window.map(|triple| key(triple, sizes, axes)).collect();
            prop_assert_eq!(pairs.len(), block.min(500));
        }
    }

    #[test]
    fn greedy_lists_every_triple(sizes in [1..9_usize, 1..9, 1..9], choice in 0..7_usize) {
        prop_assert!(lists_every_triple(&Order::with_method(sizes, CHOICES[choice], Method::Greedy).unwrap()));
    }

    #[test]
    fn imbalance_agrees_with_recounting(
        sizes in [1..5_usize, 1..5, 1..5],
        draws in prop::collection::vec(any::<Triple>(), 0..200),
    ) {
        let order = || draws.iter().map(|draw| [0, 1, 2].map(|axis| draw[axis] % sizes[axis]));
        let expected = Family::ALL.map(|family| worst_by_recounting(order(), sizes, axes(family)));
        prop_assert_eq!(imbalance(order(), sizes), Ok(expected));
    }
}
