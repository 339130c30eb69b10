// The Shapes tab, which is the shape inspector: a tree of a forward pass, and the details of one row.

const shapesOf = (tensors) => tensors.map(({ shape }) => shape).join(", ");

/** Shows every layer and op of a forward pass, with its tensors' shapes. */
class ShapesTab {
  title = "Shapes";
  #rows = [];
  #toggled = new Map(); // by `key`, so that the tree stays as it is from step to step
  #selected = null;
  #filter = el("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter", oninput: () => this.#draw() });
  #against = numberInput(() => this.#compareWith(this.#against.value === "" ? null : Number(this.#against.value)));
  #compare = label("Compare with step", this.#against);
  #other = span("bs-faint");
  #close = button("Close the comparison", () => this.#compareWith(null));
  #values = checkbox(() => this.#reload());
  #tree = el("div", { className: "bs-tree", role: "tree" });
  #details = el("div", { className: "bs-details", hidden: true });
  #toolbar = div("bs-toolbar", this.#filter, this.#compare, this.#other, this.#close, label(this.#values, "Values and gradients"));
  element = el("div", {}, this.#toolbar, this.#tree, this.#details);

  constructor(inspectors) {
    this.inspectors = inspectors;
  }

  /** `details` are as `_on_tree` in inspector_backend.py takes them. The kernel keeps a comparison until it is closed. */
  load(place, details = {}) {
    return this.inspectors.ask(this, "shapes", { values: this.#values.checked, weights: this.inspectors.weights, ...details, ...place });
  }

  paint({ rows, hasValues, step, against, marked }) {
    [this.#compare.hidden, this.#close.hidden] = [step === undefined, !against];
    [this.#against.value, this.#values.checked] = [against?.step ?? "", hasValues];
    setText(this.#other, against && against.step === null ? `Compared with ${against.title}` : "");
    const calls = new Map();
    this.#rows = rows.map((row, number) => ({ ...row, number }));
    for (const row of this.#rows) {
      row.parent = this.#rows[row.parent]; // it came as a row's number
      const name = `${row.parent?.key}/${row.name}`;
      calls.set(name, (calls.get(name) ?? 0) + 1);
      row.key = `${name}#${calls.get(name)}`;
      row.searchText = [row.name, row.kind, shapesOf(row.inputs), shapesOf(row.outputs), row.line, row.change].join(" ").toLowerCase();
      if (row.parent) row.parent.hasChildren = true;
    }
    if (marked !== null) this.#reveal(this.#rows[marked]);
    else this.#select(this.#rows.find(({ key }) => key === this.#selected?.key));
  }

  #reload(details = {}) {
    return this.inspectors.ask(this, "tree", { values: this.#values.checked, ...details });
  }

  #compareWith(step) {
    if (this.#close.matches(":focus")) this.#values.focus();
    this.#reload({ against: step });
  }

  #isOpen(row) {
    return this.#toggled.get(row.key) ?? row.depth === 0;
  }

  /** Returns the rows to draw. Under a filter, those are the rows that match and their ancestors. */
  #visible() {
    const words = this.#filter.value.toLowerCase().replace(/(\d)x(?=\d)/g, "$1×").split(" ").filter(Boolean);
    const shown = new Set();
    for (const row of this.#rows) {
      if (!words.length) {
        if (!row.parent || (shown.has(row.parent) && this.#isOpen(row.parent))) shown.add(row);
      } else if (words.every((word) => row.searchText.includes(word))) {
        for (let each = row; each && !shown.has(each); each = each.parent) shown.add(each);
      }
    }
    return this.#rows.filter((row) => shown.has(row));
  }

  #draw() {
    const last = this.#values.checked ? ["values", "gradient"] : ["parameters", "line"];
    const heads = ["layer or op", "in", "out", ...last].map((head) => el("span", {}, head));
    this.#tree.classList.toggle("bs-with-values", this.#values.checked);
    const [rows, hadFocus] = [this.#visible(), this.#tree.contains(document.activeElement)];
    const lines = rows.map((row, i) => this.#line(row, rows[i - 1] ?? row, rows[i + 1] ?? row));
    this.#tree.replaceChildren(div("bs-heads", ...heads), ...lines);
    const entry = lines[rows.indexOf(this.#selected)] ?? lines[0]; // the tree's one stop for the Tab key
    if (entry) entry.tabIndex = 0;
    if (hadFocus) entry?.focus();
  }

  #fold(row, isOpen) {
    this.#toggled.set(row.key, isOpen);
    this.#draw();
  }

  #line(row, previous, next) {
    const toggle = (event) => {
      event.stopPropagation();
      this.#fold(row, !this.#isOpen(row));
    };
    const [first] = row.outputs;
    const expander = button(this.#isOpen(row) ? "▾" : "▸", toggle, { className: "bs-expander", tabIndex: -1, ariaLabel: `Open or close ${row.name}` });
    expander.style.marginLeft = `${row.depth * 10}px`;
    expander.style.visibility = row.hasChildren ? "" : "hidden";
    const above = `${row.parent?.name}.`;
    const name = row.name.startsWith(above) ? row.name.slice(above.length) : row.name;
    const kind = row.kind === "op" || row.kind === row.name ? "" : ` ${row.kind}`;
    const last = this.#values.checked ? [first?.values, first?.gradient] : [row.parameters ? formatStep(row.parameters) : "", row.line];
    const cells = [shapesOf(row.inputs), row.outputs.length || !row.error ? shapesOf(row.outputs) : "raised", ...last];
    const line = el(
      "div",
      { role: "treeitem", ariaSelected: row === this.#selected, ariaExpanded: row.hasChildren ? this.#isOpen(row) : null, tabIndex: -1, onclick: () => this.#select(row) },
      el("span", { title: row.name }, expander, el(row.kind === "op" ? "em" : "b", {}, name), el("small", {}, kind)),
      ...cells.map((text = "") => el("span", { title: text }, text)),
    );
    line.onkeydown = onKeys({
      Enter: () => this.#select(row),
      ArrowUp: () => this.#select(previous),
      ArrowDown: () => this.#select(next),
      ArrowRight: () => this.#fold((this.#selected = row), true),
      ArrowLeft: () => (row.hasChildren && this.#isOpen(row) ? this.#fold(row, false) : this.#select(row.parent ?? row)),
    });
    line.dataset.mark = row.error || first?.hasNonFinite ? "error" : row.change;
    if (row.change === "fixed") line.children[2].prepend(el("mark", {}, "fixed"), " ");
    return line;
  }

  #reveal(row) {
    for (let each = row.parent; each; each = each.parent) this.#toggled.set(each.key, true);
    this.#filter.value = "";
    this.#select(row);
    const line = this.#tree.querySelector("[aria-selected=true]");
    this.#tree.scrollTop = line.offsetTop - this.#tree.clientHeight / 2;
  }

  #select(row = null) {
    this.#selected = row;
    this.#draw();
    this.#details.hidden = !row;
    if (!row) return;
    const tensors = ["inputs", "outputs", "weights"].flatMap((role) => row[role].map((tensor) => this.#tensor(role, tensor)));
    const was = row.change === "fixed" ? `Its output stayed fixed while its input changed. It was ${row.was}` : `It was ${row.was}`;
    redraw(
      this.#details,
      el("div", {}, bold(row.name), ` ${row.kind === "op" ? "" : row.kind}(${row.settings})`),
      el("pre", { hidden: !row.line }, `${row.line}:  ${row.code}`),
      el("div", { className: "bs-error", hidden: !row.error }, row.error),
      el("div", { className: "bs-hint", hidden: !row.change || !row.was }, was),
      labelledTable(tensors),
      ...(row.outputs.length ? this.#featureMaps(row) : []),
    );
  }

  #tensor(role, { shape, type, bytes, producer, name, values, gradient }) {
    const source = role === "inputs" && this.#rows[producer];
    const origin = source ? el("span", {}, "from ", link(source.name, () => this.#reveal(source))) : name;
    const head = { inputs: "in", outputs: "out", weights: "weight" }[role];
    return [head, shape, type, bytes, values, gradient && `gradient ${gradient}`, origin];
  }

  #featureMaps(row) {
    const maps = div("bs-maps");
    const paint = (pictures) => maps.replaceChildren(...pictures.map((src, i) => el("img", { src, alt: `channel ${i}`, title: `channel ${i}` })));
    const show = () => this.inspectors.ask({ paint }, "maps", { row: row.number, sample: Number(sample.value) });
    const sample = numberInput(show, 0);
    return [div("bs-toolbar", button("Feature maps", show), label("of sample", sample)), maps];
  }
}
