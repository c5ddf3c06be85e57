"""What `recsys-stream check` looks at."""
