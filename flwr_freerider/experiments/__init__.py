"""Experiments: the papers, and the comparison of detectors."""
