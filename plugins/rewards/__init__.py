"""Reward terms for any env."""
