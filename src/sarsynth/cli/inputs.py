"""Converts the dataset arguments of a command to stored datasets."""

from sarsynth.cli.errors import CommandError
from sarsynth.client import Client, Dataset
from sarsynth.client.connection import Json
from sarsynth.client.resources import is_local_dataset

# A wrong value of these changes the boxes of a dataset, and two datasets seldom share a value.
_SINGLE_DATASET_OPTIONS = {"labels", "angle_convention"}


def open_datasets(
    client: Client, import_options: Json, *sources: str | None
) -> dict[str | None, Dataset]:
    """Return the dataset of each source that is not None. Paths are read with `import_options`.

    Raises `CommandError` if an option would apply to no path, or is ambiguous among several.
    """
    unique_sources = [source for source in dict.fromkeys(sources) if source is not None]
    paths = list(filter(is_local_dataset, unique_sources))
    for name in import_options:
        flag = f"--{name.replace('_', '-')}"
        if not paths:
            raise CommandError(
                f"{flag} applies to a directory or a zip file, and {unique_sources[0]} is neither; "
                "for a stored dataset, pass its original files"
            )
        if len(paths) > 1 and name in _SINGLE_DATASET_OPTIONS:
            raise CommandError(
                f"{flag} could apply to any of {', '.join(paths)}; run `sarsynth datasets upload` "
                "with it on the intended one, and pass the id that it prints"
            )
    return {
        source: client.upload_dataset(source, **import_options)
        if source in paths
        else client.get_dataset(source)
        for source in unique_sources
    }


def open_dataset(client: Client, import_options: Json, source: str) -> Dataset:
    """Return the dataset of a command that reads only one."""
    return open_datasets(client, import_options, source)[source]
