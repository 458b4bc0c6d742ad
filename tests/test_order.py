"""Balanced orders, against recounting after every prefix and against plain lists."""

import copy
import doctest
import itertools
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import balance
import numpy as np
import pytest
import torch
import upsweep
from hypothesis import given
from hypothesis import strategies as st
from upsweep import balanced_order, imbalance

AXES = {"a": [0], "h": [1], "t": [2], "ah": [0, 1], "at": [0, 2], "ht": [1, 2]}
ALL = ("ah", "at", "ht")
CHOICES = [choice for count in (1, 2, 3) for choice in itertools.combinations(ALL, count)]
METHODS = ["closed_form", "greedy", "search"]
HUGE = [range(10**5)] * 3


def ranges(*sizes):
    return [range(size) for size in sizes]


def spreads(order, tags, family):
    """The imbalance after each prefix, from 0 triples on."""
    counts = dict.fromkeys(itertools.product(*(tags[axis] for axis in AXES[family])), 0)
    yield 0
    for triple in order:
        counts[tuple(triple[axis] for axis in AXES[family])] += 1
        yield max(counts.values()) - min(counts.values())


def assert_optimal(order, tags, families):
    assert Counter(order) == Counter(itertools.product(*tags))
    assert all(max(spreads(order, tags, family)) <= 1 for family in families)


def plain_greedy(tags, families):
    order, unused = [], list(itertools.product(*tags))

    def score(triple):
        largest = max([*spreads([*order, triple], tags, family)][-1] for family in families)
        uses = sum(all(triple[i] == old[i] for i in AXES[family]) for family in families for old in order)
        return largest, uses

    while unused:
        order.append(min(unused, key=score))
        unused.remove(order[-1])
    return order


def test_the_default_balances_two_families_and_the_single_tags():
    for sizes in itertools.product(range(1, 7), repeat=3):
        assert_optimal(balanced_order(*ranges(*sizes)), ranges(*sizes), ["ah", "at", "a", "h", "t"])


@given(st.tuples(*[st.integers(1, 18)] * 3), st.sampled_from(CHOICES) | st.just(ALL))
def test_the_closed_form_balances_any_families(sizes, families):
    assert_optimal(balanced_order(*ranges(*sizes), families=families), ranges(*sizes), families)


@pytest.mark.parametrize("families", CHOICES, ids="+".join)
def test_the_search_reaches_every_size_up_to_four(families):
    for sizes in itertools.product(range(1, 5), repeat=3):
        tags = ranges(*sizes)
        assert_optimal(balanced_order(*tags, families=families, method="search"), tags, families)


def test_the_search_says_when_its_budget_runs_out():
    with pytest.raises(RuntimeError, match="budget of 10 steps"):
        balanced_order(*ranges(4, 4, 4), families=ALL, method="search", budget=10)


@pytest.mark.parametrize("families", CHOICES, ids="+".join)
@pytest.mark.parametrize("sizes", [(1, 3, 3), (3, 2, 2), (2, 3, 4), (3, 3, 3), (2, 5, 5)], ids=str)
def test_greedy_follows_its_rule(sizes, families):
    tags = ranges(*sizes)
    assert list(balanced_order(*tags, families=families, method="greedy")) == plain_greedy(tags, families)


@given(st.lists(st.tuples(st.sampled_from("xy"), st.integers(0, 2), st.sampled_from([None, (1, 2)]))))
def test_imbalance_agrees_with_recounting(order):
    tags = "xy", range(3), [None, (1, 2)]
    assert imbalance(iter(order), *tags) == {family: max(spreads(order, tags, family)) for family in ALL}


def test_imbalance_takes_rows_of_an_array_and_huge_tag_sets():
    rows = np.array([[5, 6, 7], [5, 6, 8], [5, 6, 7], [9, 6, 7], [8, 6, 7]])
    assert imbalance(rows, *HUGE) == {"ah": 3, "at": 2, "ht": 4}


SLICES = st.builds(
    slice, *[st.none() | st.integers(-700, 700)] * 2, st.sampled_from([None, -1, 2, -3, 7, 10**30])
)


@given(st.sampled_from(METHODS), st.lists(SLICES, max_size=3), st.integers(-700, 700))
def test_slices_behave_as_those_of_a_list(method, slices, index):
    tags = "abcde", range(20, 0, -2), [None, *"ABCDEFGHIJK"]
    order = balanced_order(*tags, families="ht", method=method)
    everything = expected = list(order)
    for each in slices:
        order, expected = order[each], expected[each]
    assert isinstance(order, Sequence)
    assert (list(order), list(reversed(order)), len(order)) == (expected, expected[::-1], len(expected))
    assert [order.count(triple) for triple in everything] == [expected.count(triple) for triple in everything]
    assert [order.index(triple) for triple in expected] == list(range(len(expected)))
    if -len(expected) <= index < len(expected):
        assert order[index] == order[np.int64(index)] == expected[index]
    else:
        with pytest.raises(IndexError, match=f"index is {index}"):
            order[index]


def test_index_keeps_within_start_and_stop():
    order = balanced_order(*ranges(2, 3, 4))[::-1]
    assert order.index(order[5], 5, 6) == order.index(order[5], -19) == 5
    for bounds in [(6,), (0, 5), (-18,)]:
        with pytest.raises(ValueError, match="not in the order"):
            order.index(order[5], *bounds)


@pytest.mark.parametrize("size", [3, 10**15])
def test_membership_is_by_equality_and_never_scans(size):
    order = balanced_order(*ranges(2, 2, size))
    for tag in [1, True, 1.0, np.int8(1), Fraction(1), 1 + 0j]:
        assert (0, 0, tag) in order
    for tag in [-1, 1.5, "1", None, [], math.nan, math.inf, 1j, 10**30, np.arange(2)]:
        assert (0, 0, tag) not in order
    for stranger in [None, (0, 0), (0, 0, 0, 0), [0, 0, 0], "abc"]:
        assert stranger not in order


@pytest.mark.parametrize("tags", [HUGE, ranges(1, 10**15, 1), ranges(7, 7, sys.maxsize // 49)])
@pytest.mark.parametrize("families", [("ah", "at"), ALL])
def test_a_huge_order_needs_no_memory(tags, families):
    tracemalloc.start()
    order = balanced_order(*tags, families=families)
    share = pickle.loads(pickle.dumps(order[10**14 + 3 :: 8]))
    found = [order.index(triple) for triple in (*share[:2], next(reversed(order)))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [10**14 + 3, 10**14 + 11, math.prod(map(len, tags)) - 1]
    assert peak < 200_000


@pytest.mark.parametrize("method", METHODS)
def test_copies_are_equal(method):
    order = balanced_order(iter("xyz"), {2, 1}, range(4), families=ALL, method=method)[::-2]
    for twin in [pickle.loads(pickle.dumps(order)), copy.deepcopy(order), order[:]]:
        assert (twin, hash(twin), list(twin)) == (order, hash(order), list(order))
    assert order != order[1:]


def test_repr_is_short():
    assert repr(balanced_order(*HUGE, families="ht")[5:9]) == (
        "<BalancedOrder 100000 x 100000 x 100000, families=('ht',), method='closed_form', "
        "positions=range(5, 9)>"
    )


def test_sets_give_one_order_in_every_process():
    code = "import upsweep; print(list(upsweep.balanced_order(set('qwerty'), frozenset('ba'), [0])))"
    for seed in "12":
        output = subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        assert output.decode().strip() == str(list(balanced_order("eqrtwy", "ab", [0])))


def test_the_keys_of_a_dict_keep_their_order():
    tags = {"z": 0, None: 1, 3: 2}
    assert [a for a, _, _ in balanced_order(tags.keys(), [0], [0])] == list(tags)


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_set_gives_an_empty_order(method):
    tags = range(10**18), range(10**18), set()
    order = balanced_order(*tags, method=method)
    assert (list(order), bool(order), imbalance(order, *tags)) == ([], False, dict.fromkeys(ALL, 0))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"A": ["kiwi", "fig", "kiwi"]}, ValueError, "A repeats the tag 'kiwi', at 0 and 2"),
        ({"T": [1, 1.0]}, ValueError, "T repeats the tag 1.0"),
        ({"A": torch.tensor([1, 1, 2])}, ValueError, "A repeats the tag 1"),
        ({"A": np.array([math.nan, math.nan])}, ValueError, "A holds .*nan"),
        ({"H": [[1]]}, TypeError, r"H holds \[1\].*hashable"),
        ({"H": 3}, TypeError, "H is 3, but must be an iterable"),
        ({"A": {1, "x"}}, TypeError, "A is a set whose tags cannot be sorted"),
        ({"A": {frozenset("x"), frozenset("y")}}, TypeError, "cannot be sorted"),
        ({"A": {math.nan, 1.0}}, TypeError, "cannot be sorted"),
        ({"T": range(2**63)}, ValueError, "T is range.*overflows"),
        ({"T": range(2**61)}, ValueError, "product overflows"),
        ({"families": []}, ValueError, "families is empty"),
        ({"families": ["ah", "ha"]}, ValueError, 'families holds "ha"'),
        ({"families": None}, TypeError, "families is None"),
        ({"families": [1]}, TypeError, r"families is \[1\]"),
        ({"method": "best"}, ValueError, "method is 'best'"),
        ({"budget": 5}, ValueError, "budget is 5.*'search'"),
        ({"method": "search", "budget": 0}, ValueError, "budget is 0"),
        ({"method": "search", "budget": -1}, ValueError, "budget is -1"),
        ({"method": "search", "budget": 1.5}, TypeError, "budget is 1.5"),
        ({"method": "search", "T": range(251)}, ValueError, "'search' takes at most 1000"),
        ({"method": "greedy", "T": range(10**12)}, ValueError, "'greedy' takes at most 100000"),
    ],
)
def test_a_wrong_call_names_its_argument(arguments, error, message):
    with pytest.raises(error, match=message):
        balanced_order(**{"A": "ab", "H": "cd", "T": "ef", **arguments})


@pytest.mark.parametrize(
    ("order", "error", "message"),
    [
        (None, TypeError, "order is None"),
        ([(0, 0, 0), (0, 0, "x")], ValueError, r"order\[1\] is \(0, 0, 'x'\)"),
        ([(0, 0)], ValueError, r"order\[0\]"),
        ([5], TypeError, r"order\[0\] is 5"),
    ],
)
def test_imbalance_points_at_the_wrong_triple(order, error, message):
    with pytest.raises(error, match=message):
        imbalance(order, *ranges(2, 2, 10**15))


@pytest.mark.parametrize(
    "work",
    [
        lambda: balanced_order(*ranges(10, 10, 10), families=ALL, method="search", budget=10**7),
        lambda: balanced_order(*ranges(40, 50, 50), families=ALL, method="greedy"),
        lambda: imbalance(balanced_order(*ranges(500, 500, 500)), *ranges(500, 500, 500)),
    ],
    ids=["search", "greedy", "imbalance"],
)
def test_long_work_lets_threads_run_and_stops_on_ctrl_c(work):
    # The timer is a Python thread, so it fires only if the GIL is free.
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    started = time.process_time()
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            work()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert time.process_time() - started < 1


def test_docstrings():
    failed, attempted = doctest.testmod(upsweep._order, extraglobs={"upsweep": upsweep})
    assert (failed, attempted > 0) == (0, True)


def test_the_picture_shows_the_true_imbalances(tmp_path):
    for order in balance.orders().values():
        drawn = [max(balance.imbalances(order, axes)) for axes in balance.FAMILIES.values()]
        assert drawn == list(imbalance(order, *ranges(*balance.SIZES)).values())
    balance.draw(tmp_path / "balance.png")
    assert (tmp_path / "balance.png").read_bytes().startswith(b"\x89PNG")


def diagonal(k, rows, columns):
    return k % rows, (k + k // math.lcm(rows, columns)) % columns


def start(a, walkers, cells):
    g = math.gcd(walkers, cells)
    numerators = [a - a % g + w * cells for w in range(walkers)]
    return [x // walkers for x in numerators if x % walkers == 0][a % g]


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 12))
def test_two_families_follow_the_formula_that_the_docs_prove(p, q, r):
    for i, triple in enumerate(balanced_order(*ranges(p, q, r))):
        k, a = divmod(i, p)
        x, y = diagonal(k, q, r)
        assert triple == (a, (x + start(a, p, q)) % q, (y + start(a, p, r)) % r)


@pytest.mark.parametrize(("p", "q", "r"), [(5, 3, 4), (4, 4, 4), (15, 6, 10), (12, 8, 6)])
def test_three_families_follow_the_formula_that_the_docs_prove(p, q, r):
    d = math.gcd(q, r)
    n = q * r // d**2
    for i, triple in enumerate(balanced_order(*ranges(p, q, r), families=ALL)):
        turn, u = divmod(i, d)
        k, a = divmod(turn, p)
        z, (_, delta) = (k + start(a, p, n)) % n, diagonal(turn // n, p, d)
        assert triple == (a, z % (q // d) * d + u, z % (r // d) * d + (u + delta) % d)
