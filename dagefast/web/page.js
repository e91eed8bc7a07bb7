// The labeling page. The server holds all state, and answers each request with the whole of it.
// Users' text reaches the page only as text nodes, never as markup.

const token = new URLSearchParams(location.search).get("token") ?? "";
// The tab's name outlasts a reload. By it the server keeps this person's row and undo apart.
const tab = (sessionStorage.tab ??= crypto.randomUUID());
const DIGITS = "1234567890";
const SCREENFUL_KEYS = "1234567890qw";
const MAX_MATCHES = 12;
const MAX_LISTED = 20; // classes without a guess; more are found by the search
const POLL_MS = 400;

let state = null;
// What is shown in place of the row, by its kind: "similar" {label, rows, dropped},
// "earlier" {answers}, "correcting" {card, label} or "renaming".
let view = null;
let selected = 0; // among the search's matches, or the earlier answers
let failure = null; // {message, isOffline} of the last request that failed
let nClosedNotes = 0;
let keys = new Map(); // what each key does now
let isBusy = false; // keys wait for no one: until the next row shows, they are ignored
let nActions = 0; // so that a poll's reply does not overwrite a later action's

const byId = (id) => document.getElementById(id);
const percent = (fraction) => `${Math.round(100 * fraction)}%`;
const count = (number) => number.toLocaleString("en");
const address = (path) => `${path}?${new URLSearchParams({ token, tab })}`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Requests.

async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  let response;
  try {
    response = await fetch(address(path), body && { ...post, body: JSON.stringify(body) });
  } catch {
    const message = "dagefast is not running, so nothing more is saved. Run the same command again, and open its new address.";
    throw Object.assign(new Error(message), { isOffline: true });
  }
  const content = await response.json();
  if (!response.ok) throw Object.assign(new Error(content.error), { status: response.status });
  return content;
}

async function act(work) {
  if (isBusy) return;
  isBusy = true;
  nActions += 1;
  try {
    await work();
    failure = null;
  } catch (error) {
    failure = error;
    if (error.status === 409) show(await call("state").catch(() => state));
  }
  isBusy = false;
  drawProblem();
}

const post = (path, body = {}) => act(async () => show(await call(path, body)));
const send = async (rows, label) => show(await call("answer", { rows, label, phase: state.phase }));

async function give(label) {
  if (!view && state.card.given) return show(await call("check", { row: state.card.row, label }));
  if (view?.kind !== "correcting") return send([state.card.row], label);
  show(await call("correct", { row: view.card.row, label, phase: state.phase }));
}

const answer = (label) => act(() => give(label));
const addAndAnswer = (name) => act(async () => give((await call("classes", { name })).name));

const showSimilar = (label) =>
  act(async () => {
    const { rows } = await call("similar", { row: state.card.row, label });
    setView({ kind: "similar", label, rows, dropped: new Set() });
  });

// The row that the user is reading stays as it is, unless it has had no guess, or the classes or
// the actions have changed.
async function poll() {
  const [before, card] = [nActions, state.card];
  try {
    const next = await call("state");
    if (before === nActions && !isBusy) {
      const isSameRow = next.phase === state.phase && next.card?.row === card?.row;
      const gainsGuess = !card?.guesses?.length && next.card?.guesses?.length;
      const names = ({ classes }) => JSON.stringify(classes.map((each) => each.name));
      const gainsIssues = !state.issues !== !next.issues || (!card && state.isUpdating !== next.isUpdating);
      const isStale = gainsGuess || gainsIssues || names(next) !== names(state) || next.audit.lowerTarget !== state.audit.lowerTarget;
      state = { ...next, card: isStale ? next.card : card };
      if (!isSameRow) show(next);
      else if (isStale) draw();
      else drawSidebar();
      if (failure?.isOffline) failure = null;
    }
  } catch (error) {
    failure = error;
  }
  drawProblem();
  setTimeout(poll, POLL_MS);
}

// Drawing.

function show(next) {
  state = next;
  setView(null);
}

function setView(next) {
  view = next;
  selected = 0;
  closeSearch();
  document.activeElement.blur();
  draw();
  byId("content").scrollTop = 0;
}

function drawProblem() {
  byId("problem").textContent = failure?.message ?? state?.problem ?? "";
  byId("problem").hidden = !byId("problem").textContent;
}

function button(key, text, action, { note, className = "", title = "" } = {}) {
  if (key) keys.set(key, action);
  const hint = key && element("kbd", {}, key === "Escape" ? "Esc" : key);
  const quiet = note && element("span", { className: "quiet" }, note);
  const onclick = (event) => {
    event.currentTarget.blur(); // or Enter would press it again
    action();
  };
  return element("button", { type: "button", className, title, onclick }, hint, text, quiet);
}

function rowContent({ row, hasImage, cells }, isBrief) {
  const image = hasImage && element("img", { src: address(`image/${row}`), alt: `row ${row}` });
  const shown = isBrief && hasImage ? [] : cells;
  const texts = shown.filter((cell) => cell.isText);
  const pairs = shown
    .filter((cell) => !cell.isText)
    .map(({ name, value }) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  return [
    image,
    ...texts.map(({ name, value }) => element("p", { className: "text", title: name }, value)),
    pairs.length && element("dl", {}, ...pairs),
  ].filter(Boolean);
}

function draw() {
  keys = new Map();
  const kind = view?.kind;
  const card = view ? view.card : state.card;
  byId("row").hidden = byId("choice").hidden = !card;
  byId("screenful").hidden = kind !== "similar";
  byId("earlier").hidden = kind !== "earlier";
  byId("renaming").hidden = kind !== "renaming";
  byId("message").hidden = Boolean(card || view);
  byId("behind").hidden = !card?.support?.length;
  document.body.dataset.phase = state.phase;
  document.body.dataset.row = (card ?? state.card)?.row ?? "";
  if (card) drawRow(card);
  else if (kind === "similar") drawScreenful();
  else if (kind === "earlier") drawEarlier();
  else if (!view) drawMessage();
  byId("actions").replaceChildren(...actions().filter(Boolean));
  drawSidebar();
}

function drawRow(card) {
  const [guess] = card.guesses ?? [];
  const question = state.phase === "auditing" ? ", drawn at random. The model's guess is hidden" : "";
  const earlier = view && `, which ${view.label ? `has the answer “${view.label}”` : "was skipped"}. Choose its class`;
  const doubt = card.given && `, whose label “${card.given}” may be wrong`;
  byId("row-caption").textContent = `Row ${card.row}${earlier || doubt || question}`;
  byId("content").replaceChildren(...rowContent(card, false));
  const accept = guess && button("Enter", guess.label, () => answer(guess.label), {
    note: percent(guess.probability),
    className: "main",
  });
  const change = card.proposed && button("Enter", `Change to “${card.proposed}”`, () => answer(card.proposed), {
    className: "main",
  });
  const keep = card.given && button("k", `Keep “${card.given}”`, () => answer(card.given));
  byId("guess").replaceChildren(...[accept, change, keep].filter(Boolean));
  byId("sources").textContent = (card.sources ?? []).map(({ name, guess }) => `${name} guesses “${guess}”`).join("; ");

  // A few classes keep their keys. Of many, the keys go to this row's likeliest.
  const names = state.classes.map((each) => each.name);
  const proba = new Map((card.guesses ?? []).map((each) => [each.label, each.probability]));
  const isFew = names.length <= DIGITS.length;
  const descriptions = new Map(state.classes.map((each) => [each.name, each.description]));
  const listed = isFew || (!guess && names.length <= MAX_LISTED) ? names : [...proba.keys()];
  const options = listed.map((name, place) =>
    button(DIGITS[place], name, () => answer(name), {
      note: proba.has(name) && percent(proba.get(name)),
      title: descriptions.get(name),
    }),
  );
  byId("options").replaceChildren(...options);
  keys.set("/", () => byId("search").focus());

  byId("behind-caption").textContent = guess ? `Rows like this one that are labeled “${guess.label}”` : "";
  const support = (card.support ?? []).map((other) =>
    element("div", { className: "brief" }, ...rowContent(other, true)),
  );
  byId("support").replaceChildren(...support);
}

function drawScreenful() {
  const { label, rows, dropped } = view;
  byId("screenful-caption").textContent = `Are these all “${label}”? Switch off any that are not.`;
  const tiles = rows.map((each, place) => {
    const tile = button(SCREENFUL_KEYS[place], "", () => {
      if (!dropped.delete(each.row)) dropped.add(each.row);
      draw();
    }, { className: "brief" });
    tile.setAttribute("aria-pressed", !dropped.has(each.row));
    tile.append(...rowContent(each, true));
    return tile;
  });
  byId("similar").replaceChildren(...tiles);
}

function drawMessage() {
  const { summary, files } = state.audit;
  const [heading, ...lines] = {
    labeling: state.isUpdating
      ? ["Looking for labels that may be wrong…"]
      : [state.isChecking ? "No doubtful label is left to check." : "Every row has been labeled or skipped."],
    fitting: ["Fitting the final model…", "Its labels are then checked on a random sample of rows."],
    auditing: ["Every row of the audit has an answer."],
    done: ["Done.", summary || "The labels were not audited.", `The results are ${files.join(" and ")}.`],
  }[state.phase];
  const paragraphs = lines.map((line) => element("p", {}, line));
  const link = element("a", { href: address("report"), target: "_blank" }, "Open the report");
  if (state.phase === "done") paragraphs.push(element("p", {}, link));
  byId("message").replaceChildren(element("h2", {}, heading), ...paragraphs);
}

function actions() {
  const { card, phase, lastStep, audit, advice } = state;
  const cancel = () => button("Escape", "Cancel", () => setView(null));
  if (view?.kind === "similar") {
    const rows = view.rows.map((each) => each.row).filter((row) => !view.dropped.has(row));
    const confirm = () => act(() => send(rows, view.label));
    return [button("Enter", `Label these ${rows.length}`, confirm, { className: "main" }), cancel()];
  }
  if (view) return [view.kind === "renaming" && renameButton(), cancel()];
  const undo = () => post("undo", { step: lastStep, phase });
  const back = () => button("b", "Back to labeling", () => post("back"), {
    note: audit.answered > 0 && "the audit's answers become labels",
  });
  const [guess] = card?.guesses ?? [];
  if (phase === "labeling") {
    return [
      card && !card.given && button("s", "Skip", () => answer("")),
      lastStep > 0 && button("u", "Undo", undo),
      guess && button("m", "More like this", () => showSimilar(guess.label)),
      button("c", "Correct an answer", showEarlier),
      state.isChecking && button("d", "Back to labeling", () => post("checking", { on: false })),
      !state.isChecking && !card?.given && state.issues > 0 &&
        button("d", "Check doubtful labels", () => post("checking", { on: true }), { note: count(state.issues) }),
      state.classes.length > 0 && button("r", "Rename or merge", showRenaming),
      button("a", "Audit and finish", () => post("audit"), { className: advice.stop ? "main" : "" }),
    ];
  }
  if (phase === "auditing") {
    return [
      card && button("s", "Cannot tell", () => answer(""), { note: "counts as wrong" }),
      lastStep > 0 && button("u", "Undo", undo),
      audit.lowerTarget && button("t", `Aim for ${percent(audit.lowerTarget)} right`, () => post("lower")),
      audit.answered > 0 && button("c", "Correct an answer", showEarlier),
      button("f", card ? "Finish early" : "Finish", () => post("finish"), { className: card ? "" : "main" }),
      back(),
    ];
  }
  const extend = () => button("e", "Audit more rows", () => post("extend"));
  return phase === "done" ? [audit.canExtend && extend(), back()] : [];
}

function drawSidebar() {
  const { title, phase, rows, labels, classes, advice, audit, isUpdating } = state;
  const isLabeling = phase === "labeling";
  byId("title").textContent = document.title = title;
  byId("progress").textContent =
    `${count(labels)} of ${count(rows)} rows labeled` +
    (phase === "auditing" ? `; ${count(audit.answered)} of ${count(audit.size)} audited` : "");
  byId("status").textContent = isUpdating && isLabeling ? "Saved. Learning…" : "Saved";
  byId("advice").textContent = isLabeling
    ? advice.text
    : `The audit's answers are kept from the model. They show which labels are ${percent(audit.target)} right.` +
      (phase === "auditing" && audit.forecast ? ` ${audit.forecast}.` : "");
  byId("advice").className = isLabeling && advice.stop ? "stop" : "";

  const unseen = classes.filter((each) => each.labels === 0).map((each) => each.name);
  const more = unseen.length > 5 ? ` and ${unseen.length - 5} more` : "";
  byId("unseen").textContent = `No label yet: ${unseen.slice(0, 5).join(", ")}${more}`;
  byId("unseen").hidden = !unseen.length;
  const lines = classes.map(({ name, description, labels, rows }) =>
    element("tr", { title: description }, ...[name, count(labels), count(rows)].map((cell) => element("td", {}, cell))),
  );
  byId("classes").replaceChildren(...lines);
  drawCurve(state.curve);

  const notes = state.notes.slice(nClosedNotes);
  const sentence = (text) => `Note: ${text}.`;
  if (byId("note-texts").childElementCount !== notes.length) {
    byId("note-texts").replaceChildren(...notes.map((text) => element("p", {}, sentence(text))));
  }
  byId("notes").hidden = !notes.length || Boolean(view);
}

// Each point is [labels, accuracy, low, high].
function drawCurve(points) {
  byId("learning").hidden = !points.length;
  if (!points.length) return;
  const [labels, accuracy, low, high] = points.at(-1);
  byId("curve-caption").textContent = `Estimated accuracy: ${percent(accuracy)} (${percent(low)} to ${percent(high)})`;
  const x = (n) => 36 + (258 * n) / labels;
  const y = (fraction) => 110 - 102 * fraction;
  const path = (some, column) => some.map((point) => `${x(point[0])},${y(point[column])}`).join(" ");
  const shape = (tag, attributes, text = "") => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
    return node;
  };
  byId("curve").replaceChildren(
    shape("polygon", { class: "band", points: `${path(points, 3)} ${path([...points].reverse(), 2)}` }),
    ...[0, 0.5, 1].flatMap((level) => [
      shape("line", { class: "rule", x1: x(0), x2: x(labels), y1: y(level), y2: y(level) }),
      shape("text", { x: 32, y: y(level) + 4, "text-anchor": "end" }, percent(level)),
    ]),
    shape("polyline", { class: "line", points: path([points[0], ...points], 1) }),
    shape("text", { x: x(labels), y: 126, "text-anchor": "end" }, `${count(labels)} labels`),
  );
}

// Earlier answers, to be corrected.

function showEarlier() {
  byId("find").value = "";
  setView({ kind: "earlier", answers: null });
  byId("find").focus();
  findEarlier();
}

async function findEarlier() {
  const [shown, text] = [view, byId("find").value];
  const { answers } = await call("earlier", { text }).catch(() => ({ answers: [] }));
  if (view !== shown || byId("find").value !== text) return; // a later reply will be drawn
  Object.assign(view, { answers, text });
  selected = 0;
  draw();
}

const correct = ({ card, label }) => setView({ kind: "correcting", card, label });

function drawEarlier() {
  const answers = view.answers ?? [];
  const caption = answers.length ? "Choose the answer to correct." : "No answer is found.";
  byId("earlier-caption").textContent = view.answers ? caption : "";
  const tiles = answers.map((each, place) => {
    const heading = element("b", {}, `${each.label || "Skipped"} (row ${each.card.row})`);
    const tile = button(null, heading, () => correct(each), { className: place === selected ? "brief chosen" : "brief" });
    tile.append(...rowContent(each.brief, true));
    return tile;
  });
  byId("found").replaceChildren(...tiles);
}

function onFindKey(event) {
  const answers = view.text === byId("find").value ? view.answers : [];
  if (event.key === "Escape") setView(null);
  else if (event.key === "Enter" && answers[selected]) correct(answers[selected]);
  else if (moveSelection(event, answers.length)) drawEarlier();
}

function moveSelection(event, length) {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!move || !length) return false;
  event.preventDefault();
  selected = (selected + move + length) % length;
  return true;
}

// Renaming a class. The button says whether that merges two, and undo takes either back.

function showRenaming() {
  const options = () => state.classes.map(({ name }) => element("option", { value: name }, name));
  byId("old-name").replaceChildren(...options());
  byId("class-names").replaceChildren(...options());
  byId("new-name").value = "";
  setView({ kind: "renaming" });
  byId("old-name").focus();
}

function renameButton() {
  const [old, typed] = [byId("old-name").value, byId("new-name").value.trim()];
  if (!typed || typed === old) return null;
  const others = state.classes.map((each) => each.name).filter((name) => name !== old);
  const other = others.find((name) => name === typed) ?? others.find((name) => name.toLowerCase() === typed.toLowerCase());
  const text = other ? `Merge “${old}” into “${other}”` : `Rename “${old}” to “${typed}”`;
  const rename = () => post("rename", { old, new: other ?? typed, merge: Boolean(other) });
  return button("Enter", text, rename, { className: "main" });
}

// The search for a class. Enter only ever picks a class that exists, so that a typo does not become one.

function matches() {
  const fold = (text) => text.toLowerCase().replaceAll("_", " ");
  const typed = fold(byId("search").value.trim());
  const has = (text) => typed.split(/\s+/).every((word) => fold(text).includes(word));
  const rank = ({ name }) => [fold(name) === typed, fold(name).startsWith(typed), has(name), true].indexOf(true);
  const found = state.classes.filter((each) => typed && has(`${each.name} ${each.description}`));
  return found.sort((one, other) => rank(one) - rank(other)).slice(0, MAX_MATCHES);
}

function drawMatches() {
  const typed = byId("search").value.trim();
  const found = matches().map(({ name, description }, place) =>
    button(null, name, () => answer(name), { note: description, className: place === selected ? "main" : "" }),
  );
  if (typed && !state.classes.some((each) => each.name.toLowerCase() === typed.toLowerCase())) {
    found.push(button(null, `Add the class “${typed}”`, () => addAndAnswer(typed), { note: "Shift+Enter" }));
  }
  byId("matches").replaceChildren(...found);
}

function closeSearch() {
  byId("search").value = "";
  byId("search").blur();
  byId("matches").replaceChildren();
}

function onSearchKey(event) {
  const [found, typed] = [matches(), byId("search").value.trim()];
  if (event.key === "Escape") closeSearch();
  else if (event.key === "Enter" && event.shiftKey && typed) addAndAnswer(typed);
  else if (event.key === "Enter" && found[selected]) answer(found[selected].name);
  else if (moveSelection(event, found.length)) drawMatches();
}

byId("search").addEventListener("input", () => {
  selected = 0;
  drawMatches();
});

byId("find").addEventListener("input", findEarlier);
byId("renaming").addEventListener("input", draw);
byId("dismiss").addEventListener("click", () => {
  nClosedNotes = state.notes.length;
  setView(view);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target === byId("search")) return onSearchKey(event);
  if (event.target === byId("find")) return onFindKey(event);
  const pressesButton = event.key === "Enter" && event.target instanceof HTMLButtonElement;
  if (keys.has(event.key) && !pressesButton) {
    event.preventDefault();
    if (!event.repeat) keys.get(event.key)(); // a held key would label rows unseen
  }
});

await act(async () => show(await call("state")));
if (state) poll();
