"""Shares of contribution, beside retraining, rival measures and cheats."""
