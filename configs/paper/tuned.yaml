# The paper's tuned settings.
extends: initial.yaml
algorithm: {buffer_size: 80_000, target_update_interval: 700}
