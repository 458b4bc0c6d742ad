"""Swaps upsweep into four models, and times whole training steps and the swapped part within them.

The part is timed where it runs, between PyTorch's other operations: forward around its call, and backward
between hooks on its result and on its inputs. The first step's loss and gradients must match.
It downloads DistilGPT2.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import mambapy.mamba
import torch
import torchcrf
import transformers
import upsweep
from torch import Tensor, nn

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import mamba
import tagger

Part = Callable[..., Tensor]


class Swap(NamedTuple):
    name: str
    model: nn.Module
    loss: Callable[[Part], Tensor]
    theirs: Part
    ours: Part


def selective_scan() -> Swap:
    model, x = mambapy.mamba.Mamba(mambapy.mamba.MambaConfig(d_model=64, n_layers=2)), torch.randn(4, 512, 64)

    def loss(scan: Part) -> Tensor:
        with mock.patch.object(mambapy.mamba, "pscan", scan):
            return (model(x)[:, 1:] - x[:, :-1]).square().mean()

    return Swap(
        "`mambapy`'s selective scan, 4×512×128×16", model, loss, mambapy.mamba.pscan, mamba.selective_scan
    )


def normaliser() -> Swap:
    words, tags, mask = tagger.sentences()
    layers = (
        nn.Embedding(200, 64),
        nn.LSTM(64, 64, bidirectional=True),
        nn.Linear(128, tagger.TAGS),
        tagger.CRF(tagger.TAGS),
    )
    embed, lstm, score, field = layers

    def loss(normalise: Part) -> Tensor:
        with mock.patch.object(field, "_compute_normalizer", normalise):
            return -field(score(lstm(embed(words))[0]), tags, mask, reduction="token_mean")

    parts = torchcrf.CRF._compute_normalizer.__get__(field), field._compute_normalizer
    return Swap("`pytorch-crf`'s normaliser on a BiLSTM, 32×120, 9 tags", nn.ModuleList(layers), loss, *parts)


def transmittance() -> Swap:
    counts = torch.randint(8, 192, (4096,))
    offsets, is_sample = nn.functional.pad(counts.cumsum(0), (1, 0)), torch.arange(192) < counts[:, None]
    ray, points, target = torch.repeat_interleave(counts), torch.randn(counts.sum(), 3), torch.rand(4096, 3)
    model = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 4), nn.Sigmoid())

    def padded(clear: Tensor) -> Tensor:
        rows = clear.new_ones(is_sample.shape).masked_scatter(is_sample, clear)
        return nn.functional.pad(rows[:, :-1], (1, 0), value=1.0).cumprod(1)[is_sample]

    def loss(light: Part) -> Tensor:
        fields = model(points)
        alpha = fields[:, 3] / 8
        shades = (light(1 - alpha) * alpha)[:, None] * fields[:, :3]
        return (torch.zeros_like(target).index_add(0, ray, shades) - target).square().mean()

    def packed(clear: Tensor) -> Tensor:
        return upsweep.cumprod(clear, exclusive=True, offsets=offsets)

    return Swap(
        "transmittance by padded `cumprod`, 4096 rays of 8 to 191 samples", model, loss, padded, packed
    )


def entropy_bonus() -> Swap:
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    text = (Path(__file__).parent.parent / "docs/guide.md").read_text()[:2000]
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name).encode(text)[:256]).view(2, -1)

    def loss(entropy: Part) -> Tensor:
        found = model(tokens, labels=tokens)
        return found.loss - 0.1 * entropy(found.logits).mean()

    def theirs(z: Tensor) -> Tensor:
        logs = z.log_softmax(-1)
        return -(logs.exp() * logs).sum(-1)

    return Swap("an entropy bonus on DistilGPT2, 2×128×50257", model, loss, theirs, upsweep.entropy)


def step(swap: Swap, part: Part) -> tuple[list[float], list[Tensor]]:
    """The seconds of a step and of its part, then the loss and gradients. The optimizer's rate is zero."""
    spent = []

    def timed(*inputs: Tensor) -> Tensor:
        leaves = [x.view_as(x) for x in inputs]
        spent.append(-time.perf_counter())
        result = part(*leaves)
        spent.append(time.perf_counter())
        result.register_hook(lambda _: spent.append(-time.perf_counter()))
        torch.autograd.graph.register_multi_grad_hook(
            [x for x in leaves if x.requires_grad], lambda _: spent.append(time.perf_counter())
        )
        return result

    optimizer, start = torch.optim.SGD(swap.model.parameters(), 0.0), time.perf_counter()
    optimizer.zero_grad()
    (loss := swap.loss(timed)).backward()
    optimizer.step()
    return [time.perf_counter() - start, sum(spent)], [
        loss.detach(),
        *(x.grad for x in swap.model.parameters()),
    ]


def main() -> None:
    print("| what is replaced | its ms | ours | ratio | whole step, ms | with ours | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for build in (selective_scan, normaliser, transmittance, entropy_bonus):
        torch.manual_seed(0)
        swap = build()
        parts = swap.theirs, swap.ours
        for expected, got in zip(*(step(swap, part)[1] for part in parts), strict=True):
            assert (got - expected).norm() <= 1e-3 * expected.norm() + 1e-8, f"{swap.name} differs"
        rounds = [[time for part in parts for time in step(swap, part)[0]] for _ in range(9)]
        whole, part, our_whole, our_part = (
            1e3 * statistics.median(column) for column in zip(*rounds, strict=True)
        )
        cells = [f"{a:.4g} | {b:.4g} | {a / b:.2f}×" for a, b in [(part, our_part), (whole, our_whole)]]
        print(f"| {swap.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
