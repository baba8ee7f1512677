"""Which model each client has earned: one kept update buys one newer model.

Models are numbered by the rounds of training behind them, so the first is model 0.
docs/withhold.md explains the rules.
"""
