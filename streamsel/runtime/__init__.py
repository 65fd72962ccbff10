"""The loop that every service runs, with its sources, sinks and checkpoints."""
