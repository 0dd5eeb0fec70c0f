// REST API client. It prompts for an API key when the service responds with 401.

import { clearError, createElement } from "./dom.js";

const API_KEY_STORAGE_KEY = "key";
const RECONNECT_DELAY_MS = 1000;
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

const apiKeyDialog = document.querySelector("#api-key-dialog");
const clearApiKeyButton = document.querySelector("#clear-api-key");
// Concurrent requests that receive 401 share one prompt.
let pendingPrompt = null;

/** Return the API key stored for this browser tab, or null. */
export const getApiKey = () => sessionStorage.getItem(API_KEY_STORAGE_KEY);

clearApiKeyButton.hidden = !getApiKey();
clearApiKeyButton.addEventListener("click", () => {
  // This also removes the drafts, which refer to the resources of the key's owner.
  sessionStorage.clear();
  location.reload();
});

function promptForApiKey() {
  pendingPrompt ??= new Promise((resolve) => {
    const input = apiKeyDialog.querySelector("input");
    apiKeyDialog.querySelector("#api-key-error").textContent = getApiKey() ? "That key is unknown or revoked." : "";
    apiKeyDialog.onclose = () => {
      if (input.checkValidity()) sessionStorage.setItem(API_KEY_STORAGE_KEY, input.value.trim());
      input.value = "";
      clearApiKeyButton.hidden = !getApiKey();
      pendingPrompt = null;
      resolve();
    };
    apiKeyDialog.showModal();
  });
  return pendingPrompt;
}

/** A network failure, or a response with status 502 or higher. */
export class ServiceUnavailableError extends Error {}

/** A response with status 404. */
class NotFoundError extends Error {}

/** A response with status 422. Each of `fieldErrors` is `{field, message}`; `field` is a path such as "boxes[2].cx". */
export class ValidationError extends Error {
  constructor(message, fieldErrors) {
    super(message);
    this.fieldErrors = fieldErrors;
  }
}

/** Resolve when it is time for the next attempt to reach an unavailable service. */
export const waitBeforeReconnect = () => new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));

async function sendRequest(path, options = {}) {
  const apiKey = getApiKey();
  const headers = { ...options.headers, ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new ServiceUnavailableError("Cannot connect to the service. Check that it is running.");
  });
  if (response.ok) {
    clearError(ServiceUnavailableError);
    return response;
  }
  if (response.status === 401) {
    if (apiKey === getApiKey()) await promptForApiKey();
    return sendRequest(path, options);
  }
  const problem = await response.json().catch(() => ({ detail: `The service returned HTTP ${response.status}.` }));
  const message = problem.detail.replace(/^(file|body): /, "");
  if (response.status === 404) throw new NotFoundError(message);
  if (problem.errors?.length) throw new ValidationError(message, problem.errors);
  throw response.status >= 502 ? new ServiceUnavailableError(message) : new Error(message);
}

/** GET `path` and return the parsed body. Like every request here, it throws the response's `detail` on failure. */
export const fetchJson = async (path, signal) => (await sendRequest(path, { signal })).json();

/** Like `fetchJson`, but return null if the resource does not exist. */
export async function fetchOptionalJson(path, signal) {
  try {
    return await fetchJson(path, signal);
  } catch (error) {
    if (error instanceof NotFoundError) return null;
    throw error;
  }
}

/** GET `path` and return the body as a string. */
export const fetchText = async (path, signal) => (await sendRequest(path, { signal })).text();

/** GET `path` and return an object URL for the body. The caller must revoke it. */
export async function fetchObjectUrl(path, signal) {
  const response = await sendRequest(path, { signal });
  return URL.createObjectURL(await response.blob());
}

/** DELETE the resource at `path`. */
export const deleteResource = (path) => sendRequest(path, { method: "DELETE" });

const encodeJsonBody = (body) => ({ headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** POST `body`, a FormData or a value to encode as JSON, to `path`. Return the parsed response body. */
export async function postRequest(path, body = {}) {
  const options = body instanceof FormData ? { body } : encodeJsonBody(body);
  return (await sendRequest(path, { method: "POST", ...options })).json();
}

/** PATCH the resource at `path` with `fields`. */
export const patchResource = (path, fields) => sendRequest(path, { method: "PATCH", ...encodeJsonBody(fields) });

/** Return the items of every page of the paginated collection at `path`. */
export async function fetchAllItems(path, signal) {
  const items = [];
  for (let cursor = ""; cursor !== null;) {
    const page = await fetchJson(`${path}?limit=1000${cursor && `&cursor=${cursor}`}`, signal);
    items.push(...page.items);
    cursor = page.next_cursor;
  }
  return items;
}

/** GET `path` and save the body as a browser download named `fileName`. */
export async function downloadFile(path, fileName) {
  const href = await fetchObjectUrl(path);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
}

/** Return whether `job` is queued or running. */
export const isJobActive = (job) => ["queued", "running"].includes(job.status);

/** Yield the JSON payload of each server-sent event. EventSource cannot send an Authorization header. */
async function* readEvents(response) {
  let incompleteLine = "";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (incompleteLine + chunk.value).split("\n");
    incompleteLine = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}

/**
 * Yield the job `jobId` after each update until it finishes. While the service is unavailable, call `onDisconnect`
 * before each attempt to reconnect.
 */
export async function* streamJobUpdates(jobId, onDisconnect, signal) {
  while (true) {
    try {
      for await (const job of readEvents(await sendRequest(`/v1/jobs/${jobId}/events`, { signal }))) {
        yield job;
        if (!isJobActive(job)) return;
      }
    } catch (error) {
      // Reading an interrupted stream throws a TypeError.
      if (!(error instanceof ServiceUnavailableError || error instanceof TypeError)) throw error;
      onDisconnect();
    }
    await waitBeforeReconnect();
  }
}
