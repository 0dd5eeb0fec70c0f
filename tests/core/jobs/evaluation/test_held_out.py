"""Tests of the selection of the images that an evaluation measures."""

from sarsynth.core.jobs.evaluation.held_out import select_held_out


def test_selection_excludes_images_that_overlap_the_ceiling(context, resolve_spec):
    selection = select_held_out(resolve_spec(ceiling_dataset_id="overlapping"), context)
    assert selection.excluded_indices == [0, 1, 2]
    assert list(selection.overlap) == ["ceiling_dataset_id"]
