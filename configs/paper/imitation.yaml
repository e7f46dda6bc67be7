# The paper's imitation: pre-training on heuristic demonstrations, then plain DQN.
extends: tuned.yaml
demos:
  heuristic: {episodes: 50}
algorithm: {pretrain_steps: 100_000, margin: 0.8, margin_weight: 1, demos_in_replay: true, exploration_initial_eps: 0.15}
