// For each period's people, how many came again.

import { address } from "./api.js";
import { card, legend, subject, summary } from "./cards.js";
import { make, menu, table } from "./dom.js";
import { bucket, number, percent } from "./format.js";
import { periodsOf, rangeQuery } from "./ranges.js";

const MOST_COHORTS = 60;
const USUAL_COHORTS = 15;

/** @param {Figure} row @param {boolean} isExact */
function cell(row, isExact) {
  const state = [row.open && "open", row.partial && "partial"].filter(Boolean);
  const attributes = { class: ["cell", ...state].join(" "), title: state.join(", ") || undefined };
  const count = make("span", { class: "count" }, number(row.count));
  if (row.after === 0) return make("td", { ...attributes, style: "--share: 0%" }, count);
  return make(
    "td",
    { ...attributes, style: `--share: ${(100 * row.count) / Math.max(1, row.cohort)}%` },
    make("strong", {}, percent(row.count, row.cohort), row.uncertain && "?"),
    make("small", {}, count),
    !isExact && make("small", { class: "interval" }, `${number(row.low)}–${number(row.high)}`),
  );
}

/** @param {Settled} settled @param {Ask} ask @returns {Promise<Loaded>} */
export async function retention({ view, counter }, ask) {
  const of = { job: view.job, counter: counter.name, where: view.where, ...rangeQuery(view, counter) };
  const periods = periodsOf(counter, await ask("count", of), view, MOST_COHORTS);
  const chosen =
    periods.find(({ period }) => period === view.every) ??
    periods.find(({ rows }) => rows <= USUAL_COHORTS) ??
    periods.at(-1);
  const every = chosen?.period ?? "year";
  const query = { ...of, every, snap: "last" in of ? "" : "true" };
  /** @type {Answer<Figure>} */
  const answer = await ask("retention", query);
  const cohorts = [...Map.groupBy(answer.rows, (row) => String(row[every]))];
  const later = Array.from({ length: Math.max(...answer.rows.map((row) => row.after)) }, (_, place) => `+${place + 1}`);
  const lines = cohorts.map(([label, rows]) =>
    make("tr", {}, make("th", { scope: "row" }, bucket(label)), ...rows.map((row) => cell(row, answer.exact))),
  );
  const title = `Who came again in later ${every}s`;
  const reading = `Each cell has the share and the number who came again${answer.exact ? "" : ", then its 95% interval. A ? marks an uncertain one"}.`;
  return {
    fields: [
      periods.length > 0 &&
        menu(
          "every",
          "Period",
          periods.map(({ period }) => [period, period]),
          every,
        ),
    ],
    draw: (view) => [
      summary(subject(counter, view.where), answer, [], view),
      answer.total > 0 &&
        card(
          "retention",
          title,
          address("retention", query),
          [],
          make(
            "div",
            { class: "scroll", tabindex: 0, role: "region", "aria-label": title },
            table("cohorts", [every, "people", ...later], lines),
          ),
          make("p", { class: "soft" }, reading),
          legend(answer.rows),
        ),
    ],
  };
}
