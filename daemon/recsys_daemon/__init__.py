"""The worker process, its HTTP endpoints and the `recsys-stream` command."""
