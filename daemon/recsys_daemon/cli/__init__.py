"""The `recsys-stream` command."""
