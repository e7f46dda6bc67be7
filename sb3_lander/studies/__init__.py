"""Sweeps, hyperparameter tuning and policy comparisons."""
