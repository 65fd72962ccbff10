"""Load mutated states and use the result. Run it as a script, since a failure can be a crash.

``python -m tests.support.state_fuzzing ITERATIONS [SEED]`` prints each mutation before it tries it.
"""

import contextlib
import copy
import faulthandler
import logging
import random
import resource
import sys
import warnings

import numpy as np

from streamsel import Classifier, DriftMonitor, MultiLabelClassifier, Selector, Vocabulary
from tests.support.streams import generate_topical_texts

TEXTS, LABELS = generate_topical_texts(900, vocabulary=200, length=6)
_NUMBERS = (-1, 0, 1, 2, 1000, 2**31 - 1, -(2**31), 2**40, -(2**40))
_TIMEOUT_SECONDS = 60


def train_model(model, start=0, stop=600):
    for index in range(start, stop):
        # The labels change, and one document is dated far ahead.
        label = LABELS[index] if index < 500 else LABELS[index].upper()
        model.learn_one(TEXTS[index], label, t=1.6e9 + index + 1e7 * (index == 590))
    return model


def use_selector(selector):
    selector.transform_one(TEXTS[0])
    selector.rank()
    selector.learn_many(TEXTS[600:], LABELS[600:])
    selector.explain("w1")
    selector.revert(TEXTS[-1], LABELS[-1])
    selector.max_terms = 20
    selector.learn_many(TEXTS[:70], ["new"] * 70)
    selector.clone().merge(selector)


def use_classifier(classifier):
    classifier.predict_proba_one(" ".join(TEXTS[:30]))
    train_model(classifier, 600, 640).learn_one(TEXTS[0], "new")
    classifier.selector.rescore()
    classifier.explain_one(TEXTS[1], "c1")


def use_monitor(monitor):
    monitor.report()
    monitor.learn_many([f"{text} outage" for text in TEXTS[600:]], [*LABELS[600:-1], "new"])
    monitor.report()


def use_vocabulary(vocabulary):
    vocabulary.filter(TEXTS[0])
    vocabulary.diff(Vocabulary.from_json(vocabulary.to_json()))


def create_targets():
    """Return each kind of state, with a function that loads and uses it."""
    targets = {}
    for half_life in ("auto", "1h"):
        selector = train_model(Selector(k=30, half_life=half_life, max_terms=150, deduplicate=50))
        targets[f"selector-{half_life}"] = (
            selector.to_state(),
            lambda state: use_selector(Selector.from_state(state)),
        )
    targets["vocabulary"] = (
        selector.vocabulary.to_state(),
        lambda state: use_vocabulary(Vocabulary.from_state(state)),
    )
    models = {
        "selected": (Classifier(Selector(k=30)), use_classifier),
        "recommended": (Classifier(), use_classifier),
        "multi-label": (MultiLabelClassifier(), use_classifier),
        "monitor": (DriftMonitor(Selector(k=30)), use_monitor),
    }
    for name, (model, use_model) in models.items():
        train_model(model)
        targets[name] = (
            model.to_state(),
            lambda state, model=model, use_model=use_model: use_model(
                type(model).from_state(state, copy.deepcopy(model.selector))
            ),
        )
    return targets


def iter_paths(value, path=()):
    """Yield the path of every nested value, and of only the first two items of a list."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield (*path, key)
            yield from iter_paths(value[key], (*path, key))


def mutate_array(array, rng):
    if not array.size or rng.random() < 0.3:
        return rng.choice(
            [array[:0], array[1:], array[..., :1], array[None], np.concatenate([array, array])]
        )
    column = array[rng.choice(array.dtype.names)] if array.dtype.names else array
    index = tuple(map(rng.randrange, column.shape)) if rng.random() < 0.5 else ...
    numbers = (*_NUMBERS, np.nan, np.inf) if column.dtype.kind == "f" else _NUMBERS
    column[index] = np.array(rng.choice(numbers)).astype(column.dtype)
    return array if array.dtype.names or rng.random() < 0.9 else array.astype(np.int8)


def mutate_value(value, rng):
    if isinstance(value, np.ndarray):
        return mutate_array(value.copy(), rng)
    if isinstance(value, list) and rng.random() < 0.8:
        return rng.choice([[], value[1:], value[:1], value * 2, value[:1] * len(value)])
    if isinstance(value, int | float) and rng.random() < 0.8:
        return rng.choice(_NUMBERS)
    return rng.choice([None, "text", {}, [], float("nan")])


def run_iteration(targets, seed):
    rng = random.Random(seed)
    name = rng.choice(list(targets))
    original, use_state = targets[name]
    parent = state = copy.deepcopy(original)
    path = rng.choice(list(iter_paths(state)))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = mutate_value(parent[path[-1]], rng)
    print(seed, name, *path, flush=True)
    faulthandler.dump_traceback_later(_TIMEOUT_SECONDS, exit=True)
    with contextlib.suppress(Exception):  # Only a crash or a hang is a failure.
        use_state(state)
    faulthandler.cancel_dump_traceback_later()


def prepare_targets():
    faulthandler.enable()
    logging.disable()
    warnings.simplefilter("ignore")
    targets = create_targets()
    for state, use_state in targets.values():
        use_state(copy.deepcopy(state))
    if sys.platform == "linux":  # A mutated size must not exhaust the machine's memory.
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    return targets


if __name__ == "__main__":
    iteration_count, first_seed, *_ = *map(int, sys.argv[1:]), 0
    all_targets = prepare_targets()
    for iteration_seed in range(first_seed, first_seed + iteration_count):
        run_iteration(all_targets, iteration_seed)
