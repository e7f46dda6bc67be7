"""The description of a network, its readers and writers, and inference."""
