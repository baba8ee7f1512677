"""`python -m flwr_freerider` is the `freerider` command."""

from flwr_freerider.cli import main

raise SystemExit(main())
