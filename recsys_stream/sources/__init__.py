"""Where events come from: Kafka topics and files, read as batches with their positions."""
