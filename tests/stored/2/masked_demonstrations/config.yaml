plugins: []
seed: 0
steps: 320
episodes: null
env:
  id: Taxi-v4
  options: {}
  n_envs: 2
  max_episode_steps: 30
  normalize: false
  action_masks: true
wrappers: {}
rewards: {}
demos:
  random:
    episodes: 2
    keep:
      min_score: null
      outcomes: null
      at_most: {}
      at_least: 1
algorithm:
  name: auto_dqn
  learning_rate:
    start: 0.002
    end: 0.0
  policy_kwargs:
    net_arch: [4]
  train_freq: null
  gradient_steps: null
  target_update_interval: null
  tau: null
  learning_starts: 64
  batch_size: 32
  n_steps: 3
  exploration_fraction: 0.3
  exploration_initial_eps: 0.1
  exploration_final_eps: 0.01
  double_q: true
  advantage_learning: 0.3
  pretrain_steps: 32
  demo_share: 0.25
  margin: 0.08
  auto_demos: true
  auto_scale: true
  priority_exponent: 0.6
  novelty_bonus: 1.0
  overlap: true
  loss: huber
  caution: 1.0
  value_bounds: null
  observation_scale: 1.0
  value_scale: 1.0
  exploration_decay: null
  demos_in_replay: false
  margin_weight: 1.0
  margin_decay_steps: null
  novelty_fraction: 0.2
  engine: auto
  buffer_size: 2000
  gamma: 0.99
  replay_buffer_class: null
  replay_buffer_kwargs: null
  optimize_memory_usage: false
  max_grad_norm: 10.0
  stats_window_size: 100
  device: auto
  policy: null
losses: {}
callbacks: {}
mirror: false
init_from: null
evaluation:
  test_episodes: 2
  validation_episodes: 2
  every: 160
  start: 0
  average_steps: 100
checkpoint_seconds: 8.0
threads: 1
tensorboard: false
