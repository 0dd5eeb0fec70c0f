// Controls that download a dataset or one of its images.

import { downloadFile } from "./api.js";
import { createButton, createLabel, createSelect } from "./dom.js";
import { fetchOpenApi } from "./schema-form.js";
import { getUnsavedEditCount } from "./unsaved-edits.js";

/** Return a label format selector, and a button that exports the dataset `{id, name}` in that format. */
export async function createExportControls({ id, name }, signal) {
  const { parameters } = (await fetchOpenApi(signal)).paths["/v1/datasets/{dataset_id}/export"].get;
  const { schema } = parameters.find((parameter) => parameter.name === "format");
  const formatSelect = createSelect(schema.enum);
  formatSelect.value = schema.default;

  function exportDataset() {
    const editCount = getUnsavedEditCount(id);
    if (editCount) {
      throw new Error(
        `Cannot export with unsaved changes (${editCount}). Save them as a new dataset, or discard them.`,
      );
    }
    const format = formatSelect.value;
    return downloadFile(`/v1/datasets/${id}/export?format=${format}`, `${name}-${format}.zip`);
  }

  return [createLabel("Format", formatSelect), createButton("Export", exportDataset)];
}

/** Create a button that downloads the image of `sample` at full size, without boxes. */
export function createImageDownloadButton(sample) {
  return createButton("Download PNG", () => downloadFile(sample.image_url, `${sample.name}.png`));
}
