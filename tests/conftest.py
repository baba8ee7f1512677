import os

# Before NumPy, PyTorch and Flower are imported. Threads only slow such small models down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
