// Form fields that are generated from the JSON Schema of a request.

import { fetchJson, ValidationError } from "./api.js";
import { createCheckboxGroup, createElement, createLabel, createSelect, getCheckedValues, setChildren } from "./dom.js";
import { getFieldLabel } from "./field-labels.js";

// A description can end with a sentence such as "Default: compact.".
const DESCRIBED_DEFAULT_PATTERN = /Default: ([^.`]{1,40})\.$/;
// The API's message for a text that does not match its `pattern` quotes the regular expression.
const PATTERN_ERROR_PREFIX = "String should match pattern";
const PATTERN_ERROR_TEXT = "Expected a short name of letters, digits, dots, hyphens and underscores, without spaces.";
const TEXT_PARSERS = {
  boolean: (text) => text === "yes",
  integer: Number,
  number: Number,
  array: (text) => text.split(/[ ,]+/),
};

/** Return the OpenAPI document of the service. */
export const fetchOpenApi = (signal) => fetchJson("/openapi.json", signal);

/** Return the schema that `schema` refers to in the document `openApi`, or `schema` if it is no reference. */
export function resolveSchema(openApi, schema) {
  return schema.$ref ? openApi.components.schemas[schema.$ref.split("/").at(-1)] : schema;
}

// A control is `{element, getInput, getValue}`. `getInput` returns the unparsed input, for a later render's
// `field.input`. `getValue` returns the JSON value, or undefined to select the API's default.

function createCheckboxControl({ name, label, input, defaultValue }) {
  const checkbox = createElement("input", { type: "checkbox", name, checked: input ?? defaultValue });
  return {
    element: createElement("label", { class: "checkbox" }, checkbox, label),
    getInput: () => checkbox.checked,
    getValue: () => (checkbox.checked === defaultValue ? undefined : checkbox.checked),
  };
}

function createMultipleChoiceControl({ label, schema, input, defaultValue }) {
  const element = createCheckboxGroup(label, schema.items.enum, input ?? defaultValue ?? []);
  const getInput = () => getCheckedValues(element);
  // Without a default to display, the group starts empty, and so an empty group selects the API's default.
  return { element, getInput, getValue: () => (defaultValue || getInput().length ? getInput() : undefined) };
}

function createNumberMapControl({ label, options: keys, input }) {
  const storedTexts = new Map(input);
  const inputs = keys.map((key) =>
    createElement("input", { type: "number", step: "any", value: storedTexts.get(key) }),
  );
  const labels = keys.map((key, index) => createLabel(key, inputs[index]));
  const getInput = () => keys.map((key, index) => [key, inputs[index].value]).filter(([, text]) => text);
  return {
    element: createElement("fieldset", {}, createElement("legend", {}, label), labels),
    getInput,
    getValue: () =>
      getInput().length ? Object.fromEntries(getInput().map(([key, text]) => [key, Number(text)])) : undefined,
  };
}

function formatDefaultChoice(defaultText) {
  if (defaultText === null) return "not set";
  return defaultText === "default" ? defaultText : `${defaultText} (default)`;
}

function createScalarControl({ name, label, schema, options, input, isRequired, defaultValue, description }) {
  const schemaDefaultText = schema.type === "object" ? "" : [defaultValue ?? []].flat().join(", ");
  const defaultText = schemaDefaultText || description.match(DESCRIBED_DEFAULT_PATTERN)?.[1] || null;
  const choices = options ?? schema.enum ?? (schema.type === "boolean" ? ["yes", "no"] : null);
  let control;
  if (choices) {
    const defaultChoice = ["", formatDefaultChoice(defaultText)];
    const otherChoices = choices.filter((choice) => choice !== defaultText);
    control = createSelect(isRequired ? choices : [defaultChoice, ...otherChoices], { name, required: isRequired });
    // A stored choice may have been deleted.
    if ([...control.options].some(({ value }) => value === input)) control.value = input;
  } else {
    const isNumber = ["number", "integer"].includes(schema.type);
    control = createElement("input", {
      name,
      type: isNumber ? "number" : "text",
      step: schema.type === "number" && "any",
      min: schema.minimum,
      max: schema.maximum,
      placeholder: defaultText ?? (isNumber && "automatic"),
      required: isRequired,
      value: input,
    });
  }
  const parseText = TEXT_PARSERS[schema.type] ?? String;
  return {
    element: createLabel(label, control),
    getInput: () => control.value,
    getValue: () => (control.value.trim() ? parseText(control.value.trim()) : undefined),
  };
}

function createControl(field) {
  const { schema, defaultValue } = field;
  if (schema.type === "boolean" && defaultValue != null) return createCheckboxControl(field);
  if (schema.items?.enum) return createMultipleChoiceControl(field);
  if (schema.additionalProperties?.type === "number") return createNumberMapControl(field);
  return createScalarControl(field);
}

/** The fields of one request. The caller inserts the elements from `createGrid` into a form. */
export class SchemaFields {
  // Maps each field name to its {control, container, errorOutput}.
  #fields = new Map();
  #schema;
  #labels;

  /**
   * @param {object} schema The JSON Schema of the request.
   * @param {object} settings Each of its objects is by field name.
   * @param {object} settings.inputs The user's unparsed input. It is read here, and updated on each edit.
   * @param {string[]} settings.excludedNames The fields that are neither displayed nor sent.
   * @param {object} settings.labels Overrides of the usual labels.
   * @param {object} settings.defaults The values that the API uses where the schema's default is null.
   * @param {object} settings.options The choices of a field as for `createSelect`, or the keys of a mapping.
   */
  constructor(schema, { inputs, excludedNames = [], labels = {}, defaults = {}, options = {} }) {
    this.#schema = schema;
    this.#labels = labels;
    for (const [name, property] of Object.entries(schema.properties)) {
      if (excludedNames.includes(name)) continue;
      const description = property.description ?? "";
      const control = createControl({
        name,
        description,
        label: getFieldLabel(name, labels),
        schema: property.anyOf?.[0] ?? property,
        isRequired: schema.required?.includes(name) ?? false,
        defaultValue: defaults[name] ?? property.default,
        options: options[name],
        input: inputs[name],
      });
      const errorOutput = createElement("div", { class: "failed" });
      const hint = createElement("div", { class: "hint" }, this.#replaceFieldNames(description));
      const oninput = () => {
        inputs[name] = control.getInput();
        setChildren(errorOutput);
      };
      const container = createElement("div", { oninput }, control.element, errorOutput, hint);
      this.#fields.set(name, { control, container, errorOutput });
    }
  }

  /** The field names, in the schema's order. */
  get names() {
    return [...this.#fields.keys()];
  }

  /** Create a grid of those of the fields `names` that are not excluded. */
  createGrid(names = this.names) {
    const containers = names.map((name) => this.#fields.get(name)?.container);
    return createElement("div", { class: "fields" }, containers);
  }

  /** Return the request, without the fields that are left at the API's default. */
  getValues() {
    const entries = [...this.#fields].map(([name, { control }]) => [name, control.getValue()]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }

  /** Display the messages of a ValidationError at their fields. Return an error for the banner that uses the labels. */
  displayError(error) {
    if (!(error instanceof ValidationError)) return error;
    for (const { errorOutput } of this.#fields.values()) setChildren(errorOutput);
    const lines = error.fieldErrors.map(({ field: path, message }) => {
      const [name] = path.split(/[.[]/);
      const text = message.startsWith(PATTERN_ERROR_PREFIX) ? PATTERN_ERROR_TEXT : this.#replaceFieldNames(message);
      if (!this.#fields.has(name)) return text;
      const { container, errorOutput } = this.#fields.get(name);
      setChildren(errorOutput, text);
      container.closest("details")?.setAttribute("open", "");
      container.querySelector("input, select")?.focus();
      return `${getFieldLabel(name, this.#labels)}: ${text}`;
    });
    return new Error(lines.join("\n"));
  }

  /** Replace each `code span` in `text` by its text in quotes or, if it names a field, by that field's label. */
  #replaceFieldNames(text) {
    return text.replace(/`([^`]+)`/g, (_, name) => {
      const isField = Object.hasOwn(this.#schema.properties, name);
      return `“${isField ? getFieldLabel(name, this.#labels) : name}”`;
    });
  }
}
