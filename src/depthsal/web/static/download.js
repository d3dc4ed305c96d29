// Download saves the result for the files and options that are displayed when the button is pressed.

import { createElement } from "./dom.js";
import { findNextRequest, getRequiredRequests } from "./requests.js";
import { state, updateState } from "./state.js";

export function startDownload(view) {
  const request = getRequiredRequests(state)[view];
  if (state.notice?.isError) updateState({ notice: null });
  if (state[view]?.request.key === request.key) saveResult(state[view]);
  else if (!isPendingDownload(request)) updateState({ pendingDownloads: [...state.pendingDownloads, request] });
}

/** Saves the `result` of the pending download `request`, or reports `failure`. Returns the state changes. */
export function finishDownload(request, result, failure) {
  const pendingDownloads = state.pendingDownloads.filter(({ key }) => key !== request.key);
  const cause = failure?.text ?? (isEmptyResult(result) && "No object was found.");
  if (!cause) {
    saveResult(result);
    return { pendingDownloads };
  }
  const text = `“${getFileName(request)}” was not saved. ${cause}`;
  const isRequired = findNextRequest(state)?.[1].key === request.key; // If so, the failure's recovery actions apply.
  return { pendingDownloads, ...(failure && isRequired ? { failure: { ...failure, text } } : { notice: { text, isError: true } }) };
}

export const isPendingDownload = (request) => state.pendingDownloads.some(({ key }) => key === request?.key);
export const isEmptyResult = ({ found, request }) => !found && request.fields.output !== "map";

export function getFileName({ url, files, fields }) {
  const stem = files.photo.name.replace(/\.[^.]*$/, "");
  return `${stem}-${fields.output}${url.endsWith("without_depth") ? "-without-depth" : ""}.${fields.format}`;
}

function saveResult({ blob, request }) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: getFileName(request) }).click();
  setTimeout(URL.revokeObjectURL, 60_000, href); // Safari reads the URL only after the user confirms.
}
