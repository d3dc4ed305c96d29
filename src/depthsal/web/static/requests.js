// Pure functions from the state to the requests that it requires. An option is sent only if it has an effect.

export const VIEWS = ["with_depth", "without_depth"];

/** Returns, for each control's name, whether it affects the result. */
export function getEnabledControls(state) {
  const { output, photo, depth, mask, edits, scene } = state;
  const [isCutout, usesMatte, ignoresDepth] = [output === "cutout", output !== "map", Boolean(photo?.no_depth)];
  const lacksDepth = scene && !scene.depth && !scene.request.fields.no_depth;
  const usesDetection = !mask && (usesMatte || edits.length > 0);
  return {
    no_depth: Boolean(photo) && (ignoresDepth || Boolean(depth) || !lacksDepth),
    near: !ignoresDepth && Boolean(depth || scene?.depth || photo?.near),
    compare: !ignoresDepth && Boolean(scene?.depth_used),
    model: !mask,
    threshold: usesDetection,
    all_objects: usesDetection && edits[0]?.action !== "clear",
    refine: usesMatte || edits.some(({ stroke }) => stroke),
    use_background: isCutout,
    background: isCutout && state.use_background,
    crop: isCutout,
    margin: isCutout && state.crop,
    width: isCutout,
    height: isCutout,
    blur_strength: output === "blur",
    jpg: output !== "mask" && (!isCutout || state.use_background),
  };
}

export function getOutputFormat(state) {
  return state.format === "jpg" && !getEnabledControls(state).jpg ? "png" : state.format;
}

/** Returns the requests in sending order, each under the state key that stores its response. */
export function getRequiredRequests(state) {
  const { photo, depth, mask, edits, width, height } = state;
  if (!state.health) return { health: buildRequest("health") };
  if (!photo) return {};
  const enabled = getEnabledControls(state);
  const getIfEnabled = (name) => (enabled[name] ? state[name] : null);
  const inputs = { photo, depth: photo.no_depth ? null : depth, mask };
  const sceneOptions = {
    output: "matte", // An empty form would be sent as a GET.
    model: state.model,
    no_depth: photo.no_depth,
    side_by_side: photo.side_by_side,
    near: enabled.near && (depth ?? photo).near,
  };
  const segmentationOptions = {
    ...sceneOptions,
    threshold: getIfEnabled("threshold"),
    all_objects: getIfEnabled("all_objects"),
    no_refine: enabled.refine && !state.refine,
  };
  const outputOptions = {
    ...segmentationOptions,
    output: state.output,
    format: getOutputFormat(state),
    background: getIfEnabled("background"),
    crop: getIfEnabled("crop"),
    margin: getIfEnabled("margin"),
    size: enabled.width && (width || height) && `${width || height}x${height || width}`,
    blur_strength: getIfEnabled("blur_strength"),
  };
  const scene = buildRequest("page/scene", inputs, sceneOptions);
  // In the editor, a full-resolution result would only delay the next edit.
  if (state.isEditorOpen) return { scene, preview: buildRequest("page/preview", inputs, segmentationOptions, edits) };
  const views = state.compare && enabled.compare ? VIEWS : ["with_depth"];
  const results = views.map((view) => [view, buildRequest(`page/result/${view}`, inputs, outputOptions, edits)]);
  return { scene, ...Object.fromEntries(results) };
}

/** Returns [stateKey, request] for the first required request that has no response yet. */
export function findNextRequest(state) {
  return Object.entries(getRequiredRequests(state)).find(([stateKey, { key }]) => state[stateKey]?.request.key !== key);
}

/** Returns the failure of the next required request, or null if it has not failed. */
export function getCurrentFailure(state) {
  return state.failure && state.failure.request.key === findNextRequest(state)?.[1].key ? state.failure : null;
}

export function isBusy(state) {
  return state.pendingLoadCount > 0 || Boolean(findNextRequest(state) && !getCurrentFailure(state));
}

/** A request is a snapshot of all that determines its response, so it stays valid after the state changes. */
function buildRequest(url, inputs = {}, options = {}, edits = []) {
  const loadedInputs = Object.entries(inputs).filter(([, input]) => input);
  const fields = Object.entries({ ...options, edits: edits.length ? JSON.stringify(edits) : null }).filter(([, value]) => value || value === 0);
  const filesId = loadedInputs.map(([modality, { id }]) => modality + id).join();
  return {
    url,
    files: Object.fromEntries(loadedInputs.map(([modality, { file }]) => [modality, file])),
    filesId,
    fields: Object.fromEntries(fields),
    edits,
    key: JSON.stringify([url, filesId, fields]),
  };
}
