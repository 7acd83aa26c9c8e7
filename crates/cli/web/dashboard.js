// The server renders everything. This keeps the page up to date, and sends its forms and commands.

const REFRESH_MS = 1000;
const PATIENCE_MS = 10000;

/** @param {string} id */
function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {string} html */
function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

/**
 * Changes only what differs, so that focus, selection and scrolling stay.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const areElements = shown instanceof Element && fresh instanceof Element;
  if (!areElements || shown.tagName !== fresh.tagName || shown.id !== fresh.id) {
    shown.replaceWith(fresh);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  before.forEach((child, index) => (after[index] ? patch(child, after[index]) : child.remove()));
  shown.append(...after.slice(before.length));
}

/** @param {Document} fresh */
function show(fresh) {
  const liveParts = (/** @type {Document} */ page) => [...page.querySelectorAll("[data-live]")];
  const outline = (/** @type {Document} */ page) => liveParts(page).map((part) => part.id).join();
  // The release has gone, or has come back.
  if (outline(fresh) !== outline(document)) return location.reload();
  const focused = document.activeElement;
  for (const part of liveParts(fresh)) patch(byId(part.id), part);
  if (focused && !focused.isConnected) document.getElementById(focused.id)?.focus({ preventScroll: true });
  document.title = fresh.title;
}

let latestRefresh = 0;

async function refresh() {
  const own = ++latestRefresh;
  const html = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => (response.ok || response.status === 404 ? response.text() : null))
    .catch(() => null);
  if (own !== latestRefresh) return;
  byId("offline").hidden = html !== null;
  if (html !== null) show(parse(html));
}

async function follow() {
  if (!document.hidden) await refresh();
  setTimeout(follow, REFRESH_MS);
}

/**
 * @param {HTMLElement} place
 * @param {string} text
 */
function say(place, text) {
  place.replaceChildren(Object.assign(document.createElement("p"), { className: "note waiting", textContent: text }));
}

/**
 * @param {string} address
 * @param {string} body JSON
 * @param {HTMLElement} place where the answer is shown
 */
async function post(address, body, place) {
  say(place, "Waiting for the answer…");
  try {
    const response = await fetch(address, { method: "POST", headers: { "content-type": "application/json" }, body });
    const text = await response.text();
    if (!response.headers.get("content-type")?.startsWith("text/html")) return say(place, text);
    place.replaceChildren(...parse(text).body.childNodes);
  } catch {
    say(place, "No answer came. See whether laneway dashboard still runs, and check laneway status.");
  }
}

/**
 * The command is copied as the dialog opens, so it stays the one that was read while the page behind moves on.
 * @param {HTMLElement} button
 */
function confirmCommand(button) {
  const { command, question = "", effect = "" } = button.dataset;
  const dialog = byId("confirmation");
  if (!command || !(dialog instanceof HTMLDialogElement)) return;
  byId("question").textContent = question;
  byId("effect").textContent = effect;
  const confirm = Object.assign(byId("confirm"), { textContent: button.textContent, className: button.className });
  confirm.onclick = () => post(dialog.dataset.address ?? "", command, byId("answer")).then(refresh);
  dialog.showModal();
}

/** @param {HTMLFormElement} form */
function fields(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
}

document.getElementById("commands")?.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement) confirmCommand(target);
});

const explain = document.forms.namedItem("explain");
explain?.addEventListener("submit", (event) => {
  event.preventDefault();
  post(explain.action, JSON.stringify(fields(explain)), byId("explanation"));
});

const filter = document.forms.namedItem("filter");
filter?.addEventListener("submit", (event) => event.preventDefault());
filter?.addEventListener("input", () => {
  history.replaceState(null, "", `?${new URLSearchParams(fields(filter))}`);
  refresh();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
setTimeout(follow, REFRESH_MS);
