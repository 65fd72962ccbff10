"""Alarms, and the vocabulary's history. Start reading at observer.py."""
