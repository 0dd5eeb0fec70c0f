// Cursor pagination for the API's collections.

import { fetchJson } from "./api.js";
import { createButton, createElement, createRow } from "./dom.js";

/** Loads one page of a collection at a time. `element` holds the Previous and Next buttons. */
export class Paginator {
  #pageSize;
  #renderItems;
  #viewSignal;
  #path;
  #query;
  // The cursor of each page up to the current one. The first page's is null.
  #cursors = [null];
  #nextCursor = null;
  #pageController = new AbortController();
  #previousButton = createButton("Previous", () => this.#loadPage(this.#cursors.slice(0, -1)));
  #nextButton = createButton("Next", () => this.#loadPage([...this.#cursors, this.#nextCursor]));
  #pageLabel = createElement("span", { class: "hint", role: "status" });
  element = createRow(this.#previousButton, this.#nextButton, this.#pageLabel);

  /**
   * @param {number} pageSize Maximum number of items on a page.
   * @param {(items: object[], signal: AbortSignal) => void} renderItems `signal` is aborted when the page is replaced.
   * @param {AbortSignal} viewSignal Cancels all requests.
   */
  constructor(pageSize, renderItems, viewSignal) {
    this.#pageSize = pageSize;
    this.#renderItems = renderItems;
    this.#viewSignal = viewSignal;
  }

  /** Render the first page of the collection at `path`. Empty values in `query` are omitted. */
  loadFirstPage(path, query = {}) {
    this.#path = path;
    this.#query = query;
    return this.#loadPage([null]);
  }

  /** Fetch and render the current page again. */
  reloadPage() {
    return this.#loadPage(this.#cursors);
  }

  async #loadPage(cursors) {
    this.#pageController.abort();
    this.#pageController = new AbortController();
    const signal = AbortSignal.any([this.#pageController.signal, this.#viewSignal]);
    const parameters = Object.entries({ ...this.#query, limit: this.#pageSize, cursor: cursors.at(-1) });
    const query = new URLSearchParams(parameters.filter(([, value]) => value));
    const page = await fetchJson(`${this.#path}?${query}`, signal);
    this.#cursors = cursors;
    this.#nextCursor = page.next_cursor;
    this.#previousButton.disabled = cursors.length === 1;
    this.#nextButton.disabled = page.next_cursor === null;
    this.element.hidden = this.#previousButton.disabled && this.#nextButton.disabled;
    this.#pageLabel.textContent = `Page ${cursors.length}`;
    this.#renderItems(page.items, signal);
  }
}
