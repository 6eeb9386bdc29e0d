"""Numbers and durations as people read them."""


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def is_of_ordinary_size(value: float) -> bool:
    """Whether a few decimals show it well."""
    return value == 0 or 0.01 <= abs(value) < 1e9


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if 10 <= abs(value) < 1e9 else f"{value:.3g}"
