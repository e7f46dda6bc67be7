base: base.yaml
trials: 1
final_seeds: 1
search:
  algorithm.gamma: {low: 0.9, high: 0.99}
