"""Units of length and of speed, for travel times in minutes."""

from ..text import LineError

_METERS = {
    name: meters
    for names, meters in {
        "m meter meters metre metres": 1.0,
        "km kilometer kilometers kilometre kilometres": 1000.0,
        "ft foot feet": 0.3048,
        "yd yard yards": 0.9144,
        "mi mile miles": 1609.344,
    }.items()
    for name in names.split()
}
_MINUTES = {
    name: minutes
    for names, minutes in {
        "s sec second seconds": 1 / 60,
        "min mins minute minutes": 1.0,
        "h hr hour hours": 60.0,
    }.items()
    for name in names.split()
}
_SPEEDS = {"mph": "mi/h", "kph": "km/h", "kmh": "km/h", "kmph": "km/h", "mps": "m/s", "fps": "ft/s"}
UNIT_NAMES = frozenset([*_METERS, *_MINUTES, *_SPEEDS])


def get_minutes(time_unit: str) -> float:
    if time_unit not in _MINUTES:
        raise LineError(0, f"unknown unit of time {time_unit!r:.40}; use s, min or h")
    return _MINUTES[time_unit]


def compute_time_factor(length_unit: str, speed_unit: str) -> tuple[float, str]:
    """Return the factor from length / speed to minutes, and a description of the units.

    An empty unit is unknown. It is then assumed to match the other one.
    """
    if length_unit and length_unit not in _METERS:
        raise LineError(0, f"unknown unit of length {length_unit!r:.40}; use m, km, ft, yd or mi")
    if not speed_unit and not length_unit:
        return 60.0, "assuming that free_speed is in units of length per hour"
    is_imperial = length_unit and _METERS[length_unit] not in (1, 1000)
    speed = speed_unit or ("mph" if is_imperial else "km/h")
    ratio = _SPEEDS.get(speed, speed).replace("_", " ").replace(" per ", "/")
    distance, _, duration = map(str.strip, ratio.partition("/"))
    if distance not in _METERS or duration not in _MINUTES:
        raise LineError(0, f"unknown unit of speed {speed!r:.40}; use km/h, mph, m/s or ft/min")
    length = length_unit or distance
    description = f"with length in {length}{' (assumed)' * (not length_unit)}"
    description += f" and free_speed in {speed}{' (assumed)' * (not speed_unit)}"
    return _METERS[length] / _METERS[distance] * _MINUTES[duration], description
