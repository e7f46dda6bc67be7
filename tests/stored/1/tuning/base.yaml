steps: 48
env: {id: CartPole-v1, max_episode_steps: 20}
algorithm: {name: margin_dqn, buffer_size: 50, learning_starts: 8, policy_kwargs: {net_arch: [4]}}
evaluation: {test_episodes: 2, validation_episodes: 1, every: 48}
