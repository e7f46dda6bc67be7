# The paper's tuned settings, retrained with the standard no-fly zone.
extends: tuned.yaml
wrappers:
  no_fly_zone: {zones: [{x: 1.0, y: 4.5, radius: 0.6}]}
rewards:
  no_fly: {weight: -3, band: [0, 1]}
