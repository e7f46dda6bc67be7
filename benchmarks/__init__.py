"""Every published figure's measurement. Run `python -m benchmarks --help` in the checkout."""
