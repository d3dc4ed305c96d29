// Loading the files that are selected or dropped. The service detects their modalities: photo, depth or mask.
//
// A depth map or a mask belongs to the image that it was loaded with, or else to the current image, and is
// removed with that image. The exception is a depth map whose file name pairs with the next image.

import { PageError, fetchJson, isWithinUploadLimit, sendRequest, validateUploadSize } from "./client.js";
import { INITIAL_STATE, generateId, state, updateState } from "./state.js";
import { commitChanges } from "./undo.js";

const SAMPLE_NAMES = { photo: "motorcycle.jpg", depth: "motorcycle_depth.png" };
const PLURAL_LABELS = { photo: "RGB images", depth: "depth maps", mask: "masks" };

let loadQueue = Promise.resolve();
let controller = new AbortController();

export function loadFile(modality, file) {
  enqueueLoad((signal) => classifyFiles([file], modality, signal));
}

/** `targetModality` is the modality of the drop zone under the pointer, if any. */
export function loadDroppedFiles(dataTransfer, targetModality) {
  const files = [...dataTransfer.files];
  const directory = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).find((entry) => entry?.isDirectory);
  enqueueLoad(async (signal) => {
    if (directory) throw new PageError(`“${directory.name}” is a directory. Drop an image from inside it.`);
    if (!files.length) throw new PageError("The dropped item is not a file. Save the image first, and drop the file.");
    if (files.length > 3) throw new PageError("Drop one image at a time, with its depth map if it has one.");
    return classifyFiles(files, targetModality, signal);
  });
}

export function loadSample() {
  enqueueLoad(async (signal) => {
    const fetchFile = async (name) => new File([(await sendRequest(`sample/${name}`, [], signal)).blob], name);
    return { photo: await fetchFile(SAMPLE_NAMES.photo), depth: await fetchFile(SAMPLE_NAMES.depth) };
  });
}

export function removeFile(modality) {
  commitChanges(modality === "photo" ? { photo: null, depth: null, mask: null, edits: [] } : { [modality]: null });
}

export function clearPage() {
  controller.abort();
  controller = new AbortController();
  commitChanges(INITIAL_STATE);
}

/** Loads the files that `getFiles` resolves to. Loads take effect in order, and `clearPage` cancels pending ones. */
function enqueueLoad(getFiles) {
  const { signal } = controller;
  updateState({ pendingLoadCount: state.pendingLoadCount + 1 });
  loadQueue = loadQueue.then(async () => {
    let [applyChanges, changes] = [commitChanges, null];
    try {
      changes = await buildStateChanges(await getFiles(signal), signal);
    } catch (error) {
      const actions = error.isRetryable ? [["Try again", () => enqueueLoad(getFiles)]] : [];
      [applyChanges, changes] = [updateState, { notice: { text: error.message, isError: true, actions } }];
    }
    if (!signal.aborted) applyChanges({ ...changes, pendingLoadCount: state.pendingLoadCount - 1 });
  });
}

/** Browsers read a selected file from disk for each request, which fails once it has been moved or modified. */
async function copyToMemory(file) {
  const buffer = await file.arrayBuffer().catch(() => {
    throw new PageError(`“${file.name}” cannot be read. If it was moved, renamed or modified, select it again.`);
  });
  return new File([buffer], file.name);
}

/** Returns copies of `selectedFiles`, keyed by modality. A single file gets `targetModality`, if that is set. */
async function classifyFiles(selectedFiles, targetModality, signal) {
  validateUploadSize(selectedFiles, state.health);
  const files = await Promise.all(selectedFiles.map(copyToMemory));
  const isSingle = files.length === 1;
  // The name of a single file may indicate its modality only in comparison with the image's name.
  const includeImage = isSingle && !targetModality && state.photo && isWithinUploadLimit([...files, state.photo.file], state.health);
  const uploads = includeImage ? [...files, state.photo.file] : files;
  const modalities = await fetchJson("page/modalities", uploads.map((file) => ["files", file]), signal);
  if (isSingle) return { [targetModality ?? modalities[0] ?? "photo"]: files[0] };
  const getNames = (modality) => files.filter((_, index) => modalities[index] === modality).map(({ name }) => `“${name}”`);
  if (modalities.includes(null)) throw new PageError(`The type of ${getNames(null)[0]} is ambiguous. Drop it on its input field.`);
  const duplicate = modalities.find((modality) => getNames(modality).length > 1);
  if (duplicate) {
    const hint = "Load one at a time. If one was misclassified, drop it on its input field.";
    throw new PageError(`${getNames(duplicate).join(" and ")} are ${PLURAL_LABELS[duplicate]}. ${hint}`);
  }
  return Object.fromEntries(modalities.map((modality, index) => [modality, files[index]]));
}

/** Returns the state changes that load `files`, which are keyed by modality. */
async function buildStateChanges(files, signal) {
  const changes = Object.fromEntries(Object.entries(files).map(([modality, file]) => [modality, { id: generateId(), file }]));
  const { photo, depth } = state;
  if (!photo) return changes;
  if (!files.photo) {
    // The latest input wins: a depth map overrides "Ignore depth", and a mask overrides the edits.
    return { ...changes, photo: { ...photo, ...(files.depth && { no_depth: false }) }, ...(files.mask && { edits: [] }) };
  }
  const newInputs = { depth: null, mask: null, edits: [], ...changes };
  if (files.depth || !depth) return newInputs;
  const names = [["depth", depth.file.name], ["photos", photo.file.name], ["photos", files.photo.name]];
  const [matchesOldImage, matchesNewImage] = await fetchJson("page/match-names", names, signal);
  if (matchesNewImage && !matchesOldImage) return { ...newInputs, depth };
  const actions = [["Use it for this image", () => commitChanges({ depth })]];
  return { ...newInputs, notice: { text: `“${depth.file.name}” was removed with the previous image.`, actions } };
}
