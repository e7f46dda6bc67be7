# The paper's score, in under a minute.
extends: quick.yaml
steps: 380_000
rewards:
  late_shaping: {}
  fuel: {weight: -1.2}
  pad_distance: {weight: -0.25, sideways: true}
  # A touchdown above about 3.4 m/s is a crash. Crashes alone are too rare to learn that limit from.
  touchdown_speed: {weight: -10, allowed: 2.6}
algorithm: {batch_size: 256, gradient_steps: 9, gamma: 0.99, value_scale: 10, caution: 3}
evaluation: {start: 1_000_000} # the learning rate ends at 0, so the last policy is the best
