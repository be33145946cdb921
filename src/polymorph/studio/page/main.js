// Opens the tabs that suit the model, and watches the server.

import { make } from "./common.js";
import { Explore } from "./explore.js";
import { Label } from "./label.js";
import { Translate } from "./translate.js";

const TABS = { explore: Explore, translate: Translate, label: Label };
const model = await (await fetch("/api/model")).json();
const names = Object.keys(model.tabs);
const opened = new Set();
const buttons = names.map((name) =>
  make("button", { role: "tab", onclick: () => (location.hash = name) }, TABS[name].name),
);

function showTab() {
  const chosen = names.find((name) => `#${name}` === location.hash) ?? names[0];
  names.forEach((name, i) => {
    document.getElementById(name).hidden = name !== chosen;
    buttons[i].ariaSelected = String(name === chosen);
  });
  if (!opened.has(chosen)) new TABS[chosen](chosen, model);
  opened.add(chosen);
  scrollTo(0, 0);
}

async function watch() {
  const [stopped, label] = ["stopped", "progress"].map((id) => document.getElementById(id));
  const [text, bar] = label.children;
  const progress = await fetch("/api/progress").then((reply) => reply.json(), () => undefined);
  if (progress !== undefined && !stopped.hidden) return location.reload();
  stopped.hidden = progress !== undefined;
  label.hidden = !progress;
  text.textContent = progress?.description;
  if (progress?.share == null) bar.removeAttribute("value");
  else bar.value = progress.share;
  setTimeout(watch, 400);
}

document.getElementById("model").textContent = model.name;
document.body.classList.toggle("small", model.size <= 32);
document.querySelector("nav").append(...buttons);
addEventListener("hashchange", showTab);
showTab();
watch();
