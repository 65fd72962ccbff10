"""The running counts, their clock and their bound. Start reading at store.py."""
