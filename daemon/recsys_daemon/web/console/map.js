// Product groups as bubbles, moved apart just enough to be read.

import { svg } from "./page.js";

const WIDTH = 900, HEIGHT = 470;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function place(groups) {
  const largest = Math.max(...groups.map((group) => group.size));
  const bubbles = groups.map((group) => ({
    group,
    x: (WIDTH / 2) * (1 + 0.85 * group.position[0]),
    y: (HEIGHT / 2) * (1 + 0.8 * group.position[1]),
    radius: 30 + 24 * Math.sqrt(group.size / largest),
  }));
  for (let round = 0; round < 80; round++) {
    for (const one of bubbles) {
      for (const other of bubbles) {
        const [dx, dy] = [one.x - other.x || 0.1, one.y - other.y];
        const overlap = one === other ? 0 : (one.radius + other.radius + 6) / Math.hypot(dx, dy) - 1;
        if (overlap > 0) [one.x, one.y] = [one.x + (dx * overlap) / 2, one.y + (dy * overlap) / 2];
      }
      [one.x, one.y] = [clamp(one.x, one.radius, WIDTH - one.radius), clamp(one.y, one.radius, HEIGHT - one.radius)];
    }
  }
  return bubbles;
}

export function drawMap(map, groups, nameOf, choose) {
  const bubbles = place(groups).map(({ group, x, y, radius }) => {
    const colour = `oklch(62% 0.16 ${Math.atan2(...group.position)}rad)`;
    const words = nameOf(group).split(",")[0].split(/[\s/:]+/).slice(0, 2);
    const lines = words.map((word, line) => svg("text", { x, y: y + 13 * (line - (words.length - 1) / 2) }, word.slice(0, 12)));
    const bubble = svg("g", {}, svg("circle", { cx: x, cy: y, r: radius, fill: colour, stroke: colour }), ...lines);
    bubble.onclick = () => {
      for (const each of bubbles) each.classList.toggle("chosen", each === bubble);
      choose(group);
    };
    return bubble;
  });
  map.replaceChildren(...bubbles);
  bubbles[0].onclick();
}
