"""Drift monitors."""

import collections
from typing import Any

import numpy as np

_MAX_ROWS = 128


def upgrade_monitor(state: dict[str, Any]) -> dict[str, Any]:
    progress = state["progress"]
    return {
        "format": 2,
        "false_alarm_rate": state["false_alarm_rate"],
        # Only pickles have these two.
        "reported_alarms": state.get("noticed", progress["n_alarms"]),
        "reported_at": state.get("noticed_at", -1),
        "documents": progress["documents"],
        "labelled": progress["labelled"],
        "recent_times": [] if progress["time"] is None else [progress["time"]],
        "rejects_document": progress["documents"],
        "epoch_document": progress["documents"],
        "epoch_time": None,
        "baseline_documents": progress["kept"],
        "next_entry": progress["next_entry"],
        "classes": state["classes"],
        "log": _upgrade_log(state["alarms"], progress),
        "history": state["history"],
        "rate_tests": _upgrade_rate_tests(state["surges"]),
        "duplicates": state["duplicates"],
        "windows": list(map(_upgrade_window, state["windows"])),
        "indicators": None,
        "quality_tests": None,
    }


def _upgrade_log(alarms: list[dict[str, Any]], progress: dict[str, Any]) -> dict[str, Any]:
    counts = collections.Counter(alarm["kind"] for alarm in alarms)
    # The kinds of the alarms before the last 200 were not stored.
    counts["terms"] += progress["n_alarms"] - len(alarms)
    return {"alarms": alarms, "counts": dict(counts), "last_signal": progress["last"]}


def _upgrade_window(window: dict[str, Any]) -> dict[str, Any]:
    size = len(window["numbers"])
    return {**window, "times": np.full(size, np.nan), "weights": np.ones(size), "counts": None}


def _upgrade_rate_tests(surges: dict[str, Any]) -> dict[str, Any]:
    clocks, n_classes = surges["clocks"][0], len(surges["classes"])
    return {
        "term_documents": float(clocks["terms"]),
        "class_documents": float(clocks["classes"]),
        "duplicate_credit": int(clocks["credit"]),
        "assigned_rows": n_classes,
        "class_rows": np.arange(n_classes, dtype=np.int64) % _MAX_ROWS + 1,
        "terms": _upgrade_counts(surges["terms"]),
        "classes": _upgrade_counts(surges["classes"]),
        "cells": _upgrade_counts(surges["cells"]),
        "row_documents": surges["row_clocks"],
        "agreement": _upgrade_agreement_test(surges["test"]),
    }


def _upgrade_counts(table: Any) -> dict[str, Any]:
    return {
        "counts": table["count"].copy(),
        "surge_counts": table["surge"].copy(),
        "surge_starts": table["start"].copy(),
        "peaks": np.zeros(table.shape, np.float32),
    }


def _upgrade_agreement_test(test: dict[str, Any]) -> dict[str, Any]:
    classes, lanes = test["classes"], test["lanes"]
    counters = ("documents", "heard", "echoes", "repetitive", "label", "run")
    return {
        "counters": [int(test["head"][0][name]) for name in counters],
        "class_documents": classes["seen"].copy(),
        "class_ranked": classes["ranked"].copy(),
        "reference_scores": test["scores"],
        "evidence": lanes["evidence"].copy(),
        "start_documents": lanes["since"].copy(),
        "term_last_seen": test["stamps"],
    }
