"""Detects the format of each JSON and XML file from its content, and parses it."""

import json
import posixpath
from collections.abc import Iterator

from sarsynth.core.data.formats import coco, cvat, hrsc, label_studio, labelme, voc
from sarsynth.core.data.formats.inventory import ErrorList, FileInventory, collect_errors
from sarsynth.core.data.formats.labels import LabelFile
from sarsynth.core.data.formats.sidecars import ROOT_FILES
from sarsynth.core.data.formats.unread_files import report_unread_labels
from sarsynth.core.data.formats.xml_parser import parse_xml
from sarsynth.core.data.import_options import ImportOptions


def read_structured_labels(inventory: FileInventory, options: ImportOptions) -> Iterator[LabelFile]:
    """Yield each pending JSON or XML file that is in a known label format. Others stay pending."""
    hrsc_class_names = hrsc.read_class_names(inventory)
    for file in inventory.list_pending(".json", ".xml"):
        if posixpath.basename(file).lower() in ROOT_FILES:
            continue
        errors: ErrorList = []
        label_file = None
        with collect_errors(errors, file):
            if file.lower().endswith(".json"):
                label_file = _read_json(inventory, file)
            else:
                label_file = _read_xml(inventory, file, hrsc_class_names)
        for _, message in errors:
            report_unread_labels(inventory, file, message, options)
        if label_file is not None:
            inventory.mark_used(file)
            yield label_file


def _read_json(inventory: FileInventory, file: str) -> LabelFile | None:
    try:
        content = json.loads((inventory.root / file).read_bytes())
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON: {error}") from None
    if coco.is_coco_document(content):
        return coco.read_coco(file, content)
    if labelme.is_labelme_document(content):
        return labelme.read_labelme(file, content)
    if label_studio.is_label_studio_document(content):
        return label_studio.read_label_studio(file, content)
    return None


def _read_xml(
    inventory: FileInventory, file: str, hrsc_class_names: dict[str, str]
) -> LabelFile | None:
    root = parse_xml(inventory.root / file)
    if voc.is_voc_document(root):
        return voc.read_voc(file, root)
    if cvat.is_cvat_document(root):
        return cvat.read_cvat(file, root)
    if hrsc.is_hrsc_document(root):
        return hrsc.read_hrsc(file, root, hrsc_class_names)
    return None
