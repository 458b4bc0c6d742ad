"""Draws the README's chart from the table that `run.py` prints, which it reads and passes on."""

import statistics
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

COLORS = {"NumPy": "#4c78a8", "PyTorch": "#e45756", "JAX": "#54a24b"}


def main() -> None:
    ratios = defaultdict(list)
    for line in sys.stdin:
        print(line, end="", flush=True)
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) > 1 and cells[1] in ("forward", "both"):
            ratios[cells[0].split()[0]].append([float(cell.rstrip("×")) for cell in cells[-3:]])

    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for row, cases in enumerate(ratios.values()):
        for index, (name, column) in enumerate(zip(COLORS, zip(*cases, strict=True), strict=True)):
            y, color = row + (index - 1) / 4.5, COLORS[name]
            axes.plot(column, [y] * len(column), ".", color=color, alpha=0.35, markersize=5)
            axes.plot(statistics.geometric_mean(column), y, "D", color=color, label=None if row else name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20], [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(ratios)), list(ratios), family="monospace")
    axes.set_xlabel("speed over the fastest peer: each case, and the geometric mean")
    axes.invert_yaxis()
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(Path(__file__).parent.parent / "docs/speed.png", dpi=110)


if __name__ == "__main__":
    main()
