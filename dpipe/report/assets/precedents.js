// A row's nearest drawn rows, and the list of them beside the map.

const PREVIEWED_CELLS = 3;
// A longer word would be broken in its cell, so the name and the values then get a line each.
const LONG_NAME = /[^\s-]{17}/;
const LONG_VALUE = /[^\s-]{11}|.{40}/;

const drawSymbol = (symbol) => shape("path", { class: symbol.style, d: symbol.shape });
const legendKey = (symbol) =>
  shape("svg", { class: "symbol", viewBox: "-5 -5 10 10", "aria-hidden": true }, drawSymbol(symbol));

// The places in `points` of the nearest that pass a test, nearest first.
function nearestRows(points, index, isEligible, factors, count) {
  const own = points[index].psi;
  const nearest = [];
  points.forEach((point, other) => {
    if (other === index || !isEligible(other)) return;
    let squared = 0;
    for (let k = 0; k < own.length; k++) squared += ((point.psi[k] - own[k]) * factors[k]) ** 2;
    if (nearest.length === count && squared >= nearest[count - 1].squared) return;
    nearest.push({ other, squared });
    nearest.sort((a, b) => a.squared - b.squared).splice(count);
  });
  return nearest.map(({ other }) => other);
}

// One line for each column, so that the table is as narrow as a phone however many columns there are.
function cellTable({ parts, columns }, rows, headings) {
  const names = [...parts, ...columns];
  const texts = rows.map(({ action, cells }) => [...action.map((value) => value ?? "–"), ...cells]);
  const lines = names.map((name, at) => {
    const className = texts[0][at] === texts.at(-1)[at] ? "" : "differs";
    const cells = texts.map((own) => element("td", { className }, own[at]));
    const isLong = LONG_NAME.test(name) || texts.some((own) => LONG_VALUE.test(own[at]));
    return element("tr", { className: isLong ? "long" : "" }, element("th", { scope: "row" }, name), ...cells);
  });
  const head = element("tr", {}, ...["Column", ...headings].map((text) => element("th", { scope: "col" }, text)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...lines));
}

// What a row has in the column that colours the map: its cell if that is listed, or else its colour's name.
function valueIn(point, { cell, legend }, colouring) {
  return [...point.action, ...point.cells][cell ?? -1] || legend[point.symbols[colouring]].name;
}

// `rows` are the chosen row and then its precedents. The entries that were open stay open.
function listPrecedents(map, colouring, rows, isHeld) {
  const before = byId("precedents").children;
  const shown = map.colourings[colouring];
  const title = colouring < map.parts.length ? "Precedent" : "Neighbour";
  const entries = rows.map((point, rank) => {
    const role = rank ? `${title} ${rank}` : isHeld ? "This row (held)" : "This row";
    const preview = point.cells
      .slice(0, PREVIEWED_CELLS)
      .flatMap((cell, at) => [at ? ", " : "", element("bdi", {}, `${map.columns[at]}: ${cell || "–"}`)]);
    const summary = element(
      "summary",
      {},
      element("b", {}, role),
      " ",
      legendKey(shown.legend[point.symbols[colouring]]),
      element("bdi", { className: "value" }, valueIn(point, shown, colouring)),
      element("small", { className: "source" }, element("bdi", {}, point.source), `, row ${number(point.row)}`),
      element("small", { className: "cells" }, ...preview),
    );
    const table = rank ? cellTable(map, [rows[0], point], ["This row", role]) : cellTable(map, [point], ["This row"]);
    return element("details", { open: before[rank]?.open ?? false }, summary, table);
  });
  byId("precedents").replaceChildren(...entries);
}
