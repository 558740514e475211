// Asks each model about the typed sentences, and shows the answers as they come.

import { Channel, byId, coloured, element, post, table } from "./parts.js";

const WORKING = "working…";
const BAR_HEIGHT = 5; // rem, for the most surprising word
const LEAST_SCALE = 10; // bits

const { models } = await (await fetch("models")).json();
const scorers = models.filter((model) => model.scores);
let texts = [];
let selected = null; // { sentence, index, word }

const bits = (value) => (value === null ? "∞" : value.toFixed(1));
const signed = (value) => (value === null ? "∞" : Math.abs(value) < 0.05 ? "0.0" : (value > 0 ? "+" : "−") + bits(Math.abs(value)));
const named = (tag, model) => coloured(element(tag, { className: "named" }, model.title), model);
const quiet = (text) => element("p", { className: "quiet" }, text);
const answered = () => scorers.filter((model) => model.answer?.lines);

// Surprisal

function read() {
  texts = [byId("first").value, byId("second").value].map((text) => text.trim()).filter(Boolean);
  selected = null;
  for (const model of scorers) {
    model.answer = null;
    model.state.textContent = texts.length ? WORKING : "";
    model.scoring.ask(texts.length ? { texts } : null);
  }
  for (const model of models) {
    model.continuing.ask(null);
    model.continuation.replaceChildren();
  }
  byId("inside").hidden = !texts.length;
  byId("continuing").hidden = !texts.length || !models.some((model) => model.continues);
  if (!texts.length) draw();
  askAboutSelection();
}

function draw() {
  const ready = answered();
  // A masked model has no row for the line's end, so the words are taken from the model that has most.
  const fullest = ready.toSorted((one, other) => other.answer.lines[0].length - one.answer.lines[0].length)[0]?.answer;
  const messages = scorers.flatMap(({ title, answer }) =>
    answer?.error ? [answer.error] : (answer?.notes ?? []).map((note) => `${title}: ${note}`),
  );
  showMessages(messages);
  byId("surprisal").hidden = byId("keeping").hidden = !fullest;
  byId("comparison").hidden = !fullest?.differences.length;
  if (!fullest) return;

  const hadFocus = byId("sentences").contains(document.activeElement) && document.activeElement.id;
  const scale = Math.max(LEAST_SCALE, ...ready.flatMap((model) => model.answer.lines.flat().map((row) => row.surprisal)));
  byId("sentences").replaceChildren(...fullest.lines.map((rows, sentence) => sentenceOf(rows, sentence, scale, fullest)));
  if (hadFocus) byId(hadFocus)?.focus();
  byId("command").textContent = fullest.command;
  if (fullest.differences.length) byId("differences").replaceChildren(differenceTable(fullest));
}

function showMessages(messages) {
  byId("messages").replaceChildren(...[...new Set(messages)].map((message) => element("p", {}, message)));
}

function sentenceOf(rows, sentence, scale, { differences }) {
  const changed = new Set(differences.filter((part) => part.changed).flatMap((part) => (sentence ? part.second : part.first)));
  const words = rows.map(({ word }, index) => {
    const own = scorers.map((model) => model.answer?.lines?.[sentence][index]);
    const slots = own.map((row, place) => {
      const bar = coloured(element("span", { className: "bar" }), scorers[place]);
      bar.style.height = `${row ? (BAR_HEIGHT * Math.max(0, row.surprisal ?? scale)) / scale : 0}rem`;
      return element("span", { className: "slot" }, row ? bits(row.surprisal) + (row.unknown ? "?" : "") : "", bar);
    });
    const spoken = own.map((row, place) => row && `${scorers[place].title} ${bits(row.surprisal)}${row.unknown ? " unknown" : ""}`);
    const properties = {
      id: `word-${sentence}-${index}`,
      className: changed.has(index) ? "word changed" : "word",
      ariaLabel: `${word}: ${spoken.filter(Boolean).join(", ")}`,
      ariaPressed: selected?.sentence === sentence && selected.index === index,
      tabIndex: index === (selected?.sentence === sentence ? selected.index : 0) ? 0 : -1,
      onclick: () => select({ sentence, index, word }),
    };
    return element("button", properties, element("span", { className: "bars" }, ...slots), element("span", { className: "typed" }, word));
  });
  return element("div", { className: "sentence", dir: "auto", role: "toolbar", ariaLabel: `Sentence ${sentence + 1}`, onkeydown: moveFocus }, ...words);
}

function moveFocus(event) {
  const { previousElementSibling, nextElementSibling, parentElement } = event.target;
  const [left, right] = parentElement.matches(":dir(rtl)") ? [nextElementSibling, previousElementSibling] : [previousElementSibling, nextElementSibling];
  const moves = { ArrowLeft: left, ArrowRight: right, Home: parentElement.firstChild, End: parentElement.lastChild };
  if (!moves[event.key]) return;
  event.preventDefault();
  moves[event.key].focus();
}

function differenceTable({ lines, differences }) {
  const ready = answered();
  const words = (sentence, indices) => indices.map((index) => lines[sentence][index].word).join(" ");
  const hasUnknown = (model, part) => [part.first, part.second].some((indices, sentence) => indices.some((index) => model.answer.lines[sentence][index]?.unknown));
  const row = (className, first, second, values, parts) => {
    const numbers = values.map((value, place) => {
      const mark = parts.some((part) => hasUnknown(ready[place], part)) ? "?" : "";
      const cell = element("td", { className: "number" }, value === undefined ? "" : signed(value) + mark);
      cell.style.background = `rgb(${value > 0 ? "213 94 0" : "0 114 178"} / ${Math.min(0.45, Math.abs(value ?? 0) / 15)})`;
      return cell;
    });
    return element("tr", { className }, element("td", {}, first), element("td", {}, second), ...numbers);
  };
  const rows = differences.map(({ first, second, changed }, index) =>
    row(changed ? "changed" : "", words(0, first), words(1, second), ready.map((model) => model.answer.differences[index]?.difference), [{ first, second }]),
  );
  const totals = ready.map((model) => model.answer.differences.reduce((sum, part) => sum + part.difference, 0));
  const titles = ready.map((model) => element("th", { className: "number" }, model.title));
  const header = element("tr", {}, element("th", {}, "first"), element("th", {}, "second"), ...titles);
  return element("table", {}, header, ...rows, row("total", "in all", "", totals, differences));
}

// The selected word

function select(word) {
  selected = word;
  draw();
  askAboutSelection();
}

function askAboutSelection() {
  for (const model of scorers) {
    model.expectation.replaceChildren(...(selected ? [named("h3", model), quiet(WORKING)] : []));
    model.expecting.ask(selected && { texts, sentence: selected.sentence, index: selected.index });
  }
  models.forEach(askForViews);
}

function showExpected(model, { words, error }) {
  const percent = (probability) => `${(100 * probability).toPrecision(2)}%`;
  const rows = words?.map(({ word, probability }) => [word, percent(probability)]);
  model.expectation.replaceChildren(named("h3", model), error ? quiet(error) : table([[`expected in place of ${selected.word}`, "probability"], ...rows]));
}

function askForViews(model) {
  const isWanted = model.details.open && texts.length > 0;
  if (isWanted) model.views.replaceChildren(quiet(WORKING));
  model.viewing.ask(isWanted ? { texts: [texts[selected?.sentence ?? 0]], word: selected?.word ?? "" } : null);
}

function showViews(model, { views = [], notes = [], error }) {
  const shown = views.map(({ title, image, rows, note }) => {
    const body = image ? element("img", { src: image, alt: title }) : rows ? table(rows) : quiet(note);
    return element("figure", {}, element("figcaption", {}, title ?? ""), body);
  });
  model.views.replaceChildren(...(shown.length ? shown : [quiet(error ?? "This model has nothing more to show.")]), ...notes.map(quiet));
}

// Continuing, and keeping

function continueText(event) {
  event.preventDefault();
  for (const model of models.filter((each) => each.continues)) {
    model.continuation.replaceChildren(named("h3", model), quiet(WORKING));
    model.continuing.ask({ texts: [texts[0]], temperature: byId("temperature").valueAsNumber });
  }
}

function showContinuation(model, { text, command, error }) {
  const how = element("details", {}, element("summary", { className: "quiet" }, "Command"), element("pre", {}, command));
  model.continuation.replaceChildren(named("h3", model), ...(error ? [quiet(error)] : [element("p", { dir: "auto" }, text), how]));
}

async function download(name) {
  try {
    const address = URL.createObjectURL(await (await post(name, { texts })).blob());
    element("a", { href: address, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(address), 60_000);
  } catch (error) {
    showMessages([error.message]);
  }
}

async function copyCommand() {
  getSelection().selectAllChildren(byId("command")); // so that it can be copied by hand where the clipboard is closed
  await navigator.clipboard?.writeText(byId("command").textContent);
}

// Setting up

models.forEach((model, index) => {
  Object.assign(model, { index, state: element("span", { className: "state" }), views: element("div", { className: "views" }) });
  Object.assign(model, { expectation: element("div", {}), continuation: element("div", {}) });
  model.details = element("details", { open: !model.scores, ontoggle: () => askForViews(model) }, element("summary", {}, named("span", model)), model.views);
  model.scoring = new Channel("score", model, (answer) => {
    model.answer = answer;
    model.state.textContent = "";
    draw();
  });
  model.expecting = new Channel("expected", model, (answer) => showExpected(model, answer));
  model.viewing = new Channel("views", model, (answer) => showViews(model, answer));
  model.continuing = new Channel("continue", model, (answer) => showContinuation(model, answer));

  byId("models").append(element("li", {}, named("span", model), model.method ? ` (${model.method})` : "", model.state));
  byId("inside").append(model.details);
  if (model.scores) byId("expected").append(model.expectation);
  if (model.continues) byId("continuations").append(model.continuation);
});

for (const input of [byId("first"), byId("second")]) {
  input.addEventListener("input", (event) => event.isComposing || read()); // an input method first spells out a word
  input.addEventListener("compositionend", read);
}
byId("continue").onsubmit = continueText;
byId("copy").onclick = copyCommand;
for (const button of document.querySelectorAll("[data-download]")) button.onclick = () => download(button.dataset.download);
read();
