"""The run loop and the threads beside it."""
