// The page's building blocks. Text only ever enters the page as text nodes, never as markup.

const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#882255", "#993", "#888"];

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Give an element the colour of a model. */
export function coloured(made, model) {
  made.style.setProperty("--colour", COLOURS[model.index]);
  return made;
}

/** Return a table of strings, whose first row is the header. */
export function table([header, ...rows]) {
  const cells = (tag, row) => row.map((text) => element(tag, {}, text));
  return element("table", {}, element("tr", {}, ...cells("th", header)), ...rows.map((row) => element("tr", {}, ...cells("td", row))));
}

/** Send a question to the server, and return its response. A refusal becomes an error with the server's message. */
export async function post(path, question) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(question) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer. Is nextword explore still running?");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/** Asks one model one kind of question. While it works, only the latest question waits, and stale answers are dropped. */
export class Channel {
  constructor(path, model, show) {
    Object.assign(this, { path, model, show, latest: null, busy: false });
  }

  async ask(question) {
    this.latest = question;
    if (this.busy || !question) return;
    this.busy = true;
    const answer = await post(this.path, { model: this.model.index, ...question })
      .then((response) => response.json())
      .catch((error) => ({ error: error.message }));
    this.busy = false;
    if (this.latest === question) this.show(answer);
    else this.ask(this.latest);
  }
}
