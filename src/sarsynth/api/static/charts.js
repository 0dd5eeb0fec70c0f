// SVG bar and line charts.

import { createSvgElement, formatValue } from "./dom.js";

// All in viewBox units.
const WIDTH = 480;
const HEIGHT = 170;
const PLOT_LEFT = 50;
const PLOT_TOP = 16;
const PLOT_BOTTOM = 146;
const PLOT_HEIGHT = PLOT_BOTTOM - PLOT_TOP;

const createText = (x, y, anchor, text) => createSvgElement("text", { x, y, "text-anchor": anchor }, text);

function createChart(description, ...marks) {
  const axis = createSvgElement("line", { x1: 0, x2: WIDTH, y1: PLOT_BOTTOM, y2: PLOT_BOTTOM });
  const attributes = { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": description };
  return createSvgElement("svg", attributes, axis, marks);
}

/** Create a bar chart of `bars`, an array of `[name, count]` pairs. `title` starts its accessible name. */
export function createBarChart(title, bars) {
  const bandWidth = WIDTH / bars.length;
  const maxCount = Math.max(1, ...bars.map(([, count]) => count));
  const marks = bars.map(([name, count], index) => {
    const centerX = (index + 0.5) * bandWidth;
    const height = (PLOT_HEIGHT * count) / maxCount;
    return [
      createSvgElement("rect", {
        x: centerX - 0.4 * bandWidth,
        y: PLOT_BOTTOM - height,
        width: 0.8 * bandWidth,
        height,
      }),
      createText(centerX, PLOT_BOTTOM - height - 4, "middle", formatValue(count)),
      createText(centerX, PLOT_BOTTOM + 16, "middle", name),
    ];
  });
  return createChart(`${title}: ${bars.map((bar) => bar.join(" ")).join(", ")}`, marks);
}

/** Create a line chart of `series`, an array of `[progress, value]` pairs with `progress` in [0, 1]. */
export function createLineChart(title, series) {
  const values = series.map(([, value]) => value);
  const minValue = Math.min(...values);
  const maxValue = Math.max(...values);
  const points = series.map(([progress, value]) => [
    PLOT_LEFT + progress * (WIDTH - PLOT_LEFT),
    PLOT_BOTTOM - (PLOT_HEIGHT * (value - minValue)) / (maxValue - minValue || 1),
  ]);
  return createChart(
    `${title}, from ${formatValue(values[0])} to ${formatValue(values.at(-1))}`,
    createSvgElement("polyline", { points: points.join(" ") }),
    createText(PLOT_LEFT - 6, PLOT_TOP + 4, "end", formatValue(maxValue)),
    createText(PLOT_LEFT - 6, PLOT_BOTTOM - 2, "end", formatValue(minValue)),
    createText(PLOT_LEFT, PLOT_BOTTOM + 16, "start", "start"),
    createText(WIDTH, PLOT_BOTTOM + 16, "end", "end of the job"),
  );
}
