"""Updates and the server's loss in, shares out. docs/contribution.md explains the measure."""
