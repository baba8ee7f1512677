"""Federations of XGBoost trees, read from their JSON without importing xgboost.

The rest of the product knows them only through `screening/forests.py`. docs/trees.md explains the
rules.
"""
