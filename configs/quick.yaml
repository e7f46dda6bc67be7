# A good lander in half a minute: demonstrations from Gymnasium's heuristic, then DQN.
steps: 160_000
env: {id: LunarLander-v3, n_envs: 8}
mirror: true
demos:
  heuristic: {episodes: 30}
algorithm:
  name: margin_dqn
  device: cpu # a GPU is slower for a network this small
  policy_kwargs: {net_arch: [128, 128]}
  learning_rate: {start: 3e-3, end: 0}
  buffer_size: 2_000_000 # holds the whole run: a smaller buffer evicts the rare crashes
  learning_starts: 0
  batch_size: 192
  train_freq: 8
  gradient_steps: 12
  overlap: true
  gamma: 0.992
  n_steps: 4
  target_update_interval: 8
  tau: 0.04
  exploration_initial_eps: 0.05
  exploration_final_eps: 0.01
  double_q: true
  value_bounds: [-500, 350]
  advantage_learning: 0.5
  observation_scale: 8
  value_scale: 25
  demo_share: 0.05
  margin_decay_steps: 15_000
evaluation: {test_episodes: 1000, validation_episodes: 32, every: 50_000, start: 200_000, average_steps: 4000}
