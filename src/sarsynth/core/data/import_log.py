"""The record of what an import left out, which the dataset report shows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

_MAX_LISTED_REASONS = 10
_MAX_LISTED_EXAMPLES = 3


class IgnoredFile(BaseModel):
    """An uploaded file that is not part of the dataset."""

    path: str = Field(description="The path, relative to the dataset's root directory.")
    reason: str = Field(description="Why the file was ignored.")


class SkippedBox(BaseModel):
    """An invalid box that was left out of the dataset."""

    location: str = Field(description="The label file, and the line or object in it.")
    reason: str = Field(description="What is wrong with the box.")


@dataclass(frozen=True)
class ImportLog:
    """What an import used and left out. It is empty for a dataset that a job produced."""

    used_file_count: int = 0
    ignored_files: Sequence[IgnoredFile] = ()
    skipped_boxes: Sequence[SkippedBox] = ()
    warnings: Sequence[str] = ()

    def format_warnings(self) -> list[str]:
        """Return `warnings`, then a summary of the skipped boxes and of the ignored files."""
        lines = list(self.warnings)
        if self.skipped_boxes:
            examples = format_examples([f"{b.location} ({b.reason})" for b in self.skipped_boxes])
            lines.append(f"invalid boxes skipped: {len(self.skipped_boxes):,}: {examples}")
        paths_by_reason: dict[str, list[str]] = defaultdict(list)
        for file in self.ignored_files:
            paths_by_reason[file.reason].append(file.path)
        groups = sorted(paths_by_reason.items(), key=lambda group: -len(group[1]))
        for reason, paths in groups[:_MAX_LISTED_REASONS]:
            lines.append(f"files ignored ({reason}): {len(paths):,}: {format_examples(paths)}")
        if remaining_count := sum(len(paths) for _, paths in groups[_MAX_LISTED_REASONS:]):
            lines.append(f"files ignored for other reasons: {remaining_count:,}; see the report")
        return lines


def format_examples(names: Sequence[str]) -> str:
    """Return the first three of `names`, and the number of remaining ones."""
    examples = ", ".join(names[:_MAX_LISTED_EXAMPLES])
    remaining_count = len(names) - _MAX_LISTED_EXAMPLES
    return f"{examples} and {remaining_count:,} more" if remaining_count > 0 else examples
