// Image elements that load from the API, and slices with box overlays.

import { fetchObjectUrl } from "./api.js";
import { createElement, createSvgElement } from "./dom.js";

const DISPLAY_GAMMA = 0.7;
const FIRST_CLASS_HUE_DEGREES = 137;
// The golden angle keeps the hues of consecutive classes far apart.
const CLASS_HUE_STEP_DEGREES = 137.5;
const MARKER_RADIUS_PIXELS = 32;

/** Create the SVG filter `#gamma`, which brightens dark SAR amplitudes for display, as the contact sheets do. */
export function createGammaFilter() {
  const channels = ["R", "G", "B"].map((name) =>
    createSvgElement(`feFunc${name}`, { type: "gamma", exponent: DISPLAY_GAMMA }),
  );
  const transfer = createSvgElement("feComponentTransfer", {}, channels);
  const filter = createSvgElement("filter", { id: "gamma", "color-interpolation-filters": "sRGB" }, transfer);
  return createSvgElement("svg", { width: 0, height: 0, "aria-hidden": "true" }, filter);
}

// An image element cannot send an Authorization header, so its source is an object URL.
function loadImageSource(element, attribute, path, signal) {
  fetchObjectUrl(path, signal).then((url) => {
    element.setAttribute(attribute, url);
    if (signal.aborted) URL.revokeObjectURL(url);
    else signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  });
  return element;
}

/** Create an `<img>` that loads `path`. Aborting `signal` releases the image data. */
export function createPreviewImage(path, alt, signal) {
  return loadImageSource(createElement("img", { alt, class: "preview" }), "src", path, signal);
}

/** Create an SVG `<image>` with a sample's dimensions. `url` is downscaled to at most `maxSize` pixels a side. */
export function createSvgImage({ width, height }, url, maxSize, signal) {
  const path = `${url}${url.includes("?") ? "&" : "?"}size=${maxSize}`;
  const image = createSvgElement("image", { width, height, preserveAspectRatio: "none" });
  return loadImageSource(image, "href", path, signal);
}

/** Return the SVG transform from box coordinates (origin at the center, x along `w`) to slice pixels. */
export const getBoxTransform = (box) => `translate(${box.cx} ${box.cy}) rotate(${box.angle_deg})`;

/** Return the `<rect>` attributes of a box, in box coordinates. */
export const getBoxRectAttributes = ({ w, h }) => ({ x: -w / 2, y: -h / 2, width: w, height: h });

/** Return the CSS color of the class `label`, which depends on its index in `classNames`. */
export function getClassColor(label, classNames) {
  return `hsl(${FIRST_CLASS_HUE_DEGREES + CLASS_HUE_STEP_DEGREES * classNames.indexOf(label)} 90% 62%)`;
}

/** Create a legend with the color and the name of each of `classNames`. */
export function createClassLegend(classNames) {
  const items = classNames.map((name) =>
    createElement("li", { style: `--box: ${getClassColor(name, classNames)}` }, name),
  );
  return createElement("ul", { class: "legend", "aria-label": "Classes" }, items);
}

/** Create a `<rect>` for `box`, in slice pixels, with its class's color and a tooltip with its label and any `confidence`. */
export function createBoxOutline(box, classNames, confidence) {
  const attributes = {
    ...getBoxRectAttributes(box),
    transform: getBoxTransform(box),
    class: box.difficult && "difficult",
    style: `--box: ${getClassColor(box.label, classNames)}`,
  };
  const tooltip = confidence == null ? box.label : `${box.label}, confidence ${confidence.toFixed(2)}`;
  return createSvgElement("rect", attributes, createSvgElement("title", {}, tooltip));
}

/** Create a circle, in slice pixels, around a suspect box or, without `w` and `h`, around a point. */
export function createBoxMarker({ cx, cy, w = 0, h = 0 }) {
  return createSvgElement("circle", {
    class: "marker",
    cx,
    cy,
    r: Math.max(MARKER_RADIUS_PIXELS, 0.6 * Math.hypot(w, h)),
  });
}

/** Create an SVG of `sample` with its boxes and, if the audit dropped it, a marker at the suspected label error. */
export function createSliceImage(sample, classNames, maxSize, signal, url = sample.image_url) {
  const { audit_x: cx, audit_y: cy } = sample.scores;
  const hasAuditMarker = sample.dropped === "audit" && cx != null;
  return createSvgElement(
    "svg",
    { class: "slice", viewBox: `0 0 ${sample.width} ${sample.height}`, role: "img", "aria-label": sample.name },
    createSvgImage(sample, url, maxSize, signal),
    sample.boxes?.map((box, index) => createBoxOutline(box, classNames, sample.confidences[index])),
    hasAuditMarker && createBoxMarker({ cx, cy }),
  );
}

/** Create a checkbox that shows or hides the boxes on every slice outside the editor. */
export function createBoxVisibilityToggle() {
  const checked = !document.body.classList.contains("boxes-hidden");
  const onchange = ({ target }) => document.body.classList.toggle("boxes-hidden", !target.checked);
  return createElement("label", {}, createElement("input", { type: "checkbox", checked, onchange }), "Show boxes");
}
