"""The two guards. They translate Flower's objects for `screening`, and back."""
