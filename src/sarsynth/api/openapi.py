"""Keeps the schema names in the OpenAPI document independent of Python class names.

Client generators turn schema names into type names, so a schema name is public interface.
"""

from typing import Any

from fastapi import FastAPI

_REFERENCE_PREFIX = "#/components/schemas/"
_PUBLISHED_NAME_BY_CLASS_NAME = {
    "BoxIssue": "Suspect",
    "DatasetReport": "Report",
    "DatasetUpload": "Body_upload_dataset_v1_datasets_post",
    "GeneratorCard": "Card",
    "KeepOverride": "Decision",
    "Provenance": "Origin",
    "SceneReference": "Scene",
    "SplitCounts": "Counts",
    "SplitOverlap": "Overlap",
    "SummaryStatistics": "Spread",
}


class StableSchemaApp(FastAPI):
    """A FastAPI application whose OpenAPI document uses the published schema names."""

    def openapi(self) -> dict[str, Any]:
        """Return a copy of FastAPI's cached document, with schemas and references renamed."""
        document: dict[str, Any] = _rename_references(super().openapi())
        schemas = document["components"]["schemas"]
        for class_name, published_name in _PUBLISHED_NAME_BY_CLASS_NAME.items():
            schemas[published_name] = schemas.pop(class_name) | {"title": published_name}
        document["components"]["schemas"] = dict(sorted(schemas.items()))
        return document


def _rename_references(node: Any) -> Any:
    """Return a copy of the JSON value `node`. References occur in `$ref` and in discriminators."""
    if isinstance(node, dict):
        return {key: _rename_references(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_rename_references(item) for item in node]
    if isinstance(node, str) and node.startswith(_REFERENCE_PREFIX):
        name = node.removeprefix(_REFERENCE_PREFIX)
        return _REFERENCE_PREFIX + _PUBLISHED_NAME_BY_CLASS_NAME.get(name, name)
    return node
