"""The ClientApp, its honest trainers and the free riders."""
