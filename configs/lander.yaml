# The best lander, in under three minutes.
extends: minute.yaml
steps: 800_000
algorithm: {batch_size: 448, gradient_steps: 7}
