// The model list, with one card for each model, and the view of one model.

import { deleteResource, downloadFile, fetchJson, fetchOptionalJson } from "./api.js";
import {
  createButton,
  createDetails,
  createElement,
  createLink,
  createPropertyTable,
  createRow,
  createTable,
  formatTimestamp,
  setChildren,
} from "./dom.js";
import { Paginator } from "./pagination.js";

const PAGE_SIZE = 20;

function createBoxSizeTable(boxSizes) {
  const formatRange = ({ least, median, most }) => `${Math.round(median)} (${Math.round(least)}–${Math.round(most)})`;
  const rows = Object.entries(boxSizes).map(([name, { length, width }]) => [
    name,
    formatRange(length),
    formatRange(width),
  ]);
  const table = createTable(["Class", "Length", "Width"], rows);
  table.createCaption().textContent = "Box sizes in training, in pixels: median (range)";
  return table;
}

/** Create an element with the recorded `name` of a dataset. It becomes a link if the dataset `id` exists here. */
function createDatasetReference(id, name, signal) {
  const element = createElement("span", {}, name);
  fetchOptionalJson(`/v1/datasets/${encodeURIComponent(id)}`, signal).then((dataset) => {
    if (dataset) setChildren(element, createLink(`datasets/${dataset.id}`, dataset.name));
  });
  return element;
}

function createModelCard({ id, name, starter, created_at, card }, onDelete, signal) {
  async function deleteModel() {
    if (!confirm(`Delete ${name}? This cannot be undone.`)) return;
    await deleteResource(`/v1/models/${id}`);
    await onDelete();
  }

  const { kind, base, architecture, classes, tags, training, quality } = card;
  const { dataset_id, dataset_name, box_sizes, ...dataCounts } = card.data;
  const properties = {
    kind,
    base,
    architecture,
    classes,
    tags,
    dataset: dataset_id && createDatasetReference(dataset_id, dataset_name, signal),
    training_data: dataCounts,
    training_steps: training.steps,
    created: starter ? "included with sarsynth" : formatTimestamp(created_at),
  };
  const encodedName = encodeURIComponent(name);
  return createElement(
    "article",
    { class: "panel" },
    createElement("h2", {}, name),
    createElement("p", {}, card.description),
    createPropertyTable(properties),
    Object.keys(box_sizes ?? {}).length > 0 && createBoxSizeTable(box_sizes),
    Object.keys(quality).length > 0 && createDetails("Measured quality", createPropertyTable(quality)),
    createDetails("Training settings", createElement("pre", {}, JSON.stringify(training, null, 2))),
    createRow(
      createButton("Export", () => downloadFile(`/v1/models/${id}/export`, `${name}.zip`)),
      !starter && createButton("Delete", deleteModel),
      kind === "generator"
        ? createLink(`generate?model=${encodedName}`, "Generate with it")
        : createLink(`jobs?detector=${encodedName}`, "Predict with it"),
    ),
  );
}

/** Return the nodes of the route `#/models`. */
export async function renderModelList({ signal }) {
  const list = createElement("div", { class: "grid cards" });
  const paginator = new Paginator(PAGE_SIZE, renderCards, signal);

  function renderCards(models, pageSignal) {
    const cards = models.map((model) => createModelCard(model, () => paginator.reloadPage(), pageSignal));
    setChildren(list, cards);
  }

  await paginator.loadFirstPage("/v1/models");
  return [createElement("h1", {}, "Models"), list, paginator.element];
}

/** Return the nodes of the route `#/models/ID`. */
export async function renderModelDetail({ id, signal }) {
  const model = await fetchJson(`/v1/models/${id}`, signal);
  const card = createModelCard(model, () => location.assign("#/models"), signal);
  return [createElement("h1", {}, "Model"), createElement("div", { class: "grid cards" }, card)];
}
