// Asks `pfpipe serve`, and says in plain words why there is no answer.

import { sentence } from "./format.js";

/** A little more than `serve` gives a query. */
const TIME_LIMIT_MS = 30_000;

export class Refusal extends Error {
  /** @param {string} message @param {number} status Zero where nothing answered. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {Query} query */
export function address(path, query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return `api/${path}?${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

/** @param {string} token */
export function useToken(token) {
  sessionStorage.setItem("token", token.replace(/[^ -~]/g, "?"));
}

/** @param {number} status @param {string} detail */
function explain(status, detail) {
  if (status === 401)
    return sessionStorage.getItem("token") ? "That token is wrong. Enter it again." : "Enter the token.";
  if (status === 400) return `This can't be answered. ${sentence(detail)}`;
  if (status === 503 && detail) return `The counts can't be read just now (${detail}).`;
  if (status === 504 && detail) return "Redis did not answer in time. It may be away, or the range may be too large.";
  return "The pfpipe server can't be reached.";
}

/** @param {string} url @param {AbortSignal[]} signals */
export async function get(url, ...signals) {
  const token = sessionStorage.getItem("token");
  const signal = AbortSignal.any([...signals, AbortSignal.timeout(TIME_LIMIT_MS)]);
  let response;
  let text;
  try {
    response = await fetch(url, { headers: token ? { Authorization: `Bearer ${token}` } : {}, signal });
    text = await response.text();
  } catch {
    throw new Refusal(explain(0, ""), 0);
  }
  if (response.ok) return text;
  const isOurs = response.headers.get("Content-Type") === "application/json";
  throw new Refusal(explain(response.status, isOurs ? (JSON.parse(text).error ?? "") : ""), response.status);
}

/**
 * For one part of a view: where only that part is too large, the others can still be shown.
 * @template T
 * @param {Promise<T>} answer
 * @returns {Promise<T | Refusal>}
 */
export function orRefusal(answer) {
  return answer.catch((error) => (error instanceof Refusal && error.status === 400 ? error : Promise.reject(error)));
}

/** @param {string} url @param {string} name */
export async function download(url, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([await get(`${url}&format=csv`)], { type: "text/csv" }));
  link.download = `${name.replace(/[^\w.-]+/g, "-")}.csv`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), TIME_LIMIT_MS);
}
