// The ranges, periods and rolling windows that a counter can answer.

import { clock, inZone, spelt } from "./format.js";

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
/** @type {Record<Period, number>} */
const LENGTHS = { minute: MINUTE, hour: 60 * MINUTE, day: DAY, week: 7 * DAY, month: 30 * DAY, year: 365 * DAY };
const PERIODS = /** @type {Period[]} */ (Object.keys(LENGTHS));
/** Of one question, as `serve` has it. */
const MOST_BUCKETS = 20_000;

/** @type {{id: string, name: string, unit: Period, units: number}[]} */
const RANGES = [
  { id: "15min", name: "Last 15 minutes", unit: "minute", units: 15 },
  { id: "60min", name: "Last 60 minutes", unit: "minute", units: 60 },
  { id: "12h", name: "Last 12 hours", unit: "hour", units: 12 },
  { id: "1d", name: "Today", unit: "day", units: 1 },
  { id: "7d", name: "Last 7 days", unit: "day", units: 7 },
  { id: "30d", name: "Last 30 days", unit: "day", units: 30 },
  { id: "90d", name: "Last 90 days", unit: "day", units: 90 },
  { id: "1w", name: "This week", unit: "week", units: 1 },
  { id: "12w", name: "Last 12 weeks", unit: "week", units: 12 },
  { id: "month", name: "This month", unit: "month", units: 1 },
  { id: "12months", name: "Last 12 months", unit: "month", units: 12 },
  { id: "year", name: "This year", unit: "year", units: 1 },
];

/** @type {Partial<Record<Period, [string, string][]>>} */
const WINDOWS = {
  minute: [
    ["5min", "5 minutes"],
    ["15min", "15 minutes"],
  ],
  hour: [["24h", "24 hours"]],
  day: [
    ["7d", "7 days"],
    ["28d", "28 days"],
  ],
  week: [["4w", "4 weeks"]],
};

/**
 * Whether the counter still has buckets that make whole `period`s, for a range of that length and age.
 * @param {Counter} counter @param {Period} period @param {number} length @param {number} age
 */
function canMake(counter, period, length, age) {
  return counter.every.some((kept) => {
    const nests = kept === period || (kept !== "week" && LENGTHS[kept] < LENGTHS[period]);
    const isKept = (counter.ttl_millis[kept] ?? Infinity) + LENGTHS[kept] >= age;
    return nests && isKept && length / LENGTHS[kept] <= MOST_BUCKETS;
  });
}

/** Those that all the counters can answer. @param {Counter[]} counters @returns {[string, string][]} */
export function rangesOf(counters) {
  if (counters.some((counter) => counter.every.length === 0)) return [["all", "All time"]];
  const fitting = RANGES.filter(({ unit, units }) => {
    const length = units * LENGTHS[unit];
    // With days, `last` in weeks is so many days, which the list has already.
    const isWeekly = counters.some((counter) => counter.every[0] === "week");
    return counters.every((counter) => canMake(counter, unit, length, length)) && (unit !== "week" || isWeekly);
  });
  const listed = fitting.map(({ id, name }) => /** @type {[string, string]} */ ([id, name]));
  return [...listed, ["all", "All time"], ["dates", "Choose dates"]];
}

/** @param {Counter} counter */
export const today = (counter) => inZone(new Date(), counter.time_zone).slice(0, 10);

/** @param {View} view @param {Counter} counter @returns {Query} */
export function rangeQuery(view, counter) {
  if (view.range === "dates") return { from: view.from, to: view.to, snap: "true" };
  const range = RANGES.find(({ id }) => id === view.range);
  if (range?.unit === "year") return { from: today(counter).slice(0, 4), to: today(counter).slice(0, 4) };
  if (range?.unit !== "month") return { last: range?.id ?? "" };
  const month = today(counter).slice(0, 7);
  const first = clock(`${month}-01T00:00:00`);
  first.setUTCMonth(first.getUTCMonth() - range.units + 1);
  return { from: spelt(first).slice(0, 7), to: month };
}

/** The range of the same length just before. Whole months go back by months. @param {string} from @param {string} to */
export function before(from, to) {
  const [start, end] = [clock(from), clock(to)];
  const earlier = new Date(2 * start.getTime() - end.getTime());
  if (!from.endsWith("-01T00:00:00") || !to.endsWith("-01T00:00:00")) return { from: spelt(earlier), to: from };
  const months = (/** @type {Date} */ time) => 12 * time.getUTCFullYear() + time.getUTCMonth();
  start.setUTCMonth(start.getUTCMonth() - (months(end) - months(start)));
  return { from: spelt(start), to: from };
}

/**
 * The periods that cut the answer's range into at most `most` rows, shortest first, with the rows of each.
 * @param {Counter} counter @param {Answer} answer @param {View} view @param {number} most
 */
export function periodsOf(counter, { from, to }, view, most) {
  if (!from || !to) return [];
  const length = clock(to).getTime() - clock(from).getTime();
  const age = clock(inZone(new Date(), counter.time_zone).replace(" ", "T")).getTime() - clock(from).getTime();
  const unit = RANGES.find(({ id }) => id === view.range)?.unit ?? counter.every[0];
  // Weeks and months cut each other, and only days can make the pieces.
  const fits = (/** @type {Period} */ period) =>
    canMake(counter, "day", 0, 0) || (period === "week") === (unit === "week");
  const possible = PERIODS.filter((period) => fits(period) && canMake(counter, period, length, 0));
  const whole = possible.filter((period) => canMake(counter, period, length, age));
  const all = (whole.length > 0 ? whole : possible).map((period) => ({ period, rows: length / LENGTHS[period] }));
  const few = all.filter(({ rows }, place) => rows <= most && (rows >= 1.5 || place === 0));
  return few.length > 0 ? few : all.filter(({ rows }) => rows <= most).slice(0, 1);
}

/** @param {Period} period */
export const windowsOf = (period) => WINDOWS[period] ?? [];
