"""The demo, and every example in the docstrings and the docs."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest
import upsweep
import ur5
from numpy.testing import assert_allclose

ROOT = Path(__file__).parent.parent
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if ">>> " in page.read_text()]


@pytest.mark.parametrize(
    "module", [upsweep._products, upsweep._recurrences, upsweep._associative, upsweep.backward]
)
def test_docstrings(module):
    failed, attempted = doctest.testmod(module, extraglobs={"np": np, "upsweep": upsweep})
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page):
    text = re.sub(r"^```.*$", "", page.read_text(), flags=re.MULTILINE)
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner().run(test).failed == 0


def test_the_flange_is_where_the_makers_say():
    flange = ur5.positions(np.zeros((1, 6), np.float32))[0, -1]
    assert_allclose(flange, [-0.81725, -0.19145, -0.005491], atol=1e-6)


@pytest.mark.parametrize("products", [ur5.UPSWEEP, ur5.NUMPY_LOOP])
def test_the_arm_reaches_its_targets_above_the_table(products, tmp_path):
    targets = ur5.reachable_targets(300)
    solution = ur5.solve(products, targets, 600)
    joints = ur5.positions(solution.angles)
    assert np.quantile(np.linalg.norm(joints[:, -1] - targets, axis=1), 0.9) < 1e-4
    assert joints[..., 2].min() > 0
    ur5.draw(targets, solution, tmp_path / "ur5.png")
    assert (tmp_path / "ur5.png").read_bytes().startswith(b"\x89PNG")
