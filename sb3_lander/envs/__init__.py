"""Builds the env of a config: wrappers, reward terms and profile."""
