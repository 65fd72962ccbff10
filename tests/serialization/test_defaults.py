"""Loaded state does not depend on the defaults of the release that loads it."""

import dataclasses
import inspect
import pickle

import pytest

from streamsel import DriftMonitor, Follower, Selector, Tokenizer
from streamsel.settings import Settings
from streamsel.text.settings import TokenSettings
from tests.support import format1

CHANGED_DEFAULTS = {
    "ngrams": 3, "stop_words": ["cheap"], "mask": ["pills"], "k": 1, "score": "ig", "min_df": 50,
    "half_life": 7, "margin": 0.1, "fdr": 1e-9, "never_keep": ["meeting"], "deduplicate": 10,
    "false_alarm_rate": 1e-3,
}  # fmt: skip


def change_defaults(monkeypatch):
    for cls in (DriftMonitor, Follower, Selector, Settings, Tokenizer, TokenSettings):
        constructor = inspect.unwrap(cls.__init__)
        positional, keyword_only = [], {}
        for name, parameter in inspect.signature(constructor).parameters.items():
            default = CHANGED_DEFAULTS.get(name, parameter.default)
            if parameter.kind is parameter.KEYWORD_ONLY:
                keyword_only[name] = default
            elif parameter.default is not parameter.empty:
                positional.append(default)
        monkeypatch.setattr(constructor, "__defaults__", tuple(positional))
        monkeypatch.setattr(constructor, "__kwdefaults__", keyword_only)
    assert (Selector().k, Selector().token_settings.ngrams) == (1, 3)


@pytest.mark.parametrize(
    "name",
    format1.list_fixtures(
        "selector_evicted", "selector_custom", "classifier_and", "classifier_follower", "tokenizer",
        "vocabulary",
    ),
)  # fmt: skip
def test_format1_with_changed_defaults(name, tmp_path, monkeypatch):
    change_defaults(monkeypatch)
    expected = format1.read_expected()["fixtures"][name]["loaded"]
    format1.assert_view(format1.load_fixture(name, tmp_path), expected)


def test_current_format_with_changed_defaults(tmp_path, monkeypatch):
    selector = Selector()
    selector.learn_many(["the cheap pills", "the meeting"] * 20, ["spam", "ham"] * 20)
    selector.save(tmp_path / "saved")
    pickled, expected = pickle.dumps((selector, Tokenizer())), selector.to_state()
    change_defaults(monkeypatch)
    unpickled, tokenizer = pickle.loads(pickled)
    assert tokenizer.transform_one("cheap pills") == {"cheap": 1, "pills": 1}
    for loaded in (unpickled, Selector.load(tmp_path / "saved")):
        state = loaded.to_state()
        assert (state["settings"], state["tokenizer"]) == (
            expected["settings"],
            expected["tokenizer"],
        )
        assert loaded.clone().token_settings.ngrams == 1


def test_state_has_every_setting():
    state = Selector().to_state()
    for key, cls in (("settings", Settings), ("tokenizer", TokenSettings)):
        assert state[key].keys() >= {field.name for field in dataclasses.fields(cls)}
