"""Draws the imbalance after every prefix, for nested loops, a shuffle and two balanced orders.

python examples/balance.py docs/balanced-order.png
"""

import argparse
import itertools
import random

import numpy as np
import upsweep
from matplotlib.figure import Figure

SIZES = (4, 6, 9)
FAMILIES = {"(a, h)": (0, 1), "(a, t)": (0, 2), "(h, t)": (1, 2)}


def orders():
    tags = [range(size) for size in SIZES]
    nested = list(itertools.product(*tags))
    return {
        "nested loops": nested,
        "shuffle": random.Random(0).sample(nested, len(nested)),
        "balanced, default": upsweep.balanced_order(*tags),
        "balanced, all three families": upsweep.balanced_order(*tags, families=("ah", "at", "ht")),
    }


def imbalances(order, axes):
    """The imbalance of one family after 0, 1, 2, ... triples."""
    counts = np.zeros([SIZES[axis] for axis in axes], int)
    curve = [0]
    for triple in order:
        counts[triple[axes[0]], triple[axes[1]]] += 1
        curve.append(np.ptp(counts))
    return curve


def draw(path):
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    grid = figure.subplots(len(FAMILIES), 4, sharex=True, sharey=True)
    colours = ["#b4532a", "#8a6d1d", "#2a6fb4", "#2a6fb4"]
    for column, (title, order), colour in zip(grid.T, orders().items(), colours, strict=True):
        column[0].set_title(title, fontsize=10)
        for plot, (family, axes) in zip(column, FAMILIES.items(), strict=True):
            curve = imbalances(order, axes)
            plot.stairs(curve, fill=True, color=colour)
            plot.text(0.98, 0.96, f"worst {max(curve)}", transform=plot.transAxes, ha="right", va="top")
            plot.set(ylabel=family, ylim=(0, 12), yticks=[0, 3, 6, 9])
            plot.spines[["top", "right"]].set_visible(False)
            plot.label_outer()
    figure.supxlabel(f"triples done, of {' × '.join(map(str, SIZES))}", fontsize=10)
    figure.supylabel("largest pair count − smallest", fontsize=10)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", help="the picture to write")
    draw(parser.parse_args().path)
