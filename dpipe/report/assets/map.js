// The interactive map. Its controls and its drawing are both set from `choices`, so they cannot disagree.

const PRECEDENTS = 5;
// How many rows' nearest precedents are looked up for the sentence above the map.
const CHECKED_ROWS = 200;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// The least that an arrow key moves, in pixels, alone and with Shift.
const STEP = 0.5;
const LONG_STEP = 40;

const map = JSON.parse(byId("map-description").textContent);
const everyPoint = JSON.parse(byId("map-points").textContent);
const components = map.components.filter(({ label }) => everyPoint.some((point) => point.component === label));
const plot = byId("plot");

// Of the component that is shown: its points, and for each its code, its mark and its place.
let points = [];
let codes = [];
let marks = [];
let places = [];
// The points that the pointer and the keys can reach: those with the value to find, or else all.
let reachable = [];
let chosen = 0;
let isHeld = false;

const component = () => components[byId("component").value];
const colouring = () => Number(byId("part").value);
const isPart = () => colouring() < map.parts.length;
const scale = () => component().scales[byId("level").value];
const isGrey = ({ style }) => style === "unknown" || style === "other";
const symbolOf = (point) => map.colourings[colouring()].legend[point.symbols[colouring()]];
const hasValue = (point, value) => String(codeOf(point)) === value;
const isKnown = (index) => codes[index] >= 0;

// Its value in the column that colours the map, or -1. A part's rare values share a colour, but not a code.
function codeOf(point) {
  if (isPart()) return point.codes[colouring()];
  return isGrey(symbolOf(point)) ? -1 : point.symbols[colouring()];
}

function fill(id, options) {
  byId(id).replaceChildren(...options.map(([value, name]) => new Option(name, value)));
  select(byId(id), choices[id]);
}

// The code and name of every value that a drawn row has, in any component.
function drawnValues() {
  const { isOrdered } = map.colourings[colouring()];
  const nameOf = (point) => (isPart() && !isOrdered ? point.action[colouring()] : symbolOf(point).name);
  const known = everyPoint.filter((point) => codeOf(point) >= 0);
  const names = new Map(known.map((point) => [codeOf(point), nameOf(point)]));
  const { compare } = new Intl.Collator("en", { numeric: true });
  return [...names].sort((a, b) => (isOrdered ? a[0] - b[0] : compare(a[1], b[1])));
}

function showControls() {
  const numbered = (names) => [...names.entries()];
  byId("level").value = choices.level ?? map.start;
  fill("part", numbered(map.colourings.map(({ name }) => name)));
  fill("value", [["", "every value"], ...drawnValues()]);
  fill("component", numbered(components.map((each, index) => `${index + 1}: ${number(each.experiences)} rows`)));
  fill("view", numbered(viewsOf(component().coordinates).map(({ name }) => name)));
}

function showLegend() {
  const entries = map.colourings[colouring()].legend.map((symbol, place) => {
    const label = [legendKey(symbol), element("bdi", {}, symbol.name)];
    const example = everyPoint.find(({ symbols }) => symbols[colouring()] === place);
    if (!example || isGrey(symbol)) return element("li", {}, ...label);
    const value = String(codeOf(example));
    const isFound = value === byId("value").value;
    // The Find menu does the same for the keyboard, in one stop of the Tab key.
    const button = element("button", { tabIndex: -1, ariaPressed: String(isFound) }, ...label);
    button.addEventListener("click", () => find(isFound ? "" : value));
    return element("li", {}, button);
  });
  byId("map-legend").replaceChildren(...entries);
}

function showMarks() {
  const value = byId("value").value;
  const found = [...points.keys()].filter((index) => hasValue(points[index], value));
  reachable = found.length ? found : [...points.keys()];
  marks = points.map((point) => {
    const mark = drawSymbol(symbolOf(point));
    mark.classList.toggle("dimmed", value !== "" && !hasValue(point, value));
    return mark;
  });
  // Grey and dimmed marks go underneath.
  const depth = (mark) => [".dimmed", ".unknown", ".other", "*"].findIndex((layer) => mark.matches(layer));
  byId("marks").replaceChildren(...[...marks].sort((a, b) => depth(a) - depth(b)));

  const all = everyPoint.filter((point) => hasValue(point, value)).length;
  byId("found").hidden = value === "";
  byId("found").textContent =
    `This value is in ${number(all)} of the drawn rows` +
    (found.length < all ? `, and this component has ${number(found.length)} of those.` : ".");
}

function placeMarks() {
  const size = [plot.clientWidth, plot.clientHeight];
  places = placesOf(points, viewsOf(component().coordinates)[byId("view").value], scale(), size);
  plot.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  const magnified = points.length < 300 ? 1.5 : 1;
  marks.forEach((mark, index) => mark.setAttribute("transform", `translate(${places[index]}) scale(${magnified})`));
}

function showChosen() {
  const precedents = nearestRows(points, chosen, isPart() ? isKnown : () => true, scale(), PRECEDENTS);
  const [x1, y1] = places[chosen];
  byId("links").replaceChildren(
    ...precedents.flatMap((other) => {
      const [x2, y2] = places[other];
      return [shape("line", { x1, y1, x2, y2 }), shape("circle", { class: "ring", cx: x2, cy: y2, r: 6 })];
    }),
    shape("circle", { class: "ring chosen", cx: x1, cy: y1, r: 9 }),
  );
  listPrecedents(map, colouring(), [chosen, ...precedents].map((index) => points[index]), isHeld);
}

function showReading() {
  const known = [...points.keys()].filter(isKnown);
  const { isOrdered, legend } = map.colourings[colouring()];
  if (known.length < 2 || legend.length < 2) {
    byId("map-reading").textContent = "These rows have too few known values to compare.";
    return;
  }
  const checked = known.slice(0, CHECKED_ROWS);
  const factors = scale();
  const alike = checked.filter((index) => codes[index] === codes[nearestRows(points, index, isKnown, factors, 1)[0]]);
  // Where one value is in most rows, most neighbours agree whatever the map.
  const sharing = (index) => known.filter((other) => other !== index && codes[other] === codes[index]).length;
  const byChance = checked.reduce((sum, index) => sum + sharing(index), 0) / (known.length - 1);
  byId("map-reading").textContent =
    `At this level, ${alike.length} of ${checked.length} drawn rows have the same ${isOrdered ? "colour" : "value"} ` +
    `as their nearest ${isPart() ? "precedent" : "neighbour"}, and about ${Math.round(byChance)} would by chance. ` +
    "That describes the picture, and is no held-out score.";
}

function showLevel() {
  const level = number(map.levels[byId("level").value]);
  byId("level-shown").textContent = level;
  byId("level").setAttribute("aria-valuetext", level);
  placeMarks();
  showChosen();
  showReading();
}

function showMap() {
  showControls();
  const before = points[chosen];
  points = everyPoint.filter((point) => point.component === component().label);
  codes = points.map(codeOf);
  byId("drawn").textContent = number(points.length);
  showLegend();
  showMarks();
  const held = reachable.find((index) => points[index] === everyPoint[choices.held]);
  isHeld = held !== undefined;
  chosen = held ?? reachable.find((index) => points[index] === before) ?? reachable[0];
  showLevel();
}

function change(changes) {
  remember(changes);
  showMap();
}

// If no row of this component has the value, the component with the most such rows is shown.
function find(value) {
  const counts = components.map(
    ({ label }) => everyPoint.filter((point) => point.component === label && hasValue(point, value)).length,
  );
  const current = byId("component").selectedIndex;
  change({ value, component: value === "" || counts[current] ? current : counts.indexOf(Math.max(...counts)) });
}

function choose(index, held) {
  if (index === chosen && held === isHeld) return;
  if (held || isHeld) remember({ held: held ? everyPoint.indexOf(points[index]) : null });
  chosen = index;
  isHeld = held;
  showChosen();
}

function pointAt(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
  return nearestTo(places, reachable, [x, y]);
}

function revealPrecedents() {
  byId("map-and-precedents").scrollIntoView({ block: "nearest" });
}

function onKey(event) {
  // Alt and an arrow is the browser's Back or Forward.
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key in DIRECTIONS) {
    const least = event.shiftKey ? LONG_STEP : STEP;
    choose(nearestTowards(places, reachable, places[chosen], DIRECTIONS[event.key], least) ?? chosen, isHeld);
  } else if (event.key === "Enter" || event.key === "Escape") {
    choose(chosen, event.key === "Enter");
  } else {
    return;
  }
  event.preventDefault();
  revealPrecedents();
}

function startMap() {
  byId("explorer").hidden = false;
  Object.assign(byId("level"), { max: map.levels.length - 1, disabled: map.levels.length < 2 });
  byId("level").addEventListener("input", (event) => {
    remember({ level: event.target.value });
    showLevel();
  });
  byId("part").addEventListener("change", (event) => change({ part: event.target.value, value: "" }));
  byId("value").addEventListener("change", (event) => find(event.target.value));
  for (const id of ["view", "component"]) {
    byId(id).addEventListener("change", (event) => change({ [id]: event.target.value }));
  }
  window.addEventListener("resize", () => {
    placeMarks();
    showChosen();
  });
  plot.addEventListener("pointermove", (event) => isHeld || choose(pointAt(event), false));
  plot.addEventListener("click", (event) => {
    const index = pointAt(event);
    choose(index, !(isHeld && index === chosen));
    revealPrecedents();
  });
  plot.addEventListener("keydown", onKey);
  showNowAndOnReturn(showMap);
}

if (components.length) startMap();
