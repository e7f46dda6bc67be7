"""The compiled engine: an MLP's forward pass, backward pass and Adam step in numba."""
