"""The figures in docs/balanced-order.md: speed, where greedy misses, and how far the search reaches."""

import itertools
import time
import timeit
from collections import deque
from functools import partial

from upsweep import balanced_order, imbalance

TWO, THREE = ("ah", "at"), ("ah", "at", "ht")


def seconds(call, number=1, repeat=5):
    return min(timeit.repeat(call, timer=time.process_time, number=number, repeat=repeat)) / number


def cubes(side):
    return list(itertools.product(range(1, side + 1), repeat=3))


def speed(side, families):
    tags = [range(side)] * 3
    order = balanced_order(*tags, families=families)
    part, middle = order[-(10**6) :], len(order) // 2
    times = {
        "iterate": seconds(partial(deque, part, 0)) / len(part),
        "order[i]": seconds(partial(order.__getitem__, middle), 10**4),
        "index": seconds(partial(order.index, order[middle]), 10**4),
        "imbalance": seconds(partial(imbalance, part, *tags), repeat=2) / len(part),
    }
    print(f"{side}^3 {families}:", ", ".join(f"{name} {cost * 1e9:.0f} ns" for name, cost in times.items()))


def greedy_worst(sizes, families):
    tags = list(map(range, sizes))
    worst = imbalance(balanced_order(*tags, families=families, method="greedy"), *tags)
    return max(worst[family] for family in families)


def search_gives_up(sizes, families):
    try:
        balanced_order(*map(range, sizes), families=families, method="search")
    except RuntimeError:
        return True
    return False


def main():
    for side, families in itertools.product((100, 10**5), (TWO, THREE)):
        speed(side, families)
    for families in (("ah",), TWO, THREE):
        worst = {sizes: greedy_worst(sizes, families) for sizes in cubes(6)}
        misses = sorted((sizes for sizes in worst if worst[sizes] > 1), key=lambda s: s[0] * s[1] * s[2])
        print(f"greedy {families}: {len(misses)} misses, worst {max(worst.values())}, smallest {misses[:4]}")
        print(f"  1x3x3 gives {worst[1, 3, 3]}, 2x5x5 gives {worst[2, 5, 5]}")
    for sizes in ((20, 20, 25), (40, 50, 50)):
        print(f"greedy {sizes} takes {seconds(partial(greedy_worst, sizes, THREE), repeat=1):.1f} s")
    for families in (TWO, THREE):
        print(f"search {families} gives up on", [s for s in cubes(7) if search_gives_up(s, families)])
    print(f"search 4x4x4 takes {seconds(partial(search_gives_up, (4, 4, 4), THREE)) * 1e3:.2f} ms")
    print(f"search 10x10x10 takes {seconds(partial(search_gives_up, (10, 10, 10), THREE), repeat=1):.1f} s")


if __name__ == "__main__":
    main()
