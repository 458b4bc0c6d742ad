"""Trains `pytorch-crf`'s tagger with one product in the log semiring in place of its normaliser's loop."""

import time

import torch
import torchcrf
import upsweep
from torch import Tensor

TAGS = 9


class CRF(torchcrf.CRF):
    def _compute_normalizer(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """The log-sum-exp of every path's score. Sentences are packed, so padding costs nothing."""
        later = mask[1:].T.bool()
        offsets = upsweep.cumsum(torch.cat([later.new_zeros(1), later.sum(1)]))
        steps = self.transitions + emissions[1:].transpose(0, 1)[later][:, None, :]
        first = (self.start_transitions + emissions[0])[:, None, :]
        last = upsweep.chain_matmul(steps, semiring="log", initial=first, offsets=offsets)
        return (last[:, 0] + self.end_transitions).logsumexp(1)


def sentences(length: int = 120, batch: int = 32) -> tuple[Tensor, Tensor, Tensor]:
    """Words that hint at their tags, the tags, and which places are not padding. Time comes first."""
    tags = torch.randint(2, (length, batch)).cumsum(0) % TAGS
    mask = torch.arange(length)[:, None] < torch.randint(1, length + 1, (batch,))
    return 10 * tags + torch.randint(25, tags.shape), tags, mask


def train(kind: type[torchcrf.CRF], steps: int = 40) -> list[float]:
    torch.manual_seed(0)
    scores, crf = torch.nn.Embedding(10 * TAGS + 25, TAGS), kind(TAGS)
    optimizer, losses = torch.optim.Adam([*scores.parameters(), *crf.parameters()], 0.1), []
    for _ in range(steps):
        words, tags, mask = sentences()
        loss = -crf(scores(words), tags, mask, reduction="token_mean")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    train(CRF, steps=1)
    for name, kind in [("pytorch-crf", torchcrf.CRF), ("upsweep", CRF)]:
        start = time.perf_counter()
        losses = train(kind)
        print(f"{name}: loss {losses[0]:.5f} to {losses[-1]:.5f} in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
