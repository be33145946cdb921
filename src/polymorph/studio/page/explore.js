// One scene in every domain, a gallery of seeds, and edits.

import { Tab, choice, figure, fill, film, latest, make, options, post, recipe, row } from "./common.js";

const SLIDERS = ["edit1", "edit2", "edit3"];

export class Explore extends Tab {
  gallery = { pictures: [] };

  constructor(name, model) {
    super(name, model);
    const { controls } = this;
    for (const list of [controls.shape, controls.source, controls.target]) {
      list.append(...options(model.domains));
    }
    controls.target.value = model.domains.at(-1);
    controls.saved_strength.value = this.about.strength;
    this.listEdits(this.about.edits);

    this.draw = latest(() => this.attempt(() => this.showScene(), this.find(".result")));
    this.form.addEventListener("input", ({ target }) => {
      if (target === controls.saved) this.set({ saved_strength: this.about.strength });
      if (target !== controls.name) this.draw();
    });
    const turn = (pages) => this.go(this.gallery.first + pages * this.about.gallery);
    controls.previous.onclick = () => turn(-1);
    controls.next.onclick = () => turn(1);
    controls.random.onclick = () => this.go(Math.floor(Math.random() * 1e6));
    for (const action of ["save", "rename", "delete"]) {
      controls[action].onclick = () => this.attempt(() => this.changeEdits(action));
    }
    const video = this.find(".film");
    controls.film.onclick = () => this.press(controls.film, () => this.showFilm(video), video);
    this.draw();
  }

  get view() {
    return { ...this.values, strengths: SLIDERS.map((name) => this.values[name]) };
  }

  go(seed) {
    this.set({ seed: Math.max(0, seed) });
    this.draw();
  }

  listEdits(names) {
    fill(this.controls.saved, new Option("(none)", ""), ...options(names));
    this.restore();
  }

  async showScene() {
    const { view } = this;
    for (const name of ["rename", "delete", "saved_strength"]) this.controls[name].disabled = !view.saved;
    const reply = await post("explore/draw", view);
    fill(
      this.find(".result"),
      row([...reply.pictures, reply.blend].map(figure)),
      row(reply.maps.map(figure)),
      recipe("To save these from Python", reply.python),
      recipe("To apply the saved edit alone, with each domain's own shape", reply.command),
    );
    await this.showGallery(view);
  }

  // Its thumbnails are at truncation 1, so that they stay as they are while a slider moves.
  async showGallery({ seed }) {
    const first = seed - (seed % this.about.gallery);
    if (first !== this.gallery.first) {
      this.gallery = { first, pictures: await post("explore/gallery", { seed: first }) };
    }
    const buttons = this.gallery.pictures.map(({ url }, i) =>
      choice([make("img", { src: url, alt: `Seed ${first + i}` })], first + i === seed, () => this.go(first + i)),
    );
    fill(this.find(".gallery"), ...buttons);
  }

  // A saved edit takes over from all that made it, so the picture stays as it is.
  async changeEdits(action) {
    const { name, saved } = this.values;
    if (action === "delete" && !confirm(`Delete the edit "${saved}"?`)) return;
    this.listEdits((await post(`explore/${action}`, this.view)).edits);
    this.set({ saved: action === "delete" ? "" : name, name: "" });
    if (action === "save") {
      this.set({ saved_strength: this.about.strength, ...Object.fromEntries(SLIDERS.map((s) => [s, 0])) });
    }
    this.draw();
  }

  async showFilm(element) {
    const file = await post("explore/film", this.view);
    fill(element, ...film(file), recipe("To make this video again", file.command));
  }
}
