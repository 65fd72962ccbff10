"""The classes that go into River pipelines."""
