// The HTTP client, and the error messages for failed requests.

/** The service caches this page's last prediction under this random ID, which no other client knows. */
const SESSION_ID = crypto.getRandomValues(new Uint32Array(4)).join("-");

const RETRYABLE_STATUS_MESSAGES = {
  408: "The upload timed out. Try a faster connection or smaller files.",
  503: "The service is busy with other images. Try again in a moment.",
};
const CACHE_MISS_STATUS = 410;
/** A sentence or clause that suggests an option for which the page has no control, as `format_as_label` names it. */
const API_HINT = /(?<=[.?]) [^.?;,]*the API's field[^.]*\.?|(?:;|, or) [^.?;,]*the API's field[^.]*/g;

export const removeApiHints = (text) => text.replace(API_HINT, "");

/** An error to show to the user. `isRetryable`: the same request may succeed later. `modality`: the invalid file's input. */
export class PageError extends Error {
  constructor(text, { isRetryable = false, modality, status } = {}) {
    super(text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : "."));
    Object.assign(this, { isRetryable, modality, status });
  }
}

/** Returns the response's { headers, blob }. Sends `fields`, [name, value] pairs, by POST; without any, sends a GET. */
export async function sendRequest(url, fields, signal, headers = {}) {
  const body = new FormData();
  for (const field of fields) body.append(...field);
  let response, blob;
  try {
    response = await fetch(url, { ...(fields.length && { method: "POST", body, headers }), signal });
    blob = await response.blob();
  } catch {
    throw new PageError("The service does not respond. Is depthsal still running?", { isRetryable: true });
  }
  const { ok, status } = response;
  if (ok) return { headers: response.headers, blob };
  if (status in RETRYABLE_STATUS_MESSAGES) throw new PageError(RETRYABLE_STATUS_MESSAGES[status], { isRetryable: true });
  const { detail, role: modality } = await blob.text().then(JSON.parse).catch(() => ({}));
  throw new PageError(detail ? removeApiHints(detail) : `The service failed with status ${status}.`, { isRetryable: !detail, modality, status });
}

/** Sends `fields` without `files`, and repeats the request with them if the service has not cached them. */
export async function sendSessionRequest({ url, files, filesId }, fields, signal, health) {
  const headers = { "Depthsal-Visit": SESSION_ID, "Depthsal-Files": filesId };
  try {
    return await sendRequest(url, fields, signal, headers);
  } catch (error) {
    if (error.status !== CACHE_MISS_STATUS) throw error;
    validateUploadSize(Object.values(files), health);
    return sendRequest(url, [...fields, ...Object.entries(files)], signal, headers);
  }
}

export async function fetchJson(url, fields, signal) {
  return JSON.parse(await (await sendRequest(url, fields, signal)).blob.text());
}

export function isWithinUploadLimit(files, health) {
  return !health || files.reduce((sum, { size }) => sum + size, 0) <= health.max_megabytes * 1e6;
}

export function validateUploadSize(files, health) {
  if (isWithinUploadLimit(files, health)) return;
  const names = files.map(({ name }) => `“${name}”`).join(" with ");
  throw new PageError(`${names} exceeds the upload limit of ${health.max_megabytes} MB.`);
}
