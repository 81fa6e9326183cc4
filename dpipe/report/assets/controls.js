// What every section's script shares. Users' text only ever goes into the page as text nodes.

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function shape(name, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

// Selects the option with this value, or the first if there is none.
function select(menu, value) {
  menu.value = value;
  if (menu.selectedIndex < 0) menu.selectedIndex = 0;
  menu.parentElement.hidden = menu.length < 2;
}

// The reader's choices are kept in the page's history entry, which outlasts Back and a reload.
const choices = { ...history.state };

function remember(changes) {
  history.replaceState(Object.assign(choices, changes), "");
}

// A link within the page starts a new entry, which is empty.
window.addEventListener("hashchange", () => remember({}));

// Some browsers reset the controls of a page that they have kept in memory.
function showNowAndOnReturn(show) {
  show();
  window.addEventListener("pageshow", (event) => event.persisted && show());
}
