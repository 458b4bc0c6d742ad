"""A casino that sometimes swaps in a loaded die: how likely are the rolls, and when was it loaded?

The likelihood is one call. Its gradient gives the posteriors, and that of the best score the best path.
"""

from typing import Any

import numpy as np
import upsweep
from numpy.typing import NDArray

# The two states are the fair die and the loaded one.
START = np.array([0.9, 0.1])
TRANSITIONS = np.array([[0.97, 0.03], [0.08, 0.92]])
FACES = np.array([[1 / 6] * 6, [0.06, 0.07, 0.08, 0.09, 0.1, 0.6]])


def play(count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The rolls, and the state of each."""
    rng, states, odds = np.random.default_rng(0), [], START
    for draw in rng.random(count):
        states.append(int(draw < odds[1]))
        odds = TRANSITIONS[states[-1]]
    return rng.multinomial(1, FACES[states]).argmax(1), np.array(states)


def log_likelihood(rolls: NDArray[Any]) -> float:
    return float(upsweep.hmm_log_likelihood(TRANSITIONS, FACES.T[rolls], initial=START))


def posteriors(rolls: NDArray[Any]) -> NDArray[Any]:
    emitted = FACES.T[rolls]
    _, gradient, _ = upsweep.backward.hmm_log_likelihood(1.0, TRANSITIONS, emitted, initial=START)
    return emitted * gradient


def best_path(rolls: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """Viterbi's algorithm. The gradient of the best score is 1 at each step that the path takes."""
    emitted = np.log(FACES.T[rolls])
    scores, first = np.log(TRANSITIONS) + emitted[1:, None], np.log(START) + emitted[:1]
    ends = upsweep.chain_matmul(scores, initial=first, semiring="max")
    winner = np.eye(1, len(START), ends.argmax())
    steps, start = upsweep.backward.chain_matmul(winner, scores, initial=first, semiring="max")
    return ends.max(), np.r_[start.argmax(), steps.sum(1).argmax(1)]


def main() -> None:
    rolls, loaded = play(100_000)
    print(f"log-likelihood of {len(rolls)} rolls: {log_likelihood(rolls):.2f}")
    print(f"the best path is right on {(best_path(rolls)[1] == loaded).mean():.1%} of them,")
    print(f"and the likelier state on {(posteriors(rolls).argmax(1) == loaded).mean():.1%}")


if __name__ == "__main__":
    main()
