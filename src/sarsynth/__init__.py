"""Generates labelled synthetic SAR slices from rotated boxes. `Client` is the Python interface."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sarsynth.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> Any:
    """Import the client on first use, so that importing any other module does not pay for it."""
    if name == "Client":
        from sarsynth.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
