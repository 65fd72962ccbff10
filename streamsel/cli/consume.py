"""`streamsel consume`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from streamsel.cli.options import ExplicitSettings, SettingOverrides
from streamsel.cli.running import run_until_signal, set_up_logs
from streamsel.runtime.settings import DEFAULT_SCORES, LogSettings, ServiceSettings
from streamsel.settings import Settings, declare_setting
from streamsel.text.settings import TokenSettings

if TYPE_CHECKING:
    from streamsel.estimators.selector import Selector


@dataclasses.dataclass(frozen=True)
class InitialStateSettings:
    init_from: Path | None = declare_setting(
        None, "Start empty state from a saved selector, a state directory or a file of documents."
    )


def run_command(
    service: ServiceSettings,
    initial_state: InitialStateSettings,
    settings: Annotated[Settings, SettingOverrides(defaults={"score": DEFAULT_SCORES})],
    tokens: TokenSettings,
    logs: LogSettings,
    explicit: ExplicitSettings,
) -> None:
    """Count a topic's documents, and keep publishing the best terms.

    Vocabularies go to the topic NAME.vocabulary and to STATE_DIR/vocabulary. A restart resumes
    from the last checkpoint. With --from-counts, the default half-life is none.
    """
    from streamsel.estimators.selector import Selector
    from streamsel.services.selector import Service

    set_up_logs(logs)
    if service.from_counts and "half_life" not in explicit:
        settings = dataclasses.replace(settings, half_life=None)
    if service.classifier and service.recommended_features is None:
        from streamsel.estimators.classifier_factory import wants_recommended_features

        is_recommended = wants_recommended_features(tokens, explicit)
        service = dataclasses.replace(service, recommended_features=is_recommended)
    selector = Selector.from_settings(settings, tokens)
    if initial_state.init_from:
        selector = _load_initial_selector(
            initial_state.init_from, selector, explicit, service.state_dir
        )
    run_until_signal(Service(selector, **vars(service)))


def _load_initial_selector(
    path: Path, selector: Selector, explicit: ExplicitSettings, state_dir: Path
) -> Selector:
    import zipfile

    from streamsel.cli.source import get_time_policy, read_column_batches
    from streamsel.files.settings import FileSettings
    from streamsel.serialization.snapshots import list_snapshots

    if path.is_dir() or zipfile.is_zipfile(path):
        # Explicit settings override the saved ones, and so does the list of scores.
        overrides = {k: v for k, v in vars(selector.settings).items() if k in explicit | {"score"}}
        return selector.load(path, tokenizer=selector.tokenizer, **overrides)
    if not list_snapshots(state_dir):
        times = get_time_policy(selector.settings)
        for documents in read_column_batches(str(path), FileSettings(), times, need_labels=True):
            selector.learn_documents(documents)
    return selector
