"""Reading a shop's files."""
