"""The default detector's checks. Each asks one question, and `DefaultDetector` lists them."""
