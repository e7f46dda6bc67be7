# Study: the paper's 45 settings, one factor at a time.
base: paper/initial
seeds: 3
set: {episodes: 1200}
axes:
  algorithm.policy_kwargs.net_arch: [[64], [128], [256], [128, 64], [256, 128], [128, 64, 32], [256, 128, 64], [512, 256]]
  algorithm.buffer_size: [1000, 10_000, 30_000, 60_000, 80_000, 100_000]
  algorithm.batch_size: [4, 8, 16, 32, 48, 64]
  algorithm.learning_rate: [1e-5, 5e-5, 1e-4, 5e-4, 1e-3]
  algorithm.gamma: [0, 0.5, 0.9, 0.99, 0.996, 1]
  algorithm.exploration_initial_eps: [0.2, 0.4, 0.6, 0.8, 1]
  algorithm.exploration_decay: [0.9, 0.99, 0.995, 0.998, 0.999, 0.9995]
  algorithm.exploration_final_eps: [0, 0.01, 0.05, 0.1, 0.2, 0.3]
  algorithm.target_update_interval: [1, 500, 700, 900]
