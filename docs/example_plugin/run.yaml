steps: 2000
wrappers:
  fuel_tank: {burns: 200}
rewards:
  spin: {weight: -1}
demos:
  braking: {episodes: 3}
algorithm: {name: shrinking_dqn, shrink: 1e-4, pretrain_steps: 100}
losses:
  small_values: {weight: 0.001}
callbacks:
  stop_at_return: {target: 250}
evaluation: {test_episodes: 3, validation_episodes: 0}
