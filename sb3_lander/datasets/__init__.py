"""Reads logs, transition tables and demonstration files."""
