"""A small network that orders candidates by many signals, and learns from a sample of live events."""
