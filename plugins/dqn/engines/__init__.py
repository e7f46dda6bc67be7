"""Engines backpropagate the loss gradient through the Q-network and apply the optimizer step."""
