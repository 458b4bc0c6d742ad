"""Runs the docstrings' examples on whichever upsweep is installed. It needs only NumPy."""

import doctest
import sys

import numpy as np
import upsweep

MODULES = ["_products", "_recurrences", "_associative", "_logits", "_long", "backward"]


def passes(module):
    failed, attempted = doctest.testmod(getattr(upsweep, module), extraglobs={"np": np, "upsweep": upsweep})
    return attempted > 0 and not failed


if __name__ == "__main__":
    sys.exit(not all(map(passes, MODULES)))
