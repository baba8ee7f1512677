"""Reading handwritten digits, with a small PyTorch network."""
