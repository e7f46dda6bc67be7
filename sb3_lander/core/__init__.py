"""What every layer uses: errors, seeds, safe file writing, steps and episodes."""
