"""The error of a command."""

from sarsynth.client.errors import ClientError


class CommandError(ClientError):
    """A command failed. `main` prints the message without a traceback."""
