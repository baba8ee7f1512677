"""What the engine is timed against."""
