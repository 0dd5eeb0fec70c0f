// The gallery edits that this tab has neither saved nor discarded.

import { loadSessionValue, saveSessionValue } from "./storage.js";

const getStorageKey = (datasetId) => `edits:${datasetId}`;

/** Return two Maps: `keepEdits` by sample id, and `tagEdits` by "<sample id> <window index>". */
export function loadUnsavedEdits(datasetId) {
  const { keepEdits, tagEdits } = loadSessionValue(getStorageKey(datasetId)) ?? {};
  return { keepEdits: new Map(keepEdits), tagEdits: new Map(tagEdits) };
}

/** Store the Maps that `loadUnsavedEdits` returned. */
export function storeUnsavedEdits(datasetId, { keepEdits, tagEdits }) {
  saveSessionValue(getStorageKey(datasetId), { keepEdits: [...keepEdits], tagEdits: [...tagEdits] });
}

/** Return the number of unsaved edits to the dataset `datasetId`. */
export function getUnsavedEditCount(datasetId) {
  const { keepEdits, tagEdits } = loadUnsavedEdits(datasetId);
  return keepEdits.size + tagEdits.size;
}
