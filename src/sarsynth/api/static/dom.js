// Element factories and formatters. A string child always becomes a text node, never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Replace the children of `element` and return it. Arrays are flattened; null, undefined and false are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/**
 * Create an HTML element.
 * @param {string} tag
 * @param {object} attributes An `on<event>` key adds a listener. A null, undefined or false value is skipped.
 * @param {...*} children As for `setChildren`.
 * @returns {HTMLElement}
 */
export function createElement(tag, attributes = {}, ...children) {
  return initializeElement(document.createElement(tag), attributes, children);
}

/** Create an SVG element. The parameters are those of `createElement`. */
export function createSvgElement(tag, attributes = {}, ...children) {
  return initializeElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/** Wrap the form control `control` in a label that starts with `text`. */
export const createLabel = (text, control) => createElement("label", {}, text, control);

/** Create a horizontal flex container that wraps. */
export const createRow = (...children) => createElement("div", { class: "row" }, children);

/** Create a paragraph of secondary text. */
export const createHint = (...children) => createElement("p", { class: "hint" }, children);

/** Create a paragraph that qualifies a result. */
export const createWarning = (text) => createElement("p", { class: "warning" }, text);

/** Create a `<section>` with the heading `title`. */
export const createSection = (title, ...children) =>
  createElement("section", {}, createElement("h2", {}, title), children);

/** Create a link to a client-side `route`, such as "datasets/ID". */
export const createLink = (route, text) => createElement("a", { href: `#/${route}` }, text);

/** Create a collapsed `<details>` element whose summary is `title`. */
export function createDetails(title, ...children) {
  return createElement("details", {}, createElement("summary", {}, title), children);
}

let displayedError = null;

/** Display `error.message` in the error banner. Null clears the banner; an AbortError is ignored. */
export function showError(error) {
  if (error?.name === "AbortError") return;
  displayedError = error;
  document.querySelector("#error").textContent = error?.message ?? "";
}

/** Clear the error banner if it displays an instance of `errorClass`. */
export function clearError(errorClass) {
  if (displayedError instanceof errorClass) showError(null);
}

/**
 * Wrap the async `handler` in a listener that ignores events while an earlier call is pending.
 * `element` has `aria-busy` meanwhile; `disabled` would remove its keyboard focus.
 */
function createExclusiveHandler(element, handler) {
  return async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    showError(null);
    try {
      await handler(event);
    } finally {
      element.ariaBusy = null;
    }
  };
}

/** Create a button that ignores clicks while an earlier `onClick` call is pending. */
export function createButton(content, onClick, attributes = {}) {
  const button = createElement("button", { type: "button", ...attributes }, content);
  button.addEventListener("click", createExclusiveHandler(button, onClick));
  return button;
}

/** Create a form that ends with a submit button, and ignores submissions while `onSubmit` is pending. */
export function createForm(submitText, onSubmit, ...children) {
  const submitButton = createElement("button", { class: "primary" }, submitText);
  const onsubmit = createExclusiveHandler(submitButton, onSubmit);
  return createElement("form", { onsubmit }, children, createRow(submitButton));
}

/**
 * Create a `<select>` element.
 * @param {Array<string | [string, string]>} options Each is a value, or a `[value, text]` pair.
 */
export function createSelect(options, attributes = {}) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const optionElements = pairs.map(([value, text]) => createElement("option", { value }, text));
  return createElement("select", attributes, optionElements);
}

/** Create a fieldset with one checkbox for each of `values`. Read it with `getCheckedValues`. */
export function createCheckboxGroup(legend, values, checkedValues = []) {
  const labels = values.map((value) =>
    createElement(
      "label",
      {},
      createElement("input", { type: "checkbox", value, checked: checkedValues.includes(value) }),
      value,
    ),
  );
  return createElement("fieldset", {}, createElement("legend", {}, legend), labels);
}

/** Return the values of the checked inputs inside `container`. */
export function getCheckedValues(container) {
  return [...container.querySelectorAll("input:checked")].map((input) => input.value);
}

/** Create a table row with one cell for each of `values`. A narrow list displays `headings` inside the cells. */
export function createTableRow(values, headings = []) {
  const cells = values.map((value, index) => createElement("td", { "data-heading": headings[index] }, value));
  return createElement("tr", {}, cells);
}

/** Create a table from column `headings` and `rows`, each an array of strings or nodes. */
export function createTable(headings, rows, attributes = {}) {
  const headerCells = headings.map((text) => createElement("th", {}, text));
  const header = createElement("thead", {}, createElement("tr", {}, headerCells));
  const bodyRows = rows.map((values) => createTableRow(values, headings));
  return createElement("table", attributes, header, createElement("tbody", {}, bodyRows));
}

/** Create a name-value table from the entries of `properties`, omitting null and undefined values. */
export function createPropertyTable(properties) {
  const rows = Object.entries(properties)
    .filter(([, value]) => value != null)
    .map(([name, value]) =>
      createElement("tr", {}, createElement("th", {}, formatLabel(name)), createElement("td", {}, formatValue(value))),
    );
  return createElement("table", {}, rows);
}

/** Convert a snake_case `name` to sentence case: "box_steps" becomes "Box steps". */
export const formatLabel = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** Format an ISO 8601 `timestamp` in the browser's locale and time zone. */
export const formatTimestamp = (timestamp) =>
  new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Format a JSON value for display, with at most three decimals. A DOM node is returned unchanged. */
export function formatValue(value) {
  if (typeof value === "number") return value.toLocaleString("en", { maximumFractionDigits: 3 });
  if (Array.isArray(value)) return value.map(formatValue).join(", ") || "none";
  if (value instanceof Node) return value;
  if (value && typeof value === "object") {
    const entries = Object.entries(value).map(([name, entry]) =>
      entry?.constructor === Object ? `${name} (${formatValue(entry)})` : `${name} ${formatValue(entry)}`,
    );
    return entries.join(", ") || "none";
  }
  return String(value);
}
