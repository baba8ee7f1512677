"""Five clinics boost trees together, and two of them cheat."""
