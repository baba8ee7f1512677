"""The paper's network and detectors."""
