import logging

from streamsel.kafka.cluster import ConnectionErrorHandler


def test_final_timeout_does_not_hide_the_cause():
    logger = logging.getLogger("kafka.net.manager")
    with ConnectionErrorHandler() as handler:
        for cause in ("Invalid username or password", "RequestTimedOutError: after 257 ms"):
            logger.error("Bootstrap connection to %s failed: %s (backoff 1 s)", "broker", cause)
    assert handler.text == "Invalid username or password"
