"""A reference implementation of the counts and scores, written from their definitions."""

import math
from collections import Counter
from statistics import NormalDist

WHOLE_TABLE = ("ece", "ig", "chi2_tf", "gain_ratio", "symmetrical_uncertainty", "cramers_v", "df")
PER_CLASS = ("chi2", "cd_ece", "x2_ig", "bns", "odds_ratio")


def compute_entropy(*weights):
    total = sum(weights)
    return -sum(w / total * math.log2(w / total) for w in weights if w > 0)


class Reference:
    """Counts over (features, labels, weight) triples."""

    def __init__(self, documents):
        self.n = 0.0
        self.classes, self.df, self.sums, self.cells, self.values = (Counter() for _ in range(5))
        for features, labels, weight in documents:
            self.n += weight
            for label in labels:
                self.classes[label] += weight
            for term, value in features.items():
                if not value:
                    continue
                self.df[term] += weight
                self.sums[term] += weight * value
                for label in labels:
                    self.cells[term, label] += weight
                    self.values[term, label] += weight * value

    def table(self, term, label):
        a = self.cells[term, label]
        b, c = self.df[term] - a, self.classes[label] - a
        return a, b, c, self.n - a - b - c

    def is_nonconstant(self, margin):
        return min(margin, self.n - margin) > 1e-9 * self.n

    def compute_cross_entropy(self, term, present):
        """Return P(t) KL(P(c|t) || P(c)), where t is the term's presence or its absence."""
        margin = self.df[term] if present else self.n - self.df[term]
        total = 0.0
        for label, size in self.classes.items():
            cell = self.table(term, label)[0 if present else 2]
            if cell > 1e-12 and self.is_nonconstant(size):
                total += cell / self.n * math.log2(cell / margin / (size / self.n))
        return total

    def score_whole_table(self, name, term):
        df, n = self.df[term], self.n
        if name == "df":
            return df
        if name == "chi2_tf":
            expected = {c: self.sums[term] * size / n for c, size in self.classes.items()}
            tested = [c for c, size in self.classes.items() if self.is_nonconstant(size)]
            return sum((self.values[term, c] - expected[c]) ** 2 / expected[c] for c in tested)
        if not self.is_nonconstant(df):
            return 0.0
        ece = self.compute_cross_entropy(term, True)
        ig = ece + self.compute_cross_entropy(term, False)
        if name == "cramers_v":
            pearson = 0.0
            for label, size in self.classes.items():
                a, _, c, _ = self.table(term, label)
                for observed, expected in ((a, df * size / n), (c, (n - df) * size / n)):
                    pearson += (observed - expected) ** 2 / expected
            return math.sqrt(pearson / n)
        return {
            "ece": ece,
            "ig": ig,
            "gain_ratio": ig / compute_entropy(df, n - df),
            "symmetrical_uncertainty": (
                2 * ig / (compute_entropy(df, n - df) + compute_entropy(*self.classes.values()))
            ),
        }[name]

    def score_class(self, name, term, label):
        a, b, c, d = self.table(term, label)
        if not (self.is_nonconstant(a + b) and self.is_nonconstant(a + c)):
            return 0.0
        if name == "chi2":
            return self.n * (a * d - b * c) ** 2 / ((a + c) * (a + b) * (b + d) * (c + d))
        if name == "bns":
            rates = (min(max(rate, 0.0005), 0.9995) for rate in (a / (a + c), b / (b + d)))
            true_positive_rate, false_positive_rate = map(NormalDist().inv_cdf, rates)
            return abs(true_positive_rate - false_positive_rate)
        if name == "odds_ratio":
            return math.log2((a + 0.5) * (d + 0.5) / (b + 0.5) / (c + 0.5))
        return (
            a
            / (a + b)
            * a
            / (a + c)
            * self.score_whole_table({"cd_ece": "ece", "x2_ig": "ig"}[name], term)
        )

    def score(self, name, term, aggregate):
        if name in WHOLE_TABLE:
            return self.score_whole_table(name, term)
        values = {label: self.score_class(name, term, label) for label in self.classes}
        if aggregate == "max":
            return max(values.values(), default=0.0)
        if aggregate == "mean":
            return sum(values.values()) / max(len(values), 1)
        return sum(v * self.classes[c] for c, v in values.items()) / (self.classes.total() or 1)
