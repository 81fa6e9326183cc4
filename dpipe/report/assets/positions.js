// Where the map's rows go on the screen, and which is nearest to the pointer or in a direction.

const OUTLYING = 0.005;
const MARGIN = 16;
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));

// A view gives some coordinates a direction each. The first fans them all out, so that each one's fading shows;
// later ones are shorter there, or their ripples would tangle the broad shape.
function viewsOf(coordinates) {
  const fan = coordinates.map((k, turn) => [
    k,
    ...[Math.cos, Math.sin].map((of) => of(turn * GOLDEN_ANGLE) / (turn + 2)),
  ]);
  const found = [{ name: "all coordinates", directions: fan }];
  for (let first = 0; first + 1 < Math.min(coordinates.length, 8); first += 2) {
    const [x, y] = coordinates.slice(first);
    found.push({ name: `coordinates ${x + 1} and ${y + 1}`, directions: [[x, 1, 0], [y, 0, 1]], pair: [x, y] });
  }
  return found;
}

function extent(values) {
  const sorted = Float64Array.from(values).sort();
  const cut = Math.floor(sorted.length * OUTLYING);
  const low = sorted[cut];
  const high = sorted[sorted.length - 1 - cut];
  return { middle: (low + high) / 2, span: high - low };
}

// Each point's [x, y] in a picture of this size. `factors` are the coordinates' scales at one level.
function placesOf(points, { directions, pair }, factors, size) {
  // Each axis is stretched to fit, which would hide that a pair's second coordinate fades faster.
  const squeeze = pair ? Math.min(1, factors[pair[1]] / factors[pair[0]] || 0) : 1;
  const along = (axis) =>
    points.map(({ psi }) => directions.reduce((sum, [k, ...way]) => sum + psi[k] * factors[k] * way[axis], 0));
  const [xs, ys] = [0, 1].map((axis) => {
    const values = along(axis);
    const { middle, span } = extent(values);
    const zoom = span ? ((size[axis] - 4 * MARGIN) / span) * (axis ? -squeeze : 1) : 0;
    const place = (value) => size[axis] / 2 + (value - middle) * zoom;
    return values.map((value) => Math.max(MARGIN / 2, Math.min(size[axis] - MARGIN / 2, place(value))));
  });
  return xs.map((x, index) => [x, ys[index]]);
}

// The candidate with the least finite cost, or undefined if there is none.
function cheapest(candidates, costOf) {
  const costs = candidates.map(costOf);
  const least = Math.min(...costs);
  return least < Infinity ? candidates[costs.indexOf(least)] : undefined;
}

function nearestTo(places, candidates, [x, y]) {
  return cheapest(candidates, (index) => Math.hypot(places[index][0] - x, places[index][1] - y));
}

// The nearest candidate that is over `least` pixels ahead: within 45° of the direction, if any is.
function nearestTowards(places, candidates, [x, y], [right, down], least) {
  const within = (slope) =>
    cheapest(candidates, (index) => {
      const dx = places[index][0] - x;
      const dy = places[index][1] - y;
      const ahead = dx * right + dy * down;
      const aside = Math.abs(dx * down - dy * right);
      return ahead > least && aside <= slope * ahead ? Math.hypot(dx, dy) : Infinity;
    });
  return within(1) ?? within(Infinity);
}
