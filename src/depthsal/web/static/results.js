// The result panes. The displayed image and the downloaded file are the same blob.

import { $, displayBlob, hasModifier, setChildren, setProperties } from "./dom.js";
import { getFileName, isEmptyResult, isPendingDownload, startDownload } from "./download.js";
import { getDistance } from "./geometry.js";
import { bindGestures, getClickTolerance, toViewportPoint } from "./gestures.js";
import { VIEWS, getCurrentFailure, getRequiredRequests, isBusy } from "./requests.js";
import { state } from "./state.js";
import { resultZoom } from "./zoom.js";

const FOCUS_MARGIN_PIXELS = 8;
export const OUTPUT_LABELS = {
  cutout: "cut-out",
  blur: "blur",
  overlay: "overlay",
  mask: "mask",
  matte: "alpha matte",
  map: "saliency map",
};

export function bindResults() {
  const panes = VIEWS.map((view) => {
    const pane = Object.assign($("figure", $("#pane").content).cloneNode(true), { id: view });
    $("button", pane).onclick = () => startDownload(view);
    bindViewport($(".viewport", pane));
    return pane;
  });
  $("#panes").append(...panes);
  resultZoom.bindControls();
  $("#workspace").addEventListener("focusin", ({ target }) => requestAnimationFrame(() => scrollBelowPanes(target)));
}

/** Browsers do not scroll a focused `control` that is in the viewport, even if the sticky panes cover it. */
function scrollBelowPanes(control) {
  const panes = $("#panes");
  const overlap = panes.getBoundingClientRect().bottom - (control.closest("label") ?? control).getBoundingClientRect().top;
  const canBeCovered = getComputedStyle(panes).position === "sticky" && control.matches("#panes ~ * :focus-visible");
  if (canBeCovered && overlap > 0) scrollBy(0, -overlap - FOCUS_MARGIN_PIXELS);
}

/** The wheel scrolls the page, so it zooms only with Ctrl. A click zooms in. */
function bindViewport(viewport) {
  let pressPosition;
  bindGestures(viewport, resultZoom, { startsPan: () => true, isZoomWheel: ({ ctrlKey }) => ctrlKey });
  viewport.onpointerdown = (event) => (pressPosition = toViewportPoint(event, viewport));
  viewport.onclick = (event) => {
    const anchor = toViewportPoint(event, viewport);
    if (getDistance(anchor, pressPosition ?? anchor) > getClickTolerance(event)) return;
    resultZoom.zoomTo((scale) => Math.max(1, resultZoom.getLargerScale(scale)), anchor);
  };
  viewport.onkeydown = (event) => {
    if (!hasModifier(event) && resultZoom.handleKey(event.key)) event.preventDefault();
  };
}

export function renderResults() {
  if (state.isEditorOpen) return; // Rendering a large image behind the editor would slow down each edit.
  const [busy, requests] = [isBusy(state), getRequiredRequests(state)];
  $("#panes").dataset.backdrop = state.backdrop;
  $("#without_depth").hidden = !requests.without_depth;
  for (const view of VIEWS) {
    const [pane, result, request] = [$(`#${view}`), state[view], requests[view]];
    const suffix = view === "without_depth" ? " without depth" : "";
    const isCurrent = result && result.request.key === request?.key;
    pane.ariaBusy = busy;
    displayBlob($("img", pane), result?.blob);
    if (result) resultZoom.positionElement($("img", pane), result);
    setProperties($("img", pane), { alt: result ? `The ${OUTPUT_LABELS[result.request.fields.output]}${suffix}` : "" });
    const hasFailed = !isCurrent && getCurrentFailure(state);
    const caption = result ? formatCaption(view, hasFailed, requests.without_depth) : hasFailed ? "No result" : "";
    setProperties($("span", pane), { textContent: caption });
    const label = isPendingDownload(request) ? "Preparing…" : "Download";
    setProperties($("button", pane), {
      textContent: label,
      ariaLabel: label + suffix,
      ariaBusy: String(busy),
      // While files are loading, the request to download is not yet known.
      disabled: !request || state.pendingLoadCount > 0 || Boolean(isCurrent && isEmptyResult(result)),
    });
  }
  $("#low-confidence").hidden = !isLowConfidence(state.with_depth);
  setChildren($("#notes"), "li", (state.with_depth?.notes ?? []).map((textContent) => ({ textContent })));
  resultZoom.renderControls();
}

/** The model's confidence applies only to a `result` without a custom mask or edits. */
export function isLowConfidence(result) {
  const { files, edits } = result?.request ?? {};
  return Boolean(result?.doubtful) && !files.mask && !edits.length;
}

function formatCaption(view, isStale, isComparing) {
  const { width, height, blob, request } = state[view];
  const fileSize = blob.size < 1e6 ? `${Math.ceil(blob.size / 1e3)} kB` : `${(blob.size / 1e6).toFixed(1)} MB`;
  const title = isComparing ? `${view === "with_depth" ? "With" : "Without"} depth` : getFileName(request);
  return `${title}, ${width}×${height}, ${fileSize}${isStale ? ". From before your last change" : ""}`;
}
