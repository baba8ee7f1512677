"""Published defences to compare with. Each gives a `suspicion` score for its threshold to cut."""
