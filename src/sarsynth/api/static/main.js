// The router: renders the view that the URL fragment names, such as #/datasets/ID?report.
//
// A view is an async function of {id, query, signal} that returns its nodes. `query` is a URLSearchParams, and
// `signal` is aborted when the user navigates to another route.

import { ServiceUnavailableError, waitBeforeReconnect } from "./api.js";
import { renderDatasetDetail, renderDatasetList } from "./datasets.js";
import { setChildren, showError } from "./dom.js";
import { renderGenerateView } from "./generate.js";
import { renderJobDetail, renderJobList } from "./jobs.js";
import { renderModelDetail, renderModelList } from "./models.js";
import { createGammaFilter } from "./slices.js";

const ROUTES = {
  generate: { index: renderGenerateView },
  datasets: { index: renderDatasetList, detail: renderDatasetDetail },
  jobs: { index: renderJobList, detail: renderJobDetail },
  models: { index: renderModelList, detail: renderModelDetail },
};
const main = document.querySelector("main");
let viewController = new AbortController();

/** Return the nodes of `renderView(route)`. While the service is unavailable, display the error and retry. */
async function renderWhenAvailable(renderView, route) {
  while (true) {
    try {
      return await renderView(route);
    } catch (error) {
      if (!(error instanceof ServiceUnavailableError)) throw error;
      showError(error);
    }
    await waitBeforeReconnect();
    route.signal.throwIfAborted();
  }
}

async function renderRoute() {
  viewController.abort();
  viewController = new AbortController();
  const { signal } = viewController;
  const [, requestedName, id, query] = location.hash.match(/^#\/(\w+)(?:\/([\w-]+))?(?:\?(.*))?$/) ?? [];
  const routeName = Object.hasOwn(ROUTES, requestedName) ? requestedName : "generate";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${routeName}` ? "page" : null;
  }
  showError(null);
  setChildren(main);
  const { index, detail } = ROUTES[routeName];
  const renderView = id && detail ? detail : index;
  const content = await renderWhenAvailable(renderView, { id, query: new URLSearchParams(query), signal });
  if (signal.aborted) return;
  setChildren(main, content).focus({ preventScroll: true });
  document.title = `${main.querySelector("h1").textContent} · sarsynth`;
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showError(event.reason);
});
addEventListener("hashchange", renderRoute);
document.body.append(createGammaFilter());
renderRoute();
