"""What the guard found, and views of it for people."""
