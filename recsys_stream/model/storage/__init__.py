"""Where the model's state lies: its records, their tables, and the indexes over them."""
