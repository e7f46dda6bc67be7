"""Run and study directories, checkpoints, and the record of trusted code."""
