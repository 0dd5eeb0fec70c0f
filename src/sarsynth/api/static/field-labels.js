// The labels of the API's request and result fields. A field that is not listed is labelled with its name.

import { formatLabel } from "./dom.js";

const FIELD_LABELS = {
  allow_overlap: "Allow overlap with val and test",
  audit_doubt: "Audit threshold",
  base: "Model family",
  box_steps: "Stage 2 steps (boxes)",
  ceiling_dataset_id: "Upper-bound dataset",
  clarity_drop: "Clarity: fraction to drop",
  count: "Synthetic slices",
  detector_minutes: "Detector time budget (minutes)",
  from_model: "Generator to fine-tune",
  guess_boxes: "Train on pseudo-labels",
  guessed: "Images with pseudo-labels for training",
  hsgagm_choice: "HSGAGM: fraction of references",
  influence_drop: "Influence: fraction to drop",
  kind: "Model type",
  labels: "Label format",
  least_visible: "Minimum visible fraction of a box",
  max_no_data_share: "Maximum no-data fraction",
  min_score: "Minimum confidence",
  minutes: "Time budget (minutes)",
  model: "Existing generator",
  name: "Model name",
  no_data_slices: "Slices dropped for no data",
  ordinary_augmentation: "Geometric augmentation",
  pseudo_labelled: "Images with pseudo-labels in the output",
  pseudo_labels: "Export pseudo-labels",
  quality: "Image quality",
  ratio: "Synthetic-to-real ratio",
  ratios: "Synthetic-to-real ratios",
  real: "Real images",
  scene_steps: "Stage 1 steps (scenes)",
  seeds: "Runs for each arm",
  sets: "Synthetic dataset",
  size: "Slice size (pixels)",
  sources: "Sources (none: automatic)",
  step: "Stride (pixels)",
  steps: "Training steps",
  test_share: "Test fraction",
  val_ap50: "AP50 (%)",
  val_ap50_95: "AP50:95 (%)",
  val_ap75: "AP75 (%)",
  val_images: "Images",
  val_recall: "Recall (%)",
  val_share: "Validation fraction",
  wanted: "Requested",
};

/** Return the label of the field `name`. `overrides` has the labels that apply to only one form or result. */
export function getFieldLabel(name, overrides = {}) {
  return overrides[name] ?? FIELD_LABELS[name] ?? formatLabel(name.replace(/_id$/, ""));
}
