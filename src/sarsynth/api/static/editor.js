// An editor for rotated boxes, with pointer, keyboard and numeric input.

import {
  createButton,
  createElement,
  createRow,
  createSelect,
  createSvgElement,
  createTable,
  createTableRow,
  setChildren,
} from "./dom.js";
import { resolveLabel } from "./generation-draft.js";
import { getBoxRectAttributes, getBoxTransform, getClassColor } from "./slices.js";

const FIELD_LABELS = { cx: "x", cy: "y", w: "length", h: "width", angle_deg: "angle" };
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ROTATION_STEP_DEGREES = { r: 5, R: -5 };
const MOVE_STEP_PIXELS = 4;
const RESIZE_STEP_PIXELS = 2;
// The minimum for pointer and arrow-key edits. A typed value is limited only by the API's minimum.
const MIN_SIDE_PIXELS = 2;
const MIN_TYPED_SIDE_PIXELS = 1;
const MAX_UNDO_STEPS = 100;
const DEFAULT_SIZE_PIXELS = { w: 46, h: 19 };

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** Edits a list of boxes. The caller inserts the elements `canvas`, `toolbar`, `warning` and `table`. */
export class BoxEditor {
  #background = createSvgElement("rect", { class: "background" });
  #imageLayer = createSvgElement("g");
  #boxLayer = createSvgElement("g");
  // Maps each box to its {shape, inputs, renderShape}.
  #boxViews = new Map();
  #classNames = [];
  #formId;
  #size = { width: 512, height: 512 };
  // Each entry is `boxes` as JSON. `#snapshot` is the state after the last completed edit.
  #undoStack = [];
  #redoStack = [];
  #snapshot;
  #addButton = createButton("Add a box", () => {
    this.#addBox({ cx: this.#size.width / 2, cy: this.#size.height / 2, ...DEFAULT_SIZE_PIXELS });
    this.#commitEdit();
  });
  #undoButton = createButton("Undo", () => this.undoEdit());
  #redoButton = createButton("Redo", () => this.redoEdit());
  #clearButton = createButton("Clear", () => this.replaceBoxes([]));
  toolbar = createRow(this.#addButton, this.#undoButton, this.#redoButton, this.#clearButton);
  warning = createElement("p", { class: "error-message", role: "status", hidden: true });

  /**
   * @param {object[]} boxes Each is `{cx, cy, w, h, angle_deg, label}`, in slice pixels. Mutated in place.
   * @param {() => void} onChange Called after each change to `boxes`.
   * @param {string} formId The form that an invalid value in the table blocks.
   */
  constructor(boxes, onChange, formId) {
    this.#formId = formId;
    this.boxes = boxes;
    this.onChange = onChange;
    this.#snapshot = JSON.stringify(boxes);
    const attributes = { class: "slice editor", role: "group", "aria-label": "Canvas" };
    this.canvas = createSvgElement("svg", attributes, this.#background, this.#imageLayer, this.#boxLayer);
    this.canvas.addEventListener("pointerdown", (event) => this.#startDrawing(event));
    this.table = createTable([...Object.values(FIELD_LABELS), "class", ""], []);
    this.table.addEventListener("change", () => this.#commitEdit());
  }

  /** Set the slice size in pixels, and the SVG element `backgroundImage` to display behind the boxes, if any. */
  setCanvas(width, height, backgroundImage) {
    this.#size = { width, height };
    setAttributes(this.canvas, { viewBox: `0 0 ${width} ${height}` });
    setAttributes(this.#background, this.#size);
    setChildren(this.#imageLayer, backgroundImage);
    for (const { renderShape } of this.#boxViews.values()) renderShape();
    this.#renderStatus();
  }

  /** Set the selectable classes. A box keeps a label that is not among them, and displays `resolveLabel`'s. */
  setClasses(classNames) {
    this.#classNames = classNames;
    this.#loadBoxes([...this.boxes]);
  }

  /** Replace all boxes, as one edit that can be undone. */
  replaceBoxes(boxes) {
    this.#loadBoxes(boxes);
    this.#commitEdit();
  }

  /** Revert the last drag, key press, table edit or replacement, if any. */
  undoEdit() {
    this.#restoreSnapshot(this.#undoStack, this.#redoStack);
  }

  /** Reapply the last edit that was undone, if any. */
  redoEdit() {
    this.#restoreSnapshot(this.#redoStack, this.#undoStack);
  }

  #restoreSnapshot(sourceStack, destinationStack) {
    if (!sourceStack.length) return;
    destinationStack.push(this.#snapshot);
    this.#loadBoxes(JSON.parse(sourceStack.pop()));
    this.#snapshot = JSON.stringify(this.boxes);
  }

  #commitEdit() {
    const snapshot = JSON.stringify(this.boxes);
    if (snapshot === this.#snapshot) return;
    this.#undoStack = [...this.#undoStack, this.#snapshot].slice(-MAX_UNDO_STEPS);
    this.#redoStack = [];
    this.#snapshot = snapshot;
    this.#renderStatus();
  }

  #loadBoxes(boxes) {
    this.boxes.splice(0, this.boxes.length, ...boxes);
    this.#boxViews.clear();
    setChildren(this.#boxLayer);
    setChildren(this.table.tBodies[0]);
    for (const box of this.boxes) this.#mountBox(box);
    this.#notifyChange();
  }

  #notifyChange() {
    this.#renderStatus();
    this.onChange();
  }

  #renderStatus() {
    this.#undoButton.disabled = !this.#undoStack.length;
    this.#redoButton.disabled = !this.#redoStack.length;
    this.#clearButton.disabled = !this.boxes.length;
    this.table.hidden = !this.boxes.length;
    const { width, height } = this.#size;
    const rowNumbers = this.boxes.flatMap(({ cx, cy }, index) =>
      cx < 0 || cy < 0 || cx > width || cy > height ? [index + 1] : [],
    );
    this.warning.hidden = !rowNumbers.length;
    this.warning.textContent = rowNumbers.length
      ? `Box center outside the ${width} × ${height} slice: table ${rowNumbers.length > 1 ? "rows" : "row"} ${rowNumbers.join(", ")}.`
      : "";
  }

  #addBox(geometry) {
    const box = { ...geometry, angle_deg: 0, label: this.#classNames[0] };
    this.boxes.push(box);
    this.#mountBox(box);
    this.#transformBox(box, geometry);
    this.#boxViews.get(box).shape.focus({ preventScroll: true });
    return box;
  }

  /** Apply a pointer or arrow-key edit. `values` are rounded to 0.1, and the center is clamped to the slice. */
  #transformBox(box, values) {
    const ranges = {
      cx: [0, this.#size.width],
      cy: [0, this.#size.height],
      w: [MIN_SIDE_PIXELS, Infinity],
      h: [MIN_SIDE_PIXELS, Infinity],
      angle_deg: [-Infinity, Infinity],
    };
    const { inputs, renderShape } = this.#boxViews.get(box);
    for (const [name, value] of Object.entries(values)) box[name] = Math.round(10 * clamp(value, ...ranges[name])) / 10;
    for (const input of inputs) input.value = box[input.name];
    renderShape();
    this.#notifyChange();
  }

  /** Apply a table edit. It never writes to the table, so that a partly typed value stays as it is. */
  #setBoxField(box, name, value) {
    box[name] = value;
    this.#boxViews.get(box).renderShape();
    this.#notifyChange();
  }

  // The handles stay visible after the pointer leaves the box, so that it can reach the rotation handle.
  #activateShape(shape) {
    this.#boxLayer.querySelector(".active")?.classList.remove("active");
    shape.classList.add("active");
  }

  #mountBox(box) {
    const outline = createSvgElement("rect");
    const handleLine = createSvgElement("line");
    const resizeHandle = createSvgElement("circle", { class: "resize-handle" });
    const rotationHandle = createSvgElement("circle", { class: "rotation-handle" });
    const classText = createSvgElement("text");
    const shapeAttributes = { class: "box", tabindex: 0, role: "application" };
    const shape = createSvgElement("g", shapeAttributes, outline, classText, handleLine, resizeHandle, rotationHandle);
    const inputs = Object.entries(FIELD_LABELS).map(([name, text]) => {
      const min = ["w", "h"].includes(name) ? MIN_TYPED_SIDE_PIXELS : null;
      const oninput = ({ target }) => target.validity.valid && this.#setBoxField(box, name, target.valueAsNumber);
      return createElement("input", {
        type: "number",
        step: "any",
        required: true,
        form: this.#formId,
        min,
        name,
        value: box[name],
        "aria-label": text,
        oninput,
      });
    });
    const onchange = ({ target }) => this.#setBoxField(box, "label", target.value);
    const classSelect = createSelect(this.#classNames, { "aria-label": "class", onchange });
    classSelect.value = resolveLabel(box.label, this.#classNames);
    const removeBox = () => {
      this.boxes.splice(this.boxes.indexOf(box), 1);
      this.#boxViews.delete(box);
      this.#addButton.focus({ preventScroll: true });
      shape.remove();
      tableRow.remove();
      this.#notifyChange();
      this.#commitEdit();
    };
    const removeButton = createButton("×", removeBox, { "aria-label": "Remove the box" });
    const tableRow = createTableRow([...inputs, classSelect, removeButton]);
    const renderShape = () => {
      const radius = Math.max(this.#size.width, this.#size.height) / 120;
      const rotationHandleX = box.w / 2 + 5 * radius;
      const fieldTexts = Object.entries(FIELD_LABELS).map(([name, text]) => `${text} ${box[name]}`);
      setAttributes(shape, { transform: getBoxTransform(box), "aria-label": `Box: ${fieldTexts.join(", ")}` });
      const label = resolveLabel(box.label, this.#classNames);
      shape.style.setProperty("--box", getClassColor(label, this.#classNames));
      setAttributes(outline, getBoxRectAttributes(box));
      setAttributes(classText, { x: -box.w / 2, y: -box.h / 2 - radius, "font-size": 2.5 * radius });
      classText.textContent = label ?? "";
      setAttributes(handleLine, { x1: box.w / 2, x2: rotationHandleX });
      setAttributes(resizeHandle, { cx: box.w / 2, cy: box.h / 2, r: radius });
      setAttributes(rotationHandle, { cx: rotationHandleX, r: radius });
    };
    this.#boxViews.set(box, { shape, inputs, renderShape });
    shape.addEventListener("keydown", (event) => this.#handleKeyDown(event, box, removeBox));
    shape.addEventListener("pointerdown", (event) => this.#startTransform(event, box));
    shape.addEventListener("pointerenter", () => this.#activateShape(shape));
    this.#boxLayer.append(shape);
    this.table.tBodies[0].append(tableRow);
    renderShape();
  }

  #handleKeyDown(event, box, removeBox) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [dx, dy] = ARROW_DIRECTIONS[event.key] ?? [];
    if (dx != null && event.shiftKey) {
      this.#transformBox(box, { w: box.w + RESIZE_STEP_PIXELS * dx, h: box.h - RESIZE_STEP_PIXELS * dy });
    } else if (dx != null) {
      this.#transformBox(box, { cx: box.cx + MOVE_STEP_PIXELS * dx, cy: box.cy + MOVE_STEP_PIXELS * dy });
    } else if (event.key in ROTATION_STEP_DEGREES) {
      this.#transformBox(box, { angle_deg: (box.angle_deg + ROTATION_STEP_DEGREES[event.key]) % 360 });
    } else if (["Delete", "Backspace"].includes(event.key)) {
      removeBox();
    } else {
      return;
    }
    event.preventDefault();
    this.#commitEdit();
  }

  #startDrawing(event) {
    let box;
    this.#trackDrag(event, (...points) => {
      const [start, end] = points.map(({ x, y }) => ({
        x: clamp(x, 0, this.#size.width),
        y: clamp(y, 0, this.#size.height),
      }));
      const w = Math.abs(end.x - start.x);
      const h = Math.abs(end.y - start.y);
      const geometry = { cx: (start.x + end.x) / 2, cy: (start.y + end.y) / 2, w, h };
      if (box) this.#transformBox(box, geometry);
      else if (Math.min(w, h) >= MIN_SIDE_PIXELS) box = this.#addBox(geometry);
    });
  }

  /** Move, resize or rotate `box`, depending on which of its elements received the pointerdown `event`. */
  #startTransform(event, box) {
    event.stopPropagation();
    const { cx, cy, angle_deg } = box;
    const sliceToBox = new DOMMatrix().translate(cx, cy).rotate(angle_deg).inverse();
    const { classList } = event.target;
    this.#trackDrag(event, (start, end) => {
      if (classList.contains("resize-handle")) {
        const { x, y } = end.matrixTransform(sliceToBox);
        this.#transformBox(box, { w: 2 * Math.abs(x), h: 2 * Math.abs(y) });
      } else if (classList.contains("rotation-handle")) {
        this.#transformBox(box, { angle_deg: (Math.atan2(end.y - cy, end.x - cx) * 180) / Math.PI });
      } else {
        this.#transformBox(box, { cx: cx + end.x - start.x, cy: cy + end.y - start.y });
      }
    });
  }

  /** Call `onDrag(start, end)`, with points in slice pixels, on each pointer move until the button is released. */
  #trackDrag(event, onDrag) {
    if (event.button !== 0) return;
    const start = this.#getSlicePoint(event);
    this.canvas.setPointerCapture(event.pointerId);
    this.canvas.onpointermove = (moveEvent) => onDrag(start, this.#getSlicePoint(moveEvent));
    this.canvas.onlostpointercapture = () => {
      this.canvas.onpointermove = null;
      this.#commitEdit();
    };
  }

  #getSlicePoint({ clientX, clientY }) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.canvas.getScreenCTM().inverse());
  }
}
