"""Runs episodes and reports their scores."""
