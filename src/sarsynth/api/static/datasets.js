// The dataset list, and the detail view of one dataset.

import { deleteResource, fetchJson, patchResource } from "./api.js";
import { renderReport } from "./dataset-report.js";
import {
  createButton,
  createDetails,
  createElement,
  createForm,
  createHint,
  createLabel,
  createLink,
  createRow,
  createTable,
  formatLabel,
  formatTimestamp,
  formatValue,
  setChildren,
} from "./dom.js";
import { createExportControls } from "./downloads.js";
import { createGallery } from "./gallery.js";
import { Paginator } from "./pagination.js";
import { fetchOpenApi } from "./schema-form.js";
import { createUploadArea } from "./upload.js";

const PAGE_SIZE = 50;

function createDatasetTable(datasets) {
  if (!datasets.length) return createHint("No datasets yet.");
  const rows = datasets.map((dataset) => [
    createLink(`datasets/${dataset.id}`, dataset.name),
    ...[dataset.samples, dataset.boxes, dataset.classes].map(formatValue),
    formatTimestamp(dataset.created_at),
  ]);
  return createTable(["Name", "Images", "Boxes", "Classes", "Created"], rows, { class: "list" });
}

/** Return the nodes of the route `#/datasets`. */
export async function renderDatasetList({ signal }) {
  const list = createElement("div");
  const paginator = new Paginator(PAGE_SIZE, (datasets) => setChildren(list, createDatasetTable(datasets)), signal);
  const [openApi] = await Promise.all([fetchOpenApi(signal), paginator.loadFirstPage("/v1/datasets")]);
  return [createElement("h1", {}, "Datasets"), createUploadArea(openApi), list, paginator.element];
}

/** Create a hidden form that renames `dataset`, and the button that toggles it. A rename renders the view again. */
function createRenameControls(dataset) {
  const nameInput = createElement("input", { required: true, size: 40, value: dataset.name });

  async function renameDataset() {
    await patchResource(`/v1/datasets/${dataset.id}`, { name: nameInput.value.trim() });
    dispatchEvent(new HashChangeEvent("hashchange"));
  }

  const renameForm = createForm("Save the name", renameDataset, createLabel("Name", nameInput));
  renameForm.hidden = true;
  const renameButton = createButton("Rename", () => {
    renameForm.hidden = !renameForm.hidden;
    nameInput.focus();
    nameInput.select();
  });
  return { renameButton, renameForm };
}

/** Return the nodes of the route `#/datasets/ID`. The query parameter `report` expands the report. */
export async function renderDatasetDetail({ id, query, signal }) {
  const path = `/v1/datasets/${id}`;
  const dataset = await fetchJson(path, signal);
  const [exportControls, gallery] = await Promise.all([
    createExportControls(dataset, signal),
    createGallery(dataset, signal),
  ]);
  const { renameButton, renameForm } = createRenameControls(dataset);
  const reportContent = createElement("div", {}, createHint("Reading the images…"));
  const reportDetails = createDetails("Report", reportContent);
  reportDetails.open = query.has("report");
  reportDetails.addEventListener("toggle", loadReport, { once: true });

  async function loadReport() {
    setChildren(reportContent, renderReport(await fetchJson(`${path}/report`, signal), gallery.openSample));
  }

  async function deleteDataset() {
    if (!confirm(`Delete ${dataset.name}? This cannot be undone.`)) return;
    await deleteResource(path);
    location.hash = "/datasets";
  }

  const counts = {
    images: dataset.samples,
    labelled: dataset.labelled,
    boxes: dataset.boxes,
    dropped: dataset.dropped,
  };
  const countTexts = Object.entries(counts).map(([name, count]) => `${formatLabel(name)}: ${formatValue(count)}`);
  return [
    createElement("h1", {}, dataset.name),
    createHint(countTexts.join(" · ")),
    createRow(
      exportControls,
      renameButton,
      createButton("Delete", deleteDataset),
      createLink(`jobs?dataset=${dataset.id}`, "Start a job on it"),
    ),
    renameForm,
    reportDetails,
    gallery.nodes,
  ];
}
