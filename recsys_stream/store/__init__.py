"""Checkpoints in Redis or a directory, the lease on them, and the vectors that readers see."""
