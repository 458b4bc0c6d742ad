"""The examples against outside answers, and every snippet in the docstrings and the docs."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import henon
import hmm
import installed
import mamba
import mambapy.pscan
import mirror
import numpy as np
import pytest
import tagger
import tmm
import torch
import torchcrf
import upsweep
import ur5
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).parent.parent
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if ">>> " in page.read_text()]


@pytest.mark.parametrize("module", installed.MODULES)
def test_docstrings(module):
    assert installed.passes(module)


def test_the_docstring_of_streaming_entropy():
    (test,) = doctest.DocTestFinder().find(upsweep.StreamingEntropy, globs={"np": np, "upsweep": upsweep})[:1]
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 5)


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


def test_the_casino_agrees_with_hmmlearn():
    rolls, loaded = hmm.play(5000)
    model = CategoricalHMM(2)
    model.startprob_, model.transmat_, model.emissionprob_ = hmm.START, hmm.TRANSITIONS, hmm.FACES
    assert hmm.log_likelihood(rolls) == pytest.approx(model.score(rolls[:, None]), rel=1e-12)
    assert_allclose(hmm.posteriors(rolls), model.predict_proba(rolls[:, None]), atol=1e-9)
    (score, path), expected = hmm.best_path(rolls), model.decode(rolls[:, None])
    assert score == pytest.approx(expected[0], rel=1e-12)
    assert_array_equal(path, expected[1])
    assert (path == loaded).mean() > 0.75


def test_the_henon_map_has_its_known_exponents(tmp_path):
    points = henon.orbit(100_000)
    exponents = henon.exponents(points)
    assert_allclose(exponents[-1], [0.419, -1.623], atol=0.005)
    assert exponents[-1].sum() == pytest.approx(np.log(henon.B), abs=1e-9)  # the Jacobian's determinant
    henon.draw(points, exponents, tmp_path / "henon.png")
    assert (tmp_path / "henon.png").read_bytes().startswith(b"\x89PNG")


def test_the_mirror_reflects_as_tmm_says():
    thicknesses = mirror.design()
    indices, layers = [1, *mirror.INDICES.tolist(), mirror.GLASS], [np.inf, *thicknesses.tolist(), np.inf]
    expected = [tmm.coh_tmm("s", indices, layers, 0, wavelength)["R"] for wavelength in mirror.BAND.tolist()]
    assert_allclose(mirror.reflectance(thicknesses), expected, rtol=1e-10)
    assert min(expected) > 0.95 > torch.min(mirror.reflectance(mirror.QUARTER_WAVES))


def test_ranks_find_the_decay_of_a_signal_that_none_holds_whole():
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    command = [*launcher, ROOT / "examples/long_signal.py", "20000"]
    report = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stdout
    assert [float(x) for x in report.split()[-3:]] == pytest.approx([0.5, 0.9, 0.99], abs=2e-3)


def test_mamba_learns_as_it_did():
    losses = mamba.train(mamba.selective_scan, 3, 50)
    assert losses == pytest.approx(mamba.train(mambapy.pscan.pscan, 3, 50), rel=1e-5)


def test_the_tagger_learns_as_it_did():
    losses = tagger.train(tagger.CRF, 6)
    assert losses == pytest.approx(tagger.train(torchcrf.CRF, 6), rel=1e-4)
    assert losses[-1] < losses[0]
