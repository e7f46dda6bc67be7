"""Writes a policy in other formats, and verifies each file against the source policy."""
