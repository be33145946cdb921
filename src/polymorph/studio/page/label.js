// Painting parts and marking keypoints. The server keeps every change, and the page only shows it.

import { Tab, choice, fill, link, make, options, post, recipe, row, swatch } from "./common.js";

const ERASER = "eraser";
const KEYPOINT = "keypoint";

async function decoded(picture) {
  if (!picture) return null;
  const image = make("img", { src: picture.url });
  await image.decode();
  return image;
}

export class Label extends Tab {
  sample = null; // The one on the canvas, which may lag behind the form.
  pending = []; // Strokes that the server has not confirmed yet.
  changes = Promise.resolve();
  asked = 0;

  constructor(name, model) {
    super(name, model);
    const { controls } = this;
    const exporting = this.find(".export");
    this.canvas = this.find("canvas");
    this.smooth = model.size > 32;
    this.values.tool ??= 1;
    controls.domain.append(...options(model.domains));
    exporting.format.append(...options(this.about.formats));
    this.restore();
    this.list(this.about);

    controls.domain.oninput = controls.seed.oninput = () => this.open();
    controls.next.onclick = () => this.go([this.values.domain, this.values.seed + 1]);
    controls.clear.onclick = () => this.sample && this.change("clear", this.sample.key);
    controls.undo.onclick = () => this.undo();
    controls.add.onclick = () => this.addPart();
    controls.name.onchange = () => this.renamePart();
    const result = this.find(".result");
    controls.learn.onclick = () => this.press(controls.learn, () => this.showResults("learn"), result);
    exporting.onsubmit = (event) => {
      event.preventDefault();
      const dataset = this.find(".dataset");
      this.press(event.submitter, () => this.makeDataset(exporting, dataset), dataset);
    };
    this.canvas.onpointerdown = (event) => this.begin(event);
    addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
      if (key === "z" && (ctrlKey || metaKey) && !this.element.hidden && target.type !== "text") this.undo();
    });
    addEventListener("beforeunload", (event) => this.pending.length && event.preventDefault());
    this.attempt(() => this.showResults("results"));
  }

  go([domain, seed]) {
    this.set({ domain, seed });
    return this.open();
  }

  async open() {
    const turn = ++this.asked;
    const key = { domain: this.values.domain, seed: this.values.seed };
    try {
      const reply = await post("label/show", key);
      const [picture, guess, strokes] = await Promise.all([reply.picture, reply.guess, reply.strokes].map(decoded));
      if (turn !== this.asked) return;
      if (!this.shows(key) || reply.changes >= this.sample.changes) {
        this.sample = { key, strokes, points: reply.points, changes: reply.changes };
      }
      Object.assign(this.sample, { picture, guess });
      this.list(reply);
    } catch (error) {
      if (turn !== this.asked) return;
      this.sample = null;
      this.say(error.message);
    }
    this.paint();
  }

  shows({ domain, seed }) {
    return this.sample?.key.domain === domain && this.sample.key.seed === seed;
  }

  // Changes reach the server one by one, in the order in which they were made.
  change(action, body, then = () => {}) {
    const send = async () => {
      const reply = await post(`label/${action}`, body);
      const strokes = await decoded(reply.strokes);
      const [domain, seed] = reply.key ?? [];
      if (this.shows({ domain, seed })) {
        Object.assign(this.sample, { strokes, points: reply.points, changes: reply.changes });
      }
      this.list(reply);
      await then(reply);
    };
    this.changes = this.changes.then(async () => {
      await this.attempt(send);
      this.pending = this.pending.filter((stroke) => stroke !== body);
      this.paint();
    });
  }

  undo() {
    this.change("undo", {}, ({ key }) => this.go(key));
  }

  addPart() {
    const part = this.about.parts.length;
    this.change("name", { part, name: `part ${part}` }, () => this.choose(part, true));
  }

  renamePart() {
    const { tool, name } = this.values;
    if (tool !== KEYPOINT) this.change("name", { part: tool, name });
  }

  choose(tool, naming = tool === KEYPOINT) {
    this.set({ tool, name: this.about.parts[tool] ?? "" });
    this.list(this.about);
    if (naming) this.controls.name.select();
  }

  // A stroke takes its sample from the canvas as the pointer goes down, and keeps it.
  begin(down) {
    if (!this.sample || down.button) return;
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const place = ({ x, y }) => [(x - left) / width, (y - top) / height];
    const { tool, name, radius } = this.values;
    if (tool === KEYPOINT) return this.change("mark", { ...this.sample.key, name, point: place(down) });
    const stroke = { ...this.sample.key, part: tool === ERASER ? null : tool, radius, path: [place(down)] };
    this.pending.push(stroke);
    this.canvas.setPointerCapture(down.pointerId);
    this.canvas.onpointermove = (event) => {
      stroke.path.push(place(event));
      this.paint();
    };
    this.canvas.onlostpointercapture = () => {
      this.canvas.onpointermove = null;
      this.change("stroke", stroke);
    };
    this.paint();
  }

  paint() {
    const pen = this.canvas.getContext("2d");
    const { sample } = this;
    const side = this.canvas.width;
    pen.reset();
    this.find("#on-canvas").textContent = sample ? `On the canvas: ${sample.key.domain} ${sample.key.seed}` : "";
    if (!sample) return;
    for (const [image, globalAlpha] of [[sample.picture, 1], [sample.guess, 0.25], [sample.strokes, 0.7]]) {
      Object.assign(pen, { globalAlpha, imageSmoothingEnabled: this.smooth && image === sample.picture });
      if (image) pen.drawImage(image, 0, 0, side, side);
    }
    for (const { part, radius, path } of this.pending.filter((stroke) => this.shows(stroke))) {
      const strokeStyle = this.about.colours[part] ?? "white";
      Object.assign(pen, { strokeStyle, lineWidth: 2 * radius * side, lineCap: "round", lineJoin: "round" });
      pen.beginPath();
      for (const [x, y] of [path[0], ...path]) pen.lineTo(x * side, y * side);
      pen.stroke();
    }
    Object.assign(pen, { globalAlpha: 1, fillStyle: "white", strokeStyle: "black", lineWidth: 5 });
    Object.assign(pen, { font: "26px system-ui", textBaseline: "middle" });
    for (const [name, [x, y]] of Object.entries(sample.points)) {
      const text = [`● ${name}`, x * side - pen.measureText("●").width / 2, y * side];
      pen.strokeText(...text);
      pen.fillText(...text);
    }
  }

  // The parts, the painted samples and the command, unless a later reply has already given them.
  list(about) {
    if (about.changes < this.about.changes) return;
    const { parts, colours, samples, keypoints, folder, command, source } = (this.about = about);
    const { name } = this.controls;
    if (this.values.tool >= parts.length) this.values.tool = 1;
    const { tool } = this.values;
    const tools = [...parts.map((part, i) => [i, swatch(colours[i]), part]), [ERASER, "Eraser"], [KEYPOINT, "Keypoint"]];
    const buttons = tools.map(([each, ...looks]) => choice(looks, each === tool, () => this.choose(each)));
    const listed = JSON.stringify([parts, tool]);
    if (listed !== this.listed) fill(this.find(".tools"), ...buttons); // Else a click could be lost.
    this.listed = listed;
    this.find(".naming").textContent = tool === KEYPOINT ? "Keypoint's name" : "Part's name";
    name.disabled = tool === ERASER;
    name.setAttribute("list", tool === KEYPOINT ? "keypoints" : "");
    if (tool in parts && document.activeElement !== name) name.value = parts[tool];
    fill(this.find("#keypoints"), ...options(keypoints));
    const painted = samples.map(([domain, seed]) =>
      choice([`${domain} ${seed}`], this.shows({ domain, seed }), () => this.go([domain, seed])),
    );
    fill(this.find(".painted"), source && `Labels start in ${source}. Painted:`, ...painted);
    this.find(".folder").textContent = folder;
    fill(this.find(".command"), recipe("To label a thousand", command));
  }

  async showResults(action) {
    await this.changes;
    const { rows } = await post(`label/${action}`);
    const cell = ({ url, caption, key }) => choice([make("img", { src: url, alt: "" }), caption], false, () => this.go(key));
    fill(this.find(".result"), ...rows.map((pictures) => row(pictures.map(cell))));
    await this.open();
  }

  async makeDataset({ format, count }, element) {
    await this.changes;
    const file = await post("label/export", { format: format.value, count: count.valueAsNumber });
    fill(element, link(file, `Save ${file.name}`), recipe("To make this dataset again", file.command));
  }
}
