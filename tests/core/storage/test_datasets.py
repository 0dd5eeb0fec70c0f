"""The class table of a stored dataset, on each database."""

from sarsynth.core.data.class_table import ClassTable
from sarsynth.core.data.dataset import Dataset
from sarsynth.core.storage.tables import DatasetRow


def test_full_and_partial_loads_keep_the_class_table(store, dataset):
    table = ClassTable(("zeppelin", *dataset.classes), {"zeppelin": 90})
    row = store.datasets.add(Dataset(dataset, table), "toy")
    assert row.summary["classes"] == list(table.names)
    assert store.datasets.load(row.id).class_table == table
    assert store.datasets.load(row.id, range(1, 2)).class_table == table


def test_dataset_stored_without_a_class_table_opens(store, dataset):
    row = store.datasets.add(dataset, "toy")
    with store.scope.begin_transaction() as transaction, transaction.commit() as session:
        summary = {key: value for key, value in row.summary.items() if key != "class_table"}
        session.get(DatasetRow, row.id).summary = summary
    loaded = store.datasets.load(row.id)
    assert "class_table" not in store.datasets.get(row.id).summary
    assert (loaded.classes, len(loaded)) == (dataset.used_classes, len(dataset))
