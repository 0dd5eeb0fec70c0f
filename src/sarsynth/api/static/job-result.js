// The outcome of a finished job: its notices, its output and its statistics.

import { downloadFile, fetchOptionalJson, fetchText } from "./api.js";
import { createBarChart } from "./charts.js";
import {
  createButton,
  createDetails,
  createElement,
  createHint,
  createLink,
  createPropertyTable,
  createRow,
  createSection,
  createTable,
  createWarning,
  formatValue,
} from "./dom.js";
import { createExportControls } from "./downloads.js";
import { getFieldLabel } from "./field-labels.js";
import { createGeneratedSlices } from "./generated-slices.js";
import { createPreviewImage } from "./slices.js";

// The result fields that have their own element, and so are not in the table of statistics.
const NON_TABULAR_FIELDS = ["dropped", "overlap", "quality", "sheet_urls", "shortfall", "warnings"];
const RESULT_LABELS = { from_model: "Fine-tuned from", boxes: "Boxes in each split", splits: "Images in each split" };

/** Return the sentences that qualify the success of `job`: its shortfall, then its warnings. */
export const listJobWarnings = ({ shortfall, result }) => [shortfall, ...(result?.warnings ?? [])].filter(Boolean);

/** Create a chart of the number of candidates that remain after each filter step in `droppedCounts`. */
function createFunnel(candidateCount, droppedCounts) {
  const bars = [["candidates", candidateCount]];
  let remainingCount = candidateCount;
  for (const [step, droppedCount] of Object.entries(droppedCounts)) {
    remainingCount -= droppedCount;
    bars.push([`after ${step}`, remainingCount]);
  }
  return createSection("Funnel", createBarChart("Funnel", bars));
}

function createTargetQuality(quality) {
  const formatRate = (rate) => (rate == null ? "not measured" : `${Math.round(100 * rate)}%`);
  const rows = [
    ["Found", formatRate(quality.real_recall), formatRate(quality.generated_recall)],
    ["Classified correctly", formatRate(quality.real_class_accuracy), formatRate(quality.generated_class_accuracy)],
  ];
  return createSection(
    "Targets, as the job's detector sees them",
    createTable(["", "Real", "Generated"], rows),
    !quality.detector_is_reliable && createHint("The detector finds too few real targets to judge the generated ones."),
  );
}

function createResultTable(entries) {
  return createPropertyTable(
    Object.fromEntries(entries.map(([name, value]) => [getFieldLabel(name, RESULT_LABELS), value])),
  );
}

function createStatistics({ kind, result }) {
  const entries = Object.entries(result).filter(
    ([name]) => !NON_TABULAR_FIELDS.includes(name) && !name.endsWith("_id"),
  );
  const { dropped, quality } = result;
  return createElement(
    "div",
    { class: "columns" },
    dropped && createFunnel(result.generated ?? result.candidates, dropped),
    createSection("Result", createResultTable(entries)),
    quality && kind === "augmentation" && createTargetQuality(quality),
    quality &&
      kind === "training" &&
      createSection("Metrics on the val split", createResultTable(Object.entries(quality))),
  );
}

async function createEvaluationReport({ report_url }, signal) {
  const srcdoc = await fetchText(report_url, signal);
  return [
    createRow(createButton("Download the report", () => downloadFile(report_url, "evaluation.html"))),
    createElement("iframe", { title: "Evaluation report", sandbox: true, srcdoc }),
  ];
}

/** Return the nodes that display the result of the succeeded `job`. */
export async function renderJobResult(job, signal) {
  const { kind, result } = job;
  const warnings = listJobWarnings(job).map(createWarning);
  if (kind === "evaluation") return [warnings, await createEvaluationReport(result, signal)];
  const dataset = result.dataset_id && (await fetchOptionalJson(`/v1/datasets/${result.dataset_id}`, signal));
  if (result.dataset_id && !dataset) {
    const notice = createHint("The dataset that this job created was deleted.");
    return [warnings, notice, kind !== "generation" && createStatistics(job)];
  }
  const contactSheets = Object.entries(result.sheet_urls ?? {}).map(([name, url]) =>
    createDetails(`Some ${name} slices`, createPreviewImage(url, `${name} slices`, signal)),
  );
  return [
    warnings,
    dataset &&
      createRow(createLink(`datasets/${dataset.id}`, "Open the dataset"), await createExportControls(dataset, signal)),
    kind === "generation" ? await createGeneratedSlices(dataset, signal) : createStatistics(job),
    Object.entries(result.overlap ?? {}).map(([name, text]) =>
      createHint(`${getFieldLabel(name)}: ${formatValue(text)}`),
    ),
    contactSheets,
  ];
}
