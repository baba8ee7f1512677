"""Thin Flower adapters over one screening core."""
