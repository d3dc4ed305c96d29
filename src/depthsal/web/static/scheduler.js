// Sends the requests that the state requires, one at a time. Pending downloads have priority.

import { PageError, removeApiHints, sendSessionRequest } from "./client.js";
import { finishDownload, isPendingDownload } from "./download.js";
import { VIEWS, findNextRequest, getCurrentFailure, getRequiredRequests } from "./requests.js";
import { state, updateState } from "./state.js";

/** The delay between the last change of a slider or a number and the request for its result. */
const DEBOUNCE_MILLISECONDS = 120;

let inFlight, debounceTimer;

const usesCurrentFiles = ({ filesId }) => Object.values(getRequiredRequests(state)).some((request) => request.filesId === filesId);

/** A request for replaced files is aborted. One for outdated options completes, because it fills the service's cache. */
export function scheduleNextRequest() {
  clearTimeout(debounceTimer);
  if (inFlight) {
    if (!isPendingDownload(inFlight.request) && !usesCurrentFiles(inFlight.request)) inFlight.controller.abort();
  } else if (state.pendingDownloads.length) {
    executeRequest(state.pendingDownloads[0].url.split("/").at(-1), state.pendingDownloads[0]);
  } else {
    const [stateKey, request] = findNextRequest(state) ?? [];
    if (!stateKey || state.pendingLoadCount || getCurrentFailure(state)) return;
    debounceTimer = setTimeout(executeRequest, VIEWS.includes(stateKey) && state[stateKey] ? DEBOUNCE_MILLISECONDS : 0, stateKey, request);
  }
}

async function executeRequest(stateKey, request) {
  const controller = new AbortController();
  inFlight = { request, controller };
  let result, failure;
  try {
    const response = await sendSessionRequest(request, Object.entries(request.fields), controller.signal, state.health);
    const isImage = response.blob.type.startsWith("image/");
    result = { ...(isImage ? await parseImageResponse(response, request) : JSON.parse(await response.blob.text())), request };
  } catch ({ message: text, isRetryable, modality }) {
    failure = { request, text, isRetryable, modality };
  }
  inFlight = null;
  if (controller.signal.aborted) return updateState();
  const changes = usesCurrentFiles(request) && (failure ? { failure, notice: state.notice?.isError ? null : state.notice } : { [stateKey]: result, failure: null });
  updateState({ ...changes, ...(isPendingDownload(request) && finishDownload(request, result, failure)) });
}

/** Returns the unmodified `blob`, which Download saves, with its pixel size and the metadata in `headers` for `edits`. */
async function parseImageResponse({ headers, blob }, { edits }) {
  const [found, doubtful, notes] = ["Found", "Doubtful", "Notes"].map((name) => JSON.parse(headers.get(`Depthsal-${name}`)));
  const unmatchedEdits = (headers.get("Depthsal-Unmatched-Edits")?.match(/\d+/g) ?? []).map((index) => edits[index]);
  const image = Object.assign(new Image(), { src: URL.createObjectURL(blob) });
  await new Promise((resolve, reject) => {
    image.onload = resolve;
    image.onerror = () => reject(new PageError("This browser cannot display an image of that size or format."));
  }).finally(() => URL.revokeObjectURL(image.src));
  return { blob, found, doubtful, notes: notes.map(removeApiHints), unmatchedEdits, width: image.naturalWidth, height: image.naturalHeight };
}
