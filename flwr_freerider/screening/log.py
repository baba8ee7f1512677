"""Flower's own logger, so that the guard's lines stand among those of the run."""

from logging import getLogger

log = getLogger("flwr")
