"""The services. Each assembles a source, a processor and a sink for the `Runner`."""
