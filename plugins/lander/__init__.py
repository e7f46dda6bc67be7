"""LunarLander's profile, geometry, reward terms, heuristic demonstrations and engine failure wrapper."""
