// A paginated grid of a dataset's samples, with a dialog that edits a sample's tags and its keep decision.

import { fetchJson, postRequest } from "./api.js";
import {
  createButton,
  createElement,
  createHint,
  createLabel,
  createLink,
  createPropertyTable,
  createRow,
  createSelect,
  formatValue,
  setChildren,
} from "./dom.js";
import { createImageDownloadButton } from "./downloads.js";
import { Paginator } from "./pagination.js";
import { createBoxMarker, createBoxVisibilityToggle, createClassLegend, createSliceImage } from "./slices.js";
import { loadUnsavedEdits, storeUnsavedEdits } from "./unsaved-edits.js";

const PAGE_SIZE = 48;
const THUMBNAIL_SIZE_PIXELS = 256;
const DIALOG_IMAGE_SIZE_PIXELS = 2048;
const FILTER_QUERIES = {
  "All kept": {},
  Synthetic: { generated: "true" },
  Real: { generated: "false" },
  Dropped: { dropped: "true" },
};
const SORT_OPTIONS = [
  ["", "as stored"],
  ["clarity", "clarity, worst first"],
  ["-clarity", "clarity, best first"],
  ["-audit", "audit, worst first"],
  ["audit", "audit, best first"],
  ["-influence", "influence, worst first"],
  ["influence", "influence, best first"],
];
const DROP_REASONS = {
  clarity: "It is among the blurriest of its set.",
  influence: "It is among those that would most likely harm the detector.",
  surplus: "It passed the filters, but the requested count was already reached.",
  user: "A user dropped it.",
};

function getDropReason({ dropped, scores }) {
  if (dropped !== "audit") return DROP_REASONS[dropped] ?? `It was dropped at ${dropped}.`;
  return scores.empty_box > scores.unboxed_target
    ? "The circled box probably contains no target."
    : "The circle probably contains a target that has no box.";
}

/**
 * Create the gallery of `dataset`. Aborting `viewSignal` cancels its requests and removes its listeners.
 * @returns {Promise<{nodes: Node[], openSample: Function}>} `openSample(sampleId, boxIndex)` opens the dialog of any
 * sample, and marks the box `boxIndex` if one is given.
 */
export async function createGallery(dataset, viewSignal) {
  const path = `/v1/datasets/${dataset.id}`;
  const { keepEdits, tagEdits } = loadUnsavedEdits(dataset.id);
  const searchInput = createElement("input", { type: "search", placeholder: "part of a name", oninput: loadSamples });
  const filterSelect = createSelect(Object.keys(FILTER_QUERIES), { onchange: loadSamples });
  const sortSelect = createSelect(SORT_OPTIONS, { onchange: loadSamples });
  const grid = createElement("div", { class: "grid" });
  const dialog = createElement("dialog", { "aria-label": "Slice", closedby: "any" });
  const saveButton = createButton("", saveEdits, { class: "primary" });
  const discardButton = createButton("Discard changes", clearEdits);
  const paginator = new Paginator(PAGE_SIZE, renderTiles, viewSignal);

  function renderEditButtons() {
    const editCount = keepEdits.size + tagEdits.size;
    saveButton.textContent = `Save ${editCount} ${editCount === 1 ? "change" : "changes"} as a new dataset`;
    saveButton.hidden = !editCount;
    discardButton.hidden = !editCount;
  }

  function storeEdits() {
    storeUnsavedEdits(dataset.id, { keepEdits, tagEdits });
    renderEditButtons();
    markEditedTiles();
  }

  function clearEdits() {
    keepEdits.clear();
    tagEdits.clear();
    storeEdits();
  }

  function markEditedTiles() {
    const editedIds = new Set([...keepEdits.values(), ...tagEdits.values()].map((edit) => edit.sample));
    for (const tile of grid.querySelectorAll(".tile"))
      tile.classList.toggle("edited", editedIds.has(Number(tile.value)));
  }

  function loadSamples() {
    return paginator.loadFirstPage(`${path}/samples`, {
      ...FILTER_QUERIES[filterSelect.value],
      sort: sortSelect.value,
      name: searchInput.value.trim(),
    });
  }

  function formatCaption({ dropped, scores, split, tags }) {
    const scoreName = sortSelect.value.replace("-", "");
    const scoreText = scoreName in scores ? `${scoreName} ${formatValue(scores[scoreName])}` : `no ${scoreName} score`;
    return [dropped && `dropped: ${dropped}`, scoreName && scoreText, split, ...tags].filter(Boolean).join(", ");
  }

  function renderTiles(samples, signal) {
    const tiles = samples.map((sample) => {
      const content = [
        createSliceImage(sample, dataset.classes, THUMBNAIL_SIZE_PIXELS, signal),
        createElement("span", {}, sample.name),
        createElement("span", { class: "hint" }, formatCaption(sample) || "\u00a0"),
      ];
      return createButton(content, () => openSampleDialog(sample, signal), { class: "tile", value: sample.id });
    });
    setChildren(grid, tiles.length ? tiles : createHint("No slices match the filter."));
    markEditedTiles();
  }

  async function openSample(sampleId, boxIndex) {
    const sample = await fetchJson(`${path}/samples/${sampleId}`, viewSignal);
    openSampleDialog(sample, viewSignal, sample.boxes?.[boxIndex]);
  }

  function openSampleDialog(sample, signal, markedBox) {
    function recordEdit(edits, key, edit, differsFromStored) {
      if (differsFromStored) edits.set(key, { sample: sample.id, ...edit });
      else edits.delete(key);
      storeEdits();
    }

    function createTagsInput(label, tags, windowIndex) {
      const key = `${sample.id} ${windowIndex}`;
      const storedText = tags.join(", ");
      const oninput = ({ target }) =>
        recordEdit(tagEdits, key, { window: windowIndex, tags: [target.value] }, target.value !== storedText);
      const input = createElement("input", { value: tagEdits.get(key)?.tags[0] ?? storedText, oninput });
      return createRow(createLabel(label, input));
    }

    function createFigure(url, caption) {
      const image = createSliceImage(sample, dataset.classes, DIALOG_IMAGE_SIZE_PIXELS, signal, url);
      if (markedBox) image.append(createBoxMarker(markedBox));
      return createElement(
        "figure",
        { class: "enlarged" },
        image,
        createElement("figcaption", { class: "hint" }, caption),
      );
    }

    const isKept = !sample.dropped;
    const keepCheckbox = createElement("input", {
      type: "checkbox",
      checked: keepEdits.get(sample.id)?.keep ?? isKept,
      onchange: ({ target }) => recordEdit(keepEdits, sample.id, { keep: target.checked }, target.checked !== isKept),
    });
    // audit_x and audit_y are the marker's coordinates, which the image displays.
    const { audit_x, audit_y, ...scores } = sample.scores;
    const properties = {
      size: `${sample.width} × ${sample.height}`,
      boxes: sample.boxes?.length ?? "unlabelled",
      confidences: sample.confidences.length ? sample.confidences : null,
      ...scores,
    };
    const windowInputs = sample.windows.map(({ x, y, tags }, index) =>
      createTagsInput(`Tags at ${x}, ${y}`, tags, index),
    );
    const controls = createElement(
      "div",
      {},
      createRow(createElement("label", {}, keepCheckbox, "Keep this slice")),
      windowInputs.length ? windowInputs : createTagsInput("Tags", sample.tags, null),
      createRow(
        createButton("Close", () => dialog.close()),
        createImageDownloadButton(sample),
        createLink(`generate?dataset=${dataset.id}&sample=${sample.id}`, "Draw boxes over it"),
      ),
    );
    setChildren(
      dialog,
      createElement("h2", {}, sample.name),
      sample.dropped &&
        createElement("p", { class: "error-message" }, `Dropped at ${sample.dropped}. ${getDropReason(sample)}`),
      createElement(
        "div",
        { class: "columns" },
        sample.unmatched_url && createFigure(sample.unmatched_url, "Before HSGAGM"),
        createFigure(sample.image_url, sample.unmatched_url && "After HSGAGM"),
      ),
      createElement("div", { class: "columns" }, controls, createElement("div", {}, createPropertyTable(properties))),
    ).showModal();
  }

  async function saveEdits() {
    const { id } = await postRequest(`${path}/edits`, {
      tags: [...tagEdits.values()],
      decisions: [...keepEdits.values()],
    });
    clearEdits();
    location.hash = `/datasets/${id}`;
  }

  // Session storage is lost when the tab closes.
  addEventListener("beforeunload", (event) => saveButton.hidden || event.preventDefault(), { signal: viewSignal });
  renderEditButtons();
  await loadSamples();
  const nodes = [
    createRow(
      createLabel("Search", searchInput),
      createLabel("Show", filterSelect),
      createLabel("Order", sortSelect),
      createBoxVisibilityToggle(),
      createClassLegend(dataset.classes),
      saveButton,
      discardButton,
    ),
    grid,
    paginator.element,
    dialog,
  ];
  return { nodes, openSample };
}
