"""The ServerApp, its round loop and the run folder."""
