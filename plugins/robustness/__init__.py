"""Wrappers that simulate sensor and actuator faults."""
