"""What an event is, and how messages and tables become batches of columns."""
