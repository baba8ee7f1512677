"""What a real federation needs around Flower. Run `python -m flwr_freerider.deploy --help`."""
