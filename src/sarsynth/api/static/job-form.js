// The form that submits a job. Its fields are generated from the OpenAPI schema.

import { fetchAllItems, fetchJson, postRequest } from "./api.js";
import {
  createDetails,
  createElement,
  createForm,
  createHint,
  createLabel,
  createLink,
  createRow,
  createSelect,
  setChildren,
} from "./dom.js";
import { fetchOpenApi, resolveSchema, SchemaFields } from "./schema-form.js";
import { loadSessionValue, saveSessionValue } from "./storage.js";

const STORAGE_KEY = "job-form";
// An edit of one of these fields changes the other fields' defaults, choices or visibility.
const CONTROLLING_FIELDS = ["dataset_id", "preset", "kind"];

// `primaryFields` follow the dataset. All other fields are under "More options".
const JOB_KINDS = {
  Augmentation: {
    path: "/v1/augmentations",
    primaryFields: ["minutes", "count", "steps"],
    labels: { steps: "Filters" },
  },
  Training: { path: "/v1/trainings", primaryFields: ["name", "kind", "minutes"] },
  Evaluation: { path: "/v1/evaluations", primaryFields: ["sets", "controls", "seeds"] },
  Prediction: { path: "/v1/predictions", primaryFields: ["detector", "min_score"] },
  Filtering: { path: "/v1/filterings", primaryFields: ["steps", "reference_dataset_id"], labels: { steps: "Filters" } },
  Scoring: { path: "/v1/scorings", primaryFields: ["steps", "reference_dataset_id"], labels: { steps: "Scores" } },
  Slicing: { path: "/v1/slicings", primaryFields: ["size", "step"] },
  Splitting: { path: "/v1/splittings", primaryFields: ["val_share", "test_share"] },
  Tagging: { path: "/v1/taggings", primaryFields: [] },
};

/** Return the choices of the fields that refer to a stored resource, for the job `kind` on `dataset`. */
function getResourceOptions(kind, dataset, { datasets, models, architectures }) {
  const getModelNames = (modelKind) => models.filter(({ card }) => card.kind === modelKind).map(({ name }) => name);
  const nameGroups = Map.groupBy(datasets, ({ name }) => name);
  const datasetOptions = datasets.map(({ id, name, samples }) => {
    const idSuffix = nameGroups.get(name).length > 1 ? `, ${id.slice(0, 8)}` : "";
    return [id, `${name} (${samples} images${idSuffix})`];
  });
  const acceptsArchitecture = kind !== "Prediction";
  const acceptsTrainedDetector = !["Training", "Evaluation"].includes(kind);
  return {
    dataset_id: datasetOptions,
    reference_dataset_id: datasetOptions,
    ceiling_dataset_id: datasetOptions,
    sets: datasetOptions,
    class_weights: dataset.classes,
    model: getModelNames("generator"),
    from_model: [...(kind === "Augmentation" ? ["auto", "none"] : []), ...getModelNames("generator")],
    detector: [
      ...(acceptsArchitecture ? architectures.map(({ name }) => name) : []),
      ...(acceptsTrainedDetector ? getModelNames("detector") : []),
    ],
  };
}

/** Return the fields of a training that apply only to the other kinds of model than `modelKind`. */
function listInapplicableFields(fieldsByKind, modelKind) {
  return Object.entries(fieldsByKind).flatMap(([kind, names]) => (kind === modelKind ? [] : names));
}

/**
 * Create the "New job" panel, with this tab's earlier input.
 * @param {URLSearchParams} query `dataset` preselects a dataset. `detector` preselects a prediction with that model.
 */
export async function createJobForm(query, signal) {
  const [openApi, metadata, datasets, models, architectures] = await Promise.all([
    fetchOpenApi(signal),
    fetchJson("/forms/metadata", signal),
    ...["datasets", "models", "detectors"].map((collection) => fetchAllItems(`/v1/${collection}`, signal)),
  ]);
  if (!datasets.length) return createHint("To start a job, first ", createLink("datasets", "upload a dataset"), ".");
  const kindSelect = createSelect(Object.keys(JOB_KINDS), { onchange: renderForm });
  const kindDescription = createElement("span", { class: "hint" });
  const formContainer = createElement("div", { oninput: handleInput });
  // `inputs` maps a job kind to its unparsed inputs, by field name. The dataset is shared by all kinds.
  const draft = loadSessionValue(STORAGE_KEY) ?? { kind: kindSelect.value, datasetId: null, inputs: {} };
  draft.datasetId = query.get("dataset") ?? draft.datasetId;
  if (query.has("detector")) {
    draft.kind = "Prediction";
    draft.inputs.Prediction = { ...draft.inputs.Prediction, detector: query.get("detector") };
  }
  kindSelect.value = draft.kind;
  // A reload must not apply the query again, over later edits.
  history.replaceState(null, "", "#/jobs");

  function handleInput({ target }) {
    if (target.name === "dataset_id") draft.datasetId = target.value;
    if (CONTROLLING_FIELDS.includes(target.name)) {
      renderForm();
      formContainer.querySelector(`[name=${target.name}]`).focus();
    }
    saveSessionValue(STORAGE_KEY, draft);
  }

  async function displayDefaultCount(countInput, datasetId, preset) {
    const path = `/forms/datasets/${datasetId}/augmentation-count?preset=${preset}`;
    countInput.placeholder = await fetchJson(path, signal);
  }

  function renderForm() {
    const kind = kindSelect.value;
    const { path, primaryFields, labels } = JOB_KINDS[kind];
    const schema = resolveSchema(openApi, openApi.paths[path].post.requestBody.content["application/json"].schema);
    // The stored dataset may have been deleted.
    const dataset = datasets.find(({ id }) => id === draft.datasetId) ?? datasets[0];
    const inputs = { ...draft.inputs[kind], dataset_id: dataset.id };
    Object.assign(draft, { kind, datasetId: dataset.id });
    draft.inputs[kind] = inputs;
    saveSessionValue(STORAGE_KEY, draft);
    kindDescription.textContent = schema.description;

    const getChoice = (name) => inputs[name] || schema.properties[name]?.default;
    const options = getResourceOptions(kind, dataset, { datasets, models, architectures });
    if (kind === "Prediction" && !options.detector.length) {
      setChildren(
        formContainer,
        createHint("No detector is stored. First run a training whose model type is detector."),
      );
      return;
    }
    const fields = new SchemaFields(schema, {
      inputs,
      labels,
      options,
      defaults: metadata.preset_defaults[getChoice("preset")]?.[schema.title],
      excludedNames:
        kind === "Training" ? listInapplicableFields(metadata.training_fields_by_kind, getChoice("kind")) : [],
    });

    async function submitJob() {
      const spec = fields.getValues();
      // `sets` maps arm names to datasets. The form offers one arm.
      if (spec.sets) spec.sets = { synthetic: spec.sets };
      try {
        location.hash = `/jobs/${(await postRequest(path, spec)).id}`;
      } catch (error) {
        throw fields.displayError(error);
      }
    }

    const primaryNames = ["dataset_id", ...primaryFields];
    const secondaryNames = fields.names.filter((name) => !primaryNames.includes(name));
    const moreOptions = createDetails("More options", fields.createGrid(secondaryNames));
    moreOptions.hidden = !secondaryNames.length;
    // An option that is set stays visible, because it affects the job.
    moreOptions.open = formContainer.querySelector("details")?.open || secondaryNames.some((name) => inputs[name]);
    const form = createForm("Start", submitJob, fields.createGrid(primaryNames), moreOptions);
    setChildren(formContainer, form);
    if (kind === "Augmentation") displayDefaultCount(form.elements.count, dataset.id, getChoice("preset"));
  }

  renderForm();
  const heading = createRow(createLabel("New job", kindSelect), kindDescription);
  return createElement("section", { class: "panel" }, heading, formContainer);
}
