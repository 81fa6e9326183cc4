// The interactive map. Users' text only ever goes into the page as textContent.

const PRECEDENTS = 5;
// How many rows' nearest precedents are looked up for the sentence above the map.
const CHECKED_ROWS = 200;
const OUTLYING = 0.005;
const MARGIN = 16;
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const map = JSON.parse(byId("map-description").textContent);
const everyPoint = JSON.parse(byId("map-points").textContent);
const components = map.components.filter(({ label }) => everyPoint.some((point) => point.component === label));
const plot = byId("plot");

// Of the component that is shown: its points, and for each its mark and its place.
let points = [];
let marks = [];
let places = [];
let chosen = 0;
let isHeld = false;

const component = () => components[byId("component").value];
const part = () => Number(byId("part").value);
const scale = () => component().scales[byId("level").value];
const hasAction = (point) => point.action[part()] !== null;

function element(name, text, ...children) {
  const made = document.createElement(name);
  made.textContent = text;
  made.append(...children);
  return made;
}

function shape(name, attributes, ...children) {
  const made = document.createElementNS(plot.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

function fill(select, names) {
  select.replaceChildren(...names.map((name, index) => new Option(name, index)));
  select.parentElement.hidden = names.length < 2;
}

// A view gives some coordinates a direction each. The first fans them all out, so that each one's fading shows;
// later ones are shorter there, or their ripples would tangle the broad shape.
function views() {
  const own = component().coordinates;
  const fan = own.map((k, turn) => [k, ...[Math.cos, Math.sin].map((of) => of(turn * GOLDEN_ANGLE) / (turn + 2))]);
  const found = [{ name: "all coordinates", directions: fan }];
  for (let first = 0; first + 1 < Math.min(own.length, 8); first += 2) {
    const [x, y] = own.slice(first);
    found.push({ name: `coordinates ${x + 1} and ${y + 1}`, directions: [[x, 1, 0], [y, 0, 1]], pair: [x, y] });
  }
  return found;
}

function extent(values) {
  const sorted = Float64Array.from(values).sort();
  const cut = Math.floor(sorted.length * OUTLYING);
  const [low, high] = [sorted[cut], sorted[sorted.length - 1 - cut]];
  return { middle: (low + high) / 2, span: high - low };
}

function placeMarks() {
  const width = plot.clientWidth;
  const size = [width, Math.min(440, width)];
  const { directions, pair } = views()[byId("view").value];
  const factors = scale();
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
  places = xs.map((x, index) => [x, ys[index]]);
  plot.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  const magnified = points.length < 300 ? 1.5 : 1;
  marks.forEach((mark, index) => mark.setAttribute("transform", `translate(${places[index]}) scale(${magnified})`));
}

function precedentsOf(index, count) {
  const factors = scale();
  const own = points[index].psi;
  const nearest = [];
  points.forEach((point, other) => {
    if (other === index || !hasAction(point)) return;
    let squared = 0;
    for (let k = 0; k < own.length; k++) squared += ((point.psi[k] - own[k]) * factors[k]) ** 2;
    if (nearest.length === count && squared >= nearest[count - 1].squared) return;
    nearest.push({ other, squared });
    nearest.sort((a, b) => a.squared - b.squared).splice(count);
  });
  return nearest.map(({ other }) => other);
}

function showChosen() {
  const precedents = precedentsOf(chosen, PRECEDENTS);
  const [x1, y1] = places[chosen];
  byId("links").replaceChildren(
    ...precedents.flatMap((other) => {
      const [x2, y2] = places[other];
      return [shape("line", { x1, y1, x2, y2 }), shape("circle", { class: "ring", cx: x2, cy: y2, r: 6 })];
    }),
    shape("circle", { class: "ring chosen", cx: x1, cy: y1, r: 9 }),
  );
  const rows = [chosen, ...precedents].map((index, rank) => {
    const { source, row, action, cells } = points[index];
    const role = rank ? `Precedent ${rank}` : isHeld ? "This row (held)" : "This row";
    const texts = [...action.map((value) => value ?? "–"), source, number(row), ...cells];
    return element("tr", "", element("th", role), ...texts.map((text) => element("td", text)));
  });
  rows[0].className = "served";
  byId("precedents").tBodies[0].replaceChildren(...rows);
}

function showReading() {
  const pairs = [...points.keys()]
    .filter((index) => hasAction(points[index]))
    .slice(0, CHECKED_ROWS)
    .flatMap((index) => precedentsOf(index, 1).map((other) => [index, other]));
  const alike = pairs.filter(([a, b]) => points[a].action[part()] === points[b].action[part()]).length;
  byId("map-reading").textContent = pairs.length
    ? `At this level, ${alike} of ${pairs.length} drawn rows have the same action as their nearest precedent. ` +
      "That describes the picture, and is no held-out score."
    : "Too few of these rows have a known action to compare them.";
}

function showLevel() {
  const level = number(map.levels[byId("level").value]);
  byId("level-shown").textContent = level;
  byId("level").setAttribute("aria-valuetext", level);
  placeMarks();
  showChosen();
  showReading();
}

function showPart() {
  const { legend } = map.parts[part()];
  const draw = (symbol) => shape("path", { class: symbol.style, d: symbol.shape });
  const key = (symbol) => shape("svg", { class: "symbol", viewBox: "-5 -5 10 10" }, draw(symbol));
  byId("map-legend").replaceChildren(...legend.map((s) => element("li", "", key(s), element("bdi", s.name))));
  marks = points.map((point) => draw(legend[point.symbols[part()]]));
  const layers = [".unknown", ".other", ":not(.unknown, .other)"];
  byId("marks").replaceChildren(...layers.flatMap((layer) => marks.filter((mark) => mark.matches(layer))));
  showLevel();
}

function showComponent() {
  points = everyPoint.filter((point) => point.component === component().label);
  [chosen, isHeld] = [0, false];
  byId("drawn").textContent = number(points.length);
  fill(byId("view"), views().map(({ name }) => name));
  showPart();
}

function pointAt(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
  const distances = places.map((place) => Math.hypot(place[0] - x, place[1] - y));
  return distances.indexOf(Math.min(...distances));
}

function choose(index, held) {
  if (index === chosen && held === isHeld) return;
  [chosen, isHeld] = [index, held];
  showChosen();
}

function start() {
  byId("explorer").hidden = false;
  Object.assign(byId("level"), { max: map.levels.length - 1, value: map.start, disabled: map.levels.length < 2 });
  fill(byId("part"), map.parts.map(({ name }) => name));
  fill(byId("component"), components.map((each, index) => `${index + 1}: ${number(each.experiences)} rows`));
  const headings = ["", ...map.parts.map(({ name }) => name), "Table", "Row", ...map.columns];
  byId("precedents").tHead.append(element("tr", "", ...headings.map((text) => element("th", text))));

  byId("level").addEventListener("input", showLevel);
  byId("view").addEventListener("change", showLevel);
  byId("part").addEventListener("change", showPart);
  byId("component").addEventListener("change", showComponent);
  window.addEventListener("resize", () => {
    placeMarks();
    showChosen();
  });
  plot.addEventListener("pointermove", (event) => isHeld || choose(pointAt(event), false));
  plot.addEventListener("click", (event) => {
    const index = pointAt(event);
    choose(index, !(isHeld && index === chosen));
  });
  plot.addEventListener("keydown", (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (step) choose((chosen + step + points.length) % points.length, isHeld);
  });
  showComponent();
}

if (components.length) start();
