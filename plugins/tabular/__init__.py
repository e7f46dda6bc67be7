"""Exact tabular Q-learning. It needs nothing beyond the standard library."""

from .q_table import QTable, q_learning

__all__ = ["QTable", "q_learning"]
