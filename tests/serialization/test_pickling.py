import copy
import pickle
import pickletools
from datetime import timedelta

import pytest
from river import naive_bayes

from streamsel import Classifier, DriftMonitor, Follower, Pruned, Selector, Tokenizer
from streamsel.errors import UnsupportedFormatError
from streamsel.serialization.migrations import FORMAT
from streamsel.serialization.pickling import load_pickled

COPY_FUNCTIONS = {
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "deepcopy": copy.deepcopy,
}


class NamedSelector(Selector):
    def __init__(self, name):
        super().__init__(k=2)
        self.name = name


class Application:
    def __init__(self):
        self.monitor = DriftMonitor(on_alarm=self.handle_alarm)

    def handle_alarm(self, alarm):
        self.last_alarm = alarm


def train_model(model):
    for _ in range(20):
        model.learn_one("the cheap pills", "spam")
        model.learn_one("the meeting", "ham")
    return model


@pytest.fixture(params=COPY_FUNCTIONS)
def copy_model(request):
    return COPY_FUNCTIONS[request.param]


def test_pickle_names_only_loader(tmp_path):
    selector = train_model(Selector(tokenizer=Tokenizer(ngrams=2)))
    (tmp_path / "chi2.json").write_bytes(selector.vocabulary.to_json())
    follower = Follower(path=tmp_path / "chi2.json", kafka={"sasl_plain_username": "example"})
    models = [
        selector.vocabulary,
        train_model(Classifier(selector)),
        train_model(Classifier(follower)),
        train_model(DriftMonitor(selector)),
        train_model(Pruned(selector, naive_bayes.MultinomialNB())),
    ]
    operands = {str(operand) for _, operand, _ in pickletools.genops(pickle.dumps(models))}
    modules = {operand for operand in operands if operand.startswith("streamsel")}
    assert modules == {"streamsel.serialization.pickling"}


def test_copy_shared_selector(copy_model):
    selector = Selector()
    classifier, monitor = copy_model((Classifier(selector), DriftMonitor(selector)))
    assert classifier.selector is monitor.selector is not selector
    train_model(classifier)
    assert (monitor.report()["documents"], selector.documents) == (40, 0)


def test_copy_callback_with_reference_cycle(copy_model):
    monitor = copy_model(Application().monitor)
    assert monitor.on_alarm.__self__.monitor is monitor


def test_copy_subclass_with_attributes(copy_model):
    selector = copy_model(train_model(NamedSelector("reviews")))
    assert (type(selector), selector.name, selector.documents) == (NamedSelector, "reviews", 40)


def test_copy_setting_types(copy_model):
    settings = {"half_life": timedelta(hours=1), "never_keep": {"the"}, "score": ("ig", "chi2")}
    selector = copy_model(train_model(Selector(**settings)))
    assert {name: getattr(selector, name) for name in settings} == settings


def test_clone_with_attributes():
    selector = train_model(Selector(k=2))
    clone = selector.clone({"k": 1}, include_attributes=True)
    assert (clone.documents, len(clone.vocabulary), selector.clone().documents) == (40, 1, 0)
    monitor = DriftMonitor(selector).clone(include_attributes=True)
    train_model(monitor)
    assert (monitor.report()["documents"], monitor.selector.documents) == (40, 80)
    assert selector.documents == 40


@pytest.mark.parametrize(("kind", "number"), [("selector", FORMAT + 1), ("unknown", FORMAT)])
def test_unpickle_newer_release(kind, number):
    with pytest.raises(UnsupportedFormatError, match="upgrade streamsel"):
        load_pickled(kind, number, {}, {})
