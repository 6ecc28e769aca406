"""The check that the studies' settings share."""


def require_at_least(settings: object, **least: float) -> None:
    """Refuses a named field that is below its limit. None passes."""
    for name, limit in least.items():
        if (value := getattr(settings, name)) is not None and not value >= limit:
            raise ValueError(f"{name} must be at least {limit}, not {value}.")
