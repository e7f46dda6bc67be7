plugins: []
seed: 0
steps: 480
episodes: null
env:
  id: LunarLander-v3
  options: {}
  n_envs: 2
  max_episode_steps: 50
  normalize: false
  action_masks: false
wrappers:
  engine_failure:
    probability: 0.1
    steps: 1
    engines: null
  action_delay:
    steps: 2
  sticky_action:
    probability: 0.25
  sensor_delay:
    steps: 1
  sensor_noise:
    std: 0.01
  no_fly_zone:
    zones:
    - x: [-2.0, 2.0]
      y: [7.0, 9.0]
      vx: 2.0
      vy: 0.0
      radius: 0.5
    terminate: false
    band: [0.0, 1.0]
rewards:
  no_fly:
    band: [0.0, 1.0]
    graded: false
    weight: -10.0
  late_shaping:
    weight: 1.0
demos:
  heuristic:
    episodes: 2
    noise: 0.2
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
    net_arch: [8]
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
