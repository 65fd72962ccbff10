"""Record formats: from the bytes of a Kafka value, or a row of a file, to a document."""
