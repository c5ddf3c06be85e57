"""Real Kafka and Redis for tests, benchmarks and local work."""
