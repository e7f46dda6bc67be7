"""Decorators that declare properties of a factory. Each sets the attribute of the same name."""

from collections.abc import Callable


def _create_marker[Factory](name: str, value: object) -> Callable[[Factory], Factory]:
    def mark(factory: Factory) -> Factory:
        setattr(factory, name, value)
        return factory

    return mark


def default_weight[Factory](weight: float) -> Callable[[Factory], Factory]:
    """Set a reward term's `weight` for configs that do not set one. Without this decorator it is 1."""
    return _create_marker("default_weight", weight)


def requires_profile[Factory](name: str) -> Callable[[Factory], Factory]:
    """Reject a component during validation if the profile `name` does not apply to the env."""
    return _create_marker("requires_profile", name)


def symmetric[Factory](factory: Factory) -> Factory:
    """Declare that a reward term has the same value for a step and for its mirror image."""
    mark: Callable[[Factory], Factory] = _create_marker("symmetric", True)
    return mark(factory)
