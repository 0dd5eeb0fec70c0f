"""Tests of the user's edits to a dataset."""

from pathlib import Path

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset, Sample
from sarsynth.core.data.edits import Edits, apply_edits


def test_edits_keep_the_class_table():
    class_table = ClassTable(("ship", "bridge"), {"ship": 7, "bridge": 3})
    dataset = Dataset([Sample("a", Path(), 64, 64, ())], class_table)
    edited = apply_edits(dataset, Edits(decisions=[{"sample": 0, "keep": False}]))
    assert edited.class_table == class_table
