"""Scores term counts and selects a vocabulary. The entry point is ranker.py."""
