"""A seeded stream of generated headlines whose topics shift."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from streamsel.documents import Document

_COMMON_WORDS = (
    "the a to of in and for on as after with at says new over by from up year week first two "
    "report big amid could more top sets back plan day faces ahead late early next last second "
    "record local world city chief talks calls warns hits wins loses opens ends rises falls"
)
_CLASS_WORDS = {
    "business": "shares profit bank market sales deal investors earnings prices growth",
    "science": "study researchers scientists data discovery lab university species theory cells",
    "sport": "coach season team league match players title score fans injury",
}
_RARE_WORD_COUNT = 20_000
DOCUMENTS_PER_PHASE = 2000


class Phase(NamedTuple):
    """A stationary segment of the stream, with the topic words of each class."""

    summary: str
    topics: dict[str, str]


_MERGER = "merger takeover bid buyout antitrust regulator"
_ROVER = "rover mars orbit launch crater telescope"
_VIRUS = "virus outbreak vaccine variant quarantine infections"
_CUP = "cup striker penalty semifinal keeper offside"
_GAMES = "olympic medal sprint relay gymnast podium"
_RATES = "inflation rates recession bonds mortgage layoffs"
PHASES = (
    Phase(
        "The stories: a merger, a Mars rover and the cup",
        {"business": _MERGER, "science": _ROVER, "sport": _CUP},
    ),
    Phase(
        "New stories: inflation, a virus and the Olympics",
        {"business": _RATES, "science": _VIRUS, "sport": _GAMES},
    ),
    Phase(
        "Words change class: the virus stops play, rockets go on sale",
        {"business": _ROVER, "science": _RATES, "sport": _VIRUS},
    ),
)


def generate_headlines(phase: Phase, size: int, rng: random.Random) -> Iterator[Document]:
    """Generate headlines of common words, class words, topic words and rare noise."""
    common_words, classes = _COMMON_WORDS.split(), list(_CLASS_WORDS)
    zipf_weights = [1 / rank for rank in range(2, len(common_words) + 2)]
    for _ in range(size):
        label = rng.choice(classes)
        words = rng.choices(common_words, zipf_weights, k=6)
        words += [f"name{int(_RARE_WORD_COUNT ** rng.random())}" for _ in range(2)]
        for pools, count, own_class_probability in (
            (_CLASS_WORDS, 1, 0.5),
            (phase.topics, 3, 0.75),
        ):
            sources = [
                label if rng.random() < own_class_probability else rng.choice(classes)
                for _ in range(count)
            ]
            words += [rng.choice(pools[source].split()) for source in sources]
        rng.shuffle(words)
        yield Document(" ".join(words), label)
