"""The ordered class list of a dataset or a model, with the ids that label formats use."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ClassTable:
    """Class names in their declared order, whether or not any box uses them.

    Attributes:
        names: The index of a name is its YOLO class id. An id that the source did not name
            has its decimal digits as its name, so that later ids do not shift.
        coco_ids: The COCO category id of each name that the source gave one.
    """

    names: tuple[str, ...] = ()
    coco_ids: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_names(cls, names: Iterable[str]) -> ClassTable:
        """Build a table from an ordered class list, such as a model's."""
        return cls(tuple(names))

    @classmethod
    def merge(cls, tables: Iterable[ClassTable]) -> ClassTable:
        """Concatenate `tables`. Where they disagree on a name's index or id, the first one wins."""
        names: dict[str, None] = {}
        coco_ids: dict[str, int] = {}
        used_ids: set[int] = set()
        for table in tables:
            names |= dict.fromkeys(table.names)
            for name, coco_id in table.coco_ids.items():
                if name not in coco_ids and coco_id not in used_ids:
                    coco_ids[name] = coco_id
                    used_ids.add(coco_id)
        return cls(tuple(names), coco_ids)

    def with_names(self, names: Iterable[str]) -> ClassTable:
        """Return a table with the undeclared `names` appended in sorted order."""
        return ClassTable((*self.names, *sorted(set(names) - set(self.names))), self.coco_ids)

    def get_indices(self) -> dict[str, int]:
        """Return the YOLO class id of each name."""
        indices: dict[str, int] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(name, index)
        return indices

    def get_coco_ids(self) -> dict[str, int]:
        """Return the COCO category id of each name, in class order.

        Names without a declared id get the ids after the highest declared one, or from 1.
        """
        next_id = max(self.coco_ids.values(), default=0) + 1
        names = self.get_indices()
        new_names = (name for name in names if name not in self.coco_ids)
        ids = {name: next_id + offset for offset, name in enumerate(new_names)} | self.coco_ids
        return {name: ids[name] for name in names}
