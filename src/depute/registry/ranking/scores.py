"""How well a passage fits a request. With a model, no other card has a say in that."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from depute.registry.ranking.model import Vectors
from depute.registry.ranking.ranker import STEPS, Request

# A score is the sum of three likenesses, by these weights.
MEANING, ANSWERED, ASKED_FOR = 0.38, 0.47, 0.15
# What lies below is never listed. docs/reference/routing.md gives what the bars catch and what they
# cost.
MIN_SCORE, MIN_SHARE_OF_BEST = 0.29, 0.45


class Wording(NamedTuple):
    """A passage's stems, each with its place, its row among the card's words, and its weight."""

    stems: dict[str, int]
    rows: NDArray[np.int16]
    weights: Vectors


def wording(
    stems: list[str], rows: list[int], words: NDArray[np.int8], meaning: NDArray[np.int8]
) -> Wording:
    """The words that are closest to the meaning of the whole passage weigh by far the most."""
    central = (words[rows].astype(np.float32) @ meaning / STEPS**2).clip(0.02) ** 5
    places = {stem: place for place, stem in enumerate(stems)}
    return Wording(places, np.array(rows, np.int16), central / central.sum())


def fit(
    stems: list[str], request: Request, meaning: float, said: Wording, words: NDArray[np.int8]
) -> float:
    """Pairs each word on either side with the closest on the other.

    A list of keywords answers many requests' words, but its meaning is close to none, and most
    of what it says was not asked for.
    """
    alike = request.words @ words[said.rows].astype(np.float32).T / STEPS
    for row, stem in enumerate(stems):
        if stem in said.stems:
            alike[row, said.stems[stem]] = 1
    closest = alike.max(axis=1).clip(0)
    answered = math.sqrt(closest @ closest / len(stems))
    asked_for = alike.max(axis=0) @ said.weights
    return min(1.0, float(MEANING * meaning + ANSWERED * answered + ASKED_FOR * asked_for))


def bar(request: Request, cards: int) -> float:
    """What the best score must reach for anything to fit. More cards have a luckier best."""
    return (0.315 if request.has_known_word else 0.47) + 0.01 * math.log10(max(cards, 1))
