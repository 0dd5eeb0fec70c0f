// The area that uploads a dataset, with the import options.

import { postRequest } from "./api.js";
import {
  createButton,
  createDetails,
  createElement,
  createHint,
  createLabel,
  createLink,
  createRow,
  setChildren,
  showError,
} from "./dom.js";
import { resolveSchema, SchemaFields } from "./schema-form.js";

// An upload continues across route changes, so its state is shared by every render of the area.
const uploadStatus = createElement("p", { role: "status" });
let isUploading = false;
let optionInputs = {};
let optionFields;

// A reload cancels the request, and a page cannot reopen the file.
addEventListener("beforeunload", (event) => {
  if (isUploading) event.preventDefault();
});

async function uploadDataset(files) {
  if (isUploading) throw new Error("An upload is in progress. Wait until it finishes, then add the next file.");
  if (files.length !== 1 || !/\.zip$/i.test(files[0].name)) {
    throw new Error("Expected one .zip file. Compress the dataset directory, then upload the archive.");
  }
  const [file] = files;
  const body = new FormData();
  for (const [name, value] of Object.entries(optionFields.getValues())) body.set(name, value);
  body.set("file", file);
  isUploading = true;
  setChildren(uploadStatus, `Uploading ${file.name}…`);
  try {
    const { id, name } = await postRequest("/v1/datasets", body);
    // The options describe one archive. They would misread the next.
    optionInputs = {};
    setChildren(uploadStatus, "Last upload: ", createLink(`datasets/${id}?report`, name));
    if (uploadStatus.isConnected) location.hash = `/datasets/${id}?report`;
  } catch (error) {
    const retryButton = createButton("Upload it again", () => uploadDataset(files));
    setChildren(uploadStatus, `The upload of ${file.name} failed. `, retryButton);
    throw optionFields.displayError(error);
  } finally {
    isUploading = false;
  }
}

/** Create the drop zone. The import options are read from `openApi`, the service's OpenAPI document. */
export function createUploadArea(openApi) {
  const { schema } = openApi.paths["/v1/datasets"].post.requestBody.content["multipart/form-data"];
  optionFields = new SchemaFields(resolveSchema(openApi, schema), { inputs: optionInputs, excludedNames: ["file"] });
  const importOptions = createDetails("Import options", optionFields.createGrid());
  importOptions.open = Object.values(optionInputs).some(Boolean);
  const fileInput = createElement("input", { type: "file", accept: ".zip" });
  const dropZone = createElement(
    "div",
    { class: "panel drop-zone" },
    createRow(createLabel("Drop a zip here, or choose one:", fileInput)),
    createHint("Images, with DOTA, YOLO, COCO, Pascal VOC, LabelMe, CVAT, HRSC or Label Studio labels, or none."),
    importOptions,
    uploadStatus,
  );

  function handleFiles(event) {
    event.preventDefault();
    const files = [...(event.dataTransfer ?? fileInput).files];
    dropZone.classList.remove("drag-over");
    fileInput.value = "";
    showError(null);
    return uploadDataset(files);
  }

  fileInput.addEventListener("change", handleFiles);
  dropZone.addEventListener("drop", handleFiles);
  dropZone.addEventListener("dragleave", () => dropZone.classList.remove("drag-over"));
  dropZone.addEventListener("dragover", (event) => {
    event.preventDefault();
    dropZone.classList.add("drag-over");
  });
  return dropZone;
}
