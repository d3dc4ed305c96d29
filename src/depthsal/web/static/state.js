// The single state object, from which the page is rendered and its requests are built.

export const MODALITIES = ["photo", "depth", "mask"];

/** The state that determines the downloaded file, and that Undo restores. A key that names a control stores its value. */
const INITIAL_DOCUMENT = {
  // An input is { id, file } plus its per-file options, which are therefore removed with the file.
  photo: null, // options: side_by_side, no_depth and near (for embedded depth)
  depth: null, // option: near
  mask: null,
  edits: [], // applied in order to the automatic result, or to the custom mask

  output: "cutout",
  model: null,
  threshold: 0.5,
  all_objects: false,
  refine: true, // apply the matting refiner
  use_background: false,
  background: "#ffffff",
  crop: false,
  margin: 0.05,
  width: "",
  height: "",
  blur_strength: 1,
  format: "png",
};
export const UNDOABLE_KEYS = Object.keys(INITIAL_DOCUMENT);

/** The state on load and after Clear. */
export const INITIAL_STATE = {
  ...INITIAL_DOCUMENT,
  pendingLoadCount: 0, // file selections that are still being read or classified
  unfinishedAction: null, // the name of the option that is being dragged or typed

  compare: false, // also show the result without depth
  backdrop: "checkerboard", // displayed behind a transparent cut-out, and not saved
  resultZoom: null, // or { scale, centre }, where centre is the viewport's centre in normalized image coordinates
  editorZoom: null,
  isEditorOpen: false,
  tool: "add",
  brush_size: 24, // the diameter in screen pixels, so zooming in gives a finer brush
  cursor: null, // or { position, path } in image pixels; `path` lists the points of a drag in progress

  // The last successful responses for this image, each with its `request`.
  scene: null,
  with_depth: null,
  without_depth: null,
  preview: null,
  failure: null, // { request, text, isRetryable, modality }
  notice: null, // { text, isError, actions }: the outcome of loading files or of a download
  dismissed: [], // the failures, notices, edits and empty results whose messages were closed
  pendingDownloads: [], // the requests whose responses are saved on arrival
};

const PER_IMAGE_KEYS = ["scene", "with_depth", "without_depth", "preview", "resultZoom", "editorZoom", "cursor", "isEditorOpen", "dismissed"];

export let state = { ...INITIAL_STATE, health: null, undoStack: [], redoStack: [] };

const listeners = [];
export const subscribe = (listener) => listeners.push(listener);

/** Merges `changes` into the state and notifies the listeners. Replacing the image resets `PER_IMAGE_KEYS`. */
export function updateState(changes = {}) {
  const isImageReplaced = "photo" in changes && changes.photo?.id !== state.photo?.id;
  state = { ...state, ...changes };
  if (isImageReplaced) for (const key of PER_IMAGE_KEYS) state[key] = INITIAL_STATE[key];
  for (const listener of listeners) listener();
}

let lastId = 0;
export const generateId = () => ++lastId;
