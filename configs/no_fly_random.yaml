# A lander that avoids a zone whose position is sampled for each episode.
extends: no_fly.yaml
steps: 800_000
wrappers:
  no_fly_zone: {zones: [{x: [-2.5, 2.5], y: [3, 6], radius: 0.6}], band: [0, 0.8]}
rewards:
  no_fly: {band: [0, 0.8]}
  # A detour ends in a harder landing, and a sharp one can end in a spin.
  touchdown_speed: {allowed: 1.8}
  tilt: {weight: -5, allowed: 0.4}
algorithm: {caution: 6}
