// Loads the view that the address names, keeps it fresh, and says whenever it is not.

import { address, download, get, Refusal, useToken } from "./api.js";
import { pick } from "./chart.js";
import { byId, update } from "./dom.js";
import { byOf } from "./format.js";
import { overlap } from "./overlap.js";
import { retention } from "./retention.js";
import { keys, trend } from "./trend.js";
import { choices, currentView, linkTo, settle, tabs } from "./view.js";

const REFRESH_MS = 5000;
/** Numbers whose refresh is this much later than the last one took are no longer current. */
const GRACE_MS = 3000;

/** @type {Job[]} */
let jobs = [];
/** What is on the page, the question that it answers, and until when it is current. */
let shown = /** @type {{loaded: Loaded, question: string, at: number, until: number} | undefined} */ (undefined);
/** @type {Error | undefined} */
let failure;
let loading = new AbortController();
let timer = 0;

/** All that decides the answers. @param {View} view */
const questionOf = (view) => linkTo(view, { search: "" });

/** Why the numbers on the page are not current. Empty where they are. @param {Settled | undefined} settled */
function doubt(settled) {
  const isOfThisView = shown && settled && shown.question === questionOf(settled.view);
  const age =
    shown && isOfThisView
      ? ` These numbers are from ${new Date(shown.at).toLocaleTimeString()}, and are not current.`
      : "";
  if (failure) return failure.message + age;
  if (!shown || !isOfThisView) return "Loading…";
  if (document.hidden) return `Paused while this tab is hidden.${age}`;
  return Date.now() > shown.until ? `Waiting for an answer.${age}` : "";
}

function showState() {
  const why = doubt(settle(currentView(), jobs));
  update(byId("status"), [why]);
  byId("status").className = why && why !== "Loading…" ? "trouble" : "";
  byId("results").dataset.state = why ? "stale" : "current";
  byId("results").ariaBusy = String(why === "Loading…");
  byId("login").hidden = !(failure instanceof Refusal && failure.status === 401);
}

function draw() {
  const settled = settle(currentView(), jobs);
  if (settled) {
    document.title = `${settled.counter.name} · ${settled.job.job}`;
    update(byId("title"), [settled.job.job]);
    update(byId("tabs"), tabs(settled));
    const isOfThisView = shown?.question === questionOf(settled.view);
    // The answers' own menus stay while the next ones load, or they would lose the focus.
    if (isOfThisView || !shown) update(byId("choices"), choices(settled, jobs, shown?.loaded.fields ?? []));
    if (isOfThisView || !shown) update(byId("results"), shown?.loaded.draw(settled.view) ?? []);
  }
  showState();
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const began = Date.now();
  jobs = JSON.parse(await get("api/counters", signal)).jobs;
  const settled = settle(currentView(), jobs);
  if (!settled) throw new Error("This job has no counter whose keys the page can find. Give one a name.");
  history.replaceState(null, "", linkTo(settled.view, { page: settled.view.page }));
  draw();
  /** @type {Ask} */
  const ask = async (path, query) => JSON.parse(await get(address(path, query), signal));
  const view = settled.counter.isPattern
    ? keys
    : settled.view.tab === "overlap"
      ? overlap
      : settled.view.tab
        ? retention
        : trend;
  const loaded = await view(settled, ask);
  // A slow view is asked for less often, so that an open page does not keep Redis busy.
  const took = Date.now() - began;
  const pause = Math.max(REFRESH_MS, 4 * took);
  return { loaded, question: questionOf(settled.view), at: began, until: Date.now() + pause + took + GRACE_MS, pause };
}

async function refresh() {
  loading.abort();
  clearTimeout(timer);
  loading = new AbortController();
  const { signal } = loading;
  const outcome = await load(signal).catch((/** @type {Error} */ error) => error);
  if (signal.aborted) return;
  failure = outcome instanceof Error ? outcome : undefined;
  if (outcome instanceof Error) {
    const settled = settle(currentView(), jobs);
    if (!settled || shown?.question !== questionOf(settled.view)) shown = undefined;
  } else {
    shown = outcome;
  }
  draw();
  if (document.hidden || !byId("login").hidden) return;
  timer = setTimeout(refresh, outcome instanceof Error ? REFRESH_MS : outcome.pause);
}

/** @param {string} link */
function go(link) {
  history.pushState(null, "", link);
  moved();
}

/** Another page or search needs no new answers. */
function moved() {
  const settled = settle(currentView(), jobs);
  if (!settled || shown?.question !== questionOf(settled.view)) {
    if (shown) shown.question = "";
    failure = undefined;
    refresh();
  }
  draw();
}

/** @param {HTMLInputElement | HTMLSelectElement} field */
function choose({ id, value }) {
  const settled = settle(currentView(), jobs);
  if (!settled) return;
  const { view, counter } = settled;
  if (id === "where") {
    const others = view.where.slice(0, -1).filter((text) => byOf(text, counter) !== byOf(value, counter));
    return go(linkTo(view, { where: value ? [...others, value] : [] }));
  }
  go(linkTo(view, { [id]: value, search: ["job", "counter", "by"].includes(id) ? "" : view.search }));
}

byId("choices").addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement || (target instanceof HTMLInputElement && target.value >= "1970"))
    choose(target);
});
byId("results").addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, "", linkTo(currentView(), { search: target.value }));
  draw();
});
document.addEventListener("click", (event) => {
  const target = event.target instanceof Element ? event.target.closest("a[href^='?'], [data-csv]") : null;
  if (target instanceof HTMLButtonElement) {
    download(target.dataset.csv ?? "", `${currentView().counter} ${target.dataset.name}`).catch((error) => {
      failure = error;
      showState();
    });
  } else if (target instanceof HTMLAnchorElement && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    go(target.href);
  }
});
for (const kind of ["pointerdown", "pointermove", "keydown"]) {
  byId("results").addEventListener(kind, (event) => pick(event) && draw());
}
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = /** @type {HTMLInputElement} */ (byId("token"));
  useToken(field.value.trim());
  field.value = "";
  refresh();
});
byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});
document.addEventListener("visibilitychange", () => {
  clearTimeout(timer);
  if (shown) shown.until = 0;
  showState();
  if (!document.hidden) refresh();
});
addEventListener("popstate", moved);
setInterval(showState, 500);
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
refresh();
