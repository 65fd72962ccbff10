"""File readers. `reader.read_documents` is the entry point."""
