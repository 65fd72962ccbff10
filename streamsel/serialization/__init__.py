"""Stored state: the archive format, migrations and pickling."""
