"""Telling three interleaved spirals apart, with a network written in NumPy."""
