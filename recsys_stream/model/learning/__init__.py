"""What events do to the model, and the objectives that train its vectors."""
