"""Converts text to tokens and term ids. The entry point is analyzer.py."""
