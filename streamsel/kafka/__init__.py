"""Kafka clients and wire formats. Only `cluster` creates kafka-python clients."""
