"""Run the selector from Python, with your own settings. It does what `streamsel consume` does.

python consumers/selector_service.py BROKERS TOPIC STATE_DIR
"""

import logging
import signal
import sys

from streamsel import Selector, Service


def main(brokers: str, topic: str, state_dir: str) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("streamsel").setLevel(logging.INFO)

    selector = Selector(k=2000, score=["chi2", "ece", "ig"])
    service = Service(selector, bootstrap_servers=brokers, topic=topic, state_dir=state_dir)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: service.stopping.set())
    service.run()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
