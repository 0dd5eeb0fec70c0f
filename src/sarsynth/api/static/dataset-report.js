// The report on a dataset: counts, sizes, probable annotation errors, and what the import left out.

import { createBarChart } from "./charts.js";
import {
  createButton,
  createDetails,
  createElement,
  createHint,
  createTable,
  createWarning,
  formatLabel,
  formatValue,
} from "./dom.js";

const HEADING_BIN_DEGREES = 15;
const MAX_DISPLAYED_ROWS = 200;

/** Create a collapsed table of the first of `totalCount` entries, or nothing if there are none. */
function createEntryDetails(title, totalCount, headings, rows) {
  if (!totalCount) return null;
  const displayedRows = rows.slice(0, MAX_DISPLAYED_ROWS);
  return createDetails(
    `${title} (${formatValue(totalCount)})`,
    createTable(headings, displayedRows),
    displayedRows.length < totalCount && createHint(`The first ${displayedRows.length} are listed.`),
  );
}

/**
 * Return the nodes that display `report`.
 * @param {(sampleId: number, boxIndex?: number) => Promise} openSample Called on a click on an image's name.
 */
export function renderReport(report, openSample) {
  const createSampleLink = ({ name, sample, box }) =>
    createButton(name, () => openSample(sample, box), { class: "link" });
  const splitRows = Object.entries(report.splits).map(([name, counts]) =>
    [name, counts.images, counts.labelled, counts.empty, counts.boxes, counts.difficult].map(formatValue),
  );
  const sizeRows = Object.entries(report.sizes).map(([name, { least, median, most }]) =>
    [formatLabel(name), ...[least, median, most].map(Math.round)].map(formatValue),
  );
  const headingBars = report.headings.map((count, binIndex) => [`${HEADING_BIN_DEGREES * binIndex}°`, count]);
  const suspectRows = report.suspects.map((issue) => [createSampleLink(issue), issue.box + 1, issue.fault]);
  const overlapRows = report.overlaps.map((overlap) => [createSampleLink(overlap), formatValue(overlap.overlaps)]);
  const ignoredRows = report.ignored_files.map(({ path, reason }) => [path, reason]);
  const skippedRows = report.skipped_boxes.map(({ location, reason }) => [location, reason]);
  return [
    report.warnings.map(createWarning),
    createElement(
      "div",
      { class: "columns content-sized" },
      createElement("div", {}, createTable(["Split", "Images", "Labelled", "Empty", "Boxes", "Difficult"], splitRows)),
      createElement("div", {}, createTable(["Pixels", "Minimum", "Median", "Maximum"], sizeRows)),
      createElement("div", {}, createBarChart("Boxes by heading", headingBars), createHint("Boxes by heading")),
    ),
    createEntryDetails("Suspect boxes", report.suspect_boxes, ["Image", "Box", "Issue"], suspectRows),
    createEntryDetails("Overlaps across splits", report.overlapping_images, ["Image", "Overlaps"], overlapRows),
    createEntryDetails("Ignored files", ignoredRows.length, ["File", "Reason"], ignoredRows),
    createEntryDetails("Skipped boxes", skippedRows.length, ["Location", "Reason"], skippedRows),
  ];
}
