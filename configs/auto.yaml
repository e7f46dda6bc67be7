# Any small discrete task, with no tuning: sb3-lander train auto --env CartPole-v1
steps: 100_000
env: {n_envs: 8}
evaluation: {test_episodes: 200, validation_episodes: 40, average_steps: 3000}
