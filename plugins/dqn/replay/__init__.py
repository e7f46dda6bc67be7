"""The replay buffer, and the sampling of training batches from it."""
