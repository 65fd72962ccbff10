import itertools
import pickle

import numpy as np
import pytest

from streamsel import Selector, Vocabulary
from streamsel.serialization import archive
from tests.support.streams import generate_topical_texts, get_counts
from tests.support.topics import generate_steady_stream, generate_texts, swap_labels

TEXTS, LABELS = generate_steady_stream(6000)
SWAPPED = swap_labels(LABELS, 2000)


def fit_selector(texts, labels, weights=None, **settings):
    selector = Selector(**settings)
    selector.learn_many(texts, labels, weights)
    return selector


def get_label(term, vocabulary):
    return vocabulary[vocabulary.ranks[term]].label


def translate_texts(texts):
    return [" ".join(f"x{word}" for word in text.split()) for text in texts]


def test_auto_stationary_stream():
    texts, labels = generate_steady_stream(30_000, seed=3)
    assert fit_selector(texts, labels).rank() == fit_selector(texts, labels, half_life=None).rank()


@pytest.mark.parametrize("n_classes", [2, 20])
def test_auto_stationary_rare_terms(n_classes):
    rng = np.random.default_rng(0)
    labels, ranks = rng.integers(n_classes, size=30_000), rng.zipf(1.25, (30_000, 20)) % 10**6
    ranks[:, :4] += 50 * labels[:, None]
    texts = [" ".join(map(str, row)) for row in ranks.tolist()]
    assert fit_selector(texts, labels, k=10).horizon_changes == []


def compute_margins(texts, labels, n_training):
    """Return the log odds of each later document's label, by naive Bayes on the first ones."""
    tables = (ranking := fit_selector(texts[:n_training], labels[:n_training]).rank()).tables
    counts = np.full((len(ranking), len(tables.classes)), 0.5)
    counts[tables.rows, tables.columns] += tables.a
    log_rates, margins = np.log(counts / counts.sum(axis=0)), []
    for text, label in zip(texts[n_training:], labels[n_training:], strict=True):
        scores = log_rates[[ranking.ranks[term] for term in ranking.filter(text)]].sum(axis=0)
        column = tables.classes.index(label)
        margins.append(scores[column] - np.delete(scores, column).max())
    return np.array(margins)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_auto_selection_bias(n_classes):
    texts, labels = generate_topical_texts(20_000, n_classes, vocabulary=600, seed=n_classes)
    margins, pool = compute_margins(texts, labels, 2000), np.arange(2000, 20_000)
    pool_labels = np.array(labels)[pool]
    for selected in (
        pool[margins < 0],
        pool[abs(margins) < 0.7],
        pool[pool_labels == "c0"],
        pool[pool_labels != "c1"],
        pool[(pool_labels == "c0") | (pool % 8 == 0)],
    ):
        rows = [*range(2000), *selected[:2500].tolist()]
        selector = fit_selector([texts[i] for i in rows], [labels[i] for i in rows])
        assert len(rows) > 2900
        assert selector.horizon_changes == []


@pytest.mark.parametrize("size", [150, 1000])
@pytest.mark.parametrize("kind", ["noise", "source", "unique", "flood"])
def test_auto_harmless_episode(kind, size):
    texts, labels, episode = TEXTS[:4000], LABELS[:4000], slice(2000, 2000 + size)
    if kind == "noise":
        labels[episode] = LABELS[-size:]
    elif kind == "source":
        texts[episode] = translate_texts(texts[episode])
    elif kind == "unique":
        labels[episode] = [f"id{i}" for i in range(size)]
    else:
        for i in range(2000, 2000 + size, 2):
            texts[i], labels[i] = f"{TEXTS[LABELS.index('trade')]} ref{i}", "sport"
    assert fit_selector(texts, labels).horizon_changes == []


def test_auto_sorted_labels():
    order = sorted(range(6000), key=LABELS.__getitem__)
    assert fit_selector([TEXTS[i] for i in order], [LABELS[i] for i in order]).memory == 6000


def test_auto_label_swap(caplog):
    selector = fit_selector(TEXTS[:2000], LABELS[:2000])
    assert get_label("sport0", selector.vocabulary) == "sport"
    selector.learn_many(TEXTS[2000:2250], SWAPPED[2000:2250], t=range(250))
    assert get_label("sport0", selector.vocabulary) == "trade"
    selector.learn_many(TEXTS[2250:], SWAPPED[2250:])
    (change,) = selector.horizon_changes
    assert 2000 < change.new_start == selector.horizon_start < 2100
    assert (change.old_start, change.old_memory) == (0, change.document)
    assert change.time == change.document - 2001
    assert selector.memory == change.new_memory + 6000 - change.document
    assert Vocabulary.from_json(selector.vocabulary.to_json()).change_count == 1
    assert f"switched to the counts since document {change.new_start}" in caplog.text


def test_auto_gradual_change():
    labels = swap_labels(LABELS, 2000, ramp=3000)[:5000]
    assert get_label("sport0", fit_selector(TEXTS[:5000], labels, half_life=None).rank()) == "sport"
    assert get_label("sport0", fit_selector(TEXTS[:5000], labels).rank()) == "trade"


def test_auto_lasting_change_of_source():
    selector = fit_selector([*TEXTS, *translate_texts(TEXTS[:2200])], LABELS + LABELS[:2200], k=50)
    assert all(term.startswith("x") for term in selector.vocabulary.terms)
    selector.learn_many(generate_texts(LABELS[:300], seed=5), LABELS[:300])
    assert selector.memory == 8500


def test_auto_noiseless_stream():
    texts = ["the cheap", "the meeting"] * 600
    selector = fit_selector(texts[:1000], ["spam", "ham"] * 500)
    assert selector.memory == 1000
    selector.learn_many(texts[1000:], ["ham", "spam"] * 100)
    assert get_label("cheap", selector.vocabulary) == "ham"


@pytest.mark.parametrize("is_varied", [False, True])
@pytest.mark.parametrize(("start", "stop"), [(2000, 2300), (4000, 5000)])
def test_auto_episode_leaves_no_trace(start, stop, is_varied):
    labels, weights = swap_labels(LABELS, start, stop)[: stop + 300], np.ones(stop + 300)
    if is_varied:
        labels = [[label, "zoo"] if i % 3 == 0 else label for i, label in enumerate(labels)]
        weights = np.random.default_rng(0).uniform(0.5, 2, len(labels))
    auto, exact = (
        fit_selector(TEXTS[: len(labels)], labels, weights, half_life=half_life)
        for half_life in ("auto", None)
    )
    assert [change.new_start > 0 for change in auto.horizon_changes] == [True, False]
    assert get_counts(auto) == pytest.approx(get_counts(exact))
    assert auto.rank(score="chi2_tf").scores == pytest.approx(exact.rank(score="chi2_tf").scores)


def test_auto_returns_to_previous_horizon():
    selector = fit_selector(TEXTS, [*SWAPPED[:4500], *LABELS[4500:4900], *SWAPPED[4900:]])
    assert selector.horizon_change_count >= 3
    assert get_label("sport0", selector.rank()) == "trade"
    assert selector.horizon_start < 2100


@pytest.mark.parametrize("max_terms", [500_000, 1200])
def test_auto_keeps_long_run_counts(max_terms):
    other = swap_labels(LABELS, 0)
    labels = [(LABELS if i // 1000 % 2 else other)[i] for i in range(6000)]
    selector = fit_selector(TEXTS, labels, k=100, max_terms=max_terms)
    exact, merged = fit_selector(TEXTS, labels, half_life=None), Selector()
    merged.merge(selector)
    assert selector.horizon_change_count >= 5
    assert selector.horizon_start
    selector.half_life = None
    for term, label in itertools.product(["sport0", "trade3", "w1"], ["sport", "travel"]):
        assert selector.table(term, label) == merged.table(term, label) == exact.table(term, label)


@pytest.mark.parametrize("max_terms", [500_000, 1200])
def test_auto_call_boundaries_and_restarts(max_terms):
    texts, labels = TEXTS[:3000], swap_labels(swap_labels(LABELS, 1000, 1300), 2000)[:3000]
    settings = {"k": 100, "max_terms": max_terms}
    whole = fit_selector(texts, labels, **settings)
    assert whole.horizon_change_count >= 3

    single, totals = Selector(**settings), []
    for text, label in zip(texts, labels, strict=True):
        single.learn_one(text, label)
        totals.append(single.vocabulary and single.vocabulary.total)

    restarted = Selector(**settings)
    cuts = [0, 990, *range(1005, 1500, 19), *range(2001, 2300, 23), 3000]
    for start, stop in itertools.pairwise(cuts):
        restarted.learn_many(texts[start:stop], labels[start:stop])
        assert restarted.vocabulary.total == totals[stop - 1]
        state = archive.unpack_archive(
            "selector", archive.pack_archive("selector", restarted.to_state())
        )
        restarted = pickle.loads(pickle.dumps(Selector.from_state(state)))

    for other in (single, restarted):
        assert (other.rank(), other.vocabulary) == (whole.rank(), whole.vocabulary)
        assert (other.version, other.evictions) == (whole.version, whole.evictions)
        assert other.horizon_changes == whole.horizon_changes


@pytest.mark.parametrize("size", [700, 2300, 5000])
def test_learn_many_matches_learn_one_rescoring(size):
    texts, labels = generate_steady_stream(size)
    single = Selector(k=100)
    for text, label in zip(texts, labels, strict=True):
        single.learn_one(text, label)
    whole = fit_selector(texts, labels, k=100)
    assert (whole.vocabulary, whole.version) == (single.vocabulary, single.version)


def test_auto_class_eviction():
    selector = fit_selector(TEXTS[:3000], SWAPPED[:3000])
    expected = selector.table("sport0", "trade").a
    selector.learn_many(["ticket"] * 11_000, range(11_000))
    assert selector.class_evictions
    assert selector.table("sport0", "trade").a == expected
    selector.half_life = None
    exact = fit_selector(TEXTS[:3000], SWAPPED[:3000], half_life=None)
    assert selector.table("sport0", "sport").a == exact.table("sport0", "sport").a


@pytest.mark.parametrize(("key", "value"), [("active", [2]), ("horizon_skills", [0.0])])
def test_from_state_invalid_horizons(key, value):
    state = fit_selector(TEXTS[:3000], SWAPPED[:3000]).to_state()
    state["engine"]["adaptive_decay"][key] = value
    with pytest.raises(ValueError, match=r"horizons|shape"):
        Selector.from_state(state)


def test_revert_across_horizons():
    selector = fit_selector(TEXTS[:3000], SWAPPED[:3000])
    before = get_counts(selector)
    for text, label in (("never seen", "sport"), ("science0 travel0", "sport")):
        with pytest.raises(ValueError, match="no such document"):
            selector.revert(text, label)
    assert get_counts(selector) == before
    for i in [*range(500), *range(2900, 3000)]:
        selector.revert(TEXTS[i], SWAPPED[i])
    assert get_label("sport0", selector.rank()) == "trade"
    selector.half_life = None
    exact = fit_selector(TEXTS[500:2900], SWAPPED[500:2900], half_life=None)
    assert get_counts(selector) == pytest.approx(get_counts(exact))


def test_revert_excess_weight():
    selector = fit_selector(["cheap pills", "the meeting"] * 5, ["spam", "ham"] * 5)
    with pytest.raises(ValueError, match="no such document"):
        selector.revert("cheap pills", "spam", w=100)
    assert selector.table("cheap", "spam") == (5, 0, 0, 5)
