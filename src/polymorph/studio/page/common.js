// What the tabs share: talking to the server, and building the page. Text is never read as HTML.

export async function post(path, body = {}) {
  const file = body instanceof File;
  const response = await fetch(`/api/${path}`, {
    method: "POST",
    headers: { "Content-Type": file ? "application/octet-stream" : "application/json" },
    body: file ? body : JSON.stringify(body),
  }).catch(() => {
    throw new Error("The studio does not answer, so this was not done.");
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.message);
  return reply;
}

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export const row = (children) => make("div", { className: "row" }, ...children);
export const options = (names) => names.map((name) => new Option(name, name));
export const link = ({ url, name }, text) => make("a", { href: url, download: name }, text);

export function figure(picture) {
  const download = picture.name && link(picture, "Save");
  const caption = make("figcaption", {}, make("span", {}, picture.caption), download);
  return make("figure", {}, make("img", { src: picture.url, alt: picture.caption }), caption);
}

export function choice(children, pressed, onclick) {
  return make("button", { type: "button", ariaPressed: String(pressed), onclick }, ...children);
}

export function swatch(colour) {
  const element = make("span", { className: "swatch" });
  element.style.background = colour;
  return element;
}

export function recipe(title, text) {
  const copy = choice(["Copy"], false, () => navigator.clipboard.writeText(text));
  return text && make("div", {}, row([title, copy]), make("pre", {}, text));
}

export function film(file) {
  const player = make("video", { src: file.url, controls: true, loop: true, autoplay: true, muted: true });
  return [player, link(file, `Save ${file.name}`)];
}

export function fill(element, ...children) {
  element.replaceChildren(...children.filter(Boolean));
}

// Runs `work` again, once, if it is asked for while it runs. The last position of a slider wins.
export function latest(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      await work(() => wanted);
    }
    running = false;
  };
}

// One tab: its form, whose values survive a reload, and its place for a message.
export class Tab {
  constructor(name, model) {
    this.element = document.getElementById(name);
    this.form = this.element.querySelector("form");
    this.controls = this.form.elements;
    this.about = model.tabs[name];
    this.key = `${model.name} ${name}`;
    this.values = JSON.parse(localStorage.getItem(this.key)) ?? {};
    this.form.onsubmit = (event) => event.preventDefault();
    this.element.addEventListener("input", () => this.keep(), { capture: true });
    for (const slider of this.form.querySelectorAll("[type=range]")) {
      slider.ariaLabel = slider.parentElement.textContent.trim();
      slider.after(make("output"));
    }
  }

  find(selector) {
    return this.element.querySelector(selector);
  }

  get fields() {
    return [...this.element.querySelectorAll("select, input:not([type=file])")];
  }

  // Call once the lists have their options.
  restore() {
    for (const field of this.fields.filter(({ name }) => name in this.values)) {
      field[field.type === "checkbox" ? "checked" : "value"] = this.values[field.name];
      if (field.selectedIndex < 0) field.selectedIndex = 0;
    }
    this.keep();
  }

  set(values) {
    Object.assign(this.values, values);
    this.restore();
  }

  // A box that is empty, or half typed, keeps its last good number.
  keep() {
    for (const field of this.fields.filter((field) => field.validity.valid)) {
      const number = field.type === "number" || field.type === "range";
      const value = field.type === "checkbox" ? field.checked : field.value;
      this.values[field.name] = number ? field.valueAsNumber : value;
      if (field.type === "range") field.nextElementSibling.value = value;
    }
    localStorage.setItem(this.key, JSON.stringify(this.values));
  }

  say(message) {
    this.find(".message").textContent = message;
  }

  // A failure is said in words, and empties the element whose content it has made stale.
  async attempt(work, stale) {
    try {
      this.say("");
      await work();
    } catch (error) {
      this.say(error.message);
      stale?.replaceChildren();
    }
  }

  // The button rests while its work runs.
  async press(button, work, stale) {
    button.disabled = true;
    await this.attempt(work, stale);
    button.disabled = false;
  }
}
