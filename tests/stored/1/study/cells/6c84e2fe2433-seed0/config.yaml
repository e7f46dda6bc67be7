plugins: []
seed: 0
steps: 48
episodes: null
env:
  id: LunarLander-v3
  options: {}
  n_envs: 1
  max_episode_steps: 20
  normalize: false
wrappers:
  no_fly_zone:
    zones:
    - x: 1.0
      y: 4.5
      vx: 0.0
      vy: 0.0
      radius: 0.6
    terminate: false
    band: [0.0, 1.0]
rewards:
  no_fly:
    band: [0.0, 1.0]
    graded: false
    weight: -10.0
demos:
  heuristic:
    episodes: 1
    noise: 0.0
    keep:
      min_score: null
      outcomes: null
      at_most: {}
      at_least: 1
algorithm:
  name: margin_dqn
  loss: huber
  double_q: false
  value_bounds: null
  advantage_learning: 0.0
  observation_scale: 1.0
  value_scale: 1.0
  exploration_decay: null
  pretrain_steps: 5
  demo_share: 0.0
  margin: 0.8
  margin_weight: 1.0
  margin_decay_steps: null
  overlap: false
  engine: auto
  learning_rate: 0.0001
  buffer_size: 100
  learning_starts: 8
  batch_size: 32
  tau: 1.0
  gamma: 0.99
  train_freq: 4
  gradient_steps: 1
  replay_buffer_class: null
  replay_buffer_kwargs: null
  optimize_memory_usage: false
  n_steps: 1
  target_update_interval: 10000
  exploration_fraction: 0.1
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.05
  max_grad_norm: 10.0
  stats_window_size: 100
  policy_kwargs:
    net_arch: [4]
  device: auto
  policy: null
callbacks: {}
init_from: null
evaluation:
  test_episodes: 2
  validation_episodes: 1
  every: null
  start: 0
  average_steps: 0
checkpoint_seconds: 8.0
threads: 1
tensorboard: false
