# A lander that avoids the standard no-fly zone.
extends: lander.yaml
steps: 600_000
wrappers:
  no_fly_zone: {zones: [{x: 1.0, y: 4.5, radius: 0.6}], band: [0, 0.6]}
rewards:
  no_fly: {weight: -10, band: [0, 0.6], graded: true}
