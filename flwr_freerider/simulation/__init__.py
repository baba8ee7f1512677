"""The Ray engine, and experiments on it."""
