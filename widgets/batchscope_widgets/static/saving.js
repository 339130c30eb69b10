// Keeps what JupyterLab and Notebook 7 save of a widget's cell readable when the kernel has gone.

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";
const WIDGET_STATE = "application/vnd.jupyter.widget-state+json";
const PLACEHOLDER = {
  model_name: "HTMLModel",
  model_module: "@jupyter-widgets/controls",
  model_module_version: "2.0.0",
  state: { _dom_classes: ["batchscope-placeholder"] },
};

function keepSavedCopyWhole(model) {
  const context = model.widget_manager?.context;
  if (!context?.model?.setMetadata) return;
  context.saveState.connect((_, state) => state === "started" && savePlaceholder(context.model, model.get("own_id")));
  model.on("msg:custom", ({ outputs }) => outputs && updateOutputs(context.model, outputs));
}

/** Yields each output of the notebook, with its cell's list of outputs and its place in that. */
function* outputsOf(notebook) {
  for (const { outputs } of notebook.cells) {
    for (let place = 0; place < (outputs?.length ?? 0); place++) yield [outputs.get(place), outputs, place];
  }
}

/** Saves an empty widget under this one's id. A kernel's own comes first, and without one there is then no "model not found". */
function savePlaceholder(notebook, id) {
  const shown = new Set([...outputsOf(notebook)].map(([output]) => output.data[WIDGET_VIEW]?.model_id));
  const widgets = notebook.getMetadata("widgets") ?? {};
  const { state = {}, ...versions } = widgets[WIDGET_STATE] ?? { version_major: 2, version_minor: 0 };
  const isLeftOver = ([other, saved]) => !shown.has(other) && saved.state?._dom_classes?.[0] === PLACEHOLDER.state._dom_classes[0];
  const kept = Object.fromEntries(Object.entries({ [id]: PLACEHOLDER, ...state }).filter((entry) => !isLeftOver(entry)));
  if (Object.keys(kept).length) notebook.setMetadata("widgets", { ...widgets, [WIDGET_STATE]: { ...versions, state: kept } });
  else notebook.deleteMetadata("widgets");
}

/** Updates the text and the picture beneath a dashboard. Jupyter's own updates don't reach a page that has been reloaded. */
function updateOutputs(notebook, bundles) {
  for (const [{ data: shown, metadata }, outputs, place] of outputsOf(notebook)) {
    const data = bundles[metadata.batchscope];
    if (data && JSON.stringify(data) !== JSON.stringify(shown)) outputs.set(place, { output_type: "display_data", data, metadata: { ...metadata } });
  }
}
