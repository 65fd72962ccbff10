"""The classifiers' model. The entry point is model.py."""
