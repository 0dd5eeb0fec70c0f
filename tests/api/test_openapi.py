"""The names in the OpenAPI document, from which users generate clients."""

import json
import re

PUBLISHED_SCHEMA_NAMES = """
    ArchitectureView AugmentationSpec Body_upload_dataset_v1_datasets_post
    Body_upload_model_v1_models_post Box BoxSpec Card Counts DatasetView Decision DetectorCard
    Edits EvaluationSpec FieldError FilteringSpec GenerationSpec Job JobSummary LayoutSourceSpec
    LayoutSpec ModelView Origin OutputStatistics Overlap Page_ArchitectureView_ Page_DatasetView_
    Page_JobSummary_ Page_ModelView_ Page_SampleView_ Problem Progress Report SampleView Scene
    SceneSpec ScoringSpec SlicingSpec Spread Suspect TagEdit TaggingSpec TrainingSpec Window
"""
PUBLISHED_OPERATION_IDS = """
    alive_healthz_get augment_v1_augmentations_post cancel_job_v1_jobs__job_id__cancel_post
    delete_dataset_v1_datasets__dataset_id__delete delete_job_v1_jobs__job_id__delete
    delete_model_v1_models__model_id__delete edit_dataset_v1_datasets__dataset_id__edits_post
    evaluate_v1_evaluations_post export_dataset_v1_datasets__dataset_id__export_get
    export_model_v1_models__model_id__export_get filter_slices_v1_filterings_post
    follow_job_v1_jobs__job_id__events_get generate_v1_generations_post
    get_dataset_v1_datasets__dataset_id__get
    get_image_v1_datasets__dataset_id__samples__sample_id__image_get get_job_v1_jobs__job_id__get
    get_model_v1_models__model_id__get
    get_original_v1_datasets__dataset_id__samples__sample_id__original_get
    get_preview_v1_jobs__job_id__previews__number__get
    get_report_v1_datasets__dataset_id__report_get get_report_v1_jobs__job_id__report_get
    get_sample_v1_datasets__dataset_id__samples__sample_id__get
    get_sheet_v1_datasets__dataset_id__sheet_get list_architectures_v1_detectors_get
    list_datasets_v1_datasets_get list_jobs_v1_jobs_get list_models_v1_models_get
    list_samples_v1_datasets__dataset_id__samples_get metrics_metrics_get ready_readyz_get
    retry_job_v1_jobs__job_id__retry_post score_v1_scorings_post slice_scenes_v1_slicings_post
    suggest_tags_v1_taggings_post train_v1_trainings_post upload_dataset_v1_datasets_post
    upload_model_v1_models_post
"""


def test_openapi_keeps_published_schema_names(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert set(PUBLISHED_SCHEMA_NAMES.split()) <= schemas.keys()
    # FastAPI prefixes the module path if two classes have the same name.
    assert not [name for name in schemas if "__" in name]


def test_openapi_references_resolve_and_are_stable_across_requests(client):
    document = client.get("/openapi.json").json()
    referenced_names = re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document))
    assert set(referenced_names) == document["components"]["schemas"].keys()
    assert client.get("/openapi.json").json() == document


def test_openapi_keeps_published_operation_ids(client):
    paths = client.get("/openapi.json").json()["paths"].values()
    operation_ids = {operation["operationId"] for path in paths for operation in path.values()}
    assert set(PUBLISHED_OPERATION_IDS.split()) <= operation_ids


def test_latency_metric_keeps_published_route_labels(client):
    for path in ("/", "/healthz", "/readyz", "/metrics", "/unknown"):
        client.get(path)
    client.post("/v1/generations", json={})
    labels = set(re.findall(r'route="(\w+)"', client.get("/metrics").text))
    assert labels == {"page", "alive", "ready", "metrics", "none", "generate"}
