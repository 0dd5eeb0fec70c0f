// The Generate view: edits a generation request, submits it, and displays the generated slices.

import { fetchAllItems, fetchJson, fetchOptionalJson, getApiKey, postRequest, streamJobUpdates } from "./api.js";
import {
  createButton,
  createCheckboxGroup,
  createDetails,
  createElement,
  createForm,
  createHint,
  createLabel,
  createLink,
  createRow,
  createSelect,
  createSvgElement,
  getCheckedValues,
  setChildren,
  showError,
} from "./dom.js";
import { createExportControls } from "./downloads.js";
import { BoxEditor } from "./editor.js";
import { createGeneratedSlices } from "./generated-slices.js";
import {
  buildRequest,
  convertJobToDraft,
  createRandomSeed,
  DEFAULT_SIDE_PIXELS,
  getFixedLayouts,
  loadDraft,
  resolveLabel,
  saveDraft,
  switchModel,
} from "./generation-draft.js";
import { createDisconnectedIndicator, createProgressIndicator } from "./jobs.js";
import { createBoxOutline, createSvgImage } from "./slices.js";

const SCENE_USE_OPTIONS = [
  ["insert", "add targets to it"],
  ["guide", "generate a similar scene"],
  ["repaint", "generate a new scene around its targets"],
  ["", "only show it here"],
];

const FORM_ID = "generation-form";
const MIN_SIDE_PIXELS = 64;
const MAX_SIDE_PIXELS = 2048;
const SCENE_IMAGE_SIZE_PIXELS = 4096;

const quoteShellArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Create a number input that displays `target[name]` and writes to it. A blank input writes null. */
function createNumberInput(target, name, attributes) {
  const oninput = ({ target: input }) => {
    target[name] = input.value ? input.valueAsNumber : null;
  };
  return createElement("input", { type: "number", name, value: target[name], oninput, ...attributes });
}

function formatCurlCommand(request) {
  const authorization = getApiKey() ? ' -H "Authorization: Bearer $SARSYNTH_API_KEY"' : "";
  const headers = `-H 'Content-Type: application/json' -H 'Prefer: wait=60'${authorization}`;
  const url = quoteShellArgument(`${location.origin}/v1/generations`);
  return `curl ${url} ${headers} -d ${quoteShellArgument(JSON.stringify(request))}`;
}

async function renderResults(datasetId, signal) {
  const dataset = await fetchOptionalJson(`/v1/datasets/${datasetId}`, signal);
  if (!dataset) return createHint("The slices of the last job were deleted.");
  const [slices, exportControls] = await Promise.all([
    createGeneratedSlices(dataset, signal),
    createExportControls(dataset, signal),
  ]);
  return [createRow(createLink(`datasets/${datasetId}`, dataset.name), exportControls), slices];
}

/** Render the progress of the generation job `jobId` into `section`, and then its slices or its error. */
async function watchGeneration(jobId, section, signal) {
  const renderStatus = (status) => setChildren(section, createRow(status, createLink(`jobs/${jobId}`, "Open the job")));
  let job;
  for await (job of streamJobUpdates(jobId, () => renderStatus(createDisconnectedIndicator()), signal)) {
    renderStatus(createProgressIndicator(job));
  }
  if (job.result) setChildren(section, await renderResults(job.result.dataset_id, signal));
  else if (job.error) section.append(createElement("p", { class: "error-message" }, job.error));
}

/** Return the `{dataset, sample}` that `scene` refers to, or null if either does not exist. */
async function fetchScene(scene, signal) {
  const path = `/v1/datasets/${encodeURIComponent(scene.dataset_id)}`;
  const [dataset, sample] = await Promise.all([
    fetchOptionalJson(path, signal),
    fetchOptionalJson(`${path}/samples/${scene.sample}`, signal),
  ]);
  return dataset && sample && { dataset, sample };
}

/** Return the generator that has the most of `classNames`. `currentName` wins a tie. */
function findBestModel(generators, classNames, currentName) {
  const sceneClasses = new Set(classNames.map((name) => name.toLowerCase()));
  const countMatches = ({ card }) => card.classes.filter((name) => sceneClasses.has(name.toLowerCase())).length;
  const maxMatchCount = Math.max(...generators.map(countMatches));
  const bestModels = generators.filter((model) => countMatches(model) === maxMatchCount);
  return bestModels.find(({ name }) => name === currentName) ?? bestModels[0];
}

/** Update `draft` from the query parameter `job` or `model`, or from `dataset` and `sample`. */
async function applyQuery(draft, query, generators, signal) {
  if (query.has("job")) {
    const job = await fetchJson(`/v1/jobs/${encodeURIComponent(query.get("job"))}`, signal);
    if (job.kind !== "generation")
      throw new Error(`Cannot open job ${job.id}: expected a generation, got ${job.kind}.`);
    Object.assign(draft, convertJobToDraft(job));
  } else if (query.has("model")) {
    const model = generators.find(({ name }) => name === query.get("model"));
    if (!model) throw new Error(`Model ${query.get("model")} does not exist.`);
    switchModel(draft, model);
  } else if (query.has("dataset")) {
    draft.layoutJobId = null;
    draft.scene = { dataset_id: query.get("dataset"), sample: Number(query.get("sample")), use: "insert", x: 0, y: 0 };
    const scene = await fetchScene(draft.scene, signal);
    if (!scene) return;
    const { dataset, sample } = scene;
    if (!sample.boxes) draft.scene.use = "guide";
    const fitsSlice = Math.max(sample.width, sample.height) <= MAX_SIDE_PIXELS;
    draft.width = fitsSlice ? sample.width : DEFAULT_SIDE_PIXELS;
    draft.height = fitsSlice ? sample.height : DEFAULT_SIDE_PIXELS;
    switchModel(draft, findBestModel(generators, dataset.classes, draft.model));
  }
}

function createSceneLayer({ dataset, sample }, signal) {
  const image = createSvgImage(sample, sample.image_url, SCENE_IMAGE_SIZE_PIXELS, signal);
  const outlines = sample.boxes?.map((box) => createBoxOutline(box, dataset.classes));
  return createSvgElement("g", { class: "scene" }, image, outlines);
}

function createSceneControls(scene, sampleName, onRemove) {
  const useSelect = createSelect(SCENE_USE_OPTIONS, {
    oninput: () => {
      scene.use = useSelect.value;
    },
  });
  useSelect.value = scene.use;
  return createRow(
    createLabel(`With ${sampleName},`, useSelect),
    createLabel("from x", createNumberInput(scene, "x", { min: 0, required: true })),
    createLabel("y", createNumberInput(scene, "y", { min: 0, required: true })),
    createButton("Use a blank canvas", onRemove),
  );
}

/** Return the fixed layouts of the job `draft.layoutJobId`, or null. If that job was deleted, report it. */
async function fetchFixedLayouts(draft, signal) {
  if (!draft.layoutJobId) return null;
  const job = await fetchOptionalJson(`/v1/jobs/${draft.layoutJobId}`, signal);
  if (job) return getFixedLayouts(job.spec);
  showError(new Error(`Job ${draft.layoutJobId}, which had the layouts, was deleted. Using the drawn boxes.`));
  draft.layoutJobId = null;
  return null;
}

function createFixedLayoutPanel({ boxes, layouts, layouts_from }, onRemove) {
  let source;
  if (layouts) source = `the job's layouts (${layouts.length})`;
  else if (boxes) source = `the job's boxes (${boxes.length}), which are given by their corners`;
  else source = [`${layouts_from.kind} layouts from `, createLink(`datasets/${layouts_from.dataset_id}`, "a dataset")];
  return createElement(
    "div",
    { class: "panel" },
    createElement("p", {}, "This request uses ", source, ". They are sent unchanged."),
    createRow(createButton("Draw boxes instead", onRemove)),
  );
}

/** Return a sentence that names the labels of `boxes` that the generator lacks, or "" if it has all of them. */
function describeReplacedLabels(boxes, { name, card }) {
  const isReplaced = (label) => label && resolveLabel(label, card.classes)?.toLowerCase() !== label.toLowerCase();
  const labels = [...new Set(boxes.map(({ label }) => label))].filter(isReplaced);
  if (!labels.length || !card.classes.length) return "";
  return `The model ${name} has no class ${labels.join(" or ")}, so it generates those boxes as ${card.classes[0]}.`;
}

/**
 * Return the nodes of the route `#/generate`, which edits this tab's draft. The query parameters `dataset` and
 * `sample` select a scene; `model` selects a generator; `job` loads the request of a generation job.
 */
export async function renderGenerateView({ query, signal }) {
  const draft = loadDraft();
  const previousBoxes = draft.boxes;
  const generators = (await fetchAllItems("/v1/models", signal)).filter(({ card }) => card.kind === "generator");
  await applyQuery(draft, query, generators, signal);
  const scene = draft.scene && (await fetchScene(draft.scene, signal));
  if (draft.scene && !scene) {
    showError(
      new Error(
        `Sample ${draft.scene.sample} of dataset ${draft.scene.dataset_id} does not exist. Using a blank canvas.`,
      ),
    );
    draft.scene = null;
  }
  const initialModel = generators.find(({ id, name }) => [id, name].includes(draft.model));
  if (!initialModel) showError(new Error(`Model ${draft.model} does not exist. Using ${generators[0].name}.`));
  const lastJob = draft.jobId && (await fetchOptionalJson(`/v1/jobs/${draft.jobId}`, signal));
  let fixedLayouts = await fetchFixedLayouts(draft, signal);
  let selectedModel = initialModel ?? generators[0];
  // A reload must not apply the query again, over later edits.
  history.replaceState(null, "", "#/generate");

  const modelNames = generators.map(({ name }) => name);
  const modelSelect = createSelect(modelNames, { onchange: changeModel });
  const tagContainer = createElement("div", {
    oninput: () => {
      draft.tags = getCheckedValues(tagContainer);
    },
  });
  const curlOutput = createElement("pre");
  const copyStatus = createElement("span", { role: "status" });
  const resultSection = createElement("section", { "aria-live": "polite" });
  const sceneLayer = scene && createSceneLayer(scene, signal);
  const sceneControls = scene && createSceneControls(draft.scene, scene.sample.name, removeScene);
  // The editor starts from the previous boxes, so that Undo restores a drawing that a job's request replaced.
  const initialBoxes = draft.boxes;
  draft.boxes = [...previousBoxes];
  const editor = new BoxEditor(draft.boxes, storeDraft, FORM_ID);
  const labelNotice = createElement("p", { class: "warning", role: "status" });
  const fixedLayoutPanel = fixedLayouts && createFixedLayoutPanel(fixedLayouts, removeFixedLayouts);
  let watchController = new AbortController();

  function storeDraft() {
    saveDraft(draft);
    curlOutput.textContent = formatCurlCommand(buildRequest(draft, selectedModel.card.classes, fixedLayouts));
    labelNotice.textContent = describeReplacedLabels(draft.boxes, selectedModel);
    copyStatus.textContent = "";
  }

  function renderDraft() {
    if (draft.scene) sceneLayer.setAttribute("transform", `translate(${-draft.scene.x} ${-draft.scene.y})`);
    const [width, height] = [draft.width, draft.height].map((side) => (side > 0 ? side : DEFAULT_SIDE_PIXELS));
    editor.setCanvas(width, height, draft.scene && sceneLayer);
    storeDraft();
  }

  function removeScene() {
    draft.scene = null;
    sceneControls.remove();
    renderDraft();
  }

  function removeFixedLayouts() {
    fixedLayouts = null;
    draft.layoutJobId = null;
    fixedLayoutPanel.remove();
    editorPanel.hidden = false;
    storeDraft();
  }

  function selectModel(model) {
    const { name, card } = model;
    selectedModel = model;
    form.elements.steps.placeholder = card.steps;
    form.elements.guidance.placeholder = card.guidance;
    draft.model = name;
    modelSelect.value = name;
    // A job's prompt can have free text that is not among the model's tags.
    const tags = [...new Set([...card.tags, ...draft.tags])];
    setChildren(tagContainer, createCheckboxGroup("Tags (none: sampled at random)", tags, draft.tags));
    editor.setClasses(card.classes);
    renderDraft();
  }

  function changeModel() {
    const model = generators[modelSelect.selectedIndex];
    switchModel(draft, model);
    selectModel(model);
  }

  function watchLastJob() {
    watchController.abort();
    watchController = new AbortController();
    return watchGeneration(draft.jobId, resultSection, AbortSignal.any([watchController.signal, signal]));
  }

  async function submitGeneration() {
    // The seed changes before the next job, not after the last, so the curl command reproduces the displayed slices.
    const randomSeed = draft.jobId ? createRandomSeed() : draft.randomSeed;
    const request = buildRequest({ ...draft, randomSeed }, selectedModel.card.classes, fixedLayouts);
    const { id } = await postRequest("/v1/generations", request);
    Object.assign(draft, { randomSeed, jobId: id });
    storeDraft();
    resultSection.scrollIntoView({ block: "nearest" });
    await watchLastJob();
  }

  async function copyCurlCommand() {
    // navigator.clipboard exists only in a secure context (HTTPS or loopback); elsewhere the user copies the selection.
    getSelection().selectAllChildren(curlOutput);
    await navigator.clipboard?.writeText(curlOutput.textContent);
    copyStatus.textContent = navigator.clipboard ? "Copied." : "Press Ctrl+C.";
  }

  function handleUndoShortcut(event) {
    // A text field has its own undo history.
    const isTextField = event.target.matches("input:not([type=checkbox])");
    if (isTextField || !(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z") return;
    event.preventDefault();
    if (event.shiftKey) editor.redoEdit();
    else editor.undoEdit();
  }

  const createField = (label, name, attributes) => createLabel(label, createNumberInput(draft, name, attributes));
  const sideAttributes = { min: MIN_SIDE_PIXELS, max: MAX_SIDE_PIXELS, required: true };
  const moreOptions = createDetails(
    "More options",
    createRow(
      createField("Clutter objects", "clutter", { min: 0, placeholder: 0 }),
      createField("Sampling steps", "steps", { min: 1 }),
      createField("Guidance scale", "guidance", { min: 1, step: "any" }),
    ),
  );
  moreOptions.open = Boolean(draft.clutter || draft.steps || draft.guidance);
  const form = createForm(
    "Generate",
    submitGeneration,
    createRow(createLabel("Model", modelSelect), tagContainer),
    sceneControls,
    createElement(
      "div",
      { class: "row stacked-labels" },
      createField("Slice width", "width", sideAttributes),
      createField("Slice height", "height", sideAttributes),
      createField("Slices", "count", { min: 1, max: 100_000, required: true }),
      createField("Seed", "seed", { min: 0, placeholder: "random" }),
    ),
    moreOptions,
  );
  form.id = FORM_ID;
  const instructions = createHint(
    "Drag to draw a box. Drag it to move it, its corner to resize it, and its handle to rotate it. ",
    "Keys: arrows move, Shift and arrows resize, R and Shift+R rotate, Delete removes, Ctrl+Z undoes. ",
    ["To draw over a real slice, open one in ", createLink("datasets", "a dataset"), "."],
  );
  const editorPanel = createElement(
    "div",
    { hidden: Boolean(fixedLayouts) },
    editor.canvas,
    editor.toolbar,
    editor.warning,
    labelNotice,
    createElement("div", { class: "scroll-container" }, editor.table),
    instructions,
  );
  form.addEventListener("input", renderDraft);
  addEventListener("keydown", handleUndoShortcut, { signal });
  selectModel(selectedModel);
  editor.replaceBoxes(initialBoxes);
  if (lastJob) watchLastJob();

  const copyRow = createRow(createButton("Copy", copyCurlCommand), copyStatus);
  return [
    createElement("h1", {}, "Generate"),
    createElement(
      "div",
      { class: "editor-layout" },
      createElement("div", {}, fixedLayoutPanel, editorPanel),
      createElement("div", {}, form, resultSection, createDetails("The same request with curl", curlOutput, copyRow)),
    ),
  ];
}
