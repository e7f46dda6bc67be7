# The paper's initial settings (Yue et al. 2024), with none of our improvements.
episodes: 2000
algorithm:
  name: margin_dqn
  device: cpu # a GPU is slower for a network this small
  policy_kwargs: {net_arch: [256, 128]}
  loss: squared
  learning_rate: 1e-4
  buffer_size: 65_536
  batch_size: 32
  gamma: 0.99
  target_update_interval: 1
  exploration_initial_eps: 1
  exploration_decay: 0.998
  exploration_final_eps: 0
  train_freq: 1
  learning_starts: 32
  max_grad_norm: 1e30 # no clipping
evaluation: {test_episodes: 100, validation_episodes: 0} # the last policy is the one tested
