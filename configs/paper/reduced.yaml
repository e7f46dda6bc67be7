# Study: a smoke test of the whole paper, in a few minutes. Too short to test any claim.
include: [paper/main, paper/axes]
seeds: 1
set: {steps: 15_000, evaluation.test_episodes: 10}
