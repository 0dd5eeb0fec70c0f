// The slices of a generation job, in the Generate view and in the job's view.

import { fetchJson } from "./api.js";
import { createButton, createElement, createHint, createRow, formatValue, setChildren } from "./dom.js";
import { createImageDownloadButton } from "./downloads.js";
import { createBoxVisibilityToggle, createClassLegend, createSliceImage } from "./slices.js";

const MAX_DISPLAYED_SLICES = 16;
const TILE_IMAGE_SIZE_PIXELS = 768;
const DIALOG_IMAGE_SIZE_PIXELS = 2048;

const formatCaption = ({ origin }) => [`seed ${origin.seed}`, ...origin.tags].join(", ");

/** Return the nodes that display the first slices of the generated `dataset`. A click enlarges a slice. */
export async function createGeneratedSlices(dataset, signal) {
  const { items } = await fetchJson(`/v1/datasets/${dataset.id}/samples?limit=${MAX_DISPLAYED_SLICES}`, signal);
  const dialog = createElement("dialog", { "aria-label": "Slice", closedby: "any" });

  function openDialog(sample) {
    const image = createSliceImage(sample, dataset.classes, DIALOG_IMAGE_SIZE_PIXELS, signal);
    setChildren(
      dialog,
      createElement("figure", { class: "enlarged" }, image),
      createRow(
        createButton("Close", () => dialog.close()),
        createImageDownloadButton(sample),
        createElement("span", { class: "hint" }, `${sample.width} × ${sample.height}, ${formatCaption(sample)}`),
      ),
    ).showModal();
  }

  function createFigure(sample) {
    const image = createSliceImage(sample, dataset.classes, TILE_IMAGE_SIZE_PIXELS, signal);
    const attributes = { class: "enlarge", "aria-label": `Enlarge ${sample.name}` };
    const button = createButton(image, () => openDialog(sample), attributes);
    return createElement("figure", {}, button, createElement("figcaption", { class: "hint" }, formatCaption(sample)));
  }

  return [
    createElement("div", { class: "grid large" }, items.map(createFigure)),
    createRow(createBoxVisibilityToggle(), createClassLegend(dataset.classes)),
    dataset.samples > items.length &&
      createHint(`The first ${items.length} of ${formatValue(dataset.samples)} slices.`),
    dialog,
  ];
}
