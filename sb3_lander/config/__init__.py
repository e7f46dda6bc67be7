"""From YAML text to a validated config."""
