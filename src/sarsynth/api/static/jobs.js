// The job list, and the detail view of one job with live progress.

import { deleteResource, fetchJson, isJobActive, postRequest, streamJobUpdates } from "./api.js";
import { createLineChart } from "./charts.js";
import {
  createButton,
  createDetails,
  createElement,
  createHint,
  createLink,
  createRow,
  createTable,
  createTableRow,
  formatLabel,
  formatTimestamp,
  setChildren,
} from "./dom.js";
import { createJobForm } from "./job-form.js";
import { listJobWarnings, renderJobResult } from "./job-result.js";
import { Paginator } from "./pagination.js";
import { createPreviewImage } from "./slices.js";

const PAGE_SIZE = 50;
const LIST_HEADINGS = ["Job", "Dataset", "Model", "Output", "Submitted", "Status"];
const LIST_POLL_INTERVAL_MS = 3000;
const LOSS_POLL_INTERVAL_MS = 2000;
const MAX_DISPLAYED_SPEC_CHARACTERS = 20_000;

function formatRemainingTime(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s left`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min left` : `${(seconds / 3600).toFixed(1)} h left`;
}

/** Create an element with a job's status or, while it runs, its progress, stage and remaining time. */
export function createProgressIndicator(job) {
  const { status, progress } = job;
  if (job.shortfall) return createElement("span", { class: "status incomplete" }, "fell short");
  if (listJobWarnings(job).length)
    return createElement("span", { class: "status incomplete" }, "succeeded with warnings");
  if (status !== "running") return createElement("span", { class: `status ${status}` }, status);
  const remainingTime = progress.seconds_left && formatRemainingTime(progress.seconds_left);
  const text = [`${Math.floor(100 * progress.done)}%`, progress.stage, remainingTime].filter(Boolean).join(", ");
  const progressBar = createElement("progress", { value: progress.done, "aria-label": "Progress" });
  return createElement("span", {}, progressBar, " ", text);
}

/** Create the element that replaces a progress indicator while the job's event stream is disconnected. */
export function createDisconnectedIndicator() {
  return createElement("span", { class: "failed" }, "Connection to the service lost. Reconnecting…");
}

/** Create a link to the dataset or model `reference` under `route`, or text if it does not exist. */
function createResourceLink(route, reference) {
  if (!reference) return null;
  const { id, name } = reference;
  if (name === null) return createElement("span", { class: "hint" }, "deleted");
  return id === null ? name : createLink(`${route}/${id}`, name);
}

/** Return the links to the job's dataset, model and output dataset. Each is null if the job has none. */
function createResourceLinks({ dataset, model, output_dataset }) {
  return {
    Dataset: createResourceLink("datasets", dataset),
    Model: createResourceLink("models", model),
    Output: createResourceLink("datasets", output_dataset),
  };
}

function createJobRow(job) {
  const link = createLink(`jobs/${job.id}`, formatLabel(job.kind));
  const resourceLinks = Object.values(createResourceLinks(job));
  return createTableRow([link, ...resourceLinks, formatTimestamp(job.created_at), null], LIST_HEADINGS);
}

/** Return the nodes of the route `#/jobs`. The query parameters are those of `createJobForm`. */
export async function renderJobList({ query, signal }) {
  const table = createTable(LIST_HEADINGS, [], { class: "list" });
  const tableBody = table.tBodies[0];
  let displayedLinksKey;

  // Rows are recreated only when their links change, so that polling preserves the keyboard focus.
  function renderRows(jobs) {
    const linksKey = JSON.stringify(jobs.map((job) => [job.id, job.dataset, job.model, job.output_dataset]));
    if (linksKey !== displayedLinksKey) setChildren(tableBody, jobs.map(createJobRow));
    displayedLinksKey = linksKey;
    for (const [index, job] of jobs.entries()) {
      const notes = [job.error, ...listJobWarnings(job), job.result?.verdict].filter(Boolean);
      const noteElements = notes.map((text) => createElement("div", { class: "hint note", title: text }, text));
      setChildren(tableBody.rows[index].lastChild, createProgressIndicator(job), noteElements);
    }
    table.hidden = !jobs.length;
  }

  const paginator = new Paginator(PAGE_SIZE, renderRows, signal);
  const [jobForm] = await Promise.all([createJobForm(query, signal), paginator.loadFirstPage("/v1/jobs")]);
  const pollTimer = setInterval(() => paginator.reloadPage(), LIST_POLL_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(pollTimer));
  return [createElement("h1", {}, "Jobs"), jobForm, table, paginator.element];
}

/** Return the nodes of the route `#/jobs/ID`. They update until the job finishes. */
export async function renderJobDetail({ id, signal }) {
  const path = `/v1/jobs/${id}`;
  const initialJob = await fetchJson(path, signal);
  const statusContainer = createElement("span");
  const resourceRow = createRow();
  const lossSection = createElement("section");
  const previewSection = createElement("section");
  const resultSection = createElement("section");
  const cancelButton = createButton("Cancel", () => postRequest(`${path}/cancel`));
  const retryButton = createButton("Retry", async () => {
    await postRequest(`${path}/retry`);
    watchJob();
  });
  const deleteButton = createButton("Delete", async () => {
    if (!confirm("Delete this job and its result? The dataset or model that it created is not deleted.")) return;
    await deleteResource(path);
    location.hash = "/jobs";
  });
  let previewCount = 0;
  let displayedResourcesKey;

  function renderStatus(job) {
    setChildren(statusContainer, createProgressIndicator(job));
    const resourcesKey = JSON.stringify([job.dataset, job.model, job.output_dataset, job.device]);
    if (resourcesKey !== displayedResourcesKey) {
      displayedResourcesKey = resourcesKey;
      const links = Object.entries({ ...createResourceLinks(job), Device: job.device });
      setChildren(
        resourceRow,
        links.map(([name, link]) => link && createElement("span", {}, `${name}: `, link)),
      );
    }
    cancelButton.hidden = !isJobActive(job);
    deleteButton.hidden = isJobActive(job);
    retryButton.hidden = !["failed", "canceled"].includes(job.status);
    if (job.preview_urls.length !== previewCount) {
      previewCount = job.preview_urls.length;
      const images = job.preview_urls.map((url, index) => createPreviewImage(url, `Preview ${index + 1}`, signal));
      const [latestImage, ...earlierImages] = images.reverse();
      const earlierDetails = earlierImages.length > 0 && createDetails("Earlier previews", earlierImages);
      setChildren(previewSection, createElement("h2", {}, "Preview"), latestImage, earlierDetails);
    }
  }

  function renderLosses({ losses }) {
    if (losses?.length > 1) setChildren(lossSection, createElement("h2", {}, "Loss"), createLineChart("Loss", losses));
  }

  async function watchJob() {
    let job;
    let nextLossPollTime = 0;
    setChildren(resultSection);
    const onDisconnect = () => setChildren(statusContainer, createDisconnectedIndicator());
    for await (job of streamJobUpdates(id, onDisconnect, signal)) {
      renderStatus(job);
      if (!isJobActive(job) || (job.progress.loss != null && Date.now() > nextLossPollTime)) {
        nextLossPollTime = Date.now() + LOSS_POLL_INTERVAL_MS;
        fetchJson(path, signal).then(renderLosses);
      }
    }
    setChildren(
      resultSection,
      job.error && createElement("p", { class: "error-message" }, job.error),
      job.result && (await renderJobResult(job, signal)),
    );
  }

  renderStatus(initialJob);
  watchJob();
  const specText = JSON.stringify(initialJob.spec, null, 2).slice(0, MAX_DISPLAYED_SPEC_CHARACTERS);
  return [
    createElement("h1", {}, formatLabel(initialJob.kind)),
    createHint(`Job ${id}, submitted ${formatTimestamp(initialJob.created_at)}`),
    resourceRow,
    createRow(
      statusContainer,
      cancelButton,
      retryButton,
      deleteButton,
      initialJob.kind === "generation" && createLink(`generate?job=${id}`, "Open in Generate"),
    ),
    resultSection,
    createElement("div", { class: "columns" }, lossSection, previewSection),
    createDetails("Request", createElement("pre", {}, specText)),
  ];
}
