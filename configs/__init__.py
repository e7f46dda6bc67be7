"""The bundled runs and studies, found by name."""
