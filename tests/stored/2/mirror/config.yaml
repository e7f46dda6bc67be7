plugins: []
seed: 0
steps: 448
episodes: null
env:
  id: LunarLander-v3
  options: {}
  n_envs: 2
  max_episode_steps: 50
  normalize: false
  action_masks: false
wrappers: {}
rewards: {}
demos:
  heuristic:
    episodes: 2
    noise: 0.0
    keep:
      min_score: null
      outcomes: null
      at_most: {}
      at_least: 1
algorithm:
  name: margin_dqn
  loss: huber
  caution: 1.0
  double_q: true
  value_bounds: [-500.0, 350.0]
  advantage_learning: 0.5
  observation_scale: 8.0
  value_scale: 25.0
  exploration_decay: null
  pretrain_steps: 32
  demo_share: 0.05
  demos_in_replay: false
  margin: 0.8
  margin_weight: 1.0
  margin_decay_steps: 15000
  auto_demos: false
  auto_scale: false
  priority_exponent: 0.0
  novelty_bonus: 0.0
  novelty_fraction: 0.2
  overlap: true
  engine: auto
  learning_rate:
    start: 0.003
    end: 0.0
  buffer_size: 2000
  learning_starts: 64
  batch_size: 32
  tau: 0.04
  gamma: 0.992
  train_freq: 8
  gradient_steps: 4
  replay_buffer_class: null
  replay_buffer_kwargs: null
  optimize_memory_usage: false
  n_steps: 4
  target_update_interval: 8
  exploration_fraction: 0.1
  exploration_initial_eps: 0.05
  exploration_final_eps: 0.01
  max_grad_norm: 10.0
  stats_window_size: 100
  policy_kwargs:
    net_arch: [8]
  device: cpu
  policy: null
losses: {}
callbacks: {}
mirror: true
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
