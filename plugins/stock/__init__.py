"""SB3's own DQN, PPO, A2C, SAC and TD3."""
