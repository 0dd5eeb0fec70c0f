"""A fake curation step."""

from sarsynth.core.curation.step import CurationStep, add_scores


class RejectingStep(CurationStep):
    """Adds the score `name`, and drops the samples for which `is_rejected(sample)` is true.

    `batches` records each batch that it has processed.
    """

    def __init__(self, is_rejected, name, relative_cost=1):
        self._is_rejected = is_rejected
        self.name = name
        self.relative_cost = relative_cost
        self.batches = []

    def process_batch(self, batch):
        self.batches.append(batch)
        return (add_scores(sample, {self.name: 1.0}) for sample in batch.samples)

    def select_rejected(self, batch):
        return {index for index, sample in enumerate(batch.samples) if self._is_rejected(sample)}
