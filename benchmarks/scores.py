"""F1 against k for every score, and the evidence for the selection defaults.

    python -m benchmarks.scores CORPUS... [--plot PNG]

A corpus with a ``split`` field is multi-label and goes through kNN on that split. The others go
through naive Bayes in five folds. Terms are selected on the training part alone.
"""

import argparse
import functools
import itertools
import random
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.common import print_table, read_records
from streamsel import Selector, Tokenizer
from streamsel.selection.scores import SCORES
from streamsel.settings import AGGREGATES, Settings

KS = (100, 200, 500, 1000, 2000, 5000, 10_000)
ALL_TERMS_K = 10**7
NEIGHBOURS, VOTE_SHARE = 30, 0.35


class Experiment:
    def __init__(self, path: Path) -> None:
        self.name, rows = path.name.split(".")[0], read_records(path)
        self.multi_label = "labels" in rows[0]
        if self.multi_label:
            parts = [[row for row in rows if row["split"] == part] for part in ("train", "test")]
            shared = set.intersection(*({c for row in p for c in row["labels"]} for p in parts))
            rows = [row for part in parts for row in part if shared & set(row["labels"])]
            self.labels = [sorted(shared & set(row["labels"])) for row in rows]
            self.y = MultiLabelBinarizer().fit_transform(self.labels)
            training = np.array([row["split"] == "train" for row in rows])
            self.folds = [(np.flatnonzero(training), np.flatnonzero(~training))]
        else:
            self.labels = [row["label"] for row in rows]
            self.y = np.unique(self.labels, return_inverse=True)[1]
            self.folds = list(KFold(5, shuffle=True, random_state=0).split(rows))
        self.texts, self.terms = [row["text"] for row in rows], DictVectorizer()
        self.X = self.terms.fit_transform(Tokenizer().transform_many(self.texts))
        self.selectors = [Selector(half_life=None) for _ in self.folds]
        for selector, (train, _) in zip(self.selectors, self.folds, strict=True):
            selector.learn_many([self.texts[i] for i in train], [self.labels[i] for i in train])
        self.scores = [n for n, s in SCORES.items() if not (s.single_label and self.multi_label)]
        self.compute_f1 = functools.cache(self._compute_f1)

    def _compute_f1(self, score, k, aggregate=None, min_df=Settings.min_df):
        """Return micro- and macro-F1 in percent, one row per fold.

        Stray classes count unless ``aggregate`` is ``"default"``.
        """
        aggregate = None if aggregate == "default" else aggregate or SCORES[score].aggregate
        results = []
        for selector, (train, test) in zip(self.selectors, self.folds, strict=True):
            selector.min_df = min_df
            selected = selector.rank(k, score, aggregate=aggregate).terms
            X = self.X[:, [self.terms.vocabulary_[term] for term in selected]]
            if self.multi_label:
                predicted = predict_knn(X[train], self.y[train], X[test])
            else:
                predicted = MultinomialNB(alpha=0.1).fit(X[train], self.y[train]).predict(X[test])
            f1 = functools.partial(f1_score, self.y[test], predicted, zero_division=0)
            results.append([f1(average="micro"), f1(average="macro")])
        return 100 * np.array(results)

    def format_f1(self, *settings):
        return "{:.1f} / {:.1f}".format(*self.compute_f1(*settings).mean(axis=0))

    def format_gain(self, score, baseline, aggregate):
        """Format the mean F1 gain of ``score`` over ``baseline``, and the number of wins."""
        gains = np.concatenate(
            [self.compute_f1(score, k, aggregate) - self.compute_f1(baseline, k) for k in KS[:5]]
        )
        micro, macro = gains.mean(axis=0)
        return f"{micro:+.1f} / {macro:+.1f} ({(gains[:, 0] > 0).sum()} of {len(gains)})"

    def measure_false_positives(self, half_life):
        shares = []
        for seed in range(10):
            selector = Selector(half_life=half_life)
            shuffled = random.Random(seed).sample(self.labels, len(self.labels))
            selector.learn_many(self.texts, shuffled)
            eligible = len(selector.rank(ALL_TERMS_K))
            selector.p_value = 0.05
            significant = len(selector.rank())
            selector.mutate({"p_value": None, "fdr": 0.05})
            shares.append((significant / eligible, len(selector.rank()) > 0))
        share, any_found = np.mean(shares, axis=0)
        return f"{share:.2%}; {any_found * 10:.0f} of 10"

    def measure_swaps(self, margin):
        """Format the terms swapped per rescoring, over the second half of the shuffled corpus."""
        order = random.Random(0).sample(range(len(self.texts)), len(self.texts))
        selector, versions = (
            Selector(aggregate="mean", half_life=None, rescore_every=500, margin=margin),
            {},
        )
        for index, i in enumerate(order):
            selector.learn_one(self.texts[i], self.labels[i])
            if index > len(order) / 2:
                versions[selector.version] = selector.vocabulary
        pairs = itertools.pairwise(versions.values())
        return f"{np.mean([len(new.diff(old).left) for old, new in pairs]):.0f}"


def predict_knn(train, y, test):
    """Cosine kNN on log TF-IDF: the top class, and all with `VOTE_SHARE` of the votes."""
    tfidf = TfidfTransformer(sublinear_tf=True).fit(train)
    similarities = (tfidf.transform(test) @ tfidf.transform(train).T).astype(np.float32).toarray()
    nearest = similarities.argpartition(-NEIGHBOURS)[:, -NEIGHBOURS:]
    weights = np.take_along_axis(similarities, nearest, axis=1)
    starts = np.arange(0, weights.size + 1, NEIGHBOURS)
    votes = sparse.csr_array((weights.ravel(), nearest.ravel(), starts), similarities.shape) @ y
    min_votes = np.minimum(VOTE_SHARE * weights.sum(axis=1), votes.max(axis=1))
    return (votes >= min_votes[:, None]) & (votes > 0)


def plot_f1_curves(experiments, path):
    figure, axes = pyplot.subplots(
        2, -(-len(experiments) // 2), figsize=(11, 8), layout="constrained"
    )
    for panel, experiment in zip(axes.flat, experiments, strict=False):
        for index, score in enumerate(SCORES):
            if score in experiment.scores:
                f1 = [experiment.compute_f1(score, k)[:, 0].mean() for k in KS]
                panel.semilogx(KS, f1, "-" if index < 6 else "--", c=f"C{index % 6}", label=score)
        all_terms_f1 = experiment.compute_f1("df", ALL_TERMS_K, "max", 1)[:, 0].mean()
        panel.axhline(all_terms_f1, c="black", ls=":", label="all terms")
        panel.set(
            title=experiment.name,
            xlabel="k",
            ylabel="micro-F1, %",
            ylim=(all_terms_f1 - 25, all_terms_f1 + 4),
        )
        panel.set_xticks(KS, map(str, KS))
        panel.grid(alpha=0.3)
    legends = (panel.get_legend_handles_labels() for panel in axes.flat)
    figure.legend(*max(legends, key=lambda pair: len(pair[1])), loc="outside lower center", ncols=7)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    experiments = list(map(Experiment, arguments.corpora))

    def print_results(title, rows):
        cells = ([name, *map(measure, experiments)] for name, measure in rows)
        print_table(title, ["", *(e.name for e in experiments)], cells)

    def measure_f1(score, *settings):
        return lambda e: e.format_f1(score, *settings) if score in e.scores else "n/a"

    def measure_two_percent(score):
        return lambda e: e.format_f1(score, e.selectors[0].n_terms // 50)

    print_results("Terms", [("in training", lambda e: e.selectors[0].n_terms)])
    print_results(
        "Micro / macro-F1 at k = 500", [(score, measure_f1(score, 500)) for score in SCORES]
    )
    print_results(
        "2% of the terms",
        [("all terms", measure_f1("df", ALL_TERMS_K, "max", 1))]
        + [(score, measure_two_percent(score)) for score in ("ig", "chi2", "df")],
    )
    print_results(
        "Gain in micro / macro-F1, mean over k = 100 to 2,000 (wins on micro-F1)",
        [
            (
                f"{a} ({aggregate}) over {b}",
                functools.partial(Experiment.format_gain, score=a, baseline=b, aggregate=aggregate),
            )
            for (a, b), aggregate in itertools.product(
                [("cd_ece", "ece"), ("x2_ig", "ig")], ["max", "mean"]
            )
        ],
    )
    print_results(
        "Aggregation of chi2",
        [
            (f"{aggregate}, k = {k}", measure_f1("chi2", k, aggregate))
            for k in (200, 2000)
            for aggregate in ("default", *AGGREGATES)
        ],
    )
    print_results("min_df", [(n, measure_f1("chi2", 2000, "mean", n)) for n in (1, 2, 3, 5)])
    print_results("k", [(k, measure_f1("chi2", k)) for k in KS])
    print_results(
        "Shuffled labels: terms with p <= 0.05; shuffles with any term at fdr = 0.05",
        [
            (f"half_life={h}", functools.partial(Experiment.measure_false_positives, half_life=h))
            for h in (None, 1000)
        ],
    )
    print_results(
        "Terms swapped per rescoring",
        [
            (f"margin={m}", functools.partial(Experiment.measure_swaps, margin=m))
            for m in (0, Settings.margin)
        ],
    )
    if arguments.plot:
        plot_f1_curves(experiments, arguments.plot)


if __name__ == "__main__":
    main()
