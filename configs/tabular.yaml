# A Q-table on the discretised lander: the baseline that shows why a network is needed.
steps: 500_000
env: {n_envs: 8}
wrappers:
  discretize: {}
algorithm:
  name: q_learning
  learning_rate: {start: 0.2, end: 0.02}
evaluation: {test_episodes: 200}
