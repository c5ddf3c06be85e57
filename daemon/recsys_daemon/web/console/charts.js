// The live figures, from one status a second.

import { count, find, html, svg } from "./page.js";

const POINTS = 60;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const duration = (seconds) => (seconds < 1 ? `${count(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`);

const CHARTS = [
  { title: "Events learned per second", key: "rate", format: count, note: (now) => `${count(now.events_learned)} in all` },
  { title: "Lag", key: "lag", format: count, note: () => "messages to go" },
  { title: "Freshness", key: "freshness_seconds", format: duration, note: () => "from event to vector" },
  {
    title: "Next event in the top 20",
    key: "hit_rate",
    baseline: "popular_hit_rate",
    format: percent,
    note: (now) => (now.popular_hit_rate === null ? "" : `popularity ${percent(now.popular_hit_rate)}`),
  },
];
const past = [];

function plot({ key, baseline }) {
  const top = 1.1 * Math.max(1e-9, ...past.flatMap((status) => [status[key] ?? 0, status[baseline] ?? 0]));
  const x = (place) => (100 * place) / Math.max(past.length - 1, 1);
  const points = (name) => past.flatMap((status, place) => (status[name] == null ? [] : [[x(place), 40 - (40 * status[name]) / top]]));
  const own = points(key);
  const area = own.length ? [[own[0][0], 40], ...own, [own.at(-1)[0], 40]] : [];
  return svg(
    "svg",
    { viewBox: "0 0 100 40", preserveAspectRatio: "none", "aria-hidden": true },
    svg("polygon", { points: area.join(" ") }),
    svg("polyline", { points: points(baseline).join(" "), class: "baseline" }),
    svg("polyline", { points: own.join(" ") }),
  );
}

export function drawCharts(status) {
  const before = past.at(-1);
  const now = { ...status, at: performance.now() };
  now.rate = before ? Math.max((1000 * (now.events_learned - before.events_learned)) / (now.at - before.at), 0) : null;
  past.push(now);
  if (past.length > POINTS) past.shift();
  const cards = CHARTS.map((chart) => {
    const figure = now[chart.key] === null ? "–" : chart.format(now[chart.key]);
    const reading = html("div", { class: "figure" }, figure, html("small", {}, chart.note(now)));
    return html("div", { class: "card" }, html("h2", {}, chart.title), reading, plot(chart));
  });
  find("#charts").replaceChildren(...cards);
}
